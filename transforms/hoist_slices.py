"""Computes only the part of a tensor that a later slice keeps, such as a classifier's one token.

Walking backwards, an op is asked for a box of its result if all its users ask for the same one, and
passes the request on where rows are independent. Walking forwards, a product or a reduction that
was asked shrinks to its box, and so does all between it and the slice. Other ops stay whole, so
that maps still fuse with what they follow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.layout import reshape_runs
from ..runtime import expr
from ..runtime.expr import Dim
from .patterns import ops_of
from .rewriting import GraphPass, insert_before, replace


class _Cut(NamedTuple):
    start: Dim
    step: int
    extent: Dim


_Box: TypeAlias = dict[int, _Cut]
"""By axis. Those that it leaves out are whole."""


@dataclass(frozen=True)
class HoistSlices(GraphPass):
    name = "hoist-slices"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        ops = list(ops_of(graph, nn.TensorOp))
        asked: dict[Operation, _Box] = {}
        requests: dict[Operation, list[_Box]] = {}
        for op in reversed(ops):
            if isinstance(op, nn.SliceOp):
                requests[op] = [_box_of(op)]
                continue
            boxes = [
                requests[u.operation][u.index] if u.operation in requests else {}
                for u in op.value.uses
            ]
            agreed = boxes and boxes[0] and all(box == boxes[0] for box in boxes)
            if agreed and not op.info.layout and (passed := _passed_on(op, boxes[0])):
                asked[op], requests[op] = boxes[0], passed
        shrunk: set[object] = set()
        for op in ops:
            follows = any(x.owner in shrunk for x in op.operands)
            if isinstance(op, nn.SliceOp) and follows:
                replace(op, [op.input])
            elif op in asked and (
                follows or isinstance(op, nn.MatmulOp | nn.AttentionOp | nn.AxesOp)
            ):
                for position, (x, box) in enumerate(zip(op.operands, requests[op])):
                    if box and x.owner not in shrunk:
                        op.operands[position] = _sliced(x, box, op)
                nn.retype(op.value, _within(op.info, asked[op]))
                shrunk.add(op)


def _box_of(op: nn.SliceOp) -> _Box:
    cuts = map(_Cut, op.starts.data, op.steps.data, op.info.shape)
    box = {axis: cut for axis, cut in enumerate(cuts) if cut != (0, 1, op.source.shape[axis])}
    worthwhile = 0 < 2 * expr.upper(op.info.elements) <= expr.upper(op.source.elements)
    return box if worthwhile and not op.info.layout else {}


def _passed_on(op: nn.TensorOp, box: _Box) -> list[_Box] | None:
    """What the op needs of each operand for a box of its result. None if it needs them whole."""
    rank = op.info.rank

    def stretched(x: SSAValue, axes: int = rank) -> _Box:
        shape = nn.info(x).shape
        return {a: cut for a, cut in box.items() if a < axes and shape[a] == op.info.shape[a]}

    match op:
        case nn.MapOp():
            return [stretched(x) for x in op.operands]
        case nn.SortOp() | nn.ScanOp():
            return None
        case nn.AxesOp() if box.keys().isdisjoint(op.axes.data):
            return [box]
        case nn.MatmulOp() if rank - 1 not in box:
            return [stretched(op.lhs), stretched(op.rhs, rank - 2)]
        case nn.AttentionOp() if rank - 1 not in box:
            query, key, values, *bias = op.operands
            heads = (stretched(x, rank - 2) for x in (key, values))
            return [stretched(query), *heads, *map(stretched, bias)]
        case nn.TransposeOp():
            return [{op.permutation.data[axis]: cut for axis, cut in box.items()}]
        case nn.ReshapeOp():
            runs = reshape_runs(op.source.shape, op.info.shape)
            kept = {new[0]: old[0] for old, new in runs if len(old) == len(new) == 1}
            return [{kept[a]: cut for a, cut in box.items()}] if box.keys() <= kept.keys() else None
        case _:
            return None


def _within(tensor: nn.TensorInfo, box: _Box) -> nn.TensorInfo:
    return tensor.with_shape(
        tuple(box[a].extent if a in box else n for a, n in enumerate(tensor.shape))
    )


def _sliced(x: SSAValue, box: _Box, user: Operation) -> SSAValue:
    cuts = [box.get(axis, _Cut(0, 1, n)) for axis, n in enumerate(nn.info(x).shape)]
    starts, steps, shape = (tuple(cut[i] for cut in cuts) for i in range(3))
    view = nn.SliceOp.infer([x], shape=shape, starts=starts, steps=steps)
    insert_before(user, view)
    return view.value
