"""The bits of the types of 8 bits and fewer that are only stored, to and from their compute types.

A value of such a type is a byte with the element in its low bits. Its other bits may hold anything
when it is read, and are zeros when it is written. Results are those of ``ml_dtypes``: floats round
to even, and integers wrap.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from ...runtime import dtypes
from ...runtime.dtypes import DType, f32, u8, u32

if TYPE_CHECKING:
    from .values import Value

_FRACTION, _BIAS, _SIGN = 23, 127, 1 << 31
"""Of an f32."""


def decode(stored: Value) -> Value:
    k, dtype = stored.builder, stored.dtype
    code, top = k.bitcast(stored, u8).to(u32) & (1 << dtype.bits) - 1, 1 << dtype.bits - 1
    if not dtype.is_float:
        signed = k.bitcast(code, dtypes.i32)
        return ((signed ^ top) - top if dtype.kind == "signed" else code).to(dtype.compute)
    if dtype is dtypes.f8e8m0:
        power = k.bitcast((code << _FRACTION).max(1 << _FRACTION - 1), f32)
        return code.eq(0xFF).select(math.nan, power)
    fraction, least = _format(dtype)
    magnitude = code & top - 1
    normal = (magnitude << _FRACTION - fraction) + (_BIAS + least - 1 << _FRACTION)
    subnormal = magnitude.to(f32) * 2.0 ** (least - fraction)
    value = (magnitude < 1 << fraction).select(subnormal, k.bitcast(normal, f32))
    if (greatest := _code(dtype.limits[1], dtype)) < top - 1:
        value = (magnitude > greatest).select(math.nan, value)
    if (infinity := _code(math.inf, dtype)) not in (greatest, _code(math.nan, dtype)):
        value = magnitude.eq(infinity).select(math.inf, value)
    value = k.bitcast(k.bitcast(value, u32) | (code & top) << 32 - dtype.bits, f32)
    return value if _has_two_zeros(dtype) else code.eq(top).select(math.nan, value)


def encode(value: Value, dtype: DType) -> Value:
    k = value.builder
    if not dtype.is_float:
        code = value.to(dtype.compute).to(u8) & (1 << dtype.bits) - 1
    elif dtype is dtypes.f8e8m0:
        code = _exponent_code(value.to(f32))
    else:
        code = _float_code(value.to(f32), dtype)
    return k.bitcast(code.to(u8), dtype)


def _float_code(x: Value, dtype: DType) -> Value:
    k, (fraction, least) = x.builder, _format(dtype)
    bits, dropped = k.bitcast(x, u32), _FRACTION - fraction
    magnitude, sign = bits & _SIGN - 1, (bits & _SIGN) >> 32 - dtype.bits
    rounded = magnitude + (1 << dropped - 1) - 1 + (magnitude >> dropped & 1) >> dropped
    is_small = abs(x) < 2.0**least
    subnormal = (is_small.select(abs(x), 0) * 2.0 ** (fraction - least)).apply("round").to(u32)
    code = is_small.select(subnormal, rounded - (_BIAS + least - 1 << fraction))
    code = (code > _code(dtype.limits[1], dtype)).select(_code(math.inf, dtype), code)
    code = code | (sign if _has_two_zeros(dtype) else code.eq(0).select(0, sign))
    nan = sign.eq(0).select(k.constant(_code(math.nan, dtype), u32), _code(-math.nan, dtype))
    return x.ne(x).select(nan, code)


def _exponent_code(x: Value) -> Value:
    """The nearest power of two, and NaN for what is not positive or is too large."""
    bits, half = x.builder.bitcast(x, u32), 1 << _FRACTION - 1
    code = (bits >= half + half // 2).select(bits + half >> _FRACTION, 0)
    return (bits.eq(0) | (bits >= 0xFF << _FRACTION)).select(0xFF, code)


def _format(dtype: DType) -> tuple[int, int]:
    """The bits of the fraction, and the exponent of the least normal number."""
    finfo: Any = ml_dtypes.finfo
    return int(finfo(dtype.numpy).nmant), int(finfo(dtype.numpy).minexp)


def _code(number: float, dtype: DType) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(number, np.float32).astype(dtype.numpy).view(np.uint8))


def _has_two_zeros(dtype: DType) -> bool:
    return _code(-0.0, dtype) != 0
