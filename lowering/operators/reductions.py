"""Reductions, running totals and sorting along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...dialects import nn
from ...dialects.builder import Tensor
from ...dialects.layers import Builder, within
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ...runtime.sizes import longest
from .indexing import gather_elements, replaced

_SCAN_RADIX = 16
_SCAN_KINDS = {"CumSum": "sum", "CumProd": "prod"}


def reduce_function(
    b: Builder, x: Tensor, kind: str, axes: Sequence[int] | None, keep: bool
) -> Tensor:
    """``kind`` is L1, L2, SumSquare, LogSum or LogSumExp."""

    def total(terms: Tensor) -> Tensor:
        return b.reduce(terms, "sum", axes, keep)

    dtype = x.dtype
    exact = dtype.is_float or kind in ("L1", "SumSquare")
    x = b.convert(x, dtype.compute if exact else dtypes.f64)
    match kind:
        case "L1":
            result = total(abs(x))
        case "L2":
            result = total(x * x).apply("sqrt")
        case "SumSquare":
            result = total(x * x)
        case "LogSum":
            result = total(x).apply("log")
        case _:
            peak = b.reduce(x, "max", axes)
            peak = (abs(peak) < np.inf).select(peak, 0)
            result = total((x - peak).apply("exp")).apply("log")
            result = result + b.reshape(peak, result.shape)
    return b.convert(result, dtype)


def position_of_extreme(b: Builder, x: Tensor, kind: str, axis: int, last: bool = False) -> Tensor:
    """Where along an axis the ``max`` or ``min`` is. As in NumPy, a NaN wins."""
    extent = x.shape[axis]
    if not last or expr.upper(extent) <= 1:
        return b.arg_extreme(x, axis, kind == "max")
    found = b.arg_extreme(b.flip(x, axis), axis, kind == "max")
    return b.cast(b.dimensions([extent - 1]), INDEX) - found


def log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    return x.max(y) + x.eq(y).select(0, -abs(x - y)).apply("exp").apply("log1p")


SCANS: dict[str, tuple[Callable[[Scalar, Scalar], Scalar], float]] = {
    "CumSum": (Scalar.__add__, 0),
    "CumProd": (Scalar.__mul__, 1),
    "LogCumSumExp": (log_add_exp, -np.inf),
}
"""How each combines two elements, and the value that changes nothing."""


def running_total(
    b: Builder,
    x: Tensor,
    kind: str,
    axis: int,
    exclusive: bool,
    reverse: bool,
    segments: Tensor | None = None,
) -> Tensor:
    """``segments`` is a sorted vector along the axis. The total starts anew where it changes.

    That, and totals of logarithms, take several passes. Each combines several elements, each of
    which stands for what the last pass covered.
    """
    if segments is None and kind in _SCAN_KINDS:
        options = {"exclusive": 1 if exclusive else None, "reverse": 1 if reverse else None}
        return b.emit(nn.ScanOp, [x], kind=_SCAN_KINDS[kind], axes=(axis,), **options)
    others = [] if segments is None else [segments]
    dtype, extent, direction = x.dtype, x.shape[axis], 1 if reverse else -1
    function, neutral = SCANS[kind]
    covered, skipped = 1, int(exclusive)
    while True:
        count = min(_SCAN_RADIX, -(-longest(extent) // covered))

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            def combine(step: Scalar, so_far: Scalar) -> list[Scalar]:
                at = index[axis] + (step * covered + skipped) * direction
                counts = within(at, extent)
                if others:
                    counts = counts & s.load(1, [at]).eq(s.load(1, [index[axis]]))
                element = counts.select(s.load(0, replaced(index, axis, at)), neutral)
                return [function(so_far, element)]

            return s.repeat(count, [s.constant(neutral, dtype)], combine)[0]

        done = covered * count >= longest(extent)
        x = b.generate(x.shape, dtype if done else dtype.compute, body, [x, *others], "scan")
        if done:
            return x
        covered, skipped = covered * count, 0


def top_k(b: Builder, x: Tensor, count: Dim, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """The elements and their positions, best first. Equal ones keep their order."""
    if expr.upper(count) < 0 or expr.lower(count - x.shape[axis]) > 0:
        raise Error(f"cannot take {count} of {x.shape[axis]} elements")
    order = b.argsort(x, axis, descending=largest, needed=expr.upper(count))
    # Where sizes vary there may be too few elements. A gather notices, and a slice would not.
    enough = expr.upper(count - x.shape[axis]) <= 0
    best = b.slice(order, axis, 0, count) if enough else b.gather(order, b.arange(count), axis)
    return gather_elements(b, x, best, axis), b.cast(best, dtypes.i64)
