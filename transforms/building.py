"""Lets a pass write its replacements with the builder."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.builder import CoreBuilder, Operand, Tensor
from ..dialects.layers import Builder
from ..dialects.plain_op import add_origin, own_name
from ..runtime.dtypes import DType
from .rewriting import erase, insert_before, set_operand


class Rebuilder(Builder):
    """What is built waits outside the graph until ``substitute`` or ``discard``."""

    def of(self, value: SSAValue) -> Tensor:
        return Tensor(self, value)

    def tensor(self, operand: Operand, like: DType | None = None) -> Tensor:
        """Values of the graph count as this builder's own."""
        return CoreBuilder.tensor(self, operand, like)

    def repeat(self, op: nn.TensorOp, *operands: Tensor) -> Tensor:
        """The same op on other operands, with the element type of the first."""
        kind = nn.TensorType(nn.TensorInfo(operands[0].dtype, op.info.shape))
        values = [operand.value for operand in operands]
        return self._add(
            type(op).create(operands=values, result_types=[kind], properties=dict(op.properties))
        )

    def substitute(self, op: nn.TensorOp, result: Tensor, heir: Tensor | None = None) -> None:
        """Give the users of ``op`` the result. ``heir`` takes the source names of all that dies."""
        heir = result if heir is None else heir
        if not isinstance(heir.value.owner, Operation):
            heir = result = self.copy(result)
        op.value.replace_all_uses_with(result.value)
        kept = self._take_used()
        insert_before(op, *kept)
        owner = heir.value.owner
        assert isinstance(owner, Operation)
        add_origin(owner, own_name(op))
        add_origin(owner, erase(op))

    def set_operand(self, op: Operation, position: int, operand: Tensor) -> None:
        set_operand(op, position, operand.value)
        insert_before(op, *self._take_used())

    def waiting(self) -> list[Operation]:
        return list(self._block.ops)

    def discard(self) -> None:
        self._take_used()

    def _take_used(self) -> list[Operation]:
        kept: list[Operation] = []
        for op in reversed(list(self._block.ops)):
            op.detach()
            if op.results[0].first_use is None:
                op.erase()
            else:
                kept.append(op)
        self._added.clear()
        return kept[::-1]
