"""The padding of convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence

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
