"""Slices, and operators that reverse or rotate an axis."""

from __future__ import annotations

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX
from ...errors import Error
from ...runtime import expr
from ...runtime.expr import Dim
from ..operators import indexing, shapes
from .node import Node, converts

_MASKS = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask")
_FAR = 2**62


def _sliced(b: Builder, node: Node, x: Tensor, first: int) -> Tensor:
    """``first`` is the position of the starts, which the stops, steps and axes follow."""
    starts, ends, steps = node.positions(first), node.positions(first + 1), node.listed(first + 2)
    axes = range(len(starts)) if node.optional(first + 3) is None else node.axes(first + 3)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = shapes.slice_between(b, x, axis, start, end, step)
    return x


@converts("Slice")
def slice_(b: Builder, node: Node) -> Tensor:
    return _sliced(b, node, node[0], 1)


@converts("SliceScatter")
def slice_scatter(b: Builder, node: Node) -> Tensor:
    x = node[0]
    places = _sliced(b, node, b.reshape(b.arange(expr.product(x.shape), INDEX), x.shape), 2)
    if places.shape != node[1].shape:
        raise Error(f"updates of {list(node[1].shape)} do not fill a slice of {list(places.shape)}")
    flat = (b.reshape(part, [expr.product(part.shape)]) for part in (x, places, node[1]))
    return b.reshape(b.scatter(*flat, axis=0), x.shape)


@converts("StridedSlice")
def strided_slice(b: Builder, node: Node) -> Tensor:
    x, starts, ends = node[0], node.positions(1), node.positions(2)
    steps = [1] * len(starts) if node.optional(3) is None else node.listed(3)
    open_start, open_end, new, dropped, ellipsis = (
        {place for place, bit in enumerate(node.integers(name, [])[: len(starts)]) if bit}
        for name in _MASKS
    )
    shape: list[Dim] = []
    axis = 0
    for place, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if place in ellipsis:
            after = x.rank - sum(later not in new for later in range(place + 1, len(starts)))
            shape, axis = [*shape, *x.shape[axis:after]], max(after, axis)
        elif place in new:
            shape.append(1)
        elif place in dropped:
            position = b.dimensions([0 if place in open_start else start])
            x, axis = b.gather(x, position, axis), axis + 1
        else:
            far = _FAR if step > 0 else -_FAR
            start, end = -far if place in open_start else start, far if place in open_end else end
            x = shapes.slice_between(b, x, axis, start, end, step)
            shape, axis = [*shape, x.shape[axis]], axis + 1
    return b.reshape(x, (*shape, *x.shape[axis:]))


@converts("Reverse")
def reverse(b: Builder, node: Node) -> Tensor:
    x, by_index = node[0], node.choice("mode", ("index", "mask")) == "index"
    for axis in sorted(set(node.axes(1))) if by_index else np.flatnonzero(node.known(1)).tolist():
        x = shapes.slice_between(b, x, axis, _FAR, -_FAR, -1)
    return x


@converts("ReverseSequence")
def reverse_sequence(b: Builder, node: Node) -> Tensor:
    batch, time = node.axis(0, "batch_axis"), node.axis(1, "seq_axis")
    return indexing.reverse_sequence(b, node[0], b.convert(node[1], "i64"), batch, time)


@converts("Roll")
def roll(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], node.axes(2)
    shifts = b.broadcast(b.convert(node[1], "i64"), [len(axes)])
    for place, axis in enumerate(axes):
        extent, shift = x.shape[axis], b.slice(shifts, 0, place, 1)
        known = b.known(shift)
        if known is not None and known.dtype != object and isinstance(extent, int):
            tail = known.item() % max(extent, 1)
            x = b.concat(b.split(x, [extent - tail, tail], axis)[::-1], axis)
        else:
            # A negative remainder counts from the end, as it should.
            x = b.gather(x, b.apply("rem", b.arange(extent) - shift, b.dimensions([extent])), axis)
    return x
