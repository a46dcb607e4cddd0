"""Reductions, running totals and sorting along axes."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ..operators import reductions
from .node import Node, converts


def _axes(node: Node) -> list[int] | None:
    return node.setting("axes", 1) or ([] if node.get("noop_with_empty_axes") else None)


@converts("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def reduce(b: Builder, node: Node) -> Tensor:
    x, kind, axes = node[0], node.kind.removeprefix("Reduce").lower(), _axes(node)
    return x if axes == [] else b.reduce(x, kind, axes, node.get("keepdims"))


@converts("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce_function(b: Builder, node: Node) -> Tensor:
    kind = node.kind.removeprefix("Reduce")
    return reductions.reduce_function(b, node[0], kind, _axes(node), node.get("keepdims"))


@converts("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: Node) -> Tensor:
    x, axis, kind = node[0], node.axis(), node.kind.removeprefix("Arg").lower()
    last = node.get("select_last_index")
    found = b.cast(reductions.position_of_extreme(b, x, kind, axis, last), "i64")
    return found if node.get("keepdims") else b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])


@converts(*reductions.SCANS)
def running_total(b: Builder, node: Node) -> Tensor:
    x, given = node[0], node.optional(1) is not None
    axis = positive_axis(node.known(1).item(), x.rank) if given else node.axis()
    exclusive, reverse = node.get("exclusive", 0), node.get("reverse")
    return reductions.running_total(b, x, node.kind, axis, exclusive, reverse)


@converts("TopK")
def top_k(b: Builder, node: Node) -> Sequence[Tensor]:
    count = node.get("k") if node.opset < 10 else node.dims(1)[0]
    return reductions.top_k(b, node[0], count, node.axis(), node.get("largest", 1))
