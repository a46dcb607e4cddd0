"""Operators that read an image between its pixels, at positions known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder, within
from ...dialects.resampling import cubic_weight
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim, Dims

Taps = Sequence[tuple[Scalar, Scalar]]
"""Whole positions along one axis, each with its weight."""


def taps_at(place: Scalar, mode: str = "linear") -> Taps:
    if mode == "nearest":
        return [(place.apply("round"), place.builder.constant(1, place.dtype))]
    below = place.apply("floor")
    share = place - below
    if mode == "linear":
        return [(below, 1 - share), (below + 1, share)]
    return [(below + step, cubic_weight(abs(share - step), -0.75)) for step in range(-1, 3)]


def interpolate(taps: Sequence[Taps], read: Callable[[list[Scalar]], Scalar]) -> Scalar:
    def along(at: list[Scalar]) -> Scalar:
        if len(at) == len(taps):
            return read(at)
        first, *others = (along([*at, position]) * weight for position, weight in taps[len(at)])
        return sum(others, first)

    return along([])


def clamped(place: Scalar, greatest: Scalar) -> Scalar:
    """From 0 to ``greatest``, NaN included, so that it converts to an integer."""
    return (place > 0).select(place.min(greatest), 0)


def pixel_at(outer: Sequence[Scalar], at: Sequence[Scalar], space: Dims, zeros: bool) -> Scalar:
    """An element of operand 0. Outside it is zero, or else that of the nearest border."""
    s = at[0].builder
    index = [clamped(p, s.size(n, p.dtype)).to(INDEX) for p, n in zip(at, space)]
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


def grid_sample(
    b: Builder, x: Tensor, grid: Tensor, mode: str, padding: str, corners: bool
) -> Tensor:
    """``grid`` holds positions from -1 to 1, the last axis first."""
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
            taps.append(taps_at(place, mode))
            if padding == "reflection" and mode == "cubic":
                taps[-1] = [(_reflected(at, extent, corners), weight) for at, weight in taps[-1]]
        if mode == "nearest":
            return pixel_at(index[:2], [tap[0][0] for tap in taps], space, padding == "zeros")
        return interpolate(taps, lambda at: pixel_at(index[:2], at, space, padding == "zeros"))

    return b.generate((*x.shape[:2], *grid.shape[1:-1]), x.dtype, body, [x, grid], "grid_sample")


def deformable_conv(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Dim],
    groups: int,
    offset_groups: int,
    fades: bool = True,
) -> Tensor:
    """Samples what each tap reads, and multiplies that by the weights.

    Unless it ``fades`` to zero over a pixel, the image repeats its last pixel and then ends.
    """
    batch, channels, *space = x.shape
    outputs, window, pixels = weights.shape[0], weights.shape[2:], offsets.shape[2:]
    area = expr.product(window)
    operands = [x, b.reshape(offsets, (batch, offset_groups, *window, len(space), *pixels))]
    if mask is not None:
        operands.append(b.reshape(mask, (batch, offset_groups, *window, *pixels)))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        tap, pixel = index[2 : x.rank], index[x.rank :]
        outer = index[0], index[1] / s.size(channels // offset_groups), *tap
        places: list[Scalar] = []
        for axis, (stride, step) in enumerate(zip(strides, dilations)):
            whole = pixel[axis] * stride + tap[axis] * step - s.size(pads[axis])
            offset = s.load(1, [*outer, s.size(axis), *pixel])
            places.append(whole.to(offset.dtype) + offset)
        taps = list(map(taps_at, places))
        value = interpolate(taps, lambda at: pixel_at(index[:2], at, x.shape[2:], fades))
        for place, extent in () if fades else zip(places, space):
            value = within(place, extent).select(value, 0)
        return value * s.load(2, [*outer, *pixel]) if len(operands) == 3 else value

    columns = b.generate((batch, channels, *window, *pixels), x.dtype, body, operands, "deform")
    depth = channels // groups * area
    columns = b.reshape(columns, (batch, groups, depth, expr.product(pixels)))
    y = b.reshape(weights, (groups, outputs // groups, depth)) @ columns
    return b.reshape(y, (batch, outputs, *pixels))
