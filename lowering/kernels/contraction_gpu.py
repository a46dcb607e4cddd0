"""Contractions on GPUs: a work-group for each tile of the result, with a pipeline over the depth.

While one step is multiplied, the following ones are on their way into local memory. Where there
are too few tiles to fill the device, tiles are small and the group splits each step into slices,
whose sums are added in a fixed order at the end. Where there are many, groups may stay resident,
and fetch the start of their next tile during the epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

from xdsl.ir import SSAValue

from ...dialects import nn, ocl
from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import gpu_schedules
from .generator import Choice, Job
from .patches import Patches
from .primitives import GroupMatrices, Primitive, RegisterTiles, RowTiles, Step, WarpMatrices
from .product import Contraction, Product, tensor_core_type
from .schedule_checks import require_tiling
from .staging import Stager
from .values import Value, below

_PRELOADED_VECTORS = 4
"""Up to here, what the epilogue reads is fetched before multiplying, and kept in registers."""
_STREAMED_BYTES = 128


class TiledContraction(Contraction):
    def __init__(self, name: str, primitive: type[Primitive]) -> None:
        self.name, self._primitive = name, primitive
        self.rhs_innermost = "depth" if primitive.rhs_by_depth else "columns"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        if not target.is_gpu or not super().accepts(group, target):
            return False
        if self._primitive is GroupMatrices and target.sm != 90:
            return False
        product = Product.of(group.anchor)
        if self._primitive is RowTiles and (product.taps or group.is_constant(product.rhs)):
            return False
        return (_matrix_types(group, target) is None) == (self._primitive.lanes_each == 1)

    def schedule(self, group: nn.Group, target: Target) -> dict[str, int]:
        return self._best(group, target)[1].settings()

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        work = workload(group, target)
        timed = [
            (time, other, s)
            for other in CONTRACTIONS
            if other.rhs_innermost == self.rhs_innermost and other.accepts(group, target)
            for time, s in gpu_schedules.candidates(other.name, target, work)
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
        return float(gpu_schedules.estimate(unit, target, workload(group, target), schedule))

    def generate(self, job: Job) -> None:
        _Kernel(job, self.name, self._primitive, _operand_types(job.group, job.target)).build()

    def _best(self, group: nn.Group, target: Target) -> tuple[float, gpu_schedules.Schedule]:
        return gpu_schedules.best(self.name, target, workload(group, target))


def workload(group: nn.Group, target: Target) -> gpu_schedules.Work:
    product, dtype = Product.of(group.anchor, rounded=True), _operand_types(group, target)[0]
    lhs = nn.info(product.lhs)
    stored = [
        nn.info(v)
        for v in group.arguments
        if v in group.prologues[0] and nn.info(v).shape == lhs.shape
    ]
    piece = 16 if product.fill else max(2 * dtype.size, 4)
    aligned = expr.known_factor(product.depths[-1]) * dtype.size % piece == 0
    planar, patches = product.is_planar, Patches.of(product)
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
        taps=math.prod(product.taps),
        patch_rows=expr.upper(patches.rows) if patches else 0,
        halo=patches.halo if patches else 0,
    )


def _matrix_types(group: nn.Group, target: Target) -> tuple[DType, DType] | None:
    """Those of the two operands, if the target's matrix units can multiply them."""
    op = Product.of(group.anchor).op
    if op.multiplies_bytes and target.sm >= 80:
        return nn.info(op.operands[0]).dtype, nn.info(op.operands[1]).dtype
    narrow = tensor_core_type(group, target)
    return narrow and (narrow, narrow)


def _operand_types(group: nn.Group, target: Target) -> tuple[DType, DType]:
    computed = Product.of(group.anchor).op.info.dtype.compute
    return _matrix_types(group, target) or (computed, computed)


CONTRACTIONS = (
    TiledContraction("register-tiles", RegisterTiles),
    TiledContraction("row-tiles", RowTiles),
    TiledContraction("mma", WarpMatrices),
    TiledContraction("wgmma", GroupMatrices),
)


class _Kernel:
    def __init__(
        self, job: Job, name: str, primitive: type[Primitive], types: tuple[DType, DType]
    ) -> None:
        self._product = product = Product.of(job.group.anchor, rounded=True)
        self._tile = tile = gpu_schedules.Schedule(
            *(job.setting(f.name, f.default == 0) for f in fields(gpu_schedules.Schedule))
        )
        require_tiling(name, tile, expr.upper(product.depth), types[0].size)
        self._patches = patches = Patches.of(product) if tile.patches else None
        if tile.patches and (not patches or product.depths[-1] % tile.depth != 0):
            raise Error(f"this {job.group.kind} cannot be read in patches of {tile.depth} channels")
        self._taps = math.prod(product.taps) if patches else 1
        """The steps that share a left tile."""
        self._counts = (
            product.batches,
            expr.ceil_div(patches.rows if patches else product.rows, tile.rows),
            expr.ceil_div(product.columns, tile.columns),
        )
        groups = expr.product(self._counts)
        if tile.resident:
            groups = expr.minimum(groups, tile.resident * job.target.units)
        self._body = job.kernel(primitive.lanes_each * tile.sharers, groups)
        self._k = k = self._body.k
        self._steps = expr.ceil_div(product.depth, tile.depth)
        held, rows = tile.left_tiles(self._taps, patches.halo if patches else 0, product.sizes[3])
        self._unit = unit = primitive(k, tile, types, (int(held), int(rows)))
        self._vectors = unit.count // unit.width
        self._finished = math.ceil(self._vectors / tile.slices)
        """The vectors that a lane takes through the epilogue."""
        self._go_to(k.tile)
        shape = (tile.columns, tile.depth) if unit.rhs_by_depth else (tile.depth, tile.columns)
        # A vector stays within a row of the window.
        body, width = self._body, min(unit.staged_width, 8 if product.is_planar else 16)
        self._right = Stager(body, product.rhs, *shape, width, self._rhs, unit.rhs, unit.rhs_place)
        self._left = Stager(
            *(body, product.lhs, unit.lhs_rows, tile.depth, width),
            *(self._lhs, unit.lhs, unit.lhs_place, product.fill),
        )
        alone = tile.resident == 1 or expr.upper(groups) <= job.target.units
        streamed = alone and self._finished > _PRELOADED_VECTORS and tile.slices == 1
        self._streams = {
            argument: k.private(
                body.inputs[argument.index].pointer.element.dtype, self._vectors, unit.width
            )
            for argument in body.group.arguments
            if streamed and body.group.reads_pointwise(argument.index)
        }
        """What the epilogue reads for each element. With no other group to hide the latency, it is
        fetched some vectors ahead."""
        size = sum(held.element.bytes for held in self._streams.values())
        self._batch_size = next(
            n for n in (4, 3, 2, 1) if self._vectors % n == 0 and n * unit.width <= 32
        )
        self._lead = min(max(_STREAMED_BYTES // max(size, 1), self._batch_size), self._vectors)
        self._all_fit = expr.upper(self._steps) <= tile.stages
        # With stages to spare, a step's multiplication goes on beside the next one's barrier.
        self._lag = int(isinstance(unit, GroupMatrices) and (self._all_fit or tile.stages >= 4))
        self._ahead = expr.upper(self._steps) if self._all_fit else tile.stages - 1 - self._lag

    def build(self) -> None:
        if self._tile.resident:
            return self._take_turns()
        k, body, tile = self._k, self._body, self._tile
        self._begin()
        if self._finished <= _PRELOADED_VECTORS:
            for turn in range(self._finished):
                index, conditions = self._result(turn * tile.slices + self._unit.slice)
                with k.masked(*conditions):
                    body.preload(index)
        self._accumulate()
        if tile.slices > 1:
            self._finish_slices()
        else:
            self._finish()

    def _begin(self) -> None:
        k = self._k
        # Weights need not wait for the nodes before, if this node can share their launch.
        early = self._body.group.is_constant(self._product.rhs) and self._right.is_async
        if not early or expr.upper(k.tiles) > k.target.units:
            return self._fill(self._right, self._left)
        with k.loop(self._ahead, unroll=1) as step:
            self._each(step, [self._right], Stager.start)
        k.emit(ocl.AwaitOp)
        self._fill(self._left)

    def _take_turns(self) -> None:
        k, unit, tiles = self._k, self._unit, expr.product(self._counts)
        groups, (batches, _, across) = self._tile.resident * k.target.units, self._counts
        # A group whose tiles all have the same columns keeps their right operand.
        keeps = self._all_fit and batches == 1 and groups % across == 0
        keeps = keeps and self._body.direct(self._product.rhs) is not None

        def go_to(turn: Dim) -> None:
            self._go_to(k.in_order(k.assume_below(turn * groups + k.tile, tiles), tiles))

        go_to(0)
        self._begin()
        with k.loop(turns := expr.ceil_div(tiles - k.tile, groups), unroll=1) as turn:
            go_to(turn)
            self._accumulate()
            k.barrier()
            with k.when(below(turn + 1, turns)):
                go_to(turn + 1)
                self._fill(*[self._right] * (not keeps), self._left)
            go_to(turn)
            self._finish()
            with k.unrolled(unit.count) as position:
                unit.sums[position] = 0

    def _go_to(self, tile: Dim) -> None:
        self._batch, down, across = expr.delinearise(tile, self._counts)
        self._first_row, self._first_column = down * self._tile.rows, across * self._tile.columns

    def _lhs(self, number: Dim, row: Dim, offset: Dim) -> tuple[Dims, list[Dim]]:
        product, depth = self._product, number * self._tile.depth + offset
        row += self._first_row
        if self._patches:
            return self._patches.input_index(row, self._batch * product.depths[-1] + depth)
        parts = expr.delinearise(depth, product.depths)
        index, conditions = product.lhs_index(self._batch, row, parts)
        conditions += product.exists(parts)
        return index, [below(row, product.rows), below(depth, product.depth), *conditions]

    def _rhs(self, step: Dim, first: Dim, second: Dim) -> tuple[Dims, list[Dim]]:
        product, unit = self._product, self._unit
        position, offset = (first, second) if unit.rhs_by_depth else (second, first)
        column = self._first_column + unit.rhs_column(position)
        depth = step // self._taps * self._tile.depth + offset
        conditions = [below(column, product.columns), below(depth, product.depth)]
        parts = expr.delinearise(depth, product.depths)
        if self._patches:
            parts = (*self._tap(step), depth)
        memory = self._body.direct(product.rhs)
        whole = memory and memory.operand.is_constant and memory.operand.is_whole
        # Packing fills a constant's spare lanes with zeros.
        if not (memory and whole and memory.info.layout == product.rhs_layout("depth")):
            conditions += product.exists(parts)
        return product.rhs_index(self._batch, parts, column), conditions

    def _tap(self, step: Dim) -> Dims:
        return expr.delinearise(step % self._taps, self._product.taps)

    def _each(
        self, step: Dim, stagers: Sequence[Stager], action: Callable[[Stager, Dim], None]
    ) -> None:
        """Do something for each tile that the step is the first to read."""
        with self._k.when(below(step, self._steps)):
            for stager in stagers:
                shared = self._taps if stager is self._left else 1
                with self._k.when(-(step % shared)):
                    action(stager, step // shared)

    def _commit(self) -> None:
        if self._left.is_async or self._right.is_async:
            self._k.emit(ocl.CopyCommitOp)

    def _fill(self, *stagers: Stager) -> None:
        with self._k.loop(self._ahead, unroll=1) as step:
            self._each(step, stagers, Stager.start)
            self._commit()
            self._each(step, stagers, Stager.deposit)

    def _fetch_streams(self, number: Dim) -> None:
        index, conditions = self._result(number)
        with self._k.when(below(number, self._vectors)), self._k.masked(*conditions):
            for argument, held in self._streams.items():
                memory = self._body.inputs[argument.index]
                held[number] = memory.pointer[memory.address(index)]

    def _accumulate(self) -> None:
        k, unit, ahead, both = self._k, self._unit, self._ahead, (self._right, self._left)
        with k.unrolled(self._lead * bool(self._streams)) as number:
            self._fetch_streams(number)

        self._left.look_ahead()
        self._each(0, [self._left], Stager.fetch_others)

        # Copies that need a branch stay out from between the multiplications.
        paced, late = (both[:1], both[1:]) if self._patches else (both, ())

        def advance(step: Dim, refills: bool) -> None:
            def between(part: int, parts: int) -> None:
                if refills:
                    self._each(step + ahead, paced, partial(Stager.start, part=part, parts=parts))

            self._each(step, [self._left], Stager.anticipate)
            if self._left.is_async or self._right.is_async:
                k.emit(ocl.CopyWaitOp, pending=max(ahead - 1, 0))
            self._each(step, both, Stager.settle)
            self._each(step + 1, [self._left], Stager.fetch_others)
            unit.publish()
            offset = self._patches.offset(self._tap(step)) if self._patches else 0
            unit.multiply(Step(step, step // self._taps, offset), between)
            if refills:
                self._each(step + ahead, late, Stager.start)
            self._commit()
            if refills:
                self._each(step + ahead, both, Stager.deposit)
            unit.await_sums(self._lag)

        # The last steps have a loop of their own where a branch would hold up the tensor cores.
        apart = isinstance(unit, GroupMatrices) or self._all_fit
        last = ahead if apart and isinstance(self._steps, int) else 0
        for first_step, count, refills in (
            (0, self._steps - last, not self._all_fit),
            (self._steps - last, last, False),
        ):
            if count != 0:
                with k.loop(count, unroll=1) as step:
                    advance(first_step + step, refills)
        if self._lag:
            unit.await_sums(0)

    def _result(self, number: Dim) -> tuple[Dims, list[Dim]]:
        """The index of one of the lane's vectors, and the conditions under which it exists."""
        product, (row, column) = self._product, self._unit.position(number)
        row += self._first_row
        column += self._first_column + self._k.vector(self._unit.width)
        if self._patches:
            index, exists = self._patches.result_index(row, self._batch * product.columns + column)
        else:
            index = product.result_index(self._batch, row, column)
            exists = [below(row, product.rows)]
        return index, [below(number, self._vectors), *exists, below(column, product.columns)]

    def _write(self, vectors: list[tuple[Dim, Value]]) -> None:
        # Loads cannot pass stores that may alias them, so all results are computed first.
        given: list[dict[SSAValue, Value]] = [
            {x: held[number].to(nn.info(x).dtype.compute) for x, held in self._streams.items()}
            for number, _ in vectors
        ]
        self._body.finish_all([(*self._result(number), sums) for number, sums in vectors], given)

    def _finish(self) -> None:
        k, unit = self._k, self._unit
        with k.unrolled(self._vectors // self._batch_size) as turn:
            numbers = [turn * self._batch_size + slot for slot in range(self._batch_size)]
            self._write([(number, k.pack(unit.result(number))) for number in numbers])
            with k.unrolled(self._batch_size * bool(self._streams)) as slot:
                self._fetch_streams(numbers[0] + slot + self._lead)

    def _finish_slices(self) -> None:
        """Each slice adds up and finishes its share of the vectors."""
        k, unit, slices = self._k, self._unit, self._tile.slices
        lanes, quads = k.lanes // slices, unit.width // 4
        k.barrier()
        k.reuse_local()
        shared = k.local(unit.sums.element.dtype, self._vectors * quads * k.lanes, 4)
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
