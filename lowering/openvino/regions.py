"""Pooling over regions of interest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import expr
from ..operators.arithmetic import round_away
from ..operators.regions import image_of, pool_pixels, roi_align
from ..operators.sampling import interpolate, pixel_at, taps_at
from .node import Node, converts

_CANONICAL_SIZE, _CANONICAL_LEVEL = 224, 2
"""A region of this size belongs to this level of a feature pyramid."""


class _Listed:
    """The second input: rows of an image and two corners. An image of -1 ends the list."""

    def __init__(self, b: Builder, node: Node) -> None:
        self._b, self._x, rows = b, node[0], node[1]
        if self._x.rank != 4 or rows.shape[1:] != (5,):
            raise Error(f"it takes images and rows of five numbers, not {self._x} and {rows}")
        places = b.along(b.arange(rows.shape[0], INDEX), 0, 2)
        ends = b.slice(rows, 1, 0, 1).eq(-1).select(places, INDEX.limits[1])
        self._listed = places < b.reduce(ends, "min")
        self.rows = self._listed.select(b.convert(rows, self._x.dtype.compute), 0)

    def only(self, pooled: Tensor) -> Tensor:
        """With zeros past the end of the list."""
        return self._b.along(self._listed, 0, 4).select(pooled, 0)

    def pooled(
        self, planes: Tensor, shape: Sequence[expr.Dim], body: Callable[..., Scalar], *more: Tensor
    ) -> Tensor:
        """The general op, on operands that ``image_of`` and ``_ends`` know."""
        b, x = self._b, self._x
        operands = [planes, self.rows, b.arange(x.shape[0], INDEX), *more]
        return self.only(
            b.generate((self.rows.shape[0], *shape), x.dtype, body, operands, "roi_pool")
        )


def _ends(region: Scalar, axis: int) -> list[Scalar]:
    return [region.builder.load(1, [region, region.builder.size(at - axis)]) for at in (2, 4)]


def _whole_pixels(first: Scalar, last: Scalar, scale: float) -> tuple[Scalar, Scalar]:
    """The start and the length of a region whose corners name pixels of the image."""
    start = round_away(first) * scale
    return start, ((round_away(last) + 1) * scale - start).max(0.1)


def _bin(start: Scalar, length: Scalar, cell: Scalar, count: int) -> tuple[Scalar, Scalar]:
    # A device may divide a few units in the last place off, which must not add a pixel.
    slack = (abs(start) + length) * 2**-21
    first, end = (start + at * length / count for at in (cell, cell + 1))
    return (first + slack).apply("floor"), (end - slack).apply("ceil")


def _spread(first: Scalar, last: Scalar, cell: Scalar, count: int) -> Scalar:
    """One of ``count`` even places from the first to the last, or their middle if it is one."""
    if count == 1:
        return (first + last) * 0.5
    between = first + cell.to(first.dtype) * (last - first) / (count - 1)
    return cell.eq(count - 1).select(last, between)


def _sample(
    x: Tensor, outer: Sequence[Scalar], places: Sequence[Scalar], reach: float
) -> tuple[Scalar, Scalar]:
    """Whether a place is within ``reach`` of the outer pixels, and the value there, or else 0."""
    row, column = (
        (p >= -reach) & (p <= p.builder.size(n - 1, p.dtype) + reach)
        for p, n in zip(places, x.shape[2:])
    )
    value = interpolate([*map(taps_at, places)], lambda at: pixel_at(outer, at, x.shape[2:], False))
    return row & column, (row & column).select(value, 0)


def _at_shares(x: Tensor, outer: Sequence[Scalar], shares: Sequence[Scalar]) -> Scalar:
    places = [p * p.builder.size(n - 1, p.dtype) for p, n in zip(shares, x.shape[2:])]
    return _sample(x, outer, places, 0)[1]


@converts("ROIPooling")
def roi_pooling(b: Builder, node: Node) -> Tensor:
    x, listed, scale = node[0], _Listed(b, node), node.number("spatial_scale")
    bins = node.integers("output_size", []) or [node.integer(f"pooled_{n}") for n in "hw"]

    def edges(first: Scalar, last: Scalar, cell: Scalar, count: int) -> tuple[Scalar, Scalar]:
        start = round_away(first * scale)
        return _bin(start, (round_away(last * scale) - start + 1).max(1), cell, count)

    def body(_: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        ends = (_ends(region, axis) for axis in range(2))
        shares = [_spread(first, last, at, n) for (first, last), at, n in zip(ends, cell, bins)]
        return _at_shares(x, [image_of(region, x), channel], shares)

    if node.choice("method", ("max", "bilinear"), "max") == "max":
        return listed.only(pool_pixels(b, x, listed.rows, bins, edges, "max"))
    return listed.pooled(x, (x.shape[1], *bins), body)


@converts("PSROIPooling")
def position_sensitive_pooling(b: Builder, node: Node) -> Tensor:
    x, listed, scale = node[0], _Listed(b, node), node.number("spatial_scale")
    channels, side = node.integer("output_dim"), node.integer("group_size", 1)
    parts = node.integer("spatial_bins_y", 1), node.integer("spatial_bins_x", 1)

    def edges(first: Scalar, last: Scalar, cell: Scalar, count: int) -> tuple[Scalar, Scalar]:
        return _bin(*_whole_pixels(first, last, scale), cell, count)

    def body(s: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        def sample(part: Scalar) -> Scalar:
            shares: list[Scalar] = []
            for axis, step in enumerate((part / parts[1], part % parts[1])):
                first, last = (end * scale for end in _ends(region, axis))
                length = (last - first) / parts[axis]
                start = first + step.to(first.dtype) * length
                shares.append(_spread(start, start + length, cell[axis], side))
            return _at_shares(x, [image_of(region, x), part, channel], shares)

        return s.total(math.prod(parts), x.dtype, sample) / math.prod(parts)

    if node.choice("mode", ("average", "bilinear"), "average") == "average":
        return listed.only(pool_pixels(b, x, listed.rows, (side, side), edges, "mean", True))
    planes = b.reshape(x, (x.shape[0], math.prod(parts), channels, *x.shape[2:]))
    return listed.pooled(planes, (channels, side, side), body)


@converts("DeformablePSROIPooling")
def deformable_pooling(b: Builder, node: Node) -> Tensor:
    node.choice("mode", ("bilinear_deformable",), "bilinear_deformable")
    x, listed, offsets = node[0], _Listed(b, node), node.optional(2)
    channels, side = node.integer("output_dim"), node.integer("group_size", 1)
    samples = node.integer("spatial_bins_y", 1), node.integer("spatial_bins_x", 1)

    def body(s: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        def place(axis: int, step: Scalar) -> Scalar:
            first, last = _ends(region, axis)
            start, length = _whole_pixels(first, last, node.number("spatial_scale"))
            share = (cell[axis] * samples[axis] + step).to(start.dtype) / (side * samples[axis])
            if offsets is not None:
                group = channel / s.size(expr.maximum(channels // (offsets.shape[1] // 2), 1))
                part = [at * node.integer("part_size", 1) / side for at in cell]
                offset = s.load(3, [region, group * 2 + (1 - axis), *part]).to(start.dtype)
                share = share + offset * node.number("trans_std", 1)
            return start - 0.5 + share * length

        def add(sample: Scalar, total: Scalar, count: Scalar) -> list[Scalar]:
            places = place(0, sample / samples[1]), place(1, sample % samples[1])
            near, value = _sample(x, [image_of(region, x), channel, *cell], places, 0.5)
            return [total + value, count + near.to(count.dtype)]

        total, count = s.repeat(math.prod(samples), [s.constant(0, x.dtype)] * 2, add)
        return total / count.max(1)

    planes = b.reshape(x, (x.shape[0], channels, side, side, *x.shape[2:]))
    return listed.pooled(planes, (channels, side, side), body, *node.operands[2:])


@converts("ROIAlign")
def align(b: Builder, node: Node) -> Tensor:
    rules = ("asymmetric", "half_pixel_for_nn", "half_pixel")
    rule, mode = node.choice("aligned_mode", rules, rules[0]), node.choice("mode", ("avg", "max"))
    boxes = b.convert(node[1], node[0].dtype.compute)
    pooled = roi_align(
        b,
        *(node[0], boxes + 0.5 if rule == "half_pixel" else boxes, node[2]),
        bins=(node.integer("pooled_h"), node.integer("pooled_w")),
        scale=node.number("spatial_scale"),
        samples=node.integer("sampling_ratio"),
        mode=mode,
        centred=rule != "asymmetric",
    )
    # OpenVINO's maximum starts from zero.
    return pooled.max(0) if mode == "max" else pooled


@converts("ExperimentalDetectronROIFeatureExtractor")
def pyramid_features(b: Builder, node: Node) -> list[Tensor]:
    (boxes, *levels), scales = node.operands, node.integers("pyramid_scales")
    first, last = b.split(wide := b.convert(boxes, boxes.dtype.compute), (2, 2), 1)
    area = b.reduce(last - first, "prod", [1], keep=False)
    octaves = (area.apply("sqrt") / _CANONICAL_SIZE + 1e-6).apply("log") / math.log(2)
    level = (octaves + _CANONICAL_LEVEL).apply("floor").max(0).min(len(levels) - 1)
    one, *others = (
        roi_align(
            b,
            *(x, wide / scales[number] - node.flag("aligned", False) / 2),
            b.full(area.shape, 0, INDEX),
            bins=[node.integer("output_size")] * 2,
            scale=1,
            samples=node.integer("sampling_ratio"),
            mode="avg",
            centred=False,
            chosen=(area > 0) & level.eq(number),
        )
        for number, x in enumerate(levels)
    )
    return [sum(others, one), boxes]
