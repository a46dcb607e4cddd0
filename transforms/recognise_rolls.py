"""Turns the two swapped slices of a cyclic shift into one general op.

As a concat, a roll is two copies for each axis. As a computation it is one launch for all axes,
which can write any layout and take the maps after it.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.scalar import INDEX, ScalarBuilder
from ..runtime.expr import Dim
from .patterns import ops_of, private, producer
from .rewriting import GraphPass, replace

Roll = tuple[SSAValue, dict[int, Dim]]
"""A source, and for each rolled axis the position that comes first."""


@dataclass(frozen=True)
class RecogniseRolls(GraphPass):
    name = "recognise-rolls"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        if nn.is_disabled(module, "fusion"):
            return
        for op in reversed(list(ops_of(graph, nn.ConcatOp))):
            if op.parent and (roll := _as_roll(op)):
                source, firsts = roll
                while (inner := _as_roll(_only_sliced(source))) and not inner[1].keys() & firsts:
                    source, firsts = inner[0], firsts | inner[1]
                _rewrite(op, source, firsts)


def _only_sliced(value: SSAValue) -> nn.ConcatOp | None:
    """The concat behind a value that nothing but the two slices of a roll reads."""
    return producer(value, nn.ConcatOp) if len(list(value.uses)) == 2 else None


def _as_roll(op: nn.ConcatOp | None) -> Roll | None:
    if op is None or len(op.inputs) != 2 or op.info.elements == 0:
        return None
    tail, head = (private(x, nn.SliceOp) for x in op.inputs)
    if not (tail and head) or tail.input is not head.input or op.info.layout:
        return None
    axis = op.axis.data
    first = head.info.shape[axis]
    starts = tuple(first if other == axis else 0 for other in range(op.info.rank))
    swapped = tail.starts.data == starts and set(head.starts.data) == {0}
    whole = tail.source == op.info and {*tail.steps.data, *head.steps.data} == {1}
    return (tail.input, {axis: first}) if swapped and whole else None


def _rewrite(op: nn.ConcatOp, source: SSAValue, firsts: dict[int, Dim]) -> None:
    scalars = ScalarBuilder([INDEX] * op.info.rank, [op.info.dtype])
    index = list(scalars.arguments)
    for axis, first in sorted(firsts.items()):
        position, extent = index[axis] + scalars.size(first), scalars.size(op.info.shape[axis])
        index[axis] = (position < extent).select(position, position - extent)
    body = scalars.finish(scalars.load(0, index))
    roll = nn.GenerateOp.make([source], op.result_types, [body], kind="roll")
    replace(op, roll.results, [roll])
