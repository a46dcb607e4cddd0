"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...runtime import expr
from .node import Node, converts
from .reductions import position_of_extreme


def _softplus(x: Scalar) -> Scalar:
    return x.max(0) + (-abs(x)).apply("exp").apply("log1p")


def _hard_sigmoid(x: Scalar, alpha: float = 1 / 6, beta: float = 0.5) -> Scalar:
    return (x * alpha + beta).min(1).max(0)


def _hard_swish(x: Scalar) -> Scalar:
    return x * _hard_sigmoid(x)


def _mish(x: Scalar) -> Scalar:
    return x * _softplus(x).apply("tanh")


def _softsign(x: Scalar) -> Scalar:
    return x / (1 + abs(x))


def _elu(x: Scalar, alpha: float) -> Scalar:
    return (x < 0).select(alpha * x.apply("expm1"), x)


def _celu(x: Scalar, alpha: float) -> Scalar:
    return x.max(0) + (alpha * (x / alpha).apply("expm1")).min(0)


def _selu(x: Scalar, alpha: float, gamma: float) -> Scalar:
    return gamma * _elu(x, alpha)


def _leaky_relu(x: Scalar, alpha: Scalar | float) -> Scalar:
    return (x < 0).select(x * alpha, x)


def _thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return (x > alpha).select(x, 0)


def _swish(x: Scalar, alpha: float) -> Scalar:
    return x / (1 + (x * -alpha).apply("exp"))


_ACTIVATIONS: dict[str, Callable[..., Scalar]] = {
    "Celu": _celu,
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky_relu,
    "Mish": _mish,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
}
"""Each takes the operator's attributes by name."""


@converts(*_ACTIVATIONS)
def activation(b: Builder, node: Node) -> Tensor:
    return b.map(partial(_ACTIVATIONS[node.kind], **node.attributes), node[0])


@converts("PRelu")
def prelu(b: Builder, node: Node) -> Tensor:
    return b.map(_leaky_relu, node[0], node[1])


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
    x, axes = b.convert(node[0], node[0].dtype.compute), _softmax_axes(node)
    shifted = x - b.reduce(x, "max", axes)
    # The maximum's own 1 is kept out of the sum, where it would round small terms away.
    is_peak = shifted.eq(0)
    others = b.reduce(is_peak.select(0, shifted.apply("exp")), "sum", axes)
    ties = b.reduce(b.cast(is_peak, x.dtype), "sum", axes) - 1
    return b.convert(shifted - (others + ties).apply("log1p"), node[0].dtype)


@converts("Hardmax")
def hardmax(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], _softmax_axes(node)
    length = expr.product(x.shape[axes.start : axes.stop])
    rows = b.reshape(x, (*x.shape[: axes.start], length, *x.shape[axes.stop :]))
    first = position_of_extreme(b, rows, "max", axes.start)
    chosen = b.along(b.arange(length, first.dtype), axes.start, rows.rank).eq(first)
    return b.reshape(b.cast(chosen, x.dtype), x.shape)
