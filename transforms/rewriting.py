"""Every rewrite of an nn graph goes through here, so that no source name is lost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import nn
from ..dialects.nn.graph import is_pointwise
from ..dialects.plain_op import PlainOp, add_origin, origin, own_name
from ..errors import Error

_Holder = TypeVar("_Holder", bound=PlainOp)


@dataclass(frozen=True)
class GraphPass(ModulePass):
    """A pass over each nn graph of a module."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for graph in nn.graphs(op):
            if nn.has_flow(graph.body.block):
                raise Error(f"{self.name} needs straight graphs; run outline-flow first")
            self.run(graph, op)

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        raise NotImplementedError


def insert_before(anchor: Operation, *ops: Operation) -> None:
    Rewriter.insert_op(ops, InsertPoint.before(anchor))


def enclose(ops: Sequence[Operation], kind: type[_Holder], **properties: Any) -> _Holder:
    """Move neighbouring ops without results into the body of a new op, which takes their place."""
    block = Block()
    insert_before(ops[0], holder := kind.make(regions=[Region(block)], **properties))
    for op in ops:
        op.detach()
    block.add_ops(ops)
    return holder


def replace(op: Operation, values: Sequence[SSAValue], new_ops: Sequence[Operation] = ()) -> None:
    """Put ``new_ops`` in the place of ``op``, give its users ``values``, and erase what dies.

    The source names of all that is erased pass to the op that now makes the first value, or to the
    users where that is an input.
    """
    insert_before(op, *new_ops)
    users = [use.operation for result in op.results for use in result.uses]
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    if isinstance(values[0], OpResult) and values[0].op in new_ops:
        add_origin(values[0].op, own_name(op))
    names = erase(op)
    for heir in [values[0].op] if isinstance(values[0], OpResult) else users:
        add_origin(heir, names)


def set_operand(op: Operation, position: int, value: SSAValue) -> None:
    """Have ``op`` read another value. It takes the source names of all that dies."""
    old = op.operands[position].owner
    op.operands[position] = value
    if isinstance(old, Operation) and is_dead(old):
        add_origin(op, erase(old))


def erase(op: Operation) -> set[str]:
    """Erase an unused op and all that only it used. Gives their source names."""
    names: set[str] = set()
    pending = [op]
    while pending:
        dead = pending.pop()
        sources = {value.op for value in dead.operands if isinstance(value, OpResult)}
        names.update(origin(dead))
        Rewriter.erase_op(dead)
        pending += [source for source in sources if is_dead(source)]
    return names


def is_dead(op: Operation) -> bool:
    removable = isinstance(op, nn.TensorOp | nn.FusedOp) and not isinstance(op, nn.PinOp)
    return removable and all(result.first_use is None for result in op.results)


def is_computation(op: Operation) -> bool:
    """Whether an op needs a kernel of its own or a share in one, and is not yet in a group."""
    passive = (nn.ViewOp, nn.ConcatOp, nn.ConstantOp, nn.ReorderOp)
    return isinstance(op, nn.TensorOp) and not isinstance(op, passive)


def _anchor_operands(members: Sequence[Operation]) -> dict[tuple[Operation, int], int]:
    """For each op and operand position at or before the anchor, the anchor's operand it feeds."""
    fed: dict[tuple[Operation, int], int] = {}
    prologue: dict[SSAValue, int] = {}
    for op in reversed(members):
        for position, operand in enumerate(op.operands):
            side = prologue.get(op.results[0]) if is_pointwise(op) else position
            if side is not None:
                fed[op, position] = prologue[operand] = side
    return fed


def fuse(ops: Iterable[Operation], place: InsertPoint) -> nn.FusedOp:
    """Move ops, given in order, into a new group at ``place``, which must not be one of them.

    A value gets one argument for each operand of the anchor that it feeds, and one for the rest,
    since each is read in its own order.
    """
    members = list(ops)
    inside = set(members)
    block, operands = Block(), list[SSAValue]()
    arguments: dict[tuple[SSAValue, int | None], SSAValue] = {}
    fed = _anchor_operands(members)
    for op in members:
        op.detach()
        block.add_op(op)
        for position, operand in enumerate(op.operands):
            if operand.owner not in inside:
                key = operand, fed.get((op, position))
                if key not in arguments:
                    arguments[key] = block.insert_arg(operand.type, len(operands))
                    operands.append(operand)
                op.operands[position] = arguments[key]
    escaping = [
        result
        for op in members
        for result in op.results
        if result.first_use is None or any(use.operation not in inside for use in result.uses)
    ]
    fused = nn.FusedOp.make(operands, [value.type for value in escaping], [Region(block)])
    for inner, outer in zip(escaping, fused.results):
        outer.name_hint = inner.name_hint
        inner.replace_uses_with_if(outer, lambda use: use.operation not in inside)
    block.add_op(nn.YieldOp.make(escaping))
    add_origin(fused, (name for op in members for name in origin(op)))
    Rewriter.insert_op(fused, place)
    return fused


def wrap(op: Operation) -> nn.FusedOp:
    """A group of this op alone."""
    return fuse([op], InsertPoint.after(op))
