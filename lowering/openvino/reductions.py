"""Reductions, running totals and sorting along axes."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...runtime import expr
from ..operators import indexing, reductions
from .node import Node, converts

_KINDS = {f"Reduce{name}": name.lower() for name in ("Sum", "Mean", "Prod", "Max", "Min")} | {
    "ReduceLogicalAnd": "min",
    "ReduceLogicalOr": "max",
}


@converts(*_KINDS)
def reduce(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], node.axes(1)
    return b.reduce(x, _KINDS[node.kind], axes, node.flag("keep_dims", False)) if axes else x


@converts("ReduceL1", "ReduceL2")
def reduce_norm(b: Builder, node: Node) -> Tensor:
    kind, keep = node.kind.removeprefix("Reduce"), node.flag("keep_dims", False)
    return reductions.reduce_function(b, node[0], kind, node.axes(1), keep)


@converts("CumSum")
def running_total(b: Builder, node: Node) -> Tensor:
    (axis,) = [0] if node.optional(1) is None else node.axes(1)
    exclusive, reverse = node.flag("exclusive", False), node.flag("reverse", False)
    return reductions.running_total(b, node[0], "CumSum", axis, exclusive, reverse)


@converts("TopK")
def top_k(b: Builder, node: Node) -> Sequence[Tensor]:
    x, axis, (wanted,) = node[0], node.axis(), node.dims(1)
    count, largest = (
        expr.minimum(wanted, x.shape[axis]),
        node.choice("mode", ("max", "min")) == "max",
    )
    values, places = reductions.top_k(b, x, count, axis, largest)
    if node.choice("sort", ("value", "index", "none"), "value") == "index":
        places, _ = reductions.top_k(b, places, count, axis, largest=False)
        values = indexing.gather_elements(b, x, places, axis)
    return values, b.convert(places, node.dtype("index_element_type", "i32"))
