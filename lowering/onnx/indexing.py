"""Operators that pick or place elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder, from_front
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from .node import Node, converts
from .reading import element_type


def replaced(index: Sequence[Scalar], axis: int, position: Scalar) -> list[Scalar]:
    return [*index[:axis], position, *index[axis + 1 :]]


@converts("Gather")
def gather(b: Builder, node: Node) -> Tensor:
    return b.gather(node[0], node[1], node.axis())


def gather_elements(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.rank != x.rank:
        raise Error(f"indices of {list(indices.shape)} do not fit data of {list(x.shape)}")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        chosen = from_front(s.load(1, index), x.shape[axis])
        return s.load(0, replaced(index, axis, chosen), checked=True)

    return b.generate(indices.shape, x.dtype, body, [x, indices], "gather")


@converts("GatherElements")
def gather_by_element(b: Builder, node: Node) -> Tensor:
    return gather_elements(b, node[0], node[1], node.axis())


def _gather_nd(b: Builder, x: Tensor, indices: Tensor, batch: int) -> Tensor:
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


@converts("GatherND")
def gather_nd(b: Builder, node: Node) -> Tensor:
    return _gather_nd(b, node[0], node[1], node.get("batch_dims", 0))


def _scatter(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    """With a reduction, each element looks through its updates in order, so results repeat."""
    plain = b.scatter(x, indices, updates, axis)
    if reduction == "none":
        return plain
    if reduction == "mean":
        wide = x.dtype.compute if x.dtype.is_float else dtypes.integer(64, x.dtype.kind == "signed")
        total = _scatter(b, b.convert(x, wide), indices, b.convert(updates, wide), axis, "add")
        ones = b.full(x.shape, 1, wide), indices, b.full(updates.shape, 1, wide)
        count = _scatter(b, *ones, axis, "add")
        if not wide.is_float:
            total = total - (b.apply("rem", total, count) < 0).select(count - 1, 0)
        return b.convert(total / count, x.dtype)
    logical = {"add": "or", "mul": "and", "max": "or", "min": "and"}
    if reduction not in logical:
        raise Error(f"{reduction!r} is not a reduction")
    function = logical[reduction] if x.dtype is dtypes.boolean else reduction

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        def combine(step: Scalar, so_far: Scalar) -> list[Scalar]:
            at = replaced(index, axis, step)
            hit = s.load(1, at).eq(index[axis])
            for other, (few, many) in enumerate(zip(indices.shape, x.shape)):
                if other != axis and few != many:
                    hit = hit & (index[other] < s.size(few))
            return [hit.select(s.apply(function, so_far, s.load(2, at)), so_far)]

        return s.repeat(indices.shape[axis], [s.load(0, index)], combine)[0]

    checked = b.gather(b.arange(x.shape[axis], INDEX), indices)
    return b.generate(x.shape, x.dtype, body, [x, checked, updates], "scatter")


@converts("Scatter", "ScatterElements")
def scatter_elements(b: Builder, node: Node) -> Tensor:
    return _scatter(b, node[0], node[1], node[2], node.axis(), node.get("reduction", "none"))


@converts("ScatterND")
def scatter_nd(b: Builder, node: Node) -> Tensor:
    x, indices = node[0], node[1]
    depth = expr.upper(indices.shape[-1])
    rows, width = expr.product(x.shape[:depth]), expr.product(x.shape[depth:])
    count = expr.product(indices.shape[:-1])
    numbers = _gather_nd(b, b.reshape(b.arange(rows, INDEX), x.shape[:depth]), indices, 0)
    numbers = b.broadcast(b.reshape(numbers, (count, 1)), (count, width))
    table, updates = b.reshape(x, (rows, width)), b.reshape(node[2], (count, width))
    return b.reshape(
        _scatter(b, table, numbers, updates, 0, node.get("reduction", "none")), x.shape
    )


@converts("TensorScatter")
def tensor_scatter(b: Builder, node: Node) -> Tensor:
    cache, update, axis = node[0], node[1], node.axis()
    positions = b.along(b.arange(update.shape[axis]), axis, cache.rank)
    if node.optional(2) is not None:
        positions = positions + b.along(node[2], 0, cache.rank)
    if node.get("mode") == "circular":
        positions = b.apply("rem", positions, b.dimensions([cache.shape[axis]]))
    return b.scatter(cache, b.broadcast(positions, update.shape), update, axis)


@converts("OneHot")
def one_hot(b: Builder, node: Node) -> Tensor:
    indices, values, axis = node[0], node[2], node.axis(node[0].rank + 1)
    (depth,) = node.dims(1)

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        chosen = s.load(0, index[:axis] + index[axis + 1 :]).to(dtypes.i64)
        chosen = from_front(chosen, depth) if node.opset >= 11 else chosen
        return s.load(1, [chosen.eq(index[axis].to(dtypes.i64)).to(INDEX)])

    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return b.generate(shape, values.dtype, body, [indices, values], "one_hot")


def _diagonals(b: Builder, x: Tensor) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    rows, columns = x.shape[-2:]
    return b.arange(columns) - b.along(b.arange(rows), 0, 2)


@converts("Trilu")
def triangle(b: Builder, node: Node) -> Tensor:
    x, diagonals = node[0], _diagonals(b, node[0])
    edge = 0 if node.optional(1) is None else b.reshape(node[1], ())
    kept = diagonals >= edge if node.get("upper") else diagonals <= edge
    return kept.select(x, b.constant(0, x.dtype))


@converts("EyeLike")
def eye_like(b: Builder, node: Node) -> Tensor:
    dtype = element_type(node.get("dtype")) if node.get("dtype") else node[0].dtype
    return b.cast(_diagonals(b, node[0]).eq(node.get("k")), dtype)


@converts("ReverseSequence")
def reverse_sequence(b: Builder, node: Node) -> Tensor:
    x = node[0]
    batch, time = (positive_axis(node.get(name), x.rank) for name in ("batch_axis", "time_axis"))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        length, step = s.load(1, [index[batch]]), index[time].to(node[1].dtype)
        source = (step < length).select(length - 1 - step, step)
        return s.load(0, replaced(index, time, source), checked=True)

    return b.generate(x.shape, x.dtype, body, [x, node[1]], "reverse")
