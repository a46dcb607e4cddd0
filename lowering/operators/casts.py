"""Casts that saturate, round to powers of two, or keep the bits."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...errors import Error
from ...runtime import dtypes
from ...runtime.dtypes import DType


def saturating_cast(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """To a float type. What lies beyond its range becomes the nearest finite value; NaN stays."""

    def body(value: Scalar) -> Scalar:
        least, greatest = dtype.limits
        wide = value if value.dtype.is_float else value.to(dtypes.f32)
        return wide.max(least).min(greatest).to(dtype)

    return b.map(body, x, dtype=dtype)


def to_power_of_two(b: Builder, x: Tensor, rounding: str, saturate: bool) -> Tensor:
    """Magnitudes as f8e8m0, rounded ``up``, ``down`` or to the ``nearest``, with ties going up."""
    # The leading digits from which a value rounds up.
    threshold = {"up": 1.0, "nearest": 1.5, "down": 2.0}.get(rounding)
    if threshold is None:
        raise Error(f"{rounding!r} is not a way to round")

    def body(value: Scalar) -> Scalar:
        s, (least, greatest) = value.builder, dtypes.f8e8m0.limits
        size = abs(value if value.dtype.is_float else value.to(dtypes.f32))
        held, whole = size.max(least).min(greatest), dtypes.integer(size.dtype.bits)
        exponent = s.bitcast(s.constant(float("inf"), size.dtype), size.dtype, whole)
        below = s.bitcast(s.bitcast(held, size.dtype, whole) & exponent, whole, size.dtype)
        below = below.max(least)
        rises = held > below if threshold == 1 else held >= below * threshold
        power = rises.select(below * 2, below)
        valid = size.eq(size) if saturate else (size >= least) & (size <= greatest)
        return valid.select(power, float("nan")).to(dtypes.f8e8m0)

    return b.map(body, x, dtype=dtypes.f8e8m0)


def bit_cast(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """The same bits as another type. A bool is a byte."""
    source, wanted = (dtypes.u8 if kind is dtypes.boolean else kind for kind in (x.dtype, dtype))
    if source.bits != wanted.bits:
        raise Error(f"{x.dtype} and {dtype} differ in size")

    def body(value: Scalar) -> Scalar:
        bits = value.builder.bitcast(value, source, wanted)
        return bits.to(dtype) if dtype is dtypes.boolean else bits

    return b.map(body, x, dtype=dtype)
