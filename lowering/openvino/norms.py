"""Normalisations."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ..operators import norms
from .node import Node, converts


@converts("BatchNormInference")
def batch_norm(b: Builder, node: Node) -> Tensor:
    # The first version is written with the data third, but is specified with it first.
    order = (2, 0, 1, 3, 4) if node[2].rank > 1 else range(5)
    x, scale, shift, mean, variance = (node[position] for position in order)
    return b.batch_norm(x, scale, shift, mean, variance, node.number("epsilon"))


@converts("MVN")
def mean_variance_norm(b: Builder, node: Node) -> Tensor:
    x, epsilon, scales = node[0], node.number("eps"), node.flag("normalize_variance")
    if node.opset >= 6:
        axes = node.axes(1)
        inside = node.choice("eps_mode", ("inside_sqrt", "outside_sqrt")) == "inside_sqrt"
    else:
        first = 1 if node.flag("across_channels", False) else 2
        axes, inside = node.integers("reduction_axes", []) or range(first, x.rank), True
    if scales and inside:
        return b.norm(x, axes, epsilon)
    wide = b.convert(x, x.dtype.compute)
    y = wide - b.reduce(wide, "mean", axes)
    y = y / (b.reduce(y * y, "mean", axes).apply("sqrt") + epsilon) if scales else y
    return b.convert(y, x.dtype)


@converts("NormalizeL2", "GRN")
def l2_norm(b: Builder, node: Node) -> Tensor:
    x = b.convert(node[0], node[0].dtype.compute)
    if node.kind == "GRN":
        axes, epsilon, mode = [1], node.number("bias"), "add"
    else:
        axes, epsilon, mode = (
            node.axes(1),
            node.number("eps"),
            node.choice("eps_mode", ("add", "max")),
        )
    if not axes:
        return b.cast(x.ne(0), node[0].dtype)
    length = b.apply(mode, b.reduce(x * x, "sum", axes), epsilon).apply("sqrt")
    return b.convert(x / length, node[0].dtype)


@converts("LRN")
def local_response_norm(b: Builder, node: Node) -> Tensor:
    axes, size = node.axes(1), node.integer("size")
    # The window is centred, so an even size loses one element, but still divides the sum.
    width = (size - 1) | 1
    alpha = node.number("alpha") * (width / size) ** len(axes)
    beta, bias = node.number("beta"), node.number("bias")
    return norms.local_response_norm(b, node[0], axes, width, alpha, beta, bias)


@converts("GroupNormalization")
def group_norm(b: Builder, node: Node) -> Tensor:
    groups, epsilon = node.integer("num_groups"), node.number("epsilon")
    return norms.group_norm(b, node[0], node[1], node[2], groups, epsilon)
