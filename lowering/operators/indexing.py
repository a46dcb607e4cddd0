"""Operators that pick or place elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder, from_front
from ...dialects.nn.reductions import identity_of
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.expr import Dim


def replaced(index: Sequence[Scalar], axis: int, position: Scalar) -> list[Scalar]:
    return [*index[:axis], position, *index[axis + 1 :]]


def gather_elements(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.rank != x.rank:
        raise Error(f"indices of {list(indices.shape)} do not fit data of {list(x.shape)}")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        chosen = from_front(s.load(1, index), x.shape[axis])
        return s.load(0, replaced(index, axis, chosen), checked=True)

    return b.generate(indices.shape, x.dtype, body, [x, indices], "gather")


def gather_nd(b: Builder, x: Tensor, indices: Tensor, batch: int) -> Tensor:
    *outer, depth = indices.shape
    if not isinstance(depth, int) or batch + depth > x.rank or batch > len(outer):
        raise Error(f"indices of {list(indices.shape)} do not fit data of {list(x.shape)}")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        chosen = (
            from_front(s.load(1, [*index[: len(outer)], s.size(part)]), x.shape[batch + part])
            for part in range(depth)
        )
        return s.load(0, [*index[:batch], *chosen, *index[len(outer) :]], checked=True)

    return b.generate((*outer, *x.shape[batch + depth :]), x.dtype, body, [x, indices], "gather")


def scatter_elements(
    b: Builder,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
    reduction: str,
    fresh: bool = False,
) -> Tensor:
    """``reduction`` is none, add, mul, max, min or mean.

    If ``fresh``, an element that has updates takes no part in their reduction itself.
    """
    if reduction == "none":
        return b.scatter(x, indices, updates, axis)
    if reduction != "mean":
        if fresh:
            neutral = b.full(updates.shape, identity_of(reduction, x.dtype), x.dtype)
            x = b.scatter(x, indices, neutral, axis)
        return b.scatter(x, indices, updates, axis, reduction)
    wide = x.dtype.compute if x.dtype.is_float else dtypes.integer(64, x.dtype.kind == "signed")
    total, count = (
        scatter_elements(b, data, indices, terms, axis, "add", fresh)
        for data, terms in (
            (b.convert(x, wide), b.convert(updates, wide)),
            (b.full(x.shape, 1, wide), b.full(updates.shape, 1, wide)),
        )
    )
    if not wide.is_float:
        total = total - (b.apply("rem", total, count) < 0).select(count - 1, 0)
    return b.convert(total / count, x.dtype)


def scatter_nd(b: Builder, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    depth = expr.upper(indices.shape[-1])
    rows, width = expr.product(x.shape[:depth]), expr.product(x.shape[depth:])
    count = expr.product(indices.shape[:-1])
    numbers = gather_nd(b, b.reshape(b.arange(rows, INDEX), x.shape[:depth]), indices, 0)
    numbers = b.reshape(numbers, (count, 1))
    table, updates = b.reshape(x, (rows, width)), b.reshape(updates, (count, width))
    return b.reshape(scatter_elements(b, table, numbers, updates, 0, reduction), x.shape)


def one_hot(
    b: Builder, indices: Tensor, depth: Dim, values: Tensor, axis: int, wraps: bool
) -> Tensor:
    """``values`` holds off, then on. If ``wraps``, negative indices count from the end."""

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        chosen = s.load(0, index[:axis] + index[axis + 1 :]).to(dtypes.i64)
        chosen = from_front(chosen, depth) if wraps else chosen
        return s.load(1, [chosen.eq(index[axis].to(dtypes.i64)).to(INDEX)])

    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return b.generate(shape, values.dtype, body, [indices, values], "one_hot")


def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor, batch: int, time: int) -> Tensor:
    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        length, step = s.load(1, [index[batch]]), index[time].to(lengths.dtype)
        source = (step < length).select(length - 1 - step, (length < 0).select(-1, step))
        return s.load(0, replaced(index, time, source), checked=True)

    return b.generate(x.shape, x.dtype, body, [x, lengths], "reverse")


def search_sorted(b: Builder, rows: Tensor, x: Tensor, right: bool) -> Tensor:
    """How many elements of a sorted row are less than each of ``x``, or with ``right`` no greater.

    The rows lie along the last axis, and their other axes are the first of ``x``.
    """
    *outer, length = rows.shape
    if x.shape[: len(outer)] != tuple(outer):
        raise Error(f"sorted rows of {list(rows.shape)} do not fit values of {list(x.shape)}")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        sought = s.load(1, index)

        def bisect(_: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
            middle = low + (high - low) / 2
            element = s.load(0, [*index[: len(outer)], middle])
            above = (low < high) & (element <= sought if right else element < sought)
            return [above.select(middle + 1, low), above.select(high, middle)]

        return s.repeat(expr.upper(length).bit_length(), [s.size(0), s.size(length)], bisect)[0]

    return b.generate(x.shape, INDEX, body, [rows, x], "search")
