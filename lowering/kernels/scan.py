"""Running totals, in one pass over memory.

Where lines lie across memory, neighbouring lines advance together. Where they lie along it, a CPU
scans each vector by doubling. A GPU loads a stretch into local memory, each lane totals a piece of
it, and a team of lanes scans those totals. No order of sums depends on which CPU it is for.
"""

from __future__ import annotations

from dataclasses import replace

from ...dialects import nn
from ...dialects.nn.reductions import REDUCTIONS, identity_of
from ...runtime import expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from .body import Body
from .builder import KernelBuilder
from .generator import GPU_LANES, Job, widest_vector
from .lines import AlongAxes, Lines, Run
from .values import Value, below

_CPU_WIDTH = 8
_CPU_STRIP = 128
_GPU_LOADS = 8
_GPU_COLUMNS = 16
"""Fewer neighbouring lines than this do not fill a GPU's accesses."""


class Scan(AlongAxes):
    name = "scan"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.ScanOp)

    def generate(self, job: Job) -> None:
        _ScanKernel(job).build()


class _ScanKernel:
    def __init__(self, job: Job) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.ScanOp)
        self._job, self._op, self._lines = job, op, Lines(job)
        self._function, self._dtype = REDUCTIONS[op.kind.data], op.info.dtype.compute
        self._neutral = identity_of(self._function, self._dtype)

    def build(self) -> None:
        across, shape = self._lines.across, self._lines.shape
        if not self._job.target.is_gpu:
            self._vectors() if across is None else self._strips(across)
        elif expr.upper(expr.product(shape[self._op.axis + 1 :])) < _GPU_COLUMNS or across is None:
            self._teams()
        else:
            self._columns()

    def _combine(self, a: Value, b: Value) -> Value:
        return a.call(self._function, a, b)

    def _in_order(self, step: Dim, count: Dim) -> Dim:
        return count - 1 - step if self._op.reverse else step

    def _start(self, body: Body, run: Run) -> Value:
        if self._op.starts is None:
            return body.k.constant(self._neutral, self._dtype)
        return body.read(self._op.starts, run.line)

    def _read(self, body: Body, run: Run, place: Dim) -> Value:
        present = [place, below(place, run.length)]
        return body.read_or(self._neutral, self._op.input, run.at(run.start + place), present)

    def _write(self, body: Body, run: Run, place: Dim, total: Value) -> None:
        with body.k.masked(place, below(place, run.length)):
            body.finish(run.at(run.start + place), total)

    def _advance(self, before: Value, element: Value) -> tuple[Value, Value]:
        """The new total, and the element's result."""
        after = self._combine(before, element)
        return after, before if self._op.exclusive else after

    def _vectors(self) -> None:
        op = self._op
        width = widest_vector(op.longest_run, _CPU_WIDTH)
        with self._lines.on_cpu(op.longest_run) as (body, run):
            k, steps = body.k, expr.ceil_div(run.length, width)

            def shifted(x: Value, by: int) -> Value:
                lanes = (lane + by if op.reverse else lane - by for lane in range(width))
                fill = k.constant(self._neutral, self._dtype)
                return k.pack([x[lane] if 0 <= lane < width else fill for lane in lanes])

            total = k.private(self._dtype)
            total[0] = self._start(body, run)
            with k.loop(steps) as step:
                place = self._in_order(step, steps) * width + k.vector(width)
                x = k.widen(self._read(body, run, place), width)
                for level in range(width.bit_length() - 1):
                    x = self._combine(shifted(x, 1 << level), x)
                own = shifted(x, 1) if op.exclusive else x
                self._write(body, run, place, self._combine(total[0], own))
                total[0] = self._combine(total[0], x[0 if op.reverse else width - 1])

    def _strips(self, across: int) -> None:
        lines, extent = self._lines, self._lines.shape[across]
        width = widest_vector(extent, _CPU_WIDTH)
        strip = max(min(expr.upper(expr.ceil_div(extent, width)), _CPU_STRIP), 1)
        lines.extents[-1] = expr.ceil_div(extent, strip * width)
        with lines.on_cpu(self._op.longest_run * strip * width) as (body, first):
            k = body.k
            totals = k.private(self._dtype, strip, width)

            def column(slot: Dim) -> tuple[Run, Dim]:
                line = list(first.line)
                line[across] = (line[across] * strip + slot) * width + k.vector(width)
                return replace(first, line=tuple(line)), below(line[across], extent)

            with k.loop(strip) as slot:
                run, present = column(slot)
                with k.masked(present):
                    totals[slot] = self._start(body, run)
            with k.loops([first.length, strip]) as (step, slot):
                run, present = column(slot)
                index = run.at(run.start + self._in_order(step, run.length))
                with k.masked(present):
                    element = body.read(self._op.input, index)
                    totals[slot], result = self._advance(totals[slot], element)
                    body.finish(index, result)

    def _columns(self) -> None:
        body = self._job.kernel(GPU_LANES, expr.ceil_div(self._lines.count, GPU_LANES))
        k = body.k
        number = k.tile * GPU_LANES + k.lane
        with k.when(below(number, self._lines.count)):
            run = self._lines.run(number)
            total, held = k.private(self._dtype), k.private(self._dtype, _GPU_LOADS)
            total[0] = self._start(body, run)
            with k.loop(expr.ceil_div(run.length, _GPU_LOADS)) as step:
                # Stores come after all loads, which lets the loads overlap.
                with k.unrolled(_GPU_LOADS) as slot:
                    place = self._in_order(step * _GPU_LOADS + slot, run.length)
                    held[slot] = self._read(body, run, place)
                with k.unrolled(_GPU_LOADS) as slot:
                    place = self._in_order(step * _GPU_LOADS + slot, run.length)
                    total[0], result = self._advance(total[0], held[slot])
                    self._write(body, run, place, result)

    def _teams(self) -> None:
        lines, dtype, length = self._lines, self._dtype, max(self._op.longest_run, 1)
        # Pieces of an odd length start in different banks.
        most = 15 if dtype.size <= 4 else 7
        team = min(1 << (-(-length // most) - 1).bit_length(), GPU_LANES)
        piece = -(-length // (team * -(-length // (team * most)))) | 1
        share, stretch = GPU_LANES // team, team * piece
        body = self._job.kernel(GPU_LANES, expr.ceil_div(lines.count, share))
        k = body.k
        staged = k.local(dtype, GPU_LANES * piece)
        carried, total = k.private(dtype), k.private(dtype)
        own = k.tile * share + k.lane // team
        with k.masked(below(own, lines.count)):
            carried[0] = self._start(body, lines.run(own))
        longest = lines.run(k.tile).length if share == 1 else length
        with k.loop(expr.ceil_div(longest, stretch)) as step:

            def located(slot: Dim) -> tuple[Run, Dim, Dim]:
                number = k.tile * share + (slot // stretch if share > 1 else 0)
                run, place = lines.run(number), slot % stretch if share > 1 else slot
                place = self._in_order(step * stretch + place, run.length)
                return run, place, below(number, lines.count)

            held = k.private(dtype, piece)
            with k.unrolled(piece) as turn:
                run, place, present = located(turn * GPU_LANES + k.lane)
                with k.masked(present):
                    held[turn] = self._read(body, run, place)
            with k.unrolled(piece) as turn:
                staged[turn * GPU_LANES + k.lane] = held[turn]
            k.barrier()
            total[0] = self._neutral
            with k.unrolled(piece) as turn:
                total[0], held[turn] = self._advance(total[0], staged[k.lane * piece + turn])
            before, whole = self._scan_team(k, team, total[0])
            before = self._combine(carried[0], before)
            carried[0] = self._combine(carried[0], whole)
            with k.unrolled(piece) as turn:
                staged[k.lane * piece + turn] = self._combine(before, held[turn])
            k.barrier()
            with k.unrolled(piece) as turn:
                run, place, present = located(turn * GPU_LANES + k.lane)
                with k.masked(present):
                    self._write(body, run, place, staged[turn * GPU_LANES + k.lane])

    def _scan_team(self, k: KernelBuilder, team: int, total: Value) -> tuple[Value, Value]:
        """The total of the lanes before this one in its team, and that of the whole team."""
        before, stride = k.constant(self._neutral, self._dtype), 1
        while stride < team:
            count, slots = min(team // stride, 8), k.local(self._dtype, GPU_LANES)
            slots[k.lane] = total
            k.barrier()
            rank = k.lane // stride % count
            earlier = total = k.constant(self._neutral, self._dtype)
            for member in range(count):
                earlier = k.holds(rank - member).select(total, earlier)
                total = self._combine(total, slots[k.lane + (member - rank) * stride])
            before, stride = self._combine(earlier, before), stride * count
        return before, total
