"""Sorting on a CPU: one core takes a run, and keeps its candidates in its cache.

A vector whose keys all miss the worst one that is kept is skipped, so finding the best few is about
one pass. Very few are kept in order, by insertion. More are collected, and cut back by a radix sort
whenever their buffer is full.
"""

from __future__ import annotations

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from ...transforms.split_rows import longest_sorted_run
from .builder import KernelBuilder
from .generator import Job, require_short_axes, widest_vector
from .lines import AlongAxes, Lines, entry
from .values import Value

_WIDTH = 16
_MOST_INSERTED = 16
_DIGITS, _RADIX = 4, 256


def sorts_whole_runs(op: nn.TensorOp | None, target: Target) -> bool:
    if not isinstance(op, nn.SortOp) or op.sorted or op.most_kept == 1:
        return False
    return op.longest_run <= longest_sorted_run(target, op.most_kept)


class RadixSort(AlongAxes):
    name = "radix-sort"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return not target.is_gpu and sorts_whole_runs(group.anchor, target)

    def generate(self, job: Job) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.SortOp)
        require_short_axes(op)
        keep, width = max(op.most_kept, 1), widest_vector(op.longest_run, _WIDTH)
        with Lines(job).on_cpu(op.longest_run) as (body, run):
            k = body.k
            best = _Inserted(k, keep) if keep <= _MOST_INSERTED else _Collected(k, keep, op)

            def offer(place: Dim) -> None:
                position = run.start + place
                best.offer(entry(body.read(op.input, run.at(position)), position))

            whole = run.length // width if keep < op.longest_run else 0
            with k.loop(whole) as step:
                keys = body.read(op.input, run.at(run.start + step * width + k.vector(width)))
                keys = keys if keys.dtype is dtypes.i32 else _key(keys)
                with k.given(keys.folded("min") <= best.limit[0]):
                    with k.loop(width) as lane:
                        offer(step * width + lane)
                    best.make_room()
            with k.loop(run.length - whole * width) as rest:
                offer(whole * width + rest)
            best.settle()
            with k.loop(expr.minimum(run.length, keep)) as place:
                body.finish(run.at(run.line[op.axis] * keep + place), best.entries[place])


def _key(entries: Value) -> Value:
    return (entries >> 32).to(dtypes.i32)


class _Best:
    def __init__(self, k: KernelBuilder, keep: int, room: int) -> None:
        self._k, self._keep = k, keep
        self.entries = k.private(dtypes.i64, room)
        self.limit = k.filled(dtypes.i32.limits[1], dtypes.i32)
        """No greater key can be among the best."""

    def make_room(self) -> None:
        """For the offers of one more vector."""

    def settle(self) -> None:
        """Puts the best in order, at the start of the entries."""


class _Inserted(_Best):
    def __init__(self, k: KernelBuilder, keep: int) -> None:
        super().__init__(k, keep, keep)
        with k.unrolled(keep) as place:
            self.entries[place] = dtypes.i64.limits[1]

    def offer(self, new: Value) -> None:
        k, entries, last = self._k, self.entries, self._keep - 1
        with k.given(new < entries[last]):
            with k.unrolled(last) as turn:
                entries[last - turn] = entries[last - turn].min(entries[last - turn - 1].max(new))
            entries[0] = entries[0].min(new)
            self.limit[0] = _key(entries[last])


class _Collected(_Best):
    def __init__(self, k: KernelBuilder, keep: int, op: nn.SortOp) -> None:
        self._full = max(3 * keep, _RADIX)
        self._overflows = op.longest_run > self._full
        self._room = min(op.longest_run, self._full + 2 * _WIDTH) + 1
        super().__init__(k, keep, self._room)
        self._spare = k.private(dtypes.i64, self._room)
        self._counts = k.private(dtypes.i32, _DIGITS * _RADIX)
        self._count = k.filled(0, dtypes.i32)

    def offer(self, new: Value) -> None:
        count = self._count[0]
        self.entries[self._k.as_index(count, 0, self._room - 1)] = new
        self._count[0] = count + (_key(new) <= self.limit[0]).to(dtypes.i32)

    def make_room(self) -> None:
        if self._overflows:
            with self._k.given(self._count[0] >= self._full):
                self.settle()
                self._count[0] = self._keep
                # A later key that equals the worst comes after it.
                worst = _key(self.entries[self._keep - 1])
                self.limit[0] = worst.max(dtypes.i32.limits[0] + 1) - 1

    def settle(self) -> None:
        k, counts = self._k, self._counts
        count = k.as_index(self._count[0], 0, self._room)

        def bucket(value: Value, digit: int) -> Dim:
            byte = (value >> 32 + 8 * digit).to(dtypes.i32) & _RADIX - 1
            byte = byte ^ _RADIX // 2 if digit == _DIGITS - 1 else byte
            return k.as_index(byte, 0, _RADIX - 1) * _DIGITS + digit

        with k.loop(_RADIX) as byte:
            counts[byte * _DIGITS + k.vector(_DIGITS)] = 0
        with k.loop(count) as place:
            value = self.entries[place]
            for at in (bucket(value, digit) for digit in range(_DIGITS)):
                counts[at] = counts[at] + 1
        starts = k.filled(0, dtypes.i32, 1, _DIGITS)
        with k.loop(_RADIX) as byte:
            at = byte * _DIGITS + k.vector(_DIGITS)
            counts[at], starts[0] = starts[0], starts[0] + counts[at]
        source, sink = self.entries, self._spare
        for digit in range(_DIGITS):
            with k.loop(count) as place:
                value = source[place]
                to = counts[at := bucket(value, digit)]
                sink[k.as_index(to, 0, self._room - 1)] = value
                counts[at] = to + 1
            source, sink = sink, source
