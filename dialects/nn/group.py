"""The structure of a fused body: what runs before its anchor, and what runs after."""

from __future__ import annotations

from functools import cached_property

from xdsl.ir import BlockArgument, OpResult, Region, SSAValue

from ..algebra import region_cost
from ..attributes import TensorInfo, info
from .base import TensorOp
from .elementwise import ConstantData, GenerateOp, MapOp
from .graph import is_pointwise
from .movement import ReorderOp


class Group:
    """A snapshot: make a new one after changing the body."""

    def __init__(self, body: Region) -> None:
        self.body = body
        self.ops = [op for op in body.block.ops if isinstance(op, TensorOp)]
        self.anchor = next((op for op in self.ops if not is_pointwise(op)), None)

    @property
    def arguments(self) -> tuple[BlockArgument, ...]:
        return self.body.block.args

    @property
    def results(self) -> list[SSAValue]:
        last = self.body.block.last_op
        return list(last.operands) if last else []

    @property
    def output(self) -> TensorInfo:
        """The first result, whose layout decides the order in which elements are computed."""
        return info(self.results[0])

    @property
    def is_copy(self) -> bool:
        return all(isinstance(op, ReorderOp) for op in self.ops)

    @property
    def kind(self) -> str:
        return (
            self.anchor.kind_name if self.anchor else "reorder" if self.is_copy else "elementwise"
        )

    @cached_property
    def prologues(self) -> list[set[SSAValue]]:
        """For each operand of the anchor, that operand and all that it is computed from."""
        return [self._upstream([value]) for value in self.anchor.operands] if self.anchor else []

    @cached_property
    def epilogue(self) -> set[SSAValue]:
        """The values that are needed at the index of a result, the anchor's among them."""
        return self._upstream(self.results)

    def reads_pointwise(self, argument: int) -> bool:
        """Whether an operand is only read at the index that is being written."""
        value = self.arguments[argument]
        return info(value).shape == self.output.shape and not any(
            value in prologue for prologue in self.prologues
        )

    def direct_argument(self, value: SSAValue) -> BlockArgument | None:
        """The argument that a value equals, with at most reorders between them."""
        while isinstance(value, OpResult) and isinstance(value.op, ReorderOp):
            value = value.op.input
        return value if isinstance(value, BlockArgument) else None

    def is_constant(self, value: SSAValue) -> bool:
        argument, holder = self.direct_argument(value), self.body.parent
        source = holder.operands[argument.index] if argument and holder else None
        return isinstance(source, OpResult) and source.op.has_trait(ConstantData)

    def arithmetic(self, values: set[SSAValue]) -> int:
        """The cost of the scalar regions among ``values``, for one element."""
        regions = (op for op in self.ops if isinstance(op, MapOp | GenerateOp))
        return sum(region_cost(op.body) for op in regions if op.value in values)

    def _upstream(self, roots: list[SSAValue]) -> set[SSAValue]:
        found = set(roots)
        for op in reversed(self.ops):
            if op is not self.anchor and op.value in found:
                found.update(op.operands)
        return found
