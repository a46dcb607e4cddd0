"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...runtime import expr
from ..operators import activations
from ..operators.reductions import position_of_extreme
from .node import Node, converts

_ACTIVATIONS: dict[str, Callable[..., Scalar]] = {
    "Celu": activations.celu,
    "Elu": activations.elu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "Mish": activations.mish,
    "Selu": activations.selu,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Swish": activations.swish,
    "ThresholdedRelu": activations.thresholded_relu,
}
"""Each takes the operator's attributes by name."""


@converts(*_ACTIVATIONS)
def activation(b: Builder, node: Node) -> Tensor:
    return b.map(partial(_ACTIVATIONS[node.kind], **node.attributes), node[0])


@converts("PRelu")
def prelu(b: Builder, node: Node) -> Tensor:
    return b.map(activations.leaky_relu, node[0], node[1])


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


@converts("LogSoftmax")
def log_softmax(b: Builder, node: Node) -> Tensor:
    return activations.log_softmax(b, node[0], _softmax_axes(node))


@converts("Hardmax")
def hardmax(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], _softmax_axes(node)
    length = expr.product(x.shape[axes.start : axes.stop])
    rows = b.reshape(x, (*x.shape[: axes.start], length, *x.shape[axes.stop :]))
    first = position_of_extreme(b, rows, "max", axes.start)
    chosen = b.along(b.arange(length, first.dtype), axes.start, rows.rank).eq(first)
    return b.reshape(b.cast(chosen, x.dtype), x.shape)
