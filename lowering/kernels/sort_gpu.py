"""Sorting on a GPU: a work-group takes whole runs through a bitonic network in local memory.

A stage compares the entries whose places differ in one bit. A lane holds the 16 entries that differ
in four neighbouring bits, so up to four stages pass between two barriers. If only the first few
are kept, only blocks of that length are sorted. Then the lesser halves of pairs of blocks make new
blocks, and each such round halves the work.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from .generator import Job, require_short_axes
from .lines import AlongAxes, Lines, Run, entry
from .sort_cpu import sorts_whole_runs
from .values import Value, below

_HELD_BITS = 4
_HELD = 1 << _HELD_BITS
_LEAST_TILE_BITS = 10


class BitonicSort(AlongAxes):
    name = "bitonic-sort"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return target.is_gpu and sorts_whole_runs(group.anchor, target)

    def generate(self, job: Job) -> None:
        _Network(job).build()


def _bits(count: int) -> int:
    return max(count - 1, 1).bit_length()


def _padded(place: Dim) -> Dim:
    """Spreads the places that neighbouring lanes hold over all banks."""
    return place + place // _HELD


class _Network:
    def __init__(self, job: Job) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.SortOp)
        require_short_axes(op)
        self._op, self._lines = op, Lines(job)
        self._run_bits = _bits(op.longest_run)
        size = 1 << max(self._run_bits, _LEAST_TILE_BITS)
        self._share = size >> self._run_bits
        self._body = job.kernel(size // _HELD, expr.ceil_div(self._lines.count, self._share))
        self._k = k = self._body.k
        self._staged, self._held = (
            k.local(dtypes.i64, size + size // _HELD),
            k.private(dtypes.i64, _HELD),
        )

    def build(self) -> None:
        k, op = self._k, self._op
        block = min(max(_bits(op.most_kept), _HELD_BITS), self._run_bits)
        with k.unrolled(_HELD) as turn:
            run, place, present, _ = self._located(turn, self._run_bits)
            position, conditions = run.start + place, [present, below(place, run.length)]
            with k.masked(*conditions):
                value = entry(self._body.read(op.input, run.at(position)), position)
            self._held[turn] = k.holds(*conditions).select(value, dtypes.i64.limits[1])
        with k.unrolled(_HELD) as turn:
            self._staged[self._located(turn, self._run_bits)[3]] = self._held[turn]
        k.barrier()
        self._sort_held()
        if self._run_bits > _HELD_BITS:
            with k.loop(self._run_bits - _HELD_BITS) as done:
                self._round(_HELD_BITS + 1 + done, block)
        size = self._share << block
        with k.loop(-(-size // k.lanes), unroll=4) as turn:
            run, place, present, slot = self._located(turn, block)
            kept = below(place, expr.minimum(run.length, op.most_kept))
            with k.when(below(turn * k.lanes + k.lane, size), present, kept):
                index = run.at(run.line[op.axis] * op.most_kept + place)
                self._body.finish(index, self._staged[slot])

    def _located(self, turn: Dim, bits: int) -> tuple[Run, Dim, Dim, Dim]:
        """The run and the place that a lane moves, the condition for the run, and the slot."""
        k, length = self._k, 1 << bits
        flat = turn * k.lanes + k.lane
        if self._lines.across is None:
            row, place = flat // length, flat % length
        else:
            row, place = flat % self._share, flat // self._share
        number = k.tile * self._share + row
        present = below(number, self._lines.count)
        return self._lines.run(number), place, present, _padded(row * length + place)

    def _sort_held(self) -> None:
        """Sorts blocks as long as a lane holds."""
        k = self._k
        with k.unrolled(_HELD) as slot:
            self._held[slot] = self._staged[_padded(k.lane * _HELD + slot)]
        for level in range(1, min(self._run_bits, _HELD_BITS) + 1):
            for bit in reversed(range(level)):
                with self._pairs(bit) as low:
                    odd = (k.lane * _HELD + low) // (1 << level) % 2
                    self._exchange(low, bit, k.holds(odd - 1, self._run_bits - 1 - level))
        with k.unrolled(_HELD) as slot:
            self._staged[_padded(k.lane * _HELD + slot)] = self._held[slot]
        k.barrier()

    def _round(self, reach: Dim, block: int) -> None:
        """Sorts bitonic blocks, each of which stands for 2^reach entries of its run."""
        k, held, staged = self._k, self._held, self._staged
        level, lane = expr.minimum(reach, block), k.index_value(k.lane)
        active = lane < k.constant(k.lanes, dtypes.i32) >> k.index_value(reach - level)
        with k.loop(expr.ceil_div(level, _HELD_BITS)) as turn:
            top = level - turn * _HELD_BITS
            lowest = k.index_value(expr.maximum(top - _HELD_BITS, 0))
            first = lane + (lane >> lowest << lowest) * (_HELD - 1)

            def place(slot: Dim) -> Dim:
                at = first + (k.index_value(slot) << lowest)
                return k.as_index(at, 0, k.lanes * _HELD - 1)

            halves = [reach - block - 1, -turn]
            with k.given(active):
                with k.when(*halves), k.unrolled(_HELD) as slot:
                    at = place(slot) + place(slot) // (1 << block) * (1 << block)
                    held[slot] = staged[_padded(at)].min(staged[_padded(at + (1 << block))])
                with k.unless(*halves), k.unrolled(_HELD) as slot:
                    held[slot] = staged[_padded(place(slot))]
            if block < self._run_bits:
                k.barrier()
            with k.given(active):
                odd = (first >> k.index_value(level) & 1).ne(0)
                descends = k.holds(self._run_bits - 1 - reach) & odd
                for bit in reversed(range(_HELD_BITS)):
                    with k.when(below(bit, top)), self._pairs(bit) as low:
                        self._exchange(low, bit, descends)
                with k.unrolled(_HELD) as slot:
                    staged[_padded(place(slot))] = held[slot]
            k.barrier()

    @contextmanager
    def _pairs(self, bit: int) -> Generator[Dim]:
        """The slots in which a bit is clear."""
        with self._k.unrolled(_HELD // 2) as pair:
            yield pair + pair // (1 << bit) * (1 << bit)

    def _exchange(self, low: Dim, bit: int, descends: Value) -> None:
        """Every other block descends, so that a pair of them is bitonic."""
        held, high = self._held, low + (1 << bit)
        a, b = held[low], held[high]
        swap = (b < a) ^ descends
        held[low], held[high] = swap.select(b, a), swap.select(a, b)
