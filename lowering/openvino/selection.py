"""Operators whose results have a size that depends on data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...dialects.selection import box_ends, box_overlap
from ...runtime.expr import Dim
from ..operators.indexing import gather_nd
from ..operators.reductions import position_of_extreme
from .node import Node, converts


@converts("NonZero")
def nonzero(b: Builder, node: Node) -> Tensor:
    return b.convert(b.nonzero(b.with_rank(node[0], 1)), node.dtype("output_type", "i64"))


@converts("Unique")
def unique(b: Builder, node: Node) -> Sequence[Tensor]:
    (axis,) = [None] if node.optional(1) is None else node.axes(1)
    found = b.unique(node[0], axis, node.flag("sorted", True))
    places = (
        b.convert(x, node.dtype("index_element_type", "i64")) for x in (found.first, found.inverse)
    )
    return found.values, *places, b.convert(found.counts, node.dtype("count_element_type", "i64"))


def _soft_suppression(
    b: Builder, boxes: Tensor, scores: Tensor, settings: Sequence[Tensor], centred: bool
) -> tuple[Tensor, Tensor]:
    """Rows of batch, class and box, and their scores.

    Each step takes the best box of every class, and lowers the scores of those that it overlaps.
    """
    most, least, sigma = settings
    batch, classes, number = scores.shape

    def decayed(s: ScalarBuilder, image: Scalar, label: Scalar, box: Scalar) -> Scalar:
        def corners(at: Scalar) -> list[Scalar]:
            values = [s.load(0, [image, at, s.size(side)]) for side in range(4)]
            ends = [box_ends(values[axis], values[axis + 2], centred) for axis in (0, 1)]
            return [pair[end] for end in (0, 1) for pair in ends]

        best, score = s.load(2, [image, label, s.size(0)]), s.load(1, [image, label, box])
        ratio = box_overlap(corners(box), corners(best))
        lowered = score * (-0.5 * ratio * ratio / s.load(4, [])).apply("exp")
        left = box.ne(best) & (score > s.load(3, [])) & (lowered > s.load(3, []))
        return left.select(lowered, -np.inf)

    def body(_: Dim, current: Tensor) -> Iteration:
        best, peak = position_of_extreme(b, current, "max", 2), b.reduce(current, "max", [2])
        operands = [boxes, current, best, least, sigma]
        rest = b.generate(current.shape, current.dtype, decayed, operands, "suppress")
        return Iteration([rest], [best, peak], b.reduce(rest, "max") > least)

    count = b.convert(most, "i64").min(b.dimensions([number]))
    _, *stacked = b.loop(body, [scores], count=count)
    steps = stacked[0].shape[0]
    best, peaks = (b.transpose(b.reshape(x, (steps, batch, classes)), (1, 2, 0)) for x in stacked)
    places = b.transpose(b.nonzero(peaks > least), (1, 0))
    chosen = b.along(b.cast(gather_nd(b, best, places, 0), "i64"), 0, 2)
    return b.concat([b.slice(places, 1, 0, 2), chosen], 1), gather_nd(b, peaks, places, 0)


@converts("NonMaxSuppression")
def non_max_suppression(b: Builder, node: Node) -> Sequence[Tensor]:
    """Every version gives a row for each kept box and no filling, as OpenVINO's plugin does."""
    boxes, scores = (b.convert(node[position], "f32") for position in (0, 1))
    most = b.constant(0) if node.optional(2) is None else b.reshape(node[2], ())
    overlap, least, sigma = (
        b.constant(0.0) if node.optional(n) is None else b.convert(b.reshape(node[n], ()), "f32")
        for n in (3, 4, 5)
    )
    centred = node.choice("box_encoding", ("corner", "center"), "corner") == "center"
    if node.optional(5) is not None and node.known(5).item() > 0:
        rows, kept = _soft_suppression(b, boxes, scores, (most, least, sigma), centred)
    else:
        rows = b.non_max_suppression(boxes, scores, most, overlap, least, centred)
        kept = gather_nd(b, scores, rows, 0)
    if node.flag("sort_result_descending", True):
        order = b.argsort(kept, descending=True)
        rows, kept = b.gather(rows, order), b.gather(kept, order)
    dtype, count = node.dtype("output_type", "i64"), rows.shape[0]
    labelled = b.concat([b.cast(b.slice(rows, 1, 0, 2), "f32"), b.along(kept, 0, 2)], 1)
    return b.convert(rows, dtype), labelled, b.convert(b.dimensions([count]), dtype)
