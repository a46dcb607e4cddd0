"""Reductions, softmax and norms: kernels that pass over each row a few times.

Vectors lie along the input's innermost axis. If that axis is reduced, a vector holds part of one
row; otherwise it holds one element each of neighbouring rows. On a GPU, a team of lanes shares a
row. The order of sums does not depend on which CPU the kernel is for.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ...dialects import nn, ocl
from ...dialects.layout import Layout
from ...dialects.nn.reductions import REDUCTIONS, identity_of
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import approximations
from .builder import Value, below
from .generator import GPU_LANES, Generator, Job, access_width, widest_vector

_CPU_WIDTH = 16
_CPU_TILE_ELEMENTS = 1 << 12
_STEPS_IN_REGISTERS = 8


class Rows(Generator):
    name = "rows"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.AxesOp)

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        return [result]

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        assert group.anchor is not None
        shape = nn.info(group.anchor.operands[0]).shape
        whole = (
            v for v in group.arguments if v in group.prologues[0] and nn.info(v).shape == shape
        )
        source = next(whole, None)
        return None if source is None else placement[source].innermost(shape), 1

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return self.operand_access(group, placement, 0)[0]

    def generate(self, job: Job) -> None:
        _RowKernel(job).build()


class _RowKernel:
    def __init__(self, job: Job) -> None:
        op, target = job.group.anchor, job.target
        assert isinstance(op, nn.AxesOp)
        self._op, self._dtype = op, op.info.dtype.compute
        stored = job.group.direct_argument(op.input)
        source = nn.info(op.input if stored is None else stored)
        self._shape, order = source.shape, source.physical.order
        axis = source.physical.innermost(source.shape)
        self._across = axis is not None and axis not in op.axes.data
        order = sorted(order, key=lambda dim: dim == axis)
        self._reduced = [dim for dim in order if dim in op.axes.data]
        self._kept = [dim for dim in order if dim not in op.axes.data]
        self._length = expr.product(self._shape[dim] for dim in self._reduced)
        most = access_width(target, source) if target.is_gpu else _CPU_WIDTH
        extent = self._length if axis is None or not self._across else self._shape[axis]
        self._width = widest_vector(extent, most, dividing=target.is_gpu)
        self._extents = [self._shape[dim] for dim in self._kept]
        if self._across:
            self._extents[-1] = expr.ceil_div(extent, self._width)
        self._rows = expr.product(self._extents)
        pieces = expr.ceil_div(self._length, 1 if self._across else self._width)
        self._team = _team_size(target, expr.upper(self._rows), expr.upper(pieces), self._across)
        self._steps = expr.ceil_div(pieces, self._team)
        if target.is_gpu:
            self._share = GPU_LANES // self._team
        else:
            self._share = math.ceil(_CPU_TILE_ELEMENTS / max(expr.upper(pieces) * self._width, 1))
        lanes = GPU_LANES if target.is_gpu else 1
        self._body = job.kernel(lanes, expr.ceil_div(self._rows, self._share))
        self._k = self._body.k
        self._member: Dim = 0
        self._row: dict[int, Dim] = {}
        self._held: list[Value] = []

    def build(self) -> None:
        k = self._k
        if k.target.is_gpu:
            split = (k.lane // self._share, k.lane % self._share)
            self._member, row = (
                split if self._across else (k.lane % self._team, k.lane // self._team)
            )
            self._process(k.tile * self._share + row)
        else:
            with (
                k.loop(self._share) as step,
                k.when(below(k.tile * self._share + step, self._rows)),
            ):
                self._process(k.assume_below(k.tile * self._share + step, self._rows))

    def _process(self, row: Dim) -> None:
        k, op = self._k, self._op
        self._row = dict(zip(self._kept, expr.delinearise(row, self._extents)))
        conditions = [below(row, self._rows)]
        if self._across:
            axis = self._kept[-1]
            self._row[axis] = self._row[axis] * self._width + k.vector(self._width)
            conditions.append(below(self._row[axis], self._shape[axis]))
        with k.masked(*conditions):
            if (
                k.target.is_gpu
                and isinstance(self._steps, int)
                and self._steps <= _STEPS_IN_REGISTERS
            ):
                self._held = [self._read(step) for step in range(self._steps)]
                if not isinstance(op, nn.ReduceOp) and self._steps <= _STEPS_IN_REGISTERS // 2:
                    for index, present in map(self._position, range(self._steps)):
                        with k.masked(present):
                            self._body.preload(index)
            count = k.index_value(self._length)
            if isinstance(op, nn.ReduceOp):
                total = self._fold(REDUCTIONS[op.kind.data], lambda x: x)
                if op.kind.data == "mean":
                    total = total / count.to(self._dtype)
                index = [self._row.get(dim, 0) for dim in range(len(self._shape))]
                with k.when(-self._member):
                    self._body.finish(index, total)
            elif isinstance(op, nn.NormOp):
                share = 1 / count.to(self._dtype)
                mean = self._fold("add", lambda x: x) * share if op.centre.data else 0
                variance = self._fold("add", lambda x: (x - mean) * (x - mean)) * share
                scale = approximations.divide(1, (variance + op.epsilon.data).apply("sqrt"))
                self._write(lambda x: (x - mean) * scale)
            else:
                peak = self._fold("larger", lambda x: x)
                scale = approximations.divide(
                    1, self._fold("add", lambda x: approximations.exp(x - peak))
                )
                self._write(lambda x: approximations.exp(x - peak) * scale)

    def _position(self, step: Dim) -> tuple[Dims, Dim]:
        """The index of this lane's piece at a step, and the condition that it is in the row."""
        along = step * self._team + self._member
        if not self._across:
            along = along * self._width + self._k.vector(self._width)
        extents = [self._shape[dim] for dim in self._reduced]
        index = self._row | dict(zip(self._reduced, expr.delinearise(along, extents)))
        return tuple(index[dim] for dim in range(len(self._shape))), below(along, self._length)

    def _read(self, step: Dim) -> Value:
        index, present = self._position(step)
        with self._k.masked(present):
            return self._body.read(self._op.input, index)

    def _each_step(self, action: Callable[[Dim, Value], None]) -> None:
        k = self._k
        if self._held:
            for step, value in enumerate(self._held):
                action(step, value)
            return
        # A last step that is not full stands apart, so that the others need no mask.
        peeled = (
            isinstance(self._steps, int) and self._length % self._width != 0 and self._steps > 0
        )
        with k.loop(self._steps - peeled, unroll=8 if k.target.is_gpu else None) as step:
            action(step, self._read(step))
        if peeled:
            action(self._steps - 1, self._read(self._steps - 1))

    def _fold(self, function: str, term: Callable[[Value], Value]) -> Value:
        k = self._k
        neutral = identity_of("max" if function == "larger" else function, self._dtype)
        running = k.filled(neutral, self._dtype, 1, self._width)

        def add(step: Dim, x: Value) -> None:
            present = k.holds(self._position(step)[1])
            running[0] = k.apply(function, running[0], present.select(term(x), neutral))

        self._each_step(add)
        total = running[0]
        while not self._across and total.width > 1:
            total = k.apply(function, *total.halves())
        return self._fold_team(function, total)

    def _fold_team(self, function: str, total: Value) -> Value:
        k, left = self._k, self._team
        if k.target.sm and not self._across and self._dtype is dtypes.f32:
            for bit in range(min(left, 32).bit_length() - 1):
                other = k.pure(ocl.ShuffleOp, [total.ssa], dtypes.f32, 1, share=False, xor=1 << bit)
                total = k.apply(function, total, other)
            left //= min(left, 32)
        stride = self._share if self._across else self._team // left
        while left > 1:
            count = min(left, 8)
            slots = k.local(self._dtype, GPU_LANES, total.width)
            slots[k.lane] = total
            k.barrier()
            first = k.lane - k.lane // stride % count * stride
            total = slots[first]
            for member in range(1, count):
                total = k.apply(function, total, slots[first + member * stride])
            left, stride = left // count, stride * count
        return total

    def _write(self, result: Callable[[Value], Value]) -> None:
        pending: list[tuple[Dim, list[Value]]] = []

        def flush() -> None:
            for step, values in pending:
                index, present = self._position(step)
                with self._k.masked(present):
                    self._body.write(index, values)
            pending.clear()

        def compute(step: Dim, x: Value) -> None:
            index, present = self._position(step)
            with self._k.masked(present):
                pending.append((step, self._body.results(index, result(x))))
            # Stores come after all loads where they can, which lets the loads overlap.
            if not self._held:
                flush()

        self._each_step(compute)
        flush()


def _team_size(target: Target, rows: int, pieces: int, across: bool) -> int:
    if not target.is_gpu:
        return 1
    # One tile for each unit lets the node share a launch with its neighbours.
    fitting = widest_vector(target.units * GPU_LANES // max(rows, 1), 32)
    if target.sm and not across and 8 <= fitting <= pieces <= fitting * _STEPS_IN_REGISTERS:
        return fitting
    team, filling = 1, target.units * 4 * GPU_LANES
    # Along a row, neighbouring lanes should read neighbouring memory.
    while team < GPU_LANES and team * 2 <= pieces:
        if rows * team >= filling and (across or team >= 32 or team * 4 >= pieces):
            break
        # Across rows, a larger team costs more in adding up than it saves in loading.
        if across and 2 * rows * team > target.units * GPU_LANES and pieces <= 32 * team:
            break
        team *= 2
    return team if across or team <= 32 or pieces > 32 * _STEPS_IN_REGISTERS else 32
