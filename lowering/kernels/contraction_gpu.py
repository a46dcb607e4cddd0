"""Contractions on GPUs: a work-group for each tile of the result, with a pipeline over the depth.

While one step is multiplied, the following ones are on their way into local memory.
"""

from __future__ import annotations

from ...dialects import nn, ocl
from ...runtime import expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import gpu_schedules
from .builder import below
from .generator import Job
from .primitives import GroupMatrices, Primitive, RegisterTiles, Tile, WarpMatrices
from .product import Contraction, Product, tensor_core_type
from .staging import Stager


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

    def precision(self, group: nn.Group, target: Target) -> str:
        return (tensor_core_type(group, target) or group.output.dtype).name

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        return self._best(group, target)[0]

    def generate(self, job: Job) -> None:
        _Kernel(job, self._primitive, _operand_type(job.group, job.target)).build()

    def _best(self, group: nn.Group, target: Target) -> tuple[float, gpu_schedules.Schedule]:
        sizes = Product.of(group.anchor).sizes
        return gpu_schedules.best(self.name, target, sizes, _operand_type(group, target).size)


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
        self._product = product = Product.of(job.group.anchor)
        self._tile = tile = Tile(*map(job.setting, ("rows", "columns", "depth", "down", "across")))
        counts = (
            product.batches,
            expr.ceil_div(product.rows, tile.rows),
            expr.ceil_div(product.columns, tile.columns),
        )
        self._body = job.kernel(
            primitive.lanes_each * tile.down * tile.across, expr.product(counts)
        )
        self._k = k = self._body.k
        self._batch, down, across = expr.delinearise(k.tile, counts)
        self._first_row, self._first_column = down * tile.rows, across * tile.columns
        self._steps = expr.ceil_div(product.depth, tile.depth)
        self._unit = primitive(k, tile, dtype, job.setting("stages"))

    def build(self) -> None:
        self._accumulate()
        self._store()

    def _lhs(self, step: Dim, row: Dim, offset: Dim) -> tuple[Dims, list[Dim]]:
        product, row, depth = self._product, self._first_row + row, step * self._tile.depth + offset
        index, conditions = product.lhs_index(
            self._batch, row, expr.delinearise(depth, product.depths)
        )
        return index, [below(row, product.rows), below(depth, product.depth), *conditions]

    def _rhs(self, step: Dim, first: Dim, second: Dim) -> tuple[Dims, list[Dim]]:
        product, unit = self._product, self._unit
        position, offset = (first, second) if unit.rhs_by_depth else (second, first)
        column, depth = (
            self._first_column + unit.rhs_column(position),
            step * self._tile.depth + offset,
        )
        index = product.rhs_index(self._batch, expr.delinearise(depth, product.depths), column)
        return index, [below(column, product.columns), below(depth, product.depth)]

    def _accumulate(self) -> None:
        k, body, product, tile, unit = self._k, self._body, self._product, self._tile, self._unit
        rhs_shape = (tile.columns, tile.depth) if unit.rhs_by_depth else (tile.depth, tile.columns)
        stagers = (
            Stager(body, product.rhs, *rhs_shape, unit.width, self._rhs, unit.rhs, unit.rhs_place),
            Stager(
                body,
                product.lhs,
                tile.rows,
                tile.depth,
                unit.width,
                self._lhs,
                unit.lhs,
                unit.lhs_place,
            ),
        )
        copies = any(stager.is_async for stager in stagers)
        resident = expr.upper(self._steps) <= unit.stages
        # With stages to spare, a step's multiplication goes on beside the next one's barrier.
        lag = int(isinstance(unit, GroupMatrices) and (resident or unit.stages >= 4))
        ahead = expr.upper(self._steps) if resident else unit.stages - 1 - lag

        def start(step: Dim) -> None:
            with k.when(below(step, self._steps)):
                for stager in stagers:
                    stager.start(step)
            if copies:
                k.emit(ocl.CopyCommitOp)

        def deposit(step: Dim) -> None:
            with k.when(below(step, self._steps)):
                for stager in stagers:
                    stager.deposit(step)

        def arrive(step: Dim, pending: int) -> None:
            if copies:
                k.emit(ocl.CopyWaitOp, pending=pending)
            for stager in stagers:
                stager.settle(step)
            unit.publish()

        with k.loop(ahead, unroll=1) as step:
            start(step)
            deposit(step)
        with k.loop(self._steps, unroll=1) as step:
            arrive(step, 0 if resident else ahead - 1)
            overlapped = isinstance(unit, GroupMatrices)
            if overlapped:
                unit.multiply(step)
            if not resident:
                start(step + ahead)
            if not overlapped:
                unit.multiply(step)
            if not resident:
                deposit(step + ahead)
            unit.await_sums(lag)
        if lag:
            unit.await_sums(0)

    def _store(self) -> None:
        k, body, product, unit = self._k, self._body, self._product, self._unit
        count = self._tile.rows * self._tile.columns // k.lanes // unit.width
        # Loads cannot pass stores that may alias them, so a batch of results is computed first.
        batch = next(n for n in (8, 6, 4, 3, 2, 1) if count % n == 0)
        staged = [k.private(output.info.dtype, batch, unit.width) for output in body.outputs]
        with k.unrolled(count // batch) as turn:
            for storing in (False, True):
                with k.unrolled(batch) as slot:
                    row, column, sums = unit.result(turn * batch + slot)
                    row, column = (
                        self._first_row + row,
                        self._first_column + column + k.vector(unit.width),
                    )
                    index = product.result_index(self._batch, row, column)
                    with k.masked(below(row, product.rows), below(column, product.columns)):
                        if storing:
                            body.write(index, [values[slot] for values in staged])
                        else:
                            for values, result in zip(staged, body.results(index, sums)):
                                values[slot] = result
