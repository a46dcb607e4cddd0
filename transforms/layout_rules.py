"""Which layouts an op can read and write without a copy. Both layout passes follow these rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.attributes import SettingsAttr, TextAttr
from ..dialects.layout import Layout
from ..dialects.plain_op import origin
from ..errors import UnsupportedError
from ..runtime.target import Target
from .implementation import Implementation
from .rewriting import GraphPass


@dataclass(frozen=True)
class LayoutPass(GraphPass):
    implementations: ClassVar[Sequence[Implementation]] = ()


def keeps_blocks_whole(op: nn.ViewOp | nn.ConcatOp, layout: Layout) -> bool:
    """Whether the part and the whole of a slice, broadcast or concat can both have ``layout``."""
    if isinstance(op, nn.BijectiveOp):
        return True
    if layout.halo or any(len(piece.dims) > 1 for piece in layout.pieces):
        return False
    if isinstance(op, nn.ConcatOp):
        return all(offset % layout.block_of(op.axis.data) == 0 for offset in op.offsets)
    for dim, (whole, part) in enumerate(zip(op.source.shape, op.info.shape)):
        if (block := layout.block_of(dim)) == 1:
            continue
        if isinstance(op, nn.SliceOp):
            start, step = op.starts.data[dim], op.steps.data[dim]
            if step != 1 or start % block != 0 or (part % block != 0 and start + part != whole):
                return False
        elif whole != part:
            return False
    return True


def view_result(op: nn.ViewOp, source: Layout) -> Layout | None:
    return op.result_layout(source) if keeps_blocks_whole(op, source) else None


def view_source(op: nn.ViewOp, result: Layout) -> Layout | None:
    return op.source_layout(result) if keeps_blocks_whole(op, result) else None


def reads_in_place(
    op: Operation, index: int, given: Layout, wanted: Layout, result: Layout | None
) -> bool:
    """Whether an op that writes ``result`` can take ``given`` for an operand, with no copy."""
    if given == wanted:
        return True
    same = given.same_memory(wanted, nn.info(op.operands[index]).shape)
    return same and (not isinstance(op, nn.ViewOp) or result is None or op.fits(given, result))


def make_reorder(value: SSAValue, result: nn.TensorInfo) -> nn.ReorderOp:
    return nn.ReorderOp.make([value], [nn.TensorType(result)])


def hand_operand(op: Operation, index: int, value: SSAValue) -> None:
    """Replace an operand. The argument of a fused body takes its type."""
    op.operands[index] = value
    if isinstance(op, nn.FusedOp):
        nn.retype(op.body.block.args[index], nn.info(value))


def accepting(
    op: nn.FusedOp, implementations: Sequence[Implementation], target: Target
) -> list[Implementation]:
    """The implementations that may run a group: only the recorded one, if there is a record."""
    group, recorded = nn.Group(op.body), op.implementation and op.implementation.data
    return [
        implementation
        for implementation in implementations
        if recorded in (None, implementation.name) and implementation.accepts(group, target)
    ]


def require_accepting(
    op: nn.FusedOp, implementations: Sequence[Implementation], target: Target
) -> list[Implementation]:
    if found := accepting(op, implementations, target):
        return found
    named = f" named {op.implementation.data!r}" if op.implementation else ""
    source = f" from {', '.join(origin(op))}" if origin(op) else ""
    raise UnsupportedError(f"no implementation{named} can run the {nn.Group(op.body).kind}{source}")


def record(op: nn.FusedOp, implementation: Implementation, target: Target) -> None:
    """Note on a group, whose layouts are final, how it will run."""
    schedule = implementation.schedule(nn.Group(op.body), target)
    op.implementation = TextAttr(implementation.name)
    op.schedule = SettingsAttr(tuple(schedule.items())) if schedule else None
