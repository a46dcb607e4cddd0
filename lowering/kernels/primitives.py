"""The multiply primitives of the GPU schedule.

A primitive decides how a step's two tiles lie in local memory, adds their product to sums in
registers, and says which elements of the result each lane then holds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...dialects import ocl
from ...runtime import dtypes
from ...runtime.dtypes import DType
from ...runtime.expr import Dim
from .builder import KernelBuilder, Pointer, Value


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    down: int
    across: int
    """The lanes, warps or groups of warps that share the rows, and the columns."""


class Primitive(ABC):
    lanes_each: int
    """The lanes of each of the ``down * across`` sharers."""
    rhs_by_depth: bool
    """Whether a row of the right tile runs along the depth."""

    def __init__(self, k: KernelBuilder, tile: Tile, dtype: DType, stages: int) -> None:
        self.k, self.tile, self.dtype, self.stages = k, tile, dtype, stages
        self.sharer = k.lane // self.lanes_each
        self.down, self.across = self.sharer // tile.across, self.sharer % tile.across
        self.lhs = k.local(dtype, stages * self.lhs_elements)
        self.rhs = k.local(dtype, stages * tile.columns * tile.depth)
        self.sums = k.filled(0, dtype.compute, tile.rows * tile.columns // k.lanes)

    @property
    def lhs_elements(self) -> int:
        return self.tile.rows * self.tile.depth

    @property
    @abstractmethod
    def width(self) -> int:
        """Of the vectors that are staged, and of those that come out."""

    @abstractmethod
    def lhs_place(self, step: Dim, row: Dim, depth: Dim) -> Dim: ...

    @abstractmethod
    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim: ...

    def rhs_column(self, position: Dim) -> Dim:
        """The column of the result that a position in the right tile stands for."""
        return position

    def publish(self) -> None:
        """Make what the lanes have staged visible to the next ``multiply``."""
        self.k.barrier()

    @abstractmethod
    def multiply(self, step: Dim) -> None: ...

    def await_sums(self, pending: int) -> None:  # noqa: B027
        """Wait until at most so many steps are unfinished."""

    @abstractmethod
    def result(self, number: Dim) -> tuple[Dim, Dim, Value]:
        """The row, first column and value of one of this lane's vectors."""


class RegisterTiles(Primitive):
    """Portable: each lane multiplies a few rows by a few columns, in squares of 4 x 4."""

    lanes_each, rhs_by_depth = 1, False

    @property
    def width(self) -> int:
        return 4

    @property
    def lhs_elements(self) -> int:
        # The padding spreads the transposing stores over the banks.
        return (self.tile.rows + 4) * self.tile.depth

    def lhs_place(self, step: Dim, row: Dim, depth: Dim) -> Dim:
        return step % self.stages * self.lhs_elements + depth * (self.tile.rows + 4) + row

    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim:
        return (step % self.stages * self.tile.depth + row) * self.tile.columns + column

    def multiply(self, step: Dim) -> None:
        k, tile = self.k, self.tile
        squares = tile.columns // tile.across // 4
        with k.unrolled(tile.depth) as depth, k.unrolled(tile.rows // tile.down // 4) as i:
            row = (i * tile.down + self.down) * 4 + k.vector(4)
            left = self.lhs[self.lhs_place(step, row, depth)]
            with k.unrolled(squares) as j:
                column = (j * tile.across + self.across) * 4 + k.vector(4)
                right = self.rhs[self.rhs_place(step, depth, column)]
                for r in range(4):
                    for c in range(4):
                        at = ((i * 4 + r) * squares + j) * 4 + c
                        self.sums[at] = left[r].fma(right[c], self.sums[at])

    def result(self, number: Dim) -> tuple[Dim, Dim, Value]:
        tile, squares = self.tile, self.tile.columns // self.tile.across // 4
        row, square = number // squares, number % squares
        value = self.k.pack([self.sums[number * 4 + c] for c in range(4)])
        first_row = (row // 4 * tile.down + self.down) * 4 + row % 4
        return first_row, (square * tile.across + self.across) * 4, value


class WarpMatrices(Primitive):
    """``mma.sync``. Both tiles hold rows of 16-byte pieces, swizzled to avoid bank conflicts.

    A lane holds two neighbouring columns of every eight. The right tile's rows are shuffled as they
    are staged, so that those of four such fragments are eight neighbours in the result.
    """

    lanes_each, rhs_by_depth = 32, True

    @property
    def width(self) -> int:
        return 8

    def _swizzled(self, row: Dim, depth: Dim) -> Dim:
        pieces = self.tile.depth // 8
        return row * self.tile.depth + (depth // 8 ^ row // (8 // pieces) % pieces) * 8 + depth % 8

    def lhs_place(self, step: Dim, row: Dim, depth: Dim) -> Dim:
        return step % self.stages * self.lhs_elements + self._swizzled(row, depth)

    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim:
        stage = step % self.stages * self.tile.columns * self.tile.depth
        return stage + self._swizzled(row, column)

    def rhs_column(self, position: Dim) -> Dim:
        return position // 32 * 32 + position % 8 // 2 * 8 + position % 32 // 8 * 2 + position % 2

    def multiply(self, step: Dim) -> None:
        k, tile, lane = self.k, self.tile, self.k.lane % 32
        rows, columns = tile.rows // tile.down, tile.columns // tile.across
        with k.unrolled(tile.depth // 16) as part:
            lefts = [
                load_matrix(
                    self.lhs,
                    self.lhs_place(
                        step, self.down * rows + i + lane % 16, part * 16 + lane // 16 * 8
                    ),
                )
                for i in range(0, rows, 16)
            ]
            with k.unrolled(columns // 16) as j:
                row = self.across * columns + j * 16 + lane // 16 * 8 + lane % 8
                pair = load_matrix(
                    self.rhs, self.rhs_place(step, row, part * 16 + lane // 8 % 2 * 8)
                )
                for half, right in enumerate(pair.halves()):
                    for i, left in enumerate(lefts):
                        mma(self.sums, (i * (columns // 8) + j * 2 + half) * 4, left, right)

    def _first_row(self, fragment: Dim) -> Dim:
        return self.down * (self.tile.rows // self.tile.down) + fragment * 16

    def result(self, number: Dim) -> tuple[Dim, Dim, Value]:
        columns, lane = self.tile.columns // self.tile.across, self.k.lane % 32
        runs = columns // 32
        fragment, lower, run = number // (2 * runs), number // runs % 2, number % runs
        first = (fragment * runs + run) * 16 + lower * 2
        value = self.k.pack([self.sums[first + i // 2 * 4 + i % 2] for i in range(8)])
        row = self._first_row(fragment) + lower * 8 + lane // 4
        return row, self.across * columns + run * 32 + lane % 4 * 8, value


class GroupMatrices(WarpMatrices):
    """``wgmma``: four warps multiply straight from local memory, while the lanes go on."""

    lanes_each = 128

    def _sync(self, step: str, pending: int | None = None) -> None:
        self.k.emit(ocl.GroupSyncOp, [self.sums.ssa], step=step, pending=pending)

    def publish(self) -> None:
        self._sync("publish")
        self.k.barrier()

    def multiply(self, step: Dim) -> None:
        k, tile = self.k, self.tile
        rows, columns = tile.rows // tile.down, tile.columns // tile.across
        self._sync("begin")
        with k.unrolled(tile.depth // 16) as part, k.unrolled(rows // 64) as i:
            left = self.lhs_place(step, self.down * rows + i * 64, 0) + part * 16
            right = self.rhs_place(step, self.across * columns, 0) + part * 16
            operands = [self.sums.ssa, self.lhs.ssa, self.rhs.ssa]
            k.emit(ocl.GroupMmaOp, operands, [i * (columns // 2), left, right], columns=columns)
        self._sync("commit")

    def await_sums(self, pending: int) -> None:
        self._sync("wait", pending)

    def _first_row(self, fragment: Dim) -> Dim:
        warp = self.k.lane % 128 // 32
        return self.down * (self.tile.rows // self.tile.down) + fragment * 64 + warp * 16


def load_matrix(memory: Pointer, address: Dim, transposed: bool = False) -> Value:
    return memory.builder.pure(
        ocl.LoadMatrixOp,
        [memory.ssa],
        memory.element.dtype,
        8,
        [address],
        share=False,
        transposed=1 if transposed else None,
    )


def mma(sums: Pointer, first: Dim, left: Value, right: Value) -> None:
    assert sums.element.dtype is dtypes.f32
    sums.builder.emit(ocl.MmaOp, [sums.ssa, left.ssa, right.ssa], [first])
