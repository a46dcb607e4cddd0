"""Activation functions."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from .node import Node, converts


@converts("Relu")
def relu(b: Builder, node: Node) -> Tensor:
    return b.relu(node[0])


@converts("Sigmoid")
def sigmoid(b: Builder, node: Node) -> Tensor:
    return b.sigmoid(node[0])


@converts("Gelu")
def gelu(b: Builder, node: Node) -> Tensor:
    return b.gelu(node[0], node.get("approximate") == "tanh")


@converts("Clip")
def clip(b: Builder, node: Node) -> Tensor:
    x = node[0]
    low, high = node.get("min", node.optional(1)), node.get("max", node.optional(2))
    x = x if low is None else x.max(low)
    return x if high is None else x.min(high)


def _softmax_axes(node: Node) -> range:
    """Before opset 13, all axes from ``axis`` on count as one."""
    return range(node.axis(), node[0].rank if node.opset < 13 else node.axis() + 1)


@converts("Softmax")
def softmax(b: Builder, node: Node) -> Tensor:
    return b.softmax(node[0], _softmax_axes(node))
