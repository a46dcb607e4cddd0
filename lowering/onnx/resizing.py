"""Resize and Upsample."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim
from ..operators.resizing import scaled_extent
from .node import Node, converts


def _axes(node: Node) -> list[int]:
    return [positive_axis(axis, node[0].rank) for axis in node.get("axes", range(node[0].rank))]


def _target(node: Node) -> tuple[list[Dim], list[float] | None]:
    """The result's shape, and the scales if they are not simply its ratios to the input's."""
    old, axes = node[0].shape, _axes(node)
    shape, scales = list(old), [1.0] * len(old)
    if given := node.setting("scales", 2 if node.opset >= 11 and node.kind == "Resize" else 1):
        for axis, scale in zip(axes, given, strict=True):
            shape[axis], scales[axis] = scaled_extent(old[axis], scale), scale
        return shape, scales
    for axis, size in zip(axes, node.dims(3), strict=True):
        shape[axis] = size
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return shape, None
    if any(expr.variables(old[axis]) or expr.variables(shape[axis]) for axis in axes):
        raise UnsupportedError("keeping the aspect ratio needs fixed sizes")
    ratios = [expr.upper(shape[axis]) / expr.upper(old[axis]) for axis in axes]
    scale = {"not_larger": min, "not_smaller": max}[policy](ratios)
    for axis in axes:
        shape[axis], scales[axis] = int(expr.upper(old[axis]) * scale + 0.5), scale
    return shape, scales


@converts("Resize", "Upsample")
def resize(b: Builder, node: Node) -> Tensor:
    x, mode, (shape, scales) = node[0], node.get("mode"), _target(node)
    if node.kind == "Upsample" or node.opset < 11:
        return b.resize(
            x, shape, mode, coordinates="asymmetric", rounding="simple", scales=scales, exact=False
        )
    rule, region = node.get("coordinate_transformation_mode"), None
    if rule == "tf_crop_and_resize":
        axes, ends = _axes(node), node.known(1).tolist()
        given = dict(zip(axes, zip(ends, ends[len(axes) :])))
        region = [given.get(axis, (0, 1)) for axis in range(x.rank)]
    return b.resize(
        x,
        shape,
        mode,
        coordinates=rule,
        rounding=node.get("nearest_mode"),
        scales=scales,
        antialias=bool(node.get("antialias")),
        cubic=node.get("cubic_coeff_a"),
        border="exclude" if node.get("exclude_outside") else "edge",
        region=region,
        beyond=node.get("extrapolation_value"),
        exact=False,
    )
