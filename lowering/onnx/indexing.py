"""Operators that pick or place elements by their positions."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ..operators import indexing, shapes
from .node import Node, converts


@converts("Gather")
def gather(b: Builder, node: Node) -> Tensor:
    return b.gather(node[0], node[1], node.axis())


@converts("GatherElements")
def gather_by_element(b: Builder, node: Node) -> Tensor:
    return indexing.gather_elements(b, node[0], node[1], node.axis())


@converts("GatherND")
def gather_nd(b: Builder, node: Node) -> Tensor:
    return indexing.gather_nd(b, node[0], node[1], node.get("batch_dims", 0))


@converts("Scatter", "ScatterElements")
def scatter_elements(b: Builder, node: Node) -> Tensor:
    reduction = node.get("reduction", "none")
    return indexing.scatter_elements(b, node[0], node[1], node[2], node.axis(), reduction)


@converts("ScatterND")
def scatter_nd(b: Builder, node: Node) -> Tensor:
    return indexing.scatter_nd(b, node[0], node[1], node[2], node.get("reduction", "none"))


@converts("TensorScatter")
def tensor_scatter(b: Builder, node: Node) -> Tensor:
    cache, update, axis = node[0], node[1], node.axis()
    positions = b.along(b.arange(update.shape[axis]), axis, cache.rank)
    if node.optional(2) is not None:
        positions = positions + b.along(node[2], 0, cache.rank)
    if node.get("mode") == "circular":
        positions = b.apply("rem", positions, b.dimensions([cache.shape[axis]]))
    return b.scatter(cache, b.broadcast(positions, update.shape), update, axis, distinct=True)


@converts("OneHot")
def one_hot(b: Builder, node: Node) -> Tensor:
    (depth,), axis = node.dims(1), node.axis(node[0].rank + 1)
    return indexing.one_hot(b, node[0], depth, node[2], axis, wraps=node.opset >= 11)


@converts("Trilu")
def triangle(b: Builder, node: Node) -> Tensor:
    x, diagonals = node[0], shapes.diagonals(b, *node[0].shape[-2:])
    edge = 0 if node.optional(1) is None else b.reshape(node[1], ())
    kept = diagonals >= edge if node.get("upper") else diagonals <= edge
    return kept.select(x, b.constant(0, x.dtype))


@converts("EyeLike")
def eye_like(b: Builder, node: Node) -> Tensor:
    return b.cast(shapes.diagonals(b, *node[0].shape[-2:]).eq(node.get("k")), node.dtype("dtype"))


@converts("ReverseSequence")
def reverse_sequence(b: Builder, node: Node) -> Tensor:
    x = node[0]
    batch, time = (positive_axis(node.get(name), x.rank) for name in ("batch_axis", "time_axis"))
    return indexing.reverse_sequence(b, x, node[1], batch, time)
