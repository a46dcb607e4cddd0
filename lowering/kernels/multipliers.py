"""The multiply primitives of the CPU schedule.

A lane of a register tile takes in one, two or four steps of the depth at once. Where it is more
than one, both operands are *words*: i32 that hold so many neighbours along the depth.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects import nn, ocl
from ...dialects.ocl.body import WIDTHS
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim
from ...runtime.target import Target
from .builder import Pointer, Value

_WIDEST = max(WIDTHS)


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
        k = sums.builder
        operands = [sums.ssa, k.widen(left, sums.width).ssa, right.ssa]
        return k.pure(ocl.DotOp, operands, self.sums, sums.width, of=self.instruction)

    def words(self, elements: Value) -> Value:
        """Of a vector that runs along the depth, or along the depth within each lane."""
        if self.group == 1:
            return elements
        k, held = elements.builder, elements.to(self.held)
        return k.pure(ocl.ApplyOp, [held.ssa], dtypes.i32, held.width // self.group, f="bitcast")

    @property
    def widens(self) -> bool:
        """Whether a packed right operand takes arithmetic to load."""
        return self.held is dtypes.i16 and self.group == 2

    def packed(self, pointer: Pointer, start: Dim, width: int) -> Value:
        """A vector of the right operand, from memory in which its elements follow each other."""
        k, count = pointer.builder, width * self.group
        if self.group == 1:
            return pointer[start + k.vector(width)].to(self.sums)
        if count <= _WIDEST:
            elements = pointer[start + k.vector(count)]
            return self.words(elements if self.widens else k.bitcast(elements, self.held))
        if not self.widens and pointer.alignment % count == expr.known_factor(start) % count == 0:
            return k.pure(ocl.LoadOp, [pointer.ssa], self.sums, width, [start], align=count)
        halves = (self.packed(pointer, start + n, width // 2).ssa for n in (0, count // 2))
        return k.pure(ocl.ApplyOp, [*halves], self.sums, width, f="pack")

    def interleaved(self, steps: Sequence[Value]) -> Value:
        """Words from a vector for each step of the depth."""
        if self.group == 1:
            return steps[0]
        bits = 32 // self.group
        parts = [(x.to(dtypes.i32) & (1 << bits) - 1) << i * bits for i, x in enumerate(steps)]
        return sum(parts[1:], parts[0])


_PAIRS = Multiplier(dtypes.i32, dtypes.i16, 2, "pairs", temporaries=1)
_QUADS = Multiplier(dtypes.i32, dtypes.u8, 4, "quads")


def plain_multiplier(dtype: DType) -> Multiplier:
    return Multiplier(dtype, dtype)


def multiplier_for(op: nn.ProductOp, target: Target) -> Multiplier:
    if not op.multiplies_bytes or not target.dot:
        return plain_multiplier(op.info.dtype.compute)
    signs = tuple(nn.info(operand).dtype for operand in op.operands)
    return _QUADS if target.dot == 4 and signs == (dtypes.u8, dtypes.i8) else _PAIRS
