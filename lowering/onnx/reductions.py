"""Reductions, running totals and sorting along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder, within
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from .indexing import gather_elements, replaced
from .node import Node, converts

_SCAN_RADIX = 16


def _axes(node: Node) -> list[int] | None:
    return node.setting("axes", 1) or ([] if node.get("noop_with_empty_axes") else None)


@converts("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def reduce(b: Builder, node: Node) -> Tensor:
    x, kind, axes = node[0], node.kind.removeprefix("Reduce").lower(), _axes(node)
    return x if axes == [] else b.reduce(x, kind, axes, node.get("keepdims"))


@converts("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce_function(b: Builder, node: Node) -> Tensor:
    def total(terms: Tensor) -> Tensor:
        return b.reduce(terms, "sum", _axes(node), node.get("keepdims"))

    dtype = node[0].dtype
    exact = dtype.is_float or node.kind in ("ReduceL1", "ReduceSumSquare")
    x = b.convert(node[0], dtype.compute if exact else dtypes.f64)
    match node.kind:
        case "ReduceL1":
            result = total(abs(x))
        case "ReduceL2":
            result = total(x * x).apply("sqrt")
        case "ReduceSumSquare":
            result = total(x * x)
        case "ReduceLogSum":
            result = total(x).apply("log")
        case _:
            peak = b.reduce(x, "max", _axes(node))
            peak = (abs(peak) < np.inf).select(peak, 0)
            result = total((x - peak).apply("exp")).apply("log")
            result = result + b.reshape(peak, result.shape)
    return b.convert(result, dtype)


def position_of_extreme(b: Builder, x: Tensor, kind: str, axis: int, last: bool = False) -> Tensor:
    """Where along an axis the ``max`` or ``min`` is. As in NumPy, a NaN wins."""

    def candidate(element: Scalar, extreme: Scalar, position: Scalar) -> Scalar:
        hit = element.eq(extreme) | element.ne(element)
        return hit.select(position, -1 if last else INDEX.limits[1])

    positions = b.along(b.arange(x.shape[axis], INDEX), axis, x.rank)
    candidates = b.map(candidate, x, b.reduce(x, kind, [axis]), positions, dtype=INDEX)
    return b.reduce(candidates, "max" if last else "min", [axis])


@converts("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: Node) -> Tensor:
    x, axis, kind = node[0], node.axis(), node.kind.removeprefix("Arg").lower()
    found = b.cast(position_of_extreme(b, x, kind, axis, node.get("select_last_index")), "i64")
    return found if node.get("keepdims") else b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])


def _log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    return x.max(y) + x.eq(y).select(0, -abs(x - y)).apply("exp").apply("log1p")


_SCANS: dict[str, tuple[Callable[[Scalar, Scalar], Scalar], float]] = {
    "CumSum": (Scalar.__add__, 0),
    "CumProd": (Scalar.__mul__, 1),
    "LogCumSumExp": (_log_add_exp, -np.inf),
}
"""How each combines two elements, and the value that changes nothing."""


@converts(*_SCANS)
def running_total(b: Builder, node: Node) -> Tensor:
    """Each pass combines several elements, each of which stands for what the last pass covered."""
    x, dtype = node[0], node[0].dtype
    axis = (
        positive_axis(node.known(1).item(), x.rank) if node.optional(1) is not None else node.axis()
    )
    extent, direction = x.shape[axis], 1 if node.get("reverse") else -1
    function, neutral = _SCANS[node.kind]
    covered, skipped = 1, node.get("exclusive", 0)
    while True:
        count = min(_SCAN_RADIX, -(-expr.upper(extent) // covered))

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            def combine(step: Scalar, so_far: Scalar) -> list[Scalar]:
                at = index[axis] + (step * covered + skipped) * direction
                element = within(at, extent).select(s.load(0, replaced(index, axis, at)), neutral)
                return [function(so_far, element)]

            return s.repeat(count, [s.constant(neutral, dtype)], combine)[0]

        done = covered * count >= expr.upper(extent)
        x = b.generate(x.shape, dtype if done else dtype.compute, body, [x], "scan")
        if done:
            return x
        covered, skipped = covered * count, 0


@converts("TopK")
def top_k(b: Builder, node: Node) -> Sequence[Tensor]:
    x, axis = node[0], node.axis()
    count = node.get("k") if node.opset < 10 else node.dims(1)[0]
    if expr.upper(count) < 0 or expr.lower(count - x.shape[axis]) > 0:
        raise Error(f"cannot take {count} of {x.shape[axis]} elements")
    order = b.broadcast(b.along(b.arange(x.shape[axis], INDEX), axis, x.rank), x.shape)
    for level in range(max(expr.upper(x.shape[axis]) - 1, 0).bit_length()):
        order = _merge_runs(b, x, order, axis, 1 << level, node.get("largest", 1))
    # Where sizes vary there may be too few elements. A gather notices, and a slice would not.
    enough = expr.upper(count - x.shape[axis]) <= 0
    best = b.slice(order, axis, 0, count) if enough else b.gather(order, b.arange(count), axis)
    return gather_elements(b, x, best, axis), b.cast(best, dtypes.i64)


def _merge_runs(b: Builder, x: Tensor, order: Tensor, axis: int, run: int, largest: bool) -> Tensor:
    """A pass of a stable merge sort of positions, with NaN as the largest value.

    Each place bisects for how many of the places before it are filled from the left run.
    """

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        def position(place: Scalar) -> Scalar:
            return s.load(1, replaced(index, axis, place))

        def overtakes(right: Scalar, left: Scalar) -> Scalar:
            pair = [s.load(0, replaced(index, axis, position(place))) for place in (right, left)]
            high, low = pair if largest else pair[::-1]
            return (high > low) | high.ne(high) & low.eq(low)

        place, extent = index[axis], s.size(x.shape[axis])
        first = place - place % (2 * run)
        middle, end = (first + run).min(extent), (first + 2 * run).min(extent)

        def bisect(_: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
            left = low + (high - low) / 2
            stop = (low >= high) | overtakes(middle + place - left - 1, left)
            return [stop.select(low, left + 1), stop.select(left, high)]

        bounds = first.max(place - (end - middle)), place.min(middle)
        left, _ = s.repeat(run.bit_length(), bounds, bisect)
        right = middle + place - left
        from_right = (right < end) & ((left >= middle) | overtakes(right, left))
        return position(from_right.select(right, left))

    return b.generate(x.shape, INDEX, body, [x, order], "sort")
