"""The builder's methods that select: results whose size depends on data.

All run in kernels, repeat bit for bit and need no atomics.

- Slices are put in order by a stable merge sort, with a pass for each doubling of the runs.
- Flags are counted by a scan, and the j-th flag is then found by bisection.
- Non-maximum suppression sorts the candidates, and a loop takes them a block at a time. A box is
  compared with those that are kept so far, and with the earlier ones of its block.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import Error
from ..runtime import dtypes, expr
from ..runtime.expr import Dim
from ..runtime.sizes import longest
from . import nn
from .builder import Operand, Tensor, positive_axis
from .conforming import ConformingBuilder
from .control import Iteration
from .ordering import OrderingBuilder
from .scalar import INDEX, Scalar, ScalarBuilder
from .scattering import ScatterBuilder

_BLOCK = 64
"""Boxes that are settled in one step, each a bit of a u64."""


@dataclass(frozen=True)
class Unique:
    values: Tensor
    first: Tensor
    """Where each value first occurs."""
    inverse: Tensor
    """For each element of the operand, which of the values it is."""
    counts: Tensor


def _at(index: Sequence[Scalar], axis: int, position: Scalar) -> list[Scalar]:
    return [*index[:axis], position, *index[axis + 1 :]]


def _below(a: Scalar, b: Scalar) -> Scalar:
    """With NaN as the largest value."""
    return (a < b) | b.ne(b) & a.eq(a)


def _precedes(s: ScalarBuilder, width: Dim, *pair: Scalar) -> Scalar:
    """Whether one row of the first operand goes strictly before another."""

    def compare(column: Scalar, sign: Scalar) -> list[Scalar]:
        a, b = (s.load(0, [row, column]) for row in pair)
        return [sign.eq(0).select(_below(a, b).to(INDEX) - _below(b, a).to(INDEX), sign)]

    return s.repeat(width, [s.constant(0, INDEX)], compare)[0] > 0


def _bisect(s: ScalarBuilder, bits: Dim, low: Scalar, high: Scalar, stops: Callable[..., Scalar]):
    """The first place from ``low`` that ``stops``, or ``high``, which is less than 2^bits on."""

    def halve(_: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = low + (high - low) / 2
        stop = (low >= high) | stops(middle)
        return [stop.select(low, middle + 1), stop.select(middle, high)]

    return s.repeat(bits, [low, high], halve)[0]


def box_ends(a: Scalar, b: Scalar, centred: bool) -> tuple[Scalar, Scalar]:
    """Along one axis, from two opposite corners or from the centre and the size."""
    return (a - b / 2, a + b / 2) if centred else (a.min(b), a.max(b))


def box_overlap(a: Sequence[Scalar], b: Sequence[Scalar], margin: float = 0) -> Scalar:
    """The IoU of two boxes, each its least corner and then its greatest."""
    height, width = (a[n + 2].min(b[n + 2]) - a[n].max(b[n]) for n in (0, 1))
    areas = [(box[2] - box[0] + margin) * (box[3] - box[1] + margin) for box in (a, b)]
    shared = (height + margin) * (width + margin)
    touch = (height >= 0) & (width >= 0) & (shared > 0)
    return touch.select(shared / (areas[0] + areas[1] - shared), 0)


class SelectionBuilder(ConformingBuilder, ScatterBuilder, OrderingBuilder):
    def nonzero(self, x: Tensor) -> Tensor:
        """The indices of the elements that are not zero, as i64, with a row for each axis."""
        flat = self._positions(x)

        def body(s: ScalarBuilder, axis: Scalar, place: Scalar) -> Scalar:
            rest, found = s.load(0, [place]), s.constant(0, INDEX)
            for number, extent in reversed(list(enumerate(x.shape))):
                found = axis.eq(number).select(rest % s.size(extent), found)
                rest = rest / s.size(extent)
            return found.to(dtypes.i64)

        return self.generate([x.rank, *flat.shape], dtypes.i64, body, [flat], "nonzero")

    def compress(self, x: Tensor, condition: Tensor, axis: int = 0) -> Tensor:
        """The slices along an axis for which a vector, which may be shorter, is true."""
        if condition.rank != 1:
            raise Error(f"the condition must be a vector, and not {condition}")
        positions = self._positions(condition)
        return self._take(x, positions, positive_axis(axis, x.rank))

    def unique(self, x: Tensor, axis: int | None = None, sort: bool = True) -> Unique:
        """The distinct elements, or slices along an axis, sorted or as they first occur."""
        if axis is None:
            x, axis = self.reshape(x, [expr.product(x.shape)]), 0
        axis = positive_axis(axis, x.rank)
        others = [dim for dim in range(x.rank) if dim != axis]
        count, width = x.shape[axis], expr.product(x.shape[dim] for dim in others)
        table = self.reshape(self.transpose(x, [axis, *others]), [count, width])

        def is_new(s: ScalarBuilder, place: Scalar) -> Scalar:
            return place.eq(0) | _precedes(s, width, s.load(1, [place - 1]), s.load(1, [place]))

        def run_length(s: ScalarBuilder, run: Scalar) -> Scalar:
            last = run.eq(s.size(starts.shape[0] - 1))
            return last.select(s.size(count), s.load(0, [run + 1])) - s.load(0, [run])

        order = self._sorted_rows(table)
        flags = self.generate([count], "bool", is_new, [table, order], "unique")
        totals = self._running_count(flags)
        starts = self._found(totals, self._most(self._count(flags), count))
        first = self._take(order, starts, 0)
        counts = self.generate(starts.shape, INDEX, run_length, [starts], "unique")
        inverse = self.scatter(order, order, totals - 1, 0, distinct=True)
        if not sort:
            seen = self.argsort(first)
            ranks = self.scatter(seen, seen, self._places(seen.shape, 0), 0, distinct=True)
            first, counts = self._take(first, seen, 0), self._take(counts, seen, 0)
            inverse = self._take(ranks, inverse, 0)
        numbers = (self.cast(each, dtypes.i64) for each in (first, inverse, counts))
        return Unique(self._take(x, first, axis), *numbers)

    def non_max_suppression(
        self,
        boxes: Tensor,
        scores: Tensor,
        most: Operand,
        overlap: Operand = 0.0,
        least_score: Operand | None = None,
        centred: bool = False,
        candidates: int | None = None,
        margin: float = 0,
    ) -> Tensor:
        """An i64 row of batch, class and box for each kept box, the best of each class first.

        ``boxes`` are [batch, box, 4]: two opposite corners, or if ``centred`` the centre and the
        size. ``scores`` are [batch, class, box]. A class keeps at ``most`` so many boxes that
        score above ``least_score``, none with an IoU above ``overlap`` with a better one. Only its
        best ``candidates`` take part. ``margin`` is added to the sides of boxes that touch.
        """
        if (boxes.rank, scores.rank) != (3, 3):
            raise Error(f"boxes and scores must have rank 3, and are {boxes} and {scores}")
        batch, classes, number = scores.shape
        wide, rows = boxes.dtype.compute, batch * classes
        boxes = self.convert(self.fit(boxes, (batch, number, 4)), wide)
        overlap = self.reshape(self.convert(self.tensor(overlap, wide), wide), ())
        most = self.convert(self.tensor(most, dtypes.i64), dtypes.i64)
        most = self.cast(self.reshape(most, ()).min(INDEX.limits[1]).max(0), INDEX)
        order, available = self._candidates(self.reshape(scores, (rows, number)), least_score)
        if candidates is not None:
            order = self.slice(order, 1, 0, expr.minimum(order.shape[1], candidates))
            available = available.min(candidates)

        def corner(s: ScalarBuilder, row: Scalar, side: Scalar, place: Scalar) -> Scalar:
            box = [row / s.size(classes), s.load(1, [row, place])]
            a, b = s.load(0, [*box, side % 2]), s.load(0, [*box, side % 2 + 2])
            return (side < 2).select(*box_ends(a, b, centred))

        ranked = self.generate((rows, 4, order.shape[1]), wide, corner, [boxes, order], "suppress")
        kept, counts = self._suppressed(ranked, available, most, overlap, margin)
        live = self._places(kept.shape, 1) < self.reshape(counts, (rows, 1))
        chosen = self._positions(live)

        def entry(s: ScalarBuilder, place: Scalar, column: Scalar) -> Scalar:
            flat, width, each = s.load(0, [place]), s.size(kept.shape[1]), s.size(classes)
            row = flat / width
            box = s.load(2, [row, s.load(1, [row, flat % width])])
            parts = column.eq(0).select(row / each, column.eq(1).select(row % each, box))
            return parts.to(dtypes.i64)

        operands = [chosen, kept, order]
        return self.generate((*chosen.shape, 3), dtypes.i64, entry, operands, "suppress")

    def _candidates(self, scores: Tensor, least: Operand | None) -> tuple[Tensor, Tensor]:
        """For each row, the positions of the scores above ``least``, best first, and how many."""
        rows, number = scores.shape
        if least is None:
            everything = self.cast(self.dimensions([number]), INDEX)
            order = self.argsort(scores, 1, descending=True)
            return order, self.broadcast(everything, [rows])
        least = self.convert(self.tensor(least, scores.dtype.compute), scores.dtype.compute)
        flags = scores > self.reshape(least, ())
        counts = self._count(flags)
        found = self._found(self._running_count(flags), self._most(counts, number))

        def score(s: ScalarBuilder, row: Scalar, place: Scalar) -> Scalar:
            position = s.load(1, [row, place])
            return (position < s.size(number)).select(s.load(0, [row, position]), -np.inf)

        def position(s: ScalarBuilder, row: Scalar, place: Scalar) -> Scalar:
            return s.load(0, [row, s.load(1, [row, place])])

        few = self.generate(found.shape, scores.dtype, score, [scores, found], "gather")
        order = self.argsort(few, 1, descending=True)
        return self.generate(found.shape, INDEX, position, [found, order], "gather"), counts

    def _suppressed(
        self, ranked: Tensor, available: Tensor, most: Tensor, overlap: Tensor, margin: float
    ) -> list[Tensor]:
        """For corners of [row, 4, place]: the places that each row keeps, and how many."""
        rows, _, number = ranked.shape
        bits = self.constant(np.uint64(1) << np.arange(_BLOCK, dtype=np.uint64))

        def clash(s: ScalarBuilder, row: Scalar, *places: Scalar) -> Scalar:
            a, b = ([s.load(0, [row, s.size(side), at]) for side in range(4)] for at in places)
            return box_overlap(a, b, margin) > s.load(1, []).max(0)

        def settle(step: Dim, kept: Tensor, counts: Tensor) -> Iteration:
            first = step * _BLOCK

            def is_open(s: ScalarBuilder, row: Scalar, slot: Scalar) -> Scalar:
                place = slot + s.size(first)

                def test(other: Scalar, so_far: Scalar) -> list[Scalar]:
                    hit = (other < s.load(3, [row])) & clash(s, row, place, s.load(2, [row, other]))
                    return [hit.select(0, so_far)]

                exists = (place < s.load(4, [row])).to(INDEX)
                return s.repeat(kept.shape[1], [exists], test)[0].ne(0)

            def rivals(s: ScalarBuilder, row: Scalar, slot: Scalar) -> Scalar:
                def bit(other: Scalar) -> Scalar:
                    hit = clash(s, row, slot + s.size(first), other + s.size(first))
                    return hit.select(s.load(2, [other]), 0)

                return s.total(_BLOCK, dtypes.u64, bit)

            def winners(s: ScalarBuilder, row: Scalar) -> Scalar:
                def admit(slot: Scalar, won: Scalar, count: Scalar) -> list[Scalar]:
                    wins = s.load(0, [row, slot]) & (s.load(1, [row, slot]) & won).eq(0)
                    wins = wins & (count < s.load(4, []))
                    return [wins.select(won | s.load(2, [slot]), won), count + wins.to(INDEX)]

                return s.repeat(_BLOCK, [s.constant(0, dtypes.u64), s.load(3, [row])], admit)[0]

            def extended(s: ScalarBuilder, row: Scalar, place: Scalar) -> Scalar:
                def find(slot: Scalar, count: Scalar, found: Scalar) -> list[Scalar]:
                    wins = s.load(2, [row, slot])
                    here = wins & count.eq(place)
                    return [count + wins.to(INDEX), here.select(slot + s.size(first), found)]

                return s.repeat(_BLOCK, [s.load(1, [row]), s.load(0, [row, place])], find)[1]

            block, sources = (rows, _BLOCK), [ranked, overlap, kept, counts, available]
            open_ = self.generate(block, "bool", is_open, sources, "suppress")
            masks = self.generate(block, "u64", rivals, [ranked, overlap, bits], "suppress")
            won = self.generate(
                [rows], "u64", winners, [open_, masks, bits, counts, most], "suppress"
            )
            flags = (self.reshape(won, (rows, 1)) & bits).ne(0)
            total = counts + self._count(flags)
            end = self.cast(self.dimensions([first + _BLOCK]), INDEX)
            unfinished = self.cast((total < most) & (available > end), INDEX)
            proceed = self.reduce(unfinished, "max", keep=False) > 0
            shape = (rows, self._most(total, number))
            grown = self.generate(shape, INDEX, extended, [kept, counts, flags], "suppress")
            return Iteration([grown, total], proceed=proceed)

        initial = [self.broadcast(self.constant(0, INDEX), shape) for shape in ((rows, 0), (rows,))]
        return self.loop(settle, initial, count=expr.ceil_div(number, _BLOCK))

    def _sorted_rows(self, table: Tensor) -> Tensor:
        """The host repeats one kernel, which merges pairs of runs of 2^level places."""
        count, width = table.shape
        if width == 1:
            return self.argsort(self.reshape(table, [count]))

        def merge(level: Dim, order: Tensor) -> Iteration:
            def body(s: ScalarBuilder, place: Scalar) -> Scalar:
                def overtaken(left: Scalar, ahead: int = 1) -> Scalar:
                    right = middle + place - left - ahead
                    return _precedes(s, width, s.load(1, [right]), s.load(1, [left]))

                run, extent = s.apply("shl", s.size(1), s.size(level)), s.size(count)
                first = place & (-run - run)
                middle = first + (extent - first).min(run)
                end = middle + (extent - middle).min(run)
                low, high = first.max(place - (end - middle)), place.min(middle)
                left = _bisect(s, level + 1, low, high, overtaken)
                right = middle + place - left
                from_right = (right < end) & ((left >= middle) | overtaken(left, 0))
                return s.load(1, [from_right.select(right, left)])

            return Iteration([self.generate([count], INDEX, body, [table, order], "sort")])

        order, last = self._places((count,), 0), expr.maximum(count - 1, 0)
        levels = range(max(longest(count) - 1, 0).bit_length())
        passes = expr.total(expr.minimum(last // 2**level, 1) for level in levels)
        return self.loop(merge, [order], count=passes)[0] if levels else order

    def _take(self, x: Tensor, positions: Tensor, axis: int) -> Tensor:
        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            return s.load(0, _at(index, axis, s.load(1, [index[axis]])), checked=True)

        shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
        return self.generate(shape, x.dtype, body, [x, positions], "gather")

    def _positions(self, x: Tensor) -> Tensor:
        """The row-major positions of what is not zero. Asked twice, it gives the same symbol."""

        def find() -> Tensor:
            flags = self.reshape(self.convert(x, "bool"), [expr.product(x.shape)])
            count = self._most(self._count(flags), flags.shape[0])
            return self._found(self._running_count(flags), count)

        return self._once((x.value, "positions"), find)

    def _count(self, flags: Tensor) -> Tensor:
        return self.reduce(self.cast(flags, INDEX), "sum", [-1], keep=False)

    def _most(self, counts: Tensor, limit: Dim) -> Dim:
        if longest(limit) <= 0:
            return 0
        largest = self.reduce(counts, "max", keep=False).max(0) if counts.rank else counts
        return self.measure(largest, range(longest(limit) + 1))[0]

    def _running_count(self, x: Tensor) -> Tensor:
        """Inclusive sums along the last axis."""
        return self.emit(nn.ScanOp, [self.convert(x, INDEX)], kind="sum", axes=(x.rank - 1,))

    def _found(self, totals: Tensor, count: Dim) -> Tensor:
        """Where the first ``count`` flags of each row are, or the row's length if it has fewer."""
        *outer, extent = totals.shape

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            def reached(place: Scalar) -> Scalar:
                return s.load(0, [*index[:-1], place]) > index[-1]

            return _bisect(s, longest(extent).bit_length(), s.size(0), s.size(extent), reached)

        return self.generate([*outer, count], INDEX, body, [totals], "search")
