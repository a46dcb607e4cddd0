"""Removes dead code, identities, chains of views and common subexpressions.

One walk in order. Each op is rewritten until no rule applies, and then looked up among the ops
before it. A value is only ever replaced by one of the same type, so a fixed layout stays where it
is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.nn.base import broadcast_shapes
from ..dialects.plain_op import add_origin, fingerprint
from ..dialects.weights import Blob
from ..runtime import dtypes
from .patterns import calls, number, ops_of, producer
from .rewriting import GraphPass, erase, insert_before, is_dead, replace, set_operand

_SAMPLES = 16


@dataclass(frozen=True)
class SimplifyGraph(GraphPass):
    name = "simplify-graph"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, Operation):
            if is_dead(op):
                add_origin(graph, erase(op))
        seen: dict[Hashable, nn.TensorOp] = {}
        for op in ops_of(graph, nn.TensorOp):
            pending = [op]
            while pending:
                current = pending.pop()
                if isinstance(current, nn.PinOp):
                    continue
                changed = next((ops for rule in _RULES if (ops := rule(current)) is not None), None)
                if changed is None:
                    _share(current, seen)
                else:
                    pending += reversed(changed)


Revisit = list[nn.TensorOp] | None
"""What a rule gives: the ops that it made or changed, in order, or None if it does not apply."""


def _remove_identity(op: nn.TensorOp) -> Revisit:
    if len(op.operands) != 1 or op.operands[0].type != op.value.type:
        return None
    match op:
        case nn.TransposeOp():
            same = op.permutation.data == tuple(range(op.info.rank))
        case nn.SliceOp():
            same = set(op.starts.data) <= {0} and set(op.steps.data) <= {1}
        case nn.MapOp():
            body = op.body.block
            same = body.last_op is not None and body.last_op.operands[0] is body.args[0]
        case _:
            same = isinstance(op, nn.ReshapeOp | nn.BroadcastOp | nn.ConcatOp | nn.ReorderOp)
    if not same:
        return None
    replace(op, op.operands[:])
    return []


def _join_views(op: nn.TensorOp) -> Revisit:
    inner = producer(op.input, type(op)) if isinstance(op, nn.ViewOp) else None
    if inner is None or inner.info.layout or op.info.layout:
        return None
    properties: dict[str, object] = {}
    if isinstance(op, nn.TransposeOp) and isinstance(inner, nn.TransposeOp):
        properties = {"permutation": op.result_index(inner.permutation.data)}
    elif isinstance(op, nn.SliceOp) and isinstance(inner, nn.SliceOp):
        steps = tuple(a * b for a, b in zip(op.steps.data, inner.steps.data))
        properties = {"starts": inner.source_index(op.starts.data), "steps": steps}
    joined = type(op).make(inner.operands, op.result_types, (), **properties)
    replace(op, joined.results, [joined])
    return [joined]


def _drop_empty_parts(op: nn.TensorOp) -> Revisit:
    if not isinstance(op, nn.ConcatOp):
        return None
    parts = [x for x in op.inputs if nn.info(x).shape[op.axis.data] != 0] or op.inputs[:1]
    if len(parts) == len(op.inputs):
        return None
    shorter = nn.ConcatOp.make(parts, op.result_types, axis=op.axis.data)
    replace(op, shorter.results, [shorter])
    return [shorter]


def _remove_neutral(op: nn.TensorOp) -> Revisit:
    """``x * 1``, ``x / 1`` and ``x & true``. Adding zero is no identity: it changes -0.0."""
    if not isinstance(op, nn.MapOp) or op.info.layout:
        return None
    for function in ("and",) if op.info.dtype is dtypes.boolean else ("mul", "div"):
        for x, other in calls(op, function):
            # A true of one bit reads as -1.
            neutral = number(other) in ((1, -1) if function == "and" else (1,))
            if neutral and isinstance(x, SSAValue) and nn.info(x).dtype is op.info.dtype:
                view = nn.BroadcastOp.make([x], op.result_types)
                replace(op, view.results, [view])
                return [view]
    return None


def _skip_broadcasts(op: nn.TensorOp) -> Revisit:
    """A map stretches its own operands. If it then shrinks, it is left to the maps that use it."""
    if not isinstance(op, nn.MapOp) or op.info.layout:
        return None
    for position, operand in enumerate(op.inputs):
        if (view := producer(operand, nn.BroadcastOp)) is None:
            continue
        shapes = [nn.info(x).shape for x in op.inputs]
        shapes[position] = view.source.shape
        shape = broadcast_shapes(*shapes)
        if shape == op.info.shape:
            set_operand(op, position, view.input)
            return [op]
        users = (use.operation for use in op.value.uses)
        if op.next_op and all(isinstance(user, nn.MapOp | nn.BroadcastOp) for user in users):
            set_operand(op, position, view.input)
            after = nn.BroadcastOp.make([op.value], op.result_types)
            op.value.replace_uses_with_if(after.value, lambda use: use.operation is not after)
            insert_before(op.next_op, after)
            nn.retype(op.value, op.info.with_shape(shape))
            return [op, after]
    return None


_RULES: list[Callable[[nn.TensorOp], Revisit]] = [
    _remove_identity,
    _join_views,
    _drop_empty_parts,
    _remove_neutral,
    _skip_broadcasts,
]


@dataclass(frozen=True)
class _ConstantKey:
    """Weights are only hashed in full once their type and a few elements agree."""

    info: nn.TensorInfo
    samples: bytes
    blob: Blob = field(hash=False)


def _share(op: nn.TensorOp, seen: dict[Hashable, nn.TensorOp]) -> None:
    if isinstance(op, nn.ConstantOp):
        places = np.arange(0, op.array.size, op.array.size // _SAMPLES + 1)
        key: Hashable = _ConstantKey(op.info, op.array.flat[places].tobytes(), op.data.data)
    else:
        key = tuple(op.operands), fingerprint(op)
    earlier = seen.get(key)
    if earlier is None or earlier.parent is None:
        seen[key] = op
    else:
        replace(op, earlier.results)
