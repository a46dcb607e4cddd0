"""The multiply primitives of the CPU schedule, and the register tile that they work in.

A lane of a register tile takes in one, two or four steps of the depth at once. Where it is more
than one, both operands are *words*: i32 that hold so many neighbours along the depth.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from ...dialects import nn, ocl
from ...dialects.ocl.body import WIDTHS
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from .builder import KernelBuilder
from .pointers import Pointer
from .product import Product, narrow_type
from .values import Value

_WIDEST = max(WIDTHS)
_FEWEST_COLUMNS = 24
"""With fewer, testing the activations takes longer than it saves."""
_DEEPEST = 1 << 14


def indexable(sums: Pointer, count: int) -> Pointer:
    """A copy, since one index that is not constant would keep the sums out of registers."""
    results = sums.builder.private(sums.element.dtype, count, sums.element.width)
    with sums.builder.unrolled(count) as position:
        results[position] = sums[position]
    return results


@dataclass(frozen=True)
class Multiplier:
    sums: DType
    held: DType
    """The type in which the left operand's elements meet the instruction."""
    group: int = 1
    instruction: str | None = None
    temporaries: int = 0
    """Vector registers that it needs beside the operands and the sums."""

    def within(self, target: Target) -> Target:
        """The target with only the registers that are left for a tile."""
        return replace(target, registers=target.registers - self.temporaries)

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        """``left`` is the same in all lanes."""
        if self.instruction is None:
            return left.to(self.sums).fma(right.to(self.sums), sums)
        if self.instruction == "bytes":
            zero, ones = (sums.builder.constant(n, dtypes.i32) for n in (0, 0x10001))
            return sums.dot("pairs", zero.dot("bytes", left, right), ones)
        return sums.dot(self.instruction, left, right)

    def words(self, elements: Value) -> Value:
        """Of a vector that runs along the depth, or along the depth within each lane."""
        if self.group == 1:
            return elements
        k, held = elements.builder, elements.to(self.held)
        return k.pure(ocl.ApplyOp, [held.ssa], dtypes.i32, held.width // self.group, f="bitcast")

    @property
    def operands(self) -> DType:
        """The type of the lanes that are multiplied."""
        return self.sums if self.group == 1 else dtypes.i32

    @property
    def widens(self) -> bool:
        """Whether a packed right operand takes arithmetic to load."""
        return self.instruction == "pairs"

    def packed(self, pointer: Pointer, start: Dim, width: int) -> Value:
        """A vector of an operand, from memory in which its elements follow each other."""
        k, count = pointer.builder, width * self.group
        if self.group == 1:
            return pointer[start + k.vector(width)].to(self.sums)
        aligned = pointer.alignment % (4 * width) == expr.known_factor(start) % count == 0
        # C lets words be read where bytes were written, but not where wider elements were.
        readable = pointer.unchanging or self.held.size == 1
        if aligned and readable and self._needs_no_conversion(pointer.element.dtype):
            share = pointer.unchanging
            return k.pure(ocl.LoadOp, [pointer.ssa], dtypes.i32, width, [start], share, align=count)
        if count <= _WIDEST:
            return self.words(pointer[start + k.vector(count)])
        return k.pack([self.packed(pointer, start + n, width // 2) for n in (0, count // 2)])

    def _needs_no_conversion(self, stored: DType) -> bool:
        return stored is self.held or stored.size == self.held.size == 1

    def interleaved(self, steps: Sequence[Value]) -> Value:
        """Words from a vector for each step of the depth."""
        if self.group == 1:
            return steps[0]
        bits = 32 // self.group
        if self.held.is_float:
            steps = [x.builder.bitcast(x.to(self.held), dtypes.u16) for x in steps]
        parts = [(x.to(dtypes.i32) & (1 << bits) - 1) << i * bits for i, x in enumerate(steps)]
        return sum(parts[1:], parts[0])


_PAIRS = Multiplier(dtypes.i32, dtypes.i16, 2, "pairs", temporaries=1)
_QUADS = Multiplier(dtypes.i32, dtypes.u8, 4, "quads")
_HALVED_QUADS = Multiplier(dtypes.i32, dtypes.u8, 4, "bytes", temporaries=2)
"""Two products of a byte and a weight of up to 64 fit the 16 bits of ``vpmaddubsw``."""
_BF16_PAIRS = Multiplier(dtypes.f32, dtypes.bf16, 2, "bf16")
SMALL_BYTES = Multiplier(dtypes.i32, dtypes.u8, 4, "quads", temporaries=5)
"""See ``small_bytes``, which takes the place of the instruction."""


def plain_multiplier(dtype: DType) -> Multiplier:
    return Multiplier(dtype, dtype)


def multiplier_for(product: Product, target: Target) -> Multiplier:
    op = product.op
    if target.bf16_dot and narrow_type(op) is dtypes.bf16:
        return _BF16_PAIRS
    if not op.multiplies_bytes or not target.dot:
        return plain_multiplier(op.info.dtype.compute)
    signs = tuple(nn.info(operand).dtype for operand in op.operands)
    if signs != (dtypes.u8, dtypes.i8):
        return _PAIRS
    if target.dot == 4:
        return _QUADS
    channels, depth = product.depths[-1], product.depth
    in_blocks = isinstance(depth, int) and channels % 4 == 0 and depth % 8 == 0
    worthwhile = product.sizes[2] >= _FEWEST_COLUMNS and 0 < expr.upper(depth) <= _DEEPEST
    if op.rectified and in_blocks and worthwhile:
        return SMALL_BYTES
    return _HALVED_QUADS if op.halved else _PAIRS


def register_tile(
    k: KernelBuilder,
    multiplier: Multiplier,
    shape: tuple[int, int, int],
    depths: Dims,
    scalar: Callable[[int, Dims], Value],
    vector: Callable[[Dims, int], Value],
    initial: Callable[[Pointer], None] = lambda _: None,
    needed: Callable[[Dims], Value] | None = None,
) -> Pointer:
    """Sums of ``scalar(row, depth) * vector(depth, column)``.

    ``shape`` is rows, vectors in a row, and lanes. The result holds the vectors row by row, and may
    be indexed freely. ``initial`` may set what the sums start from. ``needed`` says whether the
    depths that start with these, all but the last, add anything.
    """
    (rows, vectors, width), dtype = shape, multiplier.sums
    sums = k.filled(0, dtype, rows * vectors, width)
    initial(sums)

    def step(*depth: Dim) -> None:
        right = [vector(depth, column) for column in range(vectors)]
        for row in range(rows):
            left = scalar(row, depth)
            for column, other in enumerate(right):
                at = row * vectors + column
                sums[at] = multiplier.multiply_add(left, other, sums[at])

    *outer, last = depths
    short = bool(outer) and last in range(4)
    # Asked to unroll an odd count by two, Intel's driver unrolls all of it.
    odd = int(isinstance(last, int) and last % 2 == 1 and not short)
    with k.loops(outer, unroll=1) as tap, k.given(needed(tap)) if needed else nullcontext():
        with k.loop(last - odd, unroll=0 if short else 2) as depth:
            step(*tap, depth)
        if odd:
            step(*tap, last - 1)
    return indexable(sums, rows * vectors)
