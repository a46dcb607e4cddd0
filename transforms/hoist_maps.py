"""Moves a map above the views between it and a computation, so that the two fuse.

The map's other operands must be constants, which are rearranged to match, and repeated where they
cover only part of what a reshape splits. A slice is crossed if it only trims a border.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects import nn
from ..dialects.layout import reshape_runs
from ..runtime import expr
from ..runtime.dtypes import Array
from .patterns import constant_array, new_constant, ops_of, private, producer
from .rewriting import GraphPass, insert_before, is_computation, set_operand

_LONGEST_CHAIN = 8
_LARGEST_REPEATED = 1 << 14
_MOST_EXTRA_WORK = 2


@dataclass(frozen=True)
class HoistMaps(GraphPass):
    name = "hoist-maps"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.MapOp):
            _hoist(op)


def _hoist(op: nn.MapOp) -> None:
    arrays = {i: a for i, x in enumerate(op.inputs) if (a := constant_array(x)) is not None}
    variables = [x for i, x in enumerate(op.inputs) if i not in arrays]
    if len(set(variables)) != 1 or op.info.layout or op.info.elements == 0:
        return
    source, views = variables[0], list[nn.ViewOp]()
    if nn.info(source).shape != op.info.shape:
        return
    while (view := private(source, nn.ViewOp)) and len(views) < _LONGEST_CHAIN:
        moved = {i: b for i, a in arrays.items() if (b := _before(view, a)) is not None}
        if len(moved) < len(arrays) or not _can_cross(view):
            return
        source, arrays = view.input, moved
        views.append(view)
    origin = producer(source, Operation)
    if not (views and origin and is_computation(origin)) or isinstance(origin, nn.ScatterOp):
        return
    op.value.replace_all_uses_with(views[0].value)
    op.detach()
    insert_before(views[-1], op)
    for position in range(len(op.inputs)):
        if position in arrays:
            set_operand(op, position, new_constant(arrays[position], op))
        else:
            op.operands[position] = source
    views[-1].operands[0] = nn.retype(op.value, op.info.with_shape(nn.info(source).shape))
    for view in views:
        nn.retype(view.value, view.info.with_dtype(op.info.dtype))


def _can_cross(view: nn.ViewOp) -> bool:
    if isinstance(view, nn.SliceOp):
        whole, part = expr.upper(view.source.elements), expr.upper(view.info.elements)
        return set(view.steps.data) == {1} and whole < _MOST_EXTRA_WORK * part
    return isinstance(view, nn.TransposeOp | nn.ReshapeOp)


def _before(view: nn.ViewOp, array: Array) -> Array | None:
    """A constant that stretches over the view's result, rearranged to stretch over its operand."""
    if isinstance(view, nn.TransposeOp):
        return array.transpose(view.inverse)
    old, new = view.source.shape, view.info.shape
    if not isinstance(view, nn.ReshapeOp):
        return array if all(n == 1 or a == b for n, a, b in zip(array.shape, old, new)) else None
    shape, repeated = [1] * len(old), list(array.shape)
    for sources, targets in reshape_runs(old, new):
        if any(array.shape[axis] != 1 for axis in targets):
            if not all(isinstance(new[axis], int) for axis in targets):
                return None
            for axis in targets:
                repeated[axis] = expr.upper(new[axis])
            for axis in sources:
                shape[axis] = expr.upper(old[axis])
    if math.prod(shape) > max(array.size, _LARGEST_REPEATED):
        return None
    return np.broadcast_to(array, repeated).reshape(shape)
