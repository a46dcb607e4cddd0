"""Shortens the ways between f32 and small integers, which quantised epilogues are full of.

For an integer that came from rounding or from a byte, an f32 that differs from it by a constant is
remembered. Converting it back then takes one addition, however many casts lay between.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ...dialects import ocl
from ...runtime import dtypes
from ...runtime.dtypes import DType
from .approximations import ROUNDER, ROUNDER_BITS
from .values import Value

_BOUND = 1 << 16


@dataclass(frozen=True)
class _Whole:
    """``source + offset``, which lies between ``least`` and ``greatest``."""

    source: Value
    offset: float
    least: float
    greatest: float

    def fits(self, dtype: DType) -> bool:
        return dtype.limits[0] <= self.least and self.greatest <= dtype.limits[1]


class WholeNumbers:
    def __init__(self) -> None:
        self._known: dict[SSAValue, _Whole] = {}
        """What each value equals, or would if its type had not wrapped it around."""

    def rounded(self, x: Value) -> Value:
        if (bounds := _clamped_to(x)) is None:
            return x.apply("round")
        # GPUs add eight times as fast as they round and convert, and CPUs twice as fast.
        whole = _Whole(x + ROUNDER, -ROUNDER, *bounds)
        result = x.call("copysign", whole.source - ROUNDER, x)
        self._known[result.ssa] = whole
        return result

    def moved(self, x: Value, by: float, result: Value) -> Value:
        """Notes that an i32 is another plus a constant."""
        if x.dtype is dtypes.i32 and (whole := self._exact(x)):
            least, greatest = whole.least + by, whole.greatest + by
            if least >= -_BOUND and greatest <= _BOUND:
                moved = replace(whole, offset=whole.offset + by, least=least, greatest=greatest)
                self._known[result.ssa] = moved
        return result

    def converted(self, x: Value, dtype: DType) -> Value:
        integers = dtypes.i8, dtypes.u8, dtypes.i32
        if x.dtype is dtype or not {x.dtype, dtype} <= {*integers, dtypes.f32}:
            return x.to(dtype)
        wraps = x.dtype in integers and dtype in integers and dtype.size <= x.dtype.size
        whole = self._known.get(x.ssa) if wraps else self._exact(x)
        if whole is None or (x.dtype is dtypes.f32 and not whole.fits(dtype)):
            return x.to(dtype)
        if dtype is dtypes.f32:
            return whole.source.to(dtype) + whole.offset
        if x.dtype is dtypes.f32 and whole.offset:
            result = (x.builder.bitcast(whole.source, dtypes.i32) - ROUNDER_BITS).to(dtype)
        else:
            result = x.to(dtype)
        self._known[result.ssa] = whole
        return result

    def _exact(self, x: Value) -> _Whole | None:
        if (whole := self._known.get(x.ssa)) and whole.fits(x.dtype):
            return whole
        return _Whole(x, 0, *x.dtype.limits) if x.dtype in (dtypes.i8, dtypes.u8) else None


def _clamped_to(x: Value) -> tuple[int, int] | None:
    """The integers that an f32 lies between, if it was just limited from both sides."""
    op, bounds = x.ssa.owner, list[float]()
    for function in ("min", "max"):
        if not isinstance(op, ocl.ApplyOp) or op.f.data != function or x.dtype is not dtypes.f32:
            return None
        op, bound = (operand.owner for operand in op.operands)
        if not isinstance(bound, ocl.ConstantOp) or not abs(bound.value.data) <= _BOUND:
            return None
        bounds.append(bound.value.data)
    return math.floor(min(bounds)), math.ceil(bounds[0])
