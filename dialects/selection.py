"""The builder's methods that sort and select: results whose size depends on data.

All are bodies of the general op, so they run in kernels, repeat bit for bit and need no atomics.

- Sorting is a stable merge sort of positions, with a pass for each doubling of the runs. If only
  the first few are needed, runs are cut to that length, and each later pass halves the work.
- Flags are counted through a tree of partial sums, and the j-th flag is then found by bisection.
- Non-maximum suppression sorts the candidates, and a loop takes them a block at a time. A box is
  compared with those that are kept so far, and with the earlier ones of its block.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import Error
from ..runtime import dtypes, expr
from ..runtime.expr import Dim, Dims
from ..runtime.sizes import longest
from .builder import Operand, Tensor, positive_axis
from .conforming import ConformingBuilder
from .control import Iteration
from .scalar import INDEX, Scalar, ScalarBuilder
from .scattering import ScatterBuilder

_FAN = 16
_UNROLLED_PASSES = 2
_BLOCK = 64
"""Boxes that are settled in one step, each a bit of a u64."""

Precedes = Callable[[ScalarBuilder, Sequence[Scalar], Scalar, Scalar], Scalar]
"""Whether, in the row of an index, the element at one position goes strictly before another."""


@dataclass(frozen=True)
class _Sorting:
    keys: Tensor
    axis: int
    precedes: Precedes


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


def _by_value(x: Tensor, axis: int, descending: bool) -> _Sorting:
    def precedes(s: ScalarBuilder, index: Sequence[Scalar], *pair: Scalar) -> Scalar:
        a, b = (s.load(0, _at(index, axis, position)) for position in pair)
        return _below(b, a) if descending else _below(a, b)

    return _Sorting(x, axis, precedes)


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


class SelectionBuilder(ConformingBuilder, ScatterBuilder):
    def argsort(
        self, x: Tensor, axis: int = -1, descending: bool = False, needed: int | None = None
    ) -> Tensor:
        """The i32 positions that sort an axis. Equals keep their order, and NaN is largest.

        If only the first so many are ``needed``, the result may leave out later ones.
        """
        axis = positive_axis(axis, x.rank)
        return self._sorted(
            _by_value(x, axis, descending), x.shape, needed, self.is_late(x.shape[axis])
        )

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

        def precedes(s: ScalarBuilder, _: Sequence[Scalar], *pair: Scalar) -> Scalar:
            def compare(column: Scalar, sign: Scalar) -> list[Scalar]:
                a, b = (s.load(0, [row, column]) for row in pair)
                return [sign.eq(0).select(_below(a, b).to(INDEX) - _below(b, a).to(INDEX), sign)]

            return s.repeat(width, [s.constant(0, INDEX)], compare)[0] > 0

        def is_new(s: ScalarBuilder, place: Scalar) -> Scalar:
            return place.eq(0) | precedes(s, (), s.load(1, [place - 1]), s.load(1, [place]))

        def run_length(s: ScalarBuilder, run: Scalar) -> Scalar:
            last = run.eq(s.size(starts.shape[0] - 1))
            return last.select(s.size(count), s.load(0, [run + 1])) - s.load(0, [run])

        order = self._sorted(_Sorting(table, 0, precedes), (count,))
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
            order = self._sorted(_by_value(scores, 1, descending=True), scores.shape)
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

    def _sorted(
        self, sorting: _Sorting, shape: Dims, needed: int | None = None, looped: bool = True
    ) -> Tensor:
        """If ``looped``, the host repeats one kernel, which saves building one for each pass."""
        order, length = self._places(shape, sorting.axis), shape[sorting.axis]
        passes = max(longest(length) - 1, 0).bit_length()
        growing = passes if needed is None else min(max(needed - 1, 0).bit_length(), passes)
        if not looped or passes <= _UNROLLED_PASSES:
            for level in range(passes):
                order = self._merged(sorting, order, min(level, growing), level >= growing)
            return order

        def grow(step: Dim, order: Tensor) -> Iteration:
            return Iteration([self._merged(sorting, order, step, False)])

        def cut(_: Dim, order: Tensor) -> Iteration:
            return Iteration([self._merged(sorting, order, growing, True)])

        last = expr.maximum(length - 1, 0)
        for body, levels in ((grow, range(growing)), (cut, range(growing, passes))):
            if levels:
                count = expr.total(expr.minimum(last // 2**level, 1) for level in levels)
                (order,) = self.loop(body, [order], count=count)
        return order

    def _merged(self, sorting: _Sorting, order: Tensor, level: Dim, cut: bool) -> Tensor:
        """Merges pairs of runs of 2^level places, and if ``cut`` keeps the first half of each.

        A place bisects for how many of those before it come from the left run.
        """
        shape, axis = list(order.shape), sorting.axis

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            def position(place: Scalar) -> Scalar:
                return s.load(1, _at(index, axis, place))

            def overtaken(left: Scalar, ahead: int = 1) -> Scalar:
                right = middle + place - left - ahead
                return sorting.precedes(s, index, position(right), position(left))

            run = (
                s.size(2**level)
                if isinstance(level, int)
                else s.apply("shl", s.size(1), s.size(level))
            )
            place, extent = index[axis], s.size(order.shape[axis])
            place = place + (place & -run) if cut else place
            first = place & (-run - run)
            middle = first + (extent - first).min(run)
            end = middle + (extent - middle).min(run)
            low, high = first.max(place - (end - middle)), place.min(middle)
            left = _bisect(s, level + 1, low, high, overtaken)
            right = middle + place - left
            from_right = (right < end) & ((left >= middle) | overtaken(left, 0))
            return position(from_right.select(right, left))

        if cut:
            run: int = 2 ** expr.upper(level)
            shape[axis] = shape[axis] // (2 * run) * run + expr.minimum(
                shape[axis] % (2 * run), run
            )
        return self.generate(shape, INDEX, body, [sorting.keys, order], "sort")

    def _places(self, shape: Dims, axis: int) -> Tensor:
        def body(_: ScalarBuilder, *index: Scalar) -> Scalar:
            return index[axis]

        line = [extent if dim == axis else 1 for dim, extent in enumerate(shape)]
        return self.broadcast(self.generate(line, INDEX, body, kind="range"), shape)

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
        *outer, extent = x.shape
        fan = min(_FAN, longest(extent))

        def partial(s: ScalarBuilder, row: Sequence[Scalar], first: Scalar, last: Scalar) -> Scalar:
            def term(step: Scalar) -> Scalar:
                return (first + step <= last).select(s.load(0, [*row, first + step]).to(INDEX), 0)

            return s.total(fan, INDEX, term)

        def group_sum(s: ScalarBuilder, *index: Scalar) -> Scalar:
            return partial(s, index[:-1], index[-1] * _FAN, s.size(extent - 1))

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            *row, place = index
            group = place / _FAN
            own = partial(s, row, group * _FAN, place)
            return own + (group > 0).select(s.load(1, [*row, group - 1]), 0) if coarse else own

        coarse: list[Tensor] = []
        if longest(extent) > _FAN:
            shape = [*outer, expr.ceil_div(extent, _FAN)]
            coarse = [self._running_count(self.generate(shape, INDEX, group_sum, [x], "scan"))]
        return self.generate(x.shape, INDEX, body, [x, *coarse], "scan")

    def _found(self, totals: Tensor, count: Dim) -> Tensor:
        """Where the first ``count`` flags of each row are, or the row's length if it has fewer."""
        *outer, extent = totals.shape

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            def reached(place: Scalar) -> Scalar:
                return s.load(0, [*index[:-1], place]) > index[-1]

            return _bisect(s, longest(extent).bit_length(), s.size(0), s.size(extent), reached)

        return self.generate([*outer, count], INDEX, body, [totals], "search")
