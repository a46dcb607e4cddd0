"""Pooling over regions of interest. A box is x and y of its first corner, then of its last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime.expr import Dim
from .arithmetic import round_away
from .sampling import Taps, clamped, pixel_at, taps_at


@dataclass(frozen=True)
class _Samples:
    """The evenly spaced samples of one bin along one axis."""

    start: Scalar
    length: Scalar
    count: Scalar
    extent: Scalar

    def taps(self, sample: Scalar) -> Taps:
        place = self.start + (sample + 0.5) * self.length / self.count
        near = (place >= -1) & (place <= self.extent)
        return [(at, near.select(w, 0)) for at, w in taps_at(clamped(place, self.extent - 1))]

    def near_image(self) -> tuple[Scalar, Scalar]:
        """The first of those that are worth visiting, and their number. The others are zeros, as
        are the ones at both ends that this leaves in."""
        ends = (
            ((edge - self.start) * self.count / self.length).apply("floor")
            for edge in (self.extent * 0 - 1, self.extent)
        )
        last = (self.count - 1).max(0)
        first, final = (clamped(end + slack, last) for end, slack in zip(ends, (-2, 2)))
        visited = clamped(final - first + 1, self.count.min(2 * self.extent + 8).max(0))
        return first, (self.count > 0).select(visited, 0).to(INDEX)


def roi_align(
    b: Builder,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    bins: Sequence[int],
    scale: float,
    samples: int,
    mode: str,
    centred: bool,
    chosen: Tensor | None = None,
) -> Tensor:
    """``samples`` by ``samples`` bilinear samples in each bin, or about one a pixel if it is 0.

    ``mode`` is ``avg``, ``max``, or ``max_corner``, which takes a sample's four terms one by one.
    With flags in ``chosen``, the other boxes are skipped, and their ``avg`` is 0.
    """
    if mode not in ("avg", "max", "max_corner"):
        raise Error(f"{mode!r} is not a way to pool")
    _require_boxes(x, boxes, 4, bins)
    space = x.shape[2:]

    def body(s: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        outer = s.load(3, [s.load(2, [region])], checked=True), channel

        def along(axis: int) -> _Samples:
            start, end = (
                s.load(1, [region, s.size(corner - axis)]) * scale - centred / 2
                for corner in (1, 3)
            )
            kind = start.dtype
            length = (end - start if centred else (end - start).max(1)) / bins[axis]
            count = s.constant(samples, kind) if samples > 0 else length.apply("ceil")
            start = start + cell[axis].to(kind) * length
            return _Samples(start, length, count, s.size(space[axis], kind))

        def visit(taps: list[Taps], so_far: Scalar) -> Scalar:
            if len(taps) == 2:
                rows, columns = taps
                parts = [
                    pixel_at(outer, (row, column), space, False) * height * width
                    for row, height in rows
                    for column, width in columns
                ]
                for part in parts if mode == "max_corner" else [sum(parts[1:], parts[0])]:
                    so_far = so_far + part if mode == "avg" else so_far.max(part)
                return so_far
            axis = axes[len(taps)]
            first, limit = (0, None) if samples > 0 else axis.near_image()
            if chosen is not None and not taps:
                limit = s.load(4, [region]).select(s.size(samples) if limit is None else limit, 0)

            def step(sample: Scalar, so_far: Scalar) -> list[Scalar]:
                return [visit([*taps, axis.taps(sample.to(so_far.dtype) + first)], so_far)]

            most: Dim = samples if samples > 0 else 2 * space[len(taps)] + 8
            return s.repeat(most, [so_far], step, limit)[0]

        axes = along(0), along(1)
        pooled = visit([], s.constant(0 if mode == "avg" else -math.inf, x.dtype))
        pooled = pooled / (axes[0].count * axes[1].count) if mode == "avg" else pooled
        return ((axes[0].count > 0) & (axes[1].count > 0)).select(pooled, 0)

    operands = [x, boxes, images, b.arange(x.shape[0], INDEX)]
    operands += [] if chosen is None else [chosen]
    return b.generate((boxes.shape[0], x.shape[1], *bins), x.dtype, body, operands, "roi_align")


def roi_max_pool(b: Builder, x: Tensor, boxes: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    """With the bins of Caffe, which rounding may widen by a pixel."""

    def edges(first: Scalar, last: Scalar, cell: Scalar, count: int) -> tuple[Scalar, Scalar]:
        start = round_away(first * scale)
        length = (round_away(last * scale) - start + 1).max(1) / count
        return start + (cell * length).apply("floor"), start + ((cell + 1) * length).apply("ceil")

    return pool_pixels(b, x, boxes, bins, edges, "max")


def pool_pixels(
    b: Builder,
    x: Tensor,
    boxes: Tensor,
    bins: Sequence[int],
    edges: Callable[[Scalar, Scalar, Scalar, int], tuple[Scalar, Scalar]],
    kind: str,
    sensitive: bool = False,
) -> Tensor:
    """The ``max`` or ``mean`` of the whole pixels in each bin, or 0.

    A box starts with its image's number. From its two ends on an axis, a bin and the number of
    bins, ``edges`` gives the bin's first pixel and the one past its last. If ``sensitive``, each
    bin has channels of its own.
    """
    _require_boxes(x, boxes, 5, bins)
    space = x.shape[2:]
    planes = b.reshape(x, (x.shape[0], -1, *bins, *space)) if sensitive else x

    def body(s: ScalarBuilder, region: Scalar, channel: Scalar, *cell: Scalar) -> Scalar:
        outer = [image_of(region, x), channel, *cell][: planes.rank - 2]

        def span(axis: int) -> tuple[Scalar, Scalar]:
            start, last = (s.load(1, [region, s.size(corner - axis)]) for corner in (2, 4))
            pair = edges(start, last, cell[axis].to(start.dtype), bins[axis])
            first, end = (clamped(e, s.size(space[axis], start.dtype)).to(INDEX) for e in pair)
            return first, end - first

        (top, rows), (left, columns) = span(0), span(1)

        def row(y: Scalar, so_far: Scalar) -> list[Scalar]:
            def column(x: Scalar, so_far: Scalar) -> list[Scalar]:
                pixel = s.load(0, [*outer, top + y, left + x])
                return [so_far.max(pixel) if kind == "max" else so_far + pixel]

            return s.repeat(space[1], [so_far], column, columns)

        initial = s.constant(-math.inf if kind == "max" else 0, x.dtype)
        (pooled,) = s.repeat(space[0], [initial], row, rows)
        pooled = pooled if kind == "max" else pooled / (rows * columns).to(pooled.dtype)
        return ((rows > 0) & (columns > 0)).select(pooled, 0)

    shape = (boxes.shape[0], planes.shape[1], *bins)
    return b.generate(
        shape, x.dtype, body, [planes, boxes, b.arange(x.shape[0], INDEX)], "roi_pool"
    )


def image_of(region: Scalar, x: Tensor) -> Scalar:
    """The checked number at the start of a box. The boxes are operand 1, and operand 2 counts the
    images of ``x``."""
    s = region.builder
    number = s.load(1, [region, s.size(0)])
    number = (number > -1).select(number.min(s.size(x.shape[0], number.dtype)), -1).to(INDEX)
    return s.load(2, [number], checked=True)


def _require_boxes(x: Tensor, boxes: Tensor, width: int, bins: Sequence[int]) -> None:
    if x.rank != 4 or boxes.shape[1:] != (width,) or len(bins) != 2 or min(bins) < 1:
        raise Error(f"cannot pool {x} over boxes of {list(boxes.shape)} into {list(bins)} bins")
