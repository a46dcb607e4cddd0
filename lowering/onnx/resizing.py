"""Resize and Upsample.

The common forms are one ``Builder.resize``. Cubic and antialiased filters and cropping go one axis
at a time, each element being a weighted sum over a window of the axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder, nearest_position, source_position, within
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ..operators.indexing import replaced
from .node import Node, converts

_MOST_SIZES_TRIED = 1 << 20


def _scaled(extent: Dim, scale: float) -> Dim:
    """``floor(extent * scale)``, with the product rounded to f32 as ONNX's shape inference does."""
    if not 0 < scale < math.inf:
        raise Error(f"a scale must be positive, not {scale}")
    if isinstance(extent, int):
        return int(np.float32(extent) * np.float32(scale))
    ratio = Fraction(scale).limit_denominator(1000)
    if ratio != scale:
        sizes = np.arange(extent.lo, min(extent.hi, extent.lo + _MOST_SIZES_TRIED) + 1)
        rounded = np.floor(sizes.astype(np.float32) * np.float32(scale))
        if sizes[-1] != extent.hi or any(rounded != sizes * ratio.numerator // ratio.denominator):
            raise UnsupportedError(f"scaling by {scale} needs a fixed size for {extent}")
    return extent * ratio.numerator // ratio.denominator


def _axes(node: Node) -> list[int]:
    return [positive_axis(axis, node[0].rank) for axis in node.get("axes", range(node[0].rank))]


def _target(node: Node) -> tuple[list[Dim], list[float] | None]:
    """The result's shape, and the scales if they are not simply its ratios to the input's."""
    old, axes = node[0].shape, _axes(node)
    shape, scales = list(old), [1.0] * len(old)
    if given := node.setting("scales", 2 if node.opset >= 11 and node.kind == "Resize" else 1):
        for axis, scale in zip(axes, given, strict=True):
            shape[axis], scales[axis] = _scaled(old[axis], scale), scale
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
    if scales and (node.kind == "Upsample" or node.opset < 11):
        return _legacy_resize(b, x, shape, mode, scales)
    rule, rounding = node.get("coordinate_transformation_mode"), node.get("nearest_mode")
    cropping = rule == "tf_crop_and_resize"
    if not cropping and (mode == "nearest" or (mode == "linear" and not node.get("antialias"))):
        return b.resize(x, shape, mode, coordinates=rule, rounding=rounding, scales=scales)
    if mode not in ("nearest", "linear", "cubic") or not (mode == "nearest" or x.dtype.is_float):
        raise UnsupportedError(f"{mode} resizing of {x.dtype} is not supported")
    axes = _axes(node)
    region = node.known(1).tolist() if cropping else [0] * len(axes) + [1] * len(axes)
    outside: list[Tensor] = []
    for axis, start, end in zip(axes, region, region[len(axes) :]):
        scale = scales[axis] if scales else None
        if shape[axis] == x.shape[axis] and scale in (None, 1) and (start, end) == (0, 1):
            continue
        places = _places(b, x.shape[axis], shape[axis], scale, rule, (start, end))
        last = b.cast(b.dimensions([x.shape[axis] - 1]), dtypes.f32)
        outside.append(b.along((places < 0) | (places > last), axis, x.rank))
        x = _filter(b, node, x, axis, places, scale)
    for beyond in outside if cropping else ():
        x = beyond.select(b.constant(node.get("extrapolation_value"), x.dtype), x)
    return b.convert(x, node[0].dtype)


def _legacy_resize(
    b: Builder, x: Tensor, shape: Sequence[Dim], mode: str, scales: Sequence[float]
) -> Tensor:
    """Before opset 11, the nearest element lies below when enlarging and above when shrinking."""
    for rounding, factors in (
        ("ceil", [min(scale, 1) for scale in scales]),
        ("floor", [max(scale, 1) for scale in scales]),
    ):
        if set(factors) != {1}:
            sizes = [old if f == 1 else new for old, new, f in zip(x.shape, shape, factors)]
            x = b.resize(
                x, sizes, mode, coordinates="asymmetric", rounding=rounding, scales=factors
            )
    return x


def _scale(s: ScalarBuilder, old: Dim, new: Dim, scale: float | None) -> Scalar:
    if scale is None:
        return s.size(new, dtypes.f32) / s.size(old, dtypes.f32)
    return s.constant(scale, dtypes.f32)


def _places(
    b: Builder, old: Dim, new: Dim, scale: float | None, rule: str, region: tuple[float, float]
) -> Tensor:
    """Where in the input's axis each element of the result's lies."""

    def body(s: ScalarBuilder, position: Scalar) -> Scalar:
        at, before, after = (
            position.to(dtypes.f32),
            s.size(old, dtypes.f32),
            s.size(new, dtypes.f32),
        )
        if rule != "tf_crop_and_resize":
            return source_position(at, before, after, _scale(s, old, new, scale), rule)
        # The ends are exact, so that rounding cannot put them outside the input.
        share = (after > 1).select(at.eq(after - 1).select(1, at / (after - 1)), 0.5)
        return (region[0] * (1 - share) + region[1] * share) * (before - 1)

    return b.generate([new], dtypes.f32, body, kind="range")


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return (distance <= 1).select(near, (distance < 2).select(far, 0))


def _filter(
    b: Builder, node: Node, x: Tensor, axis: int, places: Tensor, scale: float | None
) -> Tensor:
    mode, old, (new,) = node.get("mode"), x.shape[axis], places.shape
    antialias = node.get("antialias")
    least_scale = scale or max(expr.lower(new), 1) / max(expr.upper(old), 1)
    reach = math.ceil((2 if mode == "cubic" else 1) / (min(least_scale, 1) if antialias else 1))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        place = s.load(1, [index[axis]])
        if mode == "nearest":
            at = nearest_position(place, node.get("nearest_mode")).to(INDEX)
            return s.load(0, replaced(index, axis, at))
        first = place.apply("floor") - (reach - 1)

        def add(step: Scalar, total: Scalar, weights: Scalar) -> list[Scalar]:
            at = first + step.to(dtypes.f32)
            distance = abs(at - place)
            distance = distance * _scale(s, old, new, scale).min(1) if antialias else distance
            if mode == "cubic":
                weight = cubic_weight(distance, node.get("cubic_coeff_a"))
            else:
                weight = (1 - distance).max(0)
            if node.get("exclude_outside"):
                weight = within(at, old).select(weight, 0)
            weight, element = weight.to(total.dtype), s.load(0, replaced(index, axis, at.to(INDEX)))
            return [total + weight * element, weights + weight]

        total, weights = s.repeat(2 * reach, [s.constant(0, x.dtype)] * 2, add)
        return total / weights

    shape = (*x.shape[:axis], new, *x.shape[axis + 1 :])
    return b.generate(shape, x.dtype.compute, body, [x, places], "resize")
