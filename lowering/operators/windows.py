"""The padding of convolutions and pooling, and images from windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder, within
from ...dialects.scalar import Scalar, ScalarBuilder
from ...runtime import expr
from ...runtime.expr import Dim


def halves(totals: Sequence[Dim], more_at_end: bool) -> list[Dim]:
    """All the starts, then all the ends."""
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if more_at_end else larger + smaller


def same_padding(extent: Dim, taps: Dim, stride: int, dilation: int) -> Dim:
    span = (taps - 1) * dilation + 1
    total = (expr.ceil_div(extent, stride) - 1) * stride + span - extent
    # The maximum is left out where it does nothing, so that symbolic sizes simplify.
    return total if expr.lower(span) >= stride else expr.maximum(total, 0)


def transposed_extents(
    extents: Sequence[Dim],
    taps: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    extra: Sequence[int],
) -> list[Dim]:
    """What a transposed convolution gives before any padding is cut off."""
    axes = zip(extents, taps, strides, dilations, extra)
    return [(n - 1) * stride + (size - 1) * step + 1 + e for n, size, stride, step, e in axes]


def cropping(full: Sequence[Dim], wanted: Sequence[Dim], more_at_end: bool) -> list[Dim]:
    """The padding for a transposed convolution. What its full result lacks is added at the end."""
    totals = [have - want for have, want in zip(full, wanted)]
    pads = halves([expr.maximum(total, 0) for total in totals], more_at_end)
    ends = [pad + expr.minimum(total, 0) for pad, total in zip(pads[len(totals) :], totals)]
    return pads[: len(totals)] + ends


def summed_columns(
    b: Builder,
    x: Tensor,
    space: Sequence[Dim],
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> Tensor:
    """An image of the size ``space`` from columns that each hold a window. Overlaps add up."""
    area = math.prod(taps)
    blocks = [
        (n + before + after - (size - 1) * step - 1) // stride + 1
        for n, size, stride, step, before, after in zip(
            space, taps, strides, dilations, pads, pads[len(taps) :]
        )
    ]
    columns = b.reshape(x, (x.shape[0], x.shape[1] // area, *taps, *blocks))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        def summed(tap: list[Scalar], block: list[Scalar]) -> Scalar:
            axis = len(tap)
            if axis == len(taps):
                return s.load(0, [*index[:2], *tap, *block])

            def term(t: Scalar) -> Scalar:
                offset = index[2 + axis] + pads[axis] - t * dilations[axis]
                place = offset / strides[axis]
                covers = (offset % strides[axis]).eq(0) & within(place, blocks[axis])
                return covers.select(summed([*tap, t], [*block, place]), 0)

            return s.total(taps[axis], x.dtype, term)

        return summed([], [])

    return b.generate((*columns.shape[:2], *space), x.dtype, body, [columns], "col2im")
