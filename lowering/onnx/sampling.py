"""Operators that read an image between its pixels, at positions known only at run time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder, within
from ...dialects.resampling import cubic_weight
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from .node import Node, converts
from .windows import window_options

Taps = Sequence[tuple[Scalar, Scalar]]
"""Whole positions along one axis, each with its weight."""


def _taps(place: Scalar, mode: str = "linear") -> Taps:
    if mode == "nearest":
        return [(place.apply("round"), place.builder.constant(1, place.dtype))]
    below = place.apply("floor")
    share = place - below
    if mode == "linear":
        return [(below, 1 - share), (below + 1, share)]
    return [(below + step, cubic_weight(abs(share - step), -0.75)) for step in range(-1, 3)]


def _interpolate(taps: Sequence[Taps], read: Callable[[list[Scalar]], Scalar]) -> Scalar:
    def along(at: list[Scalar]) -> Scalar:
        if len(at) == len(taps):
            return read(at)
        first, *others = (along([*at, position]) * weight for position, weight in taps[len(at)])
        return sum(others, first)

    return along([])


def _pixel(outer: Sequence[Scalar], at: Sequence[Scalar], space: Dims, zeros: bool) -> Scalar:
    """An element of operand 0. Outside it is zero, or else that of the nearest border."""
    s = at[0].builder
    # Clamped as floats, since a position far outside would overflow an integer.
    index = [p.max(0).min(s.size(n, p.dtype)).to(INDEX) for p, n in zip(at, space)]
    element = s.load(0, [*outer, *index])
    for position, extent in zip(at, space) if zeros else ():
        element = within(position, extent).select(element, 0)
    return element


def _reflected(place: Scalar, extent: Dim, corners: bool) -> Scalar:
    """Mirrored into the image, at the centres of the outer pixels or at their outer edges."""
    size = place.builder.size(extent, place.dtype)
    low, span = (0, (size - 1).max(1)) if corners else (-0.5, size)
    distance = abs(place - low)
    distance = distance - (distance / (2 * span)).apply("floor") * (2 * span)
    return low + distance.min(2 * span - distance)


@converts("GridSample")
def grid_sample(b: Builder, node: Node) -> Tensor:
    x, grid, corners = node[0], node[1], node.get("align_corners")
    mode, padding = node.get("mode").removeprefix("bi"), node.get("padding_mode")
    space = x.shape[2:]
    if mode not in ("nearest", "linear", "cubic") or padding not in (
        "zeros",
        "border",
        "reflection",
    ):
        raise Error(f"{mode!r} and {padding!r} are not a mode and a padding mode")
    if (grid.rank, grid.shape[0], grid.shape[-1]) != (x.rank, x.shape[0], len(space)):
        raise Error(f"a grid of {list(grid.shape)} does not fit an input of {list(x.shape)}")
    if mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedError(f"{mode} sampling of {x.dtype} is not supported")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        taps: list[Taps] = []
        for axis, extent in enumerate(space):
            unit = s.load(1, [index[0], *index[2:], s.size(len(space) - 1 - axis)])
            unit = unit.to(x.dtype.compute) if x.dtype.is_float else unit
            size = s.size(extent, unit.dtype)
            place = (unit + 1) * 0.5 * (size - 1) if corners else ((unit + 1) * size - 1) * 0.5
            if padding == "reflection":
                place = _reflected(place, extent, corners)
            elif padding == "border" and mode != "cubic":
                place = place.max(0).min(size - 1)
            taps.append(_taps(place, mode))
            if padding == "reflection" and mode == "cubic":
                taps[-1] = [(_reflected(at, extent, corners), weight) for at, weight in taps[-1]]
        if mode == "nearest":
            return _pixel(index[:2], [tap[0][0] for tap in taps], space, padding == "zeros")
        return _interpolate(taps, lambda at: _pixel(index[:2], at, space, padding == "zeros"))

    return b.generate((*x.shape[:2], *grid.shape[1:-1]), x.dtype, body, [x, grid], "grid_sample")


@converts("RoiAlign")
def roi_align(b: Builder, node: Node) -> Tensor:
    x, samples, mode = node[0], node.get("sampling_ratio"), node.get("mode")
    if samples <= 0:
        raise UnsupportedError("it needs a sampling_ratio, or the work would depend on the data")
    space, bins = x.shape[2:], (node.get("output_height"), node.get("output_width"))
    centred = node.get("coordinate_transformation_mode") == "half_pixel"

    def body(s: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        outer = s.load(3, [s.load(2, [region])], checked=True), channel

        def taps(axis: int, sample: Scalar) -> Taps:
            start, end = (
                s.load(1, [region, s.size(corner - axis)]) * node.get("spatial_scale") - centred / 2
                for corner in (1, 3)
            )
            length, size = end - start, s.size(space[axis], start.dtype)
            step = cell[axis].to(start.dtype) + (sample.to(start.dtype) + 0.5) / samples
            place = start + step * (length if centred else length.max(1)) / bins[axis]
            near = (place >= -1) & (place <= size)
            return [(at, near.select(w, 0)) for at, w in _taps(place.max(0).min(size - 1))]

        def combine(sample: Scalar, so_far: Scalar) -> list[Scalar]:
            rows, columns = taps(0, sample / samples), taps(1, sample % samples)
            for row, height in rows:
                for column, width in columns:
                    part = _pixel(outer, (row, column), space, False) * height * width
                    so_far = so_far.max(part) if mode == "max" else so_far + part / samples**2
            return [so_far]

        return s.repeat(
            samples**2, [s.constant(-math.inf if mode == "max" else 0, x.dtype)], combine
        )[0]

    operands = [x, node[1], node[2], b.arange(x.shape[0], INDEX)]
    return b.generate((node[1].shape[0], x.shape[1], *bins), x.dtype, body, operands, "roi_align")


@converts("DeformConv")
def deformable_conv(b: Builder, node: Node) -> Tensor:
    """Samples what each tap reads, and multiplies that by the weights."""
    x, weights = node[0], node[1]
    batch, channels, *space = x.shape
    outputs, window, pixels = weights.shape[0], weights.shape[2:], node[2].shape[2:]
    options, area = window_options(node, window), expr.product(window)
    groups, offset_groups = node.get("group"), node.get("offset_group")
    operands = [x, b.reshape(node[2], (batch, offset_groups, *window, len(space), *pixels))]
    if node.optional(4) is not None:
        operands.append(b.reshape(node[4], (batch, offset_groups, *window, *pixels)))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        tap, pixel = index[2 : x.rank], index[x.rank :]
        outer = index[0], index[1] / s.size(channels // offset_groups), *tap
        taps: list[Taps] = []
        for axis, (stride, step) in enumerate(zip(options["strides"], options["dilations"])):
            whole = pixel[axis] * stride + tap[axis] * step - options["pads"][axis]
            offset = s.load(1, [*outer, s.size(axis), *pixel])
            taps.append(_taps(whole.to(offset.dtype) + offset))
        value = _interpolate(taps, lambda at: _pixel(index[:2], at, x.shape[2:], True))
        return value * s.load(2, [*outer, *pixel]) if len(operands) == 3 else value

    columns = b.generate((batch, channels, *window, *pixels), x.dtype, body, operands, "deform")
    depth = channels // groups * area
    columns = b.reshape(columns, (batch, groups, depth, expr.product(pixels)))
    y = b.reshape(weights, (groups, outputs // groups, depth)) @ columns
    y = b.reshape(y, (batch, outputs, *pixels))
    return y if node.optional(3) is None else y + b.per_channel(node[3], y)
