"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ..operators import activations
from .node import Node, converts

_ACTIVATIONS: dict[str, Callable[..., Scalar]] = {
    "HardSigmoid": activations.hard_sigmoid,
    "HSigmoid": activations.hard_sigmoid,
    "HSwish": activations.hard_swish,
    "Mish": activations.mish,
    "Selu": activations.selu,
    "SoftPlus": activations.softplus,
    "SoftSign": activations.softsign,
    "Swish": activations.swish,
}
"""Each takes the operator's further inputs, which hold one number each."""


@converts(*_ACTIVATIONS)
def activation(b: Builder, node: Node) -> Tensor:
    settings = (b.reshape(x, ()) for x in node.operands[1:])
    return b.map(_ACTIVATIONS[node.kind], node[0], *settings)


@converts("Relu")
def relu(b: Builder, node: Node) -> Tensor:
    return b.relu(node[0])


@converts("Sigmoid")
def sigmoid(b: Builder, node: Node) -> Tensor:
    return b.sigmoid(node[0])


@converts("Elu")
def elu(b: Builder, node: Node) -> Tensor:
    return b.map(partial(activations.elu, alpha=node.number("alpha")), node[0])


@converts("Gelu")
def gelu(b: Builder, node: Node) -> Tensor:
    return b.gelu(node[0], node.choice("approximation_mode", ("erf", "tanh"), "erf") == "tanh")


@converts("PRelu")
def prelu(b: Builder, node: Node) -> Tensor:
    x, slope = node[0], node[1]
    by_channel = x.rank > 1 and slope.shape == x.shape[1:2]
    return b.map(activations.leaky_relu, x, b.per_channel(slope, x) if by_channel else slope)


@converts("Clamp")
def clamp(b: Builder, node: Node) -> Tensor:
    x, low, high = node[0], node.number("min"), node.number("max")
    if not x.dtype.is_float:
        least, greatest = x.dtype.limits
        low, high = (min(max(bound, least), greatest) for bound in (low, high))
        low, high = math.ceil(low), math.floor(high)
    with np.errstate(over="ignore"):
        return x.max(low).min(high)


@converts("Softmax")
def softmax(b: Builder, node: Node) -> Tensor:
    return b.softmax(node[0], [node.axis(1)])


@converts("LogSoftmax")
def log_softmax(b: Builder, node: Node) -> Tensor:
    return activations.log_softmax(b, node[0], [node.axis(1)])
