"""Interpolate and BinaryConvolution."""

from __future__ import annotations

from typing import Any

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import UnsupportedError
from ...runtime import expr
from ..operators.resizing import scaled_extent
from .node import Node, converts
from .windows import window_options

_MODES = ("nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow")
_SCALE_NUDGE = 1e-6
"""OpenVINO adds this to a scale, so that a third of 6 is 2."""


def _padded(b: Builder, node: Node) -> Tensor:
    x = node[0]
    before, after = (node.integers(name, []) + [0] * x.rank for name in ("pads_begin", "pads_end"))
    return b.pad(x, before[: x.rank], after[: x.rank])


def _first_version(b: Builder, node: Node) -> Tensor:
    """Its specification leaves the coordinates open. These are those of OpenVINO's plugins."""
    x, mode = _padded(b, node), node.choice("mode", ("nearest", "linear", "cubic", "area"))
    axes = sorted(positive_axis(axis, x.rank) for axis in node.integers("axes"))
    sizes = dict(zip(axes, node.dims(1), strict=True))
    centred = mode == "linear" and x is node[0] and (x.rank, axes) != (4, [2, 3])
    rule = "half_pixel" if centred else "asymmetric"
    antialias = mode == "linear" and x.rank > 4 and node.flag("antialias", False)
    return b.resize(
        x,
        [sizes.get(axis, extent) for axis, extent in enumerate(x.shape)],
        mode,
        coordinates="align_corners" if node.flag("align_corners", True) else rule,
        rounding="simple",
        antialias=antialias,
        border="exclude" if antialias else "edge",
        exact=False,
    )


@converts("Interpolate")
def interpolate(b: Builder, node: Node) -> Tensor:
    if node.opset < 4:
        return _first_version(b, node)
    x, mode, last = _padded(b, node), node.choice("mode", _MODES), 2 if node.opset < 11 else 1
    axes = list(range(x.rank)) if node.optional(last + 1) is None else node.axes(last + 1)
    shape, scales = list(x.shape), None
    if node.choice("shape_calculation_mode", ("sizes", "scales")) == "sizes":
        for axis, size in zip(axes, node.dims(1), strict=True):
            shape[axis] = size
    else:
        scales = [1.0] * x.rank
        for axis, scale in zip(axes, node.listed(last), strict=True):
            shape[axis] = scaled_extent(x.shape[axis], scale, _SCALE_NUDGE)
            scales[axis] = 1 if shape[axis] == x.shape[axis] else scale
    options: dict[str, Any] = {"cubic": node.number("cube_coeff", -0.75)}
    if mode.endswith("pillow"):
        options |= {"antialias": True, "border": "exclude"}
    else:
        options["coordinates"] = node.text("coordinate_transformation_mode", "half_pixel").lower()
        options["rounding"] = node.text("nearest_mode", "round_prefer_floor").lower()
        options["scales"] = scales
    if mode == "linear" and node.flag("antialias", False):
        changes = [new - old for old, new in zip(x.shape, shape)]
        if min(map(expr.lower, changes)) < 0 < max(map(expr.upper, changes)):
            raise UnsupportedError("with antialias, one axis cannot shrink while another grows")
        options |= {"antialias": True, "border": "exclude"}
    return b.resize(x, shape, mode.removeprefix("bi").partition("_")[0], exact=False, **options)


@converts("BinaryConvolution")
def binary_convolution(b: Builder, node: Node) -> Tensor:
    node.choice("mode", ("xnor-popcount",))
    options = window_options(node, node[1].shape[2:])
    y = b.binary_conv(node[0], node[1], fill=node.number("pad_value"), **options)
    return b.convert(y, node[0].dtype)
