"""The multiply primitives of the GPU schedule.

A primitive decides how a step's two tiles lie in local memory, adds their product to sums in
registers, and says which elements of the result each lane then holds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from ...dialects import ocl
from ...runtime import dtypes
from ...runtime.dtypes import DType
from ...runtime.expr import Dim
from .builder import KernelBuilder
from .generator import widest_vector
from .gpu_schedules import Schedule
from .pointers import Pointer
from .values import Value

Between = Callable[[int, int], None]
"""Called for part i of n as a step is multiplied, so that copies start at an even pace."""


class Step(NamedTuple):
    """Where a step finds its operands in local memory."""

    number: Dim
    left: Dim
    """The number of the left tile, which several steps may share."""
    first_row: Dim = 0


class SwizzledTile(NamedTuple):
    """Rows of up to 128 bytes, whose pieces of 16 are shuffled to avoid bank conflicts. A longer
    row goes on in a block of rows of its own."""

    rows: int
    columns: int
    piece: int
    """The elements in 16 bytes."""

    def place(self, stage: Dim, row: Dim, column: Dim, swizzled: bool = True) -> Dim:
        """``wgmma`` takes an address that is not ``swizzled``, and shuffles all that it derives."""
        span = min(self.columns, 8 * self.piece)
        pieces, number = span // self.piece, column % span // self.piece
        number = number ^ row // (8 // pieces) % pieces if swizzled else number
        line = (stage * (self.columns // span) + column // span) * self.rows + row
        return line * span + number * self.piece + column % self.piece


class Primitive(ABC):
    lanes_each: int
    """The lanes that multiply together: one, a warp, or four warps."""
    rhs_by_depth: bool
    """Whether a row of the right tile runs along the depth."""

    def __init__(
        self,
        k: KernelBuilder,
        tile: Schedule,
        types: tuple[DType, DType],
        left_tiles: tuple[int, int],
    ) -> None:
        self.k, self.tile, self.dtype = k, tile, types[0]
        self.lhs_stages, self.lhs_rows = left_tiles
        sharer = k.lane // self.lanes_each
        self.slice = sharer // (tile.down * tile.across)
        self.down, self.across = sharer // tile.across % tile.down, sharer % tile.across
        self.rows, self.columns = tile.rows // tile.down, tile.columns // tile.across
        self.depth = tile.depth // tile.slices
        self.count = self.rows * self.columns // self.lanes_each
        """The sums of a lane."""
        self.rhs = k.local(types[1], tile.stages * self.rhs_elements)
        self.lhs = k.local(types[0], self.lhs_stages * self.lhs_elements)
        widened = self.dtype.size == 1 and self.lanes_each > 1
        self.sums = k.filled(0, dtypes.i32 if widened else self.dtype.compute, self.count)

    @property
    def lhs_elements(self) -> int:
        return self.lhs_rows * self.tile.depth

    @property
    def rhs_elements(self) -> int:
        return self.tile.columns * self.tile.depth

    @property
    @abstractmethod
    def staged_width(self) -> int:
        """Of the vectors that go in."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Of the vectors that come out."""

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
    def multiply(self, step: Step, between: Between) -> None: ...

    def await_sums(self, pending: int) -> None:  # noqa: B027
        """Wait until at most so many steps are unfinished."""

    @abstractmethod
    def position(self, number: Dim) -> tuple[Dim, Dim]:
        """The row and the first column, in the tile, of one of this lane's vectors."""

    @abstractmethod
    def result(self, number: Dim) -> list[Value]:
        """The elements of that vector."""


class RegisterTiles(Primitive):
    """Portable: each lane multiplies a few rows by a few runs of four columns."""

    lanes_each, rhs_by_depth = 1, False

    @property
    def staged_width(self) -> int:
        return 4

    @property
    def width(self) -> int:
        return 4

    @property
    def lhs_elements(self) -> int:
        # The padding sends neighbouring rows to different banks.
        return self.lhs_rows * (self.tile.depth + 4)

    def lhs_place(self, step: Dim, row: Dim, depth: Dim) -> Dim:
        return step % self.lhs_stages * self.lhs_elements + row * (self.tile.depth + 4) + depth

    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim:
        return (step % self.tile.stages * self.tile.depth + row) * self.tile.columns + column

    def multiply(self, step: Step, between: Between) -> None:
        k, runs = self.k, self.columns // 4
        between(0, 1)
        with k.loop(self.depth // 4, unroll=0 if self.depth <= 16 else 2) as part:
            first = self.slice * self.depth + part * 4
            lefts = k.private(self.dtype, self.rows, 4)
            with k.unrolled(self.rows) as i:
                row = step.first_row + self.position(i * runs)[0]
                lefts[i] = self.lhs[self.lhs_place(step.left, row, first + k.vector(4))]
            self._multiply_four(step, first, lefts)

    def _multiply_four(self, step: Step, first: Dim, lefts: Pointer) -> None:
        """Four depths from ``first``, of which ``lefts`` has a vector for each row."""
        k, runs = self.k, self.columns // 4
        for depth in range(4):
            with k.unrolled(runs) as j:
                column = self.position(j)[1] + k.vector(4)
                right = self.rhs[self.rhs_place(step.number, first + depth, column)]
                with k.unrolled(self.rows) as i:
                    left = lefts[i][depth]
                    for c in range(4):
                        at = (i * runs + j) * 4 + c
                        self.sums[at] = left.fma(right[c], self.sums[at])

    def position(self, number: Dim) -> tuple[Dim, Dim]:
        row, run = number // (self.columns // 4), number % (self.columns // 4)
        return row * self.tile.down + self.down, (run * self.tile.across + self.across) * 4

    def result(self, number: Dim) -> list[Value]:
        return [self.sums[number * 4 + c] for c in range(4)]


class RowTiles(RegisterTiles):
    """The same for a right operand that lies along the depth, as the left one does.

    Its rows are shuffled as they are staged, so that neighbouring lanes read neighbouring ones.
    """

    rhs_by_depth = True

    @property
    def rhs_elements(self) -> int:
        return self.tile.columns * (self.tile.depth + 4)

    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim:
        return step % self.tile.stages * self.rhs_elements + row * (self.tile.depth + 4) + column

    def rhs_column(self, position: Dim) -> Dim:
        own, lane = position // self.tile.across, position % self.tile.across
        return (own // 4 * self.tile.across + lane) * 4 + own % 4

    def _multiply_four(self, step: Step, first: Dim, lefts: Pointer) -> None:
        k = self.k
        with k.unrolled(self.columns) as j:
            row = j * self.tile.across + self.across
            right = self.rhs[self.rhs_place(step.number, row, first + k.vector(4))]
            for depth in range(4):
                with k.unrolled(self.rows) as i:
                    at = i * self.columns + j
                    self.sums[at] = lefts[i][depth].fma(right[depth], self.sums[at])


class WarpMatrices(Primitive):
    """``mma.sync`` on swizzled tiles.

    A lane holds two neighbouring columns of every eight. The right tile's rows are shuffled as they
    are staged, so that those of several such fragments are neighbours in the result.
    """

    lanes_each, rhs_by_depth = 32, True

    @property
    def staged_width(self) -> int:
        return 16 // self.dtype.size

    @property
    def width(self) -> int:
        return widest_vector(self.columns // 4, self.staged_width, dividing=True)

    def _place(self, rows: int, stage: Dim, row: Dim, depth: Dim, swizzled: bool = True) -> Dim:
        tile = SwizzledTile(rows, self.tile.depth, self.staged_width)
        return tile.place(stage, row, depth, swizzled)

    def lhs_place(self, step: Dim, row: Dim, depth: Dim) -> Dim:
        return self._place(self.lhs_rows, step % self.lhs_stages, row, depth)

    def rhs_place(self, step: Dim, row: Dim, column: Dim) -> Dim:
        return self._place(self.tile.columns, step % self.tile.stages, row, column)

    def rhs_column(self, position: Dim) -> Dim:
        run = self.width * 4
        within = position % 8 // 2 * self.width + position % run // 8 * 2 + position % 2
        return position // run * run + within

    def multiply(self, step: Step, between: Between) -> None:
        k, lane, size = self.k, self.k.lane % 32, self.staged_width
        parts, top = self.depth // (2 * size), step.first_row + self.down * self.rows + lane % 16
        for part in range(parts):
            first = self.slice * self.depth + part * 2 * size
            lefts = [
                load_matrix(self.lhs, self.lhs_place(step.left, top + i, first + lane // 16 * size))
                for i in range(0, self.rows, 16)
            ]
            between(part, parts)
            with k.unrolled(self.columns // 16) as j:
                row = self.across * self.columns + j * 16 + lane // 16 * 8 + lane % 8
                at = self.rhs_place(step.number, row, first + lane // 8 % 2 * size)
                pair = load_matrix(self.rhs, at)
                for half, right in enumerate(pair.halves()):
                    for i, left in enumerate(lefts):
                        mma(self.sums, (i * (self.columns // 8) + j * 2 + half) * 4, left, right)

    def _fragment_row(self, fragment: Dim) -> Dim:
        return fragment * 16

    def _parts(self, number: Dim) -> tuple[Dim, Dim, Dim]:
        runs = self.columns // (self.width * 4)
        return number // (2 * runs), number // runs % 2, number % runs

    def position(self, number: Dim) -> tuple[Dim, Dim]:
        (fragment, lower, run), lane = self._parts(number), self.k.lane % 32
        row = self.down * self.rows + self._fragment_row(fragment) + lower * 8 + lane // 4
        return row, self.across * self.columns + (run * 4 + lane % 4) * self.width

    def result(self, number: Dim) -> list[Value]:
        fragment, lower, run = self._parts(number)
        first = fragment * (self.columns // 2) + run * self.width * 2 + lower * 2
        return [self.sums[first + i // 2 * 4 + i % 2] for i in range(self.width)]


class GroupMatrices(WarpMatrices):
    """``wgmma``: four warps multiply straight from local memory, while the lanes go on."""

    lanes_each = 128

    def publish(self) -> None:
        group_sync(self.sums, "publish")
        self.k.barrier()

    def multiply(self, step: Step, between: Between) -> None:
        k, columns, size = self.k, self.columns, self.staged_width
        parts, top = self.depth // (2 * size), step.first_row + self.down * self.rows
        stages = step.left % self.lhs_stages, step.number % self.tile.stages
        group_sync(self.sums, "begin")
        for part in range(parts):
            depth = self.slice * self.depth + part * 2 * size
            with k.unrolled(self.rows // 64) as i:
                left = self._place(self.lhs_rows, stages[0], top + i * 64, depth, False)
                right = self._place(
                    self.tile.columns, stages[1], self.across * columns, depth, False
                )
                operands = [self.sums.ssa, self.lhs.ssa, self.rhs.ssa]
                k.emit(ocl.GroupMmaOp, operands, [i * (columns // 2), left, right], columns=columns)
            between(part, parts)
        group_sync(self.sums, "commit")

    def await_sums(self, pending: int) -> None:
        group_sync(self.sums, "wait", pending)

    def _fragment_row(self, fragment: Dim) -> Dim:
        return fragment * 64 + self.k.lane % 128 // 32 * 16


def load_matrix(memory: Pointer, address: Dim, transposed: bool = False) -> Value:
    return memory.builder.pure(
        ocl.LoadMatrixOp,
        [memory.ssa],
        memory.element.dtype,
        16 // memory.element.bytes,
        [address],
        share=False,
        transposed=1 if transposed else None,
    )


def mma(sums: Pointer, first: Dim, left: Value, right: Value) -> None:
    sums.builder.emit(ocl.MmaOp, [sums.ssa, left.ssa, right.ssa], [first])


def group_sync(sums: Pointer, step: str, pending: int | None = None) -> None:
    sums.builder.emit(ocl.GroupSyncOp, [sums.ssa], step=step, pending=pending)
