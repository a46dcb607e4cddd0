"""Operators that read an image between its pixels."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ..operators import sampling
from .node import Node, converts
from .windows import window_options


@converts("GridSample")
def grid_sample(b: Builder, node: Node) -> Tensor:
    mode = node.choice("mode", ("bilinear", "bicubic", "nearest"), "bilinear").removeprefix("bi")
    padding, corners = node.text("padding_mode", "zeros").lower(), node.flag("align_corners", False)
    return sampling.grid_sample(b, node[0], node[1], mode, padding, corners)


@converts("DeformableConvolution")
def deformable_conv(b: Builder, node: Node) -> Tensor:
    return sampling.deformable_conv(
        b,
        node[0],
        node[2],
        node[1],
        node.optional(3),
        groups=node.integer("group", 1),
        offset_groups=node.integer("deformable_group", 1),
        fades=node.flag("bilinear_interpolation_pad", False),
        **window_options(node, node[2].shape[2:]),
    )
