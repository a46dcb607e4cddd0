"""Builds quantisation, for users, importers and passes alike."""

from __future__ import annotations

import numpy as np

from ..runtime import dtypes
from ..runtime.dtypes import Array, DType, dtype_of
from . import nn
from .builder import CoreBuilder, Operand, Tensor, TypeLike
from .scalar import Scalar

_WHOLE = 1e-3
"""A zero point that is this close to a whole number was one before its range was rounded."""


def numbers(x: Tensor) -> Array | None:
    """The value of a tensor that constants alone decide."""
    array = x.builder.known(x)
    return None if array is None or array.dtype == object else array


def _affine(
    kind: type[nn.AffineOp], x: Tensor, scale: Operand | None, zero: Operand, dtype: DType
) -> Tensor:
    b = x.builder
    zero = b.tensor(zero)
    floating = kind is nn.DequantiseOp and (x.dtype.is_float or zero.dtype.is_float)
    operands = [x, b.convert(zero, dtypes.f32 if floating else dtypes.i32)]
    operands += [] if scale is None else [b.convert(b.tensor(scale, dtypes.f32), dtypes.f32)]
    rank = max(operand.rank for operand in operands)
    return b.emit(kind, [b.with_rank(operand, rank) for operand in operands], dtype=dtype)


def quantise(x: Tensor, scale: Operand | None, zero: Operand = 0, dtype: TypeLike = "u8") -> Tensor:
    """``round(x / scale) + zero``, saturated. The scale and the zero point broadcast."""
    x = x if x.dtype.compute is dtypes.f32 else x.builder.cast(x, dtypes.f32)
    return _affine(nn.QuantiseOp, x, scale, zero, dtype_of(dtype))


def dequantise(
    q: Tensor, scale: Operand | None, zero: Operand = 0, dtype: TypeLike = "f32"
) -> Tensor:
    """``(q - zero) * scale``. A product of two such tensors of 8 bits runs as integers."""
    if dtype_of(dtype) is dtypes.f64:
        return q.builder.cast(dequantise(q, scale, zero), dtype)
    return _affine(nn.DequantiseOp, q, scale, zero, dtype_of(dtype))


def dynamic_parameters(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that spread a tensor's range, and zero, over u8."""
    b = x.builder
    low, high = (b.reduce(x, kind, keep=False) for kind in ("min", "max"))

    def step(least: Scalar, greatest: Scalar) -> Scalar:
        width = greatest.max(0) - least.min(0)
        return width.eq(0).select(1, width / 255)

    scale = b.map(step, low, high)
    return scale, quantise(-low.min(0), scale)


def fake_quantise(
    x: Tensor, inputs: tuple[Tensor, Tensor], outputs: tuple[Tensor, Tensor], levels: int
) -> Tensor:
    """Rounds to ``levels`` even steps over the input range, and spreads them over the output range.

    Where the steps fit a byte and the ranges are constant, they are held as one.
    """
    b, ranges = x.builder, [numbers(limit) for limit in (*inputs, *outputs)]
    known = [limit.astype(np.float64) for limit in ranges if limit is not None]
    if len(known) == 4 and 2 < levels <= 256 and x.dtype.compute is dtypes.f32:
        held = _as_bytes(b, x, known, levels)
        if held is not None:
            return held

    def body(a: Scalar, low: Scalar, high: Scalar, first: Scalar, last: Scalar) -> Scalar:
        steps = ((a - low) / (high - low) * (levels - 1)).apply("round")
        between = steps / (levels - 1) * (last - first) + first
        return (a <= low.min(high)).select(first, (a > low.max(high)).select(last, between))

    wide = x.dtype if x.dtype.is_float else dtypes.f32
    operands = (b.convert(operand, wide) for operand in (x, *inputs, *outputs))
    return b.convert(b.map(body, *operands), x.dtype)


def _as_bytes(b: CoreBuilder, x: Tensor, ranges: list[Array], levels: int) -> Tensor | None:
    low, high, first, last = ranges
    with np.errstate(all="ignore"):
        step, scale = (high - low) / (levels - 1), (last - first) / (levels - 1)
        zero = -first / scale
        usable = np.all((step >= np.finfo(np.float32).tiny) & np.isfinite(step + zero))
    if not usable:
        return None

    def constant(values: Array, dtype: DType = dtypes.f32) -> Tensor:
        alike = values.size and np.all(values == values.flat[0])
        single = values.flat[0].reshape((1,) * values.ndim) if alike else values
        return b.constant(single, dtype)

    wide = b.convert(x, dtypes.f32)
    wide = wide if levels == 256 else wide.min(constant(high))
    steps = quantise(wide - constant(low) if low.any() else wide, constant(step))
    if np.all((np.abs(zero - np.rint(zero)) <= _WHOLE) & (np.abs(zero) < 2**15)):
        return dequantise(steps, constant(scale), constant(np.rint(zero), dtypes.i32), x.dtype)
    return b.convert(dequantise(steps, constant(scale)) + constant(first), x.dtype)
