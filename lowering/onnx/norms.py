"""Normalisations."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from .node import Node, converts


@converts("BatchNormalization")
def batch_norm(b: Builder, node: Node) -> Tensor:
    return b.batch_norm(node[0], node[1], node[2], node[3], node[4], node.get("epsilon"))


@converts("LayerNormalization")
def layer_norm(b: Builder, node: Node) -> Tensor:
    y = b.norm(node[0], range(node.axis(), node[0].rank), node.get("epsilon")) * node[1]
    return y if node.optional(2) is None else y + node[2]
