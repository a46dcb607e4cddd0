"""Operators that read an image at positions known only at run time."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ..operators import regions, sampling
from .node import Node, converts
from .windows import window_options


@converts("GridSample")
def grid_sample(b: Builder, node: Node) -> Tensor:
    mode, corners = node.get("mode").removeprefix("bi"), bool(node.get("align_corners"))
    return sampling.grid_sample(b, node[0], node[1], mode, node.get("padding_mode"), corners)


@converts("RoiAlign")
def roi_align(b: Builder, node: Node) -> Tensor:
    return regions.roi_align(
        b,
        *(node[0], node[1], node[2]),
        bins=(node.get("output_height"), node.get("output_width")),
        scale=node.get("spatial_scale"),
        samples=node.get("sampling_ratio"),
        mode="max_corner" if node.get("mode") == "max" else node.get("mode"),
        centred=node.get("coordinate_transformation_mode") == "half_pixel",
    )


@converts("MaxRoiPool")
def max_roi_pool(b: Builder, node: Node) -> Tensor:
    return regions.roi_max_pool(
        b, node[0], node[1], node.get("pooled_shape"), node.get("spatial_scale")
    )


@converts("DeformConv")
def deformable_conv(b: Builder, node: Node) -> Tensor:
    y = sampling.deformable_conv(
        b,
        *(node[0], node[1], node[2], node.optional(4)),
        groups=node.get("group"),
        offset_groups=node.get("offset_group"),
        **window_options(node, node[1].shape[2:]),
    )
    return y if node.optional(3) is None else y + b.per_channel(node[3], y)
