"""Reductions along axes."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from .node import Node, converts


@converts("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def reduce(b: Builder, node: Node) -> Tensor:
    axes = node.setting("axes", 1) or ([] if node.get("noop_with_empty_axes") else None)
    return b.reduce(node[0], node.kind.removeprefix("Reduce").lower(), axes, node.get("keepdims"))
