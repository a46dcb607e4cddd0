"""What generators compute with: values, and indices that may stand for vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xdsl.ir import SSAValue

from ...dialects import ocl
from ...dialects.operators import Operators
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Var

if TYPE_CHECKING:
    from .builder import KernelBuilder

VECTOR = "~vector"
"""The variable that counts the lanes of a vector."""


@dataclass(frozen=True, eq=False)
class Value(Operators):
    builder: KernelBuilder
    ssa: SSAValue
    dtype: DType
    width: int
    index: Dim | None = None
    """The index expression that it equals, if there is one."""
    number: float | None = None
    """The constant that it equals, if there is one."""

    def call(self, function: str, *arguments: Any) -> Value:
        return self.builder.apply(function, *arguments)

    def to(self, dtype: DType) -> Value:
        return self.builder.convert(self, dtype)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        return self.call("fma", self, factor, addend)

    def dot(self, of: str, left: Value, right: Value) -> Value:
        """These sums after an ``ocl.dot``."""
        k, width = self.builder, max(self.width, left.width, right.width)
        operands = [k.widen(value, width).ssa for value in (self, left, right)]
        return k.pure(ocl.DotOp, operands, self.dtype, width, of=of)

    def __getitem__(self, lane: int) -> Value:
        if self.width == 1:
            return self
        return self.builder.pure(ocl.ExtractOp, [self.ssa], self.dtype, 1, lane=lane)

    def any(self) -> Value:
        """Whether a lane of these bools is true."""
        if self.width == 1:
            return self
        return self.builder.pure(ocl.ApplyOp, [self.ssa], dtypes.boolean, 1, f="any")

    def folded(self, function: str) -> Value:
        """Its lanes combined into one, halves first."""
        return self if self.width == 1 else self.call(function, *self.halves()).folded(function)

    def halves(self) -> tuple[Value, Value]:
        low, high = (
            self.builder.pure(ocl.ApplyOp, [self.ssa], self.dtype, self.width // 2, f=half)
            for half in ("low", "high")
        )
        return low, high


def vector_variable(*expressions: Dim) -> Var | None:
    found = (var for value in expressions for var in expr.variables(value) if var.name == VECTOR)
    return next(found, None)


def consecutive(address: Dim) -> Dim | None:
    """The first of a vector of addresses, if they follow each other."""
    var = vector_variable(address)
    parts = expr.linear_in(address, var) if var else None
    return parts[0] if parts and parts[1] == 1 else None


def at_lane(value: Dim, lane: Dim) -> Dim:
    return expr.substitute(value, {VECTOR: lane})


def inside(position: Dim, extent: Dim) -> list[Dim]:
    """The conditions for ``0 <= position < extent``."""
    return [position, extent - 1 - position]


def below(position: Dim, extent: Dim) -> Dim:
    return extent - 1 - position
