"""Sorting on a GPU: a work-group takes whole runs through a bitonic network in local memory.

A stage compares the entries whose places differ in one bit. A lane holds the 16 entries that differ
in four neighbouring bits, so up to four stages pass between two barriers. If only the first few
are kept, only blocks of that length are sorted. Then the lesser halves of pairs of blocks make new
blocks, and each such round halves the work.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from .builder import Value, below
from .generator import Job, require_short_axes
from .lines import AlongAxes, Lines, Run, entry
from .sort_cpu import sorts_whole_runs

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
        """Of what is left of each run."""
        size = 1 << max(self._run_bits, _LEAST_TILE_BITS)
        self._share = size >> self._run_bits
        self._body = job.kernel(size // _HELD, expr.ceil_div(self._lines.count, self._share))
        self._k = k = self._body.k
        self._staged, self._held = (
            k.local(dtypes.i64, size + size // _HELD),
            k.private(dtypes.i64, _HELD),
        )

    def build(self) -> None:
        k, op, block = self._k, self._op, _bits(self._op.most_kept)
        with k.unrolled(_HELD) as turn:
            run, place, present, _ = self._located(turn)
            position, conditions = run.start + place, [present, below(place, run.length)]
            with k.masked(*conditions):
                value = entry(self._body.read(op.input, run.at(position)), position)
            self._held[turn] = k.holds(*conditions).select(value, dtypes.i64.limits[1])
        with k.unrolled(_HELD) as turn:
            self._staged[self._located(turn)[3]] = self._held[turn]
        k.barrier()
        first = range(1, min(block, _HELD_BITS) + 1)
        self._pass([(level, bit) for level in first for bit in reversed(range(level))])
        for level in range(_HELD_BITS + 1, block + 1):
            self._merge(level, halve=False)
        while self._run_bits > block:
            self._run_bits -= 1
            self._merge(block, halve=True)
        size = self._share << block
        with k.loop(-(-size // k.lanes), unroll=4) as turn:
            run, place, present, slot = self._located(turn)
            kept = below(place, expr.minimum(run.length, op.most_kept))
            with k.when(below(turn * k.lanes + k.lane, size), present, kept):
                index = run.at(run.line[op.axis] * op.most_kept + place)
                self._body.finish(index, self._staged[slot])

    def _located(self, turn: Dim) -> tuple[Run, Dim, Dim, Dim]:
        """The run and the place that a lane moves, the condition for the run, and the slot."""
        k, length = self._k, 1 << self._run_bits
        flat = turn * k.lanes + k.lane
        if self._lines.across is None:
            row, place = flat // length, flat % length
        else:
            row, place = flat % self._share, flat // self._share
        number = k.tile * self._share + row
        present = below(number, self._lines.count)
        return self._lines.run(number), place, present, _padded(row * length + place)

    def _merge(self, level: int, halve: bool) -> None:
        """Sorts bitonic blocks of 2^level entries."""
        for top in range(level, 0, -_HELD_BITS):
            bits = reversed(range(max(top - _HELD_BITS, 0), top))
            self._pass([(level, bit) for bit in bits], halve and top == level)

    def _pass(self, stages: Sequence[tuple[int, int]], halve: bool = False) -> None:
        """Each stage is the level of the blocks that it sorts, and the bit that it compares."""
        k, held, staged = self._k, self._held, self._staged
        size, step = self._share << self._run_bits, 1 << min(bit for _, bit in stages)
        count = min(_HELD, size)
        active = below(k.lane, size // count)

        def place(slot: Dim) -> Dim:
            return (k.lane // step * count + slot) * step + k.lane % step

        def lesser(at: Dim) -> Value:
            block = 1 << stages[0][0]
            first = at + at // block * block
            return staged[_padded(first)].min(staged[_padded(first + block)])

        with k.when(active), k.unrolled(count) as slot:
            held[slot] = lesser(place(slot)) if halve else staged[_padded(place(slot))]
        if halve:
            k.barrier()
        with k.when(active):
            for level, bit in stages:
                apart = (1 << bit) // step
                with k.unrolled(count // 2) as pair:
                    low = pair + pair // apart * apart
                    a, b = held[low], held[low + apart]
                    swap = b < a
                    if level < self._run_bits:
                        # Every other block descends, so that a pair of them is bitonic.
                        swap = swap ^ k.holds(place(low) // (1 << level) % 2 - 1)
                    held[low], held[low + apart] = swap.select(b, a), swap.select(a, b)
            with k.unrolled(count) as slot:
                staged[_padded(place(slot))] = held[slot]
        k.barrier()
