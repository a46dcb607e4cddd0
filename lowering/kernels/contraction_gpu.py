"""Contractions on GPUs: a work-group for each tile of the result, with a pipeline over the depth.

While one step is multiplied, the following ones are on their way into local memory. Where there
are too few tiles to fill the device, tiles are small and the group splits each step into slices,
whose sums are added in a fixed order at the end.
"""

from __future__ import annotations

import math
from dataclasses import fields

from ...dialects import nn, ocl
from ...runtime import expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import gpu_schedules
from .builder import Value, below
from .generator import Choice, Job
from .primitives import GroupMatrices, Primitive, RegisterTiles, WarpMatrices
from .product import Contraction, Product, tensor_core_type
from .staging import Stager

_PRELOADED_VECTORS = 4
"""Up to here, what the epilogue reads is fetched before multiplying, and kept in registers."""


class TiledContraction(Contraction):
    def __init__(self, name: str, primitive: type[Primitive]) -> None:
        self.name, self._primitive = name, primitive
        self.rhs_innermost = "depth" if primitive.rhs_by_depth else "columns"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        if not target.is_gpu or not super().accepts(group, target):
            return False
        if self._primitive is GroupMatrices and target.sm != 90:
            return False
        return (tensor_core_type(group, target) is None) == (self._primitive is RegisterTiles)

    def schedule(self, group: nn.Group, target: Target) -> dict[str, int]:
        return self._best(group, target)[1].settings()

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        work = workload(group, target)
        timed = [
            (gpu_schedules.estimate(gpu_schedules.UNITS[other.name], target, work, s), other, s)
            for other in CONTRACTIONS
            if other.rhs_innermost == self.rhs_innermost and other.accepts(group, target)
            for s in gpu_schedules.candidates(other.name, target, work)
        ]
        timed.sort(key=lambda entry: entry[0])
        return [Choice(other.name, s.settings()) for _, other, s in timed]

    def precision(self, group: nn.Group, target: Target) -> str:
        narrow = tensor_core_type(group, target)
        return narrow.name if narrow else super().precision(group, target)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        return self._best(group, target)[0]

    def busy_time(self, group: nn.Group, target: Target) -> float:
        unit, schedule = gpu_schedules.UNITS[self.name], self._best(group, target)[1]
        return gpu_schedules.estimate(unit, target, workload(group, target), schedule)

    def generate(self, job: Job) -> None:
        _Kernel(job, self._primitive, _operand_type(job.group, job.target)).build()

    def _best(self, group: nn.Group, target: Target) -> tuple[float, gpu_schedules.Schedule]:
        return gpu_schedules.best(self.name, target, workload(group, target))


def workload(group: nn.Group, target: Target) -> gpu_schedules.Work:
    product, dtype = Product.of(group.anchor, rounded=True), _operand_type(group, target)
    lhs = nn.info(product.lhs)
    stored = [
        nn.info(v)
        for v in group.arguments
        if v in group.prologues[0] and nn.info(v).shape == lhs.shape
    ]
    aligned = expr.known_factor(product.depths[-1]) * dtype.size % 16 == 0
    planar = product.is_planar
    read = [nn.info(v) for v in group.arguments if v in group.epilogue]
    streams = [t for t in (*read, *map(nn.info, group.results)) if t.shape == group.output.shape]
    return gpu_schedules.Work(
        *product.sizes,
        element=dtype.size,
        copied=bool(target.sm) and aligned and not planar and any(t.dtype is dtype for t in stored),
        lhs_bytes=sum(t.elements * t.dtype.size for t in stored),
        prologue=group.arithmetic(group.prologues[0]),
        epilogue=group.arithmetic(group.epilogue),
        result_bytes=sum(t.dtype.size for t in streams),
    )


def _operand_type(group: nn.Group, target: Target) -> DType:
    assert group.anchor is not None
    return tensor_core_type(group, target) or group.anchor.info.dtype.compute


CONTRACTIONS = (
    TiledContraction("register-tiles", RegisterTiles),
    TiledContraction("mma", WarpMatrices),
    TiledContraction("wgmma", GroupMatrices),
)


class _Kernel:
    def __init__(self, job: Job, primitive: type[Primitive], dtype: DType) -> None:
        self._product = product = Product.of(job.group.anchor, rounded=True)
        names = [field.name for field in fields(gpu_schedules.Schedule)]
        self._tile = tile = gpu_schedules.Schedule(*map(job.setting, names))
        counts = (
            product.batches,
            expr.ceil_div(product.rows, tile.rows),
            expr.ceil_div(product.columns, tile.columns),
        )
        self._body = job.kernel(primitive.lanes_each * tile.sharers, expr.product(counts))
        self._k = k = self._body.k
        self._batch, down, across = expr.delinearise(k.tile, counts)
        self._first_row, self._first_column = down * tile.rows, across * tile.columns
        self._steps = expr.ceil_div(product.depth, tile.depth)
        self._unit = unit = primitive(k, tile, dtype)
        self._vectors = unit.count // unit.width
        self._finished = math.ceil(self._vectors / tile.slices)
        """The vectors that a lane takes through the epilogue."""

    def build(self) -> None:
        self._accumulate()
        if self._tile.slices > 1:
            self._finish_slices()
        else:
            self._finish()

    def _lhs(self, step: Dim, row: Dim, offset: Dim) -> tuple[Dims, list[Dim]]:
        product, row, depth = self._product, self._first_row + row, step * self._tile.depth + offset
        parts = expr.delinearise(depth, product.depths)
        index, conditions = product.lhs_index(self._batch, row, parts)
        conditions += product.exists(parts)
        return index, [below(row, product.rows), below(depth, product.depth), *conditions]

    def _rhs(self, step: Dim, first: Dim, second: Dim) -> tuple[Dims, list[Dim]]:
        product, unit = self._product, self._unit
        position, offset = (first, second) if unit.rhs_by_depth else (second, first)
        column = self._first_column + unit.rhs_column(position)
        depth = step * self._tile.depth + offset
        parts = expr.delinearise(depth, product.depths)
        conditions = [below(column, product.columns), below(depth, product.depth)]
        memory = self._body.direct(product.rhs)
        whole = memory and memory.operand.is_constant and memory.operand.is_whole
        # Packing fills a constant's spare lanes with zeros.
        if not (memory and whole and memory.info.layout == product.rhs_layout("depth")):
            conditions += product.exists(parts)
        return product.rhs_index(self._batch, parts, column), conditions

    def _accumulate(self) -> None:
        k, body, product, tile, unit = self._k, self._body, self._product, self._tile, self._unit
        shape = (tile.columns, tile.depth) if unit.rhs_by_depth else (tile.depth, tile.columns)
        width = unit.staged_width
        right = Stager(body, product.rhs, *shape, width, self._rhs, unit.rhs, unit.rhs_place)
        left = Stager(
            *(body, product.lhs, tile.rows, tile.depth, width),
            *(self._lhs, unit.lhs, unit.lhs_place, product.fill),
        )
        copies = left.is_async or right.is_async
        resident = expr.upper(self._steps) <= tile.stages
        overlapped = isinstance(unit, GroupMatrices)
        # With stages to spare, a step's multiplication goes on beside the next one's barrier.
        lag = int(overlapped and (resident or tile.stages >= 4))
        ahead = expr.upper(self._steps) if resident else tile.stages - 1 - lag

        def start(step: Dim, *stagers: Stager, part: int = 0, parts: int = 1) -> None:
            with k.when(below(step, self._steps)):
                for stager in stagers:
                    stager.start(step, part, parts)

        def commit() -> None:
            if copies:
                k.emit(ocl.CopyCommitOp)

        def deposit(step: Dim, *stagers: Stager) -> None:
            with k.when(below(step, self._steps)):
                for stager in stagers:
                    stager.deposit(step)

        # Weights need not wait for the nodes before, if this is a node with few tiles.
        early = body.group.is_constant(product.rhs) and right.is_async
        early = early and expr.upper(k.tiles) <= k.target.units
        if early:
            with k.loop(ahead, unroll=1) as step:
                start(step, right)
            k.emit(ocl.AwaitOp)
        first = (left,) if early else (right, left)
        with k.loop(ahead, unroll=1) as step:
            start(step, *first)
            commit()
            deposit(step, *first)
        if self._finished <= _PRELOADED_VECTORS:
            for turn in range(self._finished):
                index, conditions = self._result(turn * tile.slices + unit.slice)
                with k.masked(*conditions):
                    body.preload(index)

        def advance(step: Dim, refills: bool) -> None:
            def between(part: int, parts: int) -> None:
                if refills:
                    start(step + ahead, right, left, part=part, parts=parts)

            left.anticipate(step)
            if copies:
                k.emit(ocl.CopyWaitOp, pending=max(ahead - 1, 0))
            right.settle(step)
            left.settle(step)
            unit.publish()
            unit.multiply(step, between)
            commit()
            if refills:
                deposit(step + ahead, right, left)
            unit.await_sums(lag)

        # The last steps have a loop of their own where a branch would hold up the tensor cores.
        last = ahead if (overlapped or resident) and isinstance(self._steps, int) else 0
        for first_step, count, refills in (
            (0, self._steps - last, not resident),
            (self._steps - last, last, False),
        ):
            if count != 0:
                with k.loop(count, unroll=1) as step:
                    advance(first_step + step, refills)
        if lag:
            unit.await_sums(0)

    def _result(self, number: Dim) -> tuple[Dims, list[Dim]]:
        """The index of one of the lane's vectors, and the conditions under which it exists."""
        product, (row, column) = self._product, self._unit.position(number)
        row += self._first_row
        column += self._first_column + self._k.vector(self._unit.width)
        conditions = [below(row, product.rows), below(column, product.columns)]
        index = product.result_index(self._batch, row, column)
        return index, [below(number, self._vectors), *conditions]

    def _write(self, vectors: list[tuple[Dim, Value]]) -> None:
        # Loads cannot pass stores that may alias them, so all results are computed first.
        self._body.finish_all([(*self._result(number), sums) for number, sums in vectors])

    def _finish(self) -> None:
        k, unit = self._k, self._unit
        batch = next(n for n in (4, 3, 2, 1) if self._vectors % n == 0)
        with k.unrolled(self._vectors // batch) as turn:
            numbers = [turn * batch + slot for slot in range(batch)]
            self._write([(number, k.pack(unit.result(number))) for number in numbers])

    def _finish_slices(self) -> None:
        """Each slice adds up and finishes its share of the vectors."""
        k, unit, slices = self._k, self._unit, self._tile.slices
        lanes, quads = k.lanes // slices, unit.width // 4
        k.barrier()
        k.reuse_local()
        shared = k.local(unit.dtype.compute, self._vectors * quads * k.lanes, 4)
        with k.unrolled(self._vectors) as number:
            elements = unit.result(number)
            for quad in range(quads):
                at = (number * quads + quad) * k.lanes + k.lane
                shared[at] = k.pack(elements[quad * 4 : quad * 4 + 4])
        k.barrier()
        vectors: list[tuple[Dim, Value]] = []
        for turn in range(self._finished):
            number = turn * slices + unit.slice
            elements: list[Value] = []
            for quad in range(quads):
                first = (number % self._vectors * quads + quad) * k.lanes + k.lane % lanes
                total = shared[first]
                for other in range(1, slices):
                    total = total + shared[first + other * lanes]
                elements += [total[lane] for lane in range(4)]
            vectors.append((number, k.pack(elements)))
        self._write(vectors)
