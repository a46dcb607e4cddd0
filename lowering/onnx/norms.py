"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...errors import Error
from ...runtime import expr
from ..operators import norms
from .node import Node, converts
from .reading import element_type


def _moments(b: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    x = b.convert(x, x.dtype.compute)
    mean = b.reduce(x, "mean", axes)
    deviation = x - mean
    return mean, b.reduce(deviation * deviation, "mean", axes)


@converts("BatchNormalization")
def batch_norm(b: Builder, node: Node) -> Sequence[Tensor]:
    x, epsilon, running = node[0], node.get("epsilon"), (node[3], node[4])
    if not node.get("spatial", 1):
        rows = b.reshape(x, (x.shape[0], expr.product(x.shape[1:])))
        return [b.reshape(b.batch_norm(rows, node[1], node[2], *running, epsilon), x.shape)]
    if not node.get("training_mode"):
        return [b.batch_norm(x, node[1], node[2], *running, epsilon)]
    current, kept = _moments(b, x, [0, *range(2, x.rank)]), node.get("momentum")
    updated = (
        old * kept + b.convert(b.reshape(new, old.shape), old.dtype) * (1 - kept)
        for old, new in zip(running, current)
    )
    return b.batch_norm(x, node[1], node[2], *current, epsilon), *updated


@converts("LayerNormalization")
def layer_norm(b: Builder, node: Node) -> Sequence[Tensor]:
    x, epsilon = node[0], node.get("epsilon")
    axes = range(node.axis(), x.rank)
    y = b.norm(x, axes, epsilon) * node[1]
    y = y if node.optional(2) is None else y + node[2]
    if not (node.wants(1) or node.wants(2)):
        return [y]
    mean, variance = _moments(b, x, axes)
    statistics = mean, 1 / (variance + epsilon).apply("sqrt")
    return y, *(b.convert(value, element_type(node.get("stash_type"))) for value in statistics)


@converts("RMSNormalization")
def rms_norm(b: Builder, node: Node) -> Tensor:
    y = b.norm(node[0], range(node.axis(), node[0].rank), node.get("epsilon"), centre=False)
    return b.convert(y, node[1].dtype) * node[1]


@converts("InstanceNormalization")
def instance_norm(b: Builder, node: Node) -> Tensor:
    y = b.norm(node[0], range(2, node[0].rank), node.get("epsilon"))
    return y * b.per_channel(node[1], y) + b.per_channel(node[2], y)


@converts("GroupNormalization")
def group_norm(b: Builder, node: Node) -> Tensor:
    # Before opset 21, scale and shift hold a value for each group.
    options = node.get("num_groups"), node.get("epsilon"), node.opset < 21
    return norms.group_norm(b, node[0], node[1], node[2], *options)


@converts("LpNormalization")
def lp_norm(b: Builder, node: Node) -> Tensor:
    def divide(element: Scalar, length: Scalar) -> Scalar:
        return length.eq(0).select(0, element / length)

    x, order = b.convert(node[0], node[0].dtype.compute), node.get("p")
    if order not in (1, 2):
        raise Error(f"p must be 1 or 2, not {order}")
    total = b.reduce(abs(x) if order == 1 else x * x, "sum", [node.axis()])
    return b.map(divide, node[0], total if order == 1 else total.apply("sqrt"))


@converts("LRN")
def local_response_norm(b: Builder, node: Node) -> Tensor:
    settings = (node.get(name) for name in ("size", "alpha", "beta", "bias"))
    return norms.local_response_norm(b, node[0], [1], *settings)
