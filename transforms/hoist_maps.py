"""Moves a map above the views between it and a computation, so that the two fuse.

The views are those of the operand that is computed last. Constants are rearranged to match, and
repeated where they cover only part of what a reshape splits. Other operands must have the map's
shape, and go through the inverse views. A slice is crossed if it only trims a border. A view that
several maps share is crossed by each in turn, so an activation of many ops moves as a whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.layout import stretch_for_reshape
from ..dialects.nn.base import concrete
from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dims
from .patterns import constant_array, new_constant, private, producer
from .rewriting import GraphPass, insert_before, is_computation, set_operand

_LONGEST_CHAIN = 8
_LARGEST_REPEATED = 1 << 14
_MOST_EXTRA_WORK = 2

Turns = dict[object, int]
"""For each op, the position of the last computation that it waits for, or will be fused with."""


@dataclass(frozen=True)
class HoistMaps(GraphPass):
    name = "hoist-maps"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        turns: Turns = {}
        for position, op in enumerate(list(graph.body.block.ops), 1):
            turn = max((turns.get(x.owner, 0) for x in op.operands), default=0)
            last = [x for x in op.operands if turns.get(x.owner, 0) == turn]
            if isinstance(op, nn.MapOp) and turn and nn.info(last[0]).shape == op.info.shape:
                fuses = all(map(_takes_maps, last)) or _hoist(op, last, turns)
            else:
                fuses = not is_computation(op)
            turns[op] = turn if fuses else position


def _takes_maps(value: SSAValue) -> bool:
    op = producer(value, Operation)
    return op is not None and is_computation(op) and not isinstance(op, nn.ScatterOp)


def _views_above(value: SSAValue) -> list[nn.ViewOp]:
    """The views from a value that only maps read up to a computation; none if that fails."""
    if nn.info(value).layout or not all(isinstance(use.operation, nn.MapOp) for use in value.uses):
        return []
    views, view = list[nn.ViewOp](), producer(value, nn.ViewOp)
    while view and _can_cross(view) and len(views) < _LONGEST_CHAIN:
        views.append(view)
        if _takes_maps(view.input):
            return views
        view = private(view.input, nn.ViewOp)
    return []


def _can_cross(view: nn.ViewOp) -> bool:
    if isinstance(view, nn.SliceOp):
        whole, part = expr.upper(view.source.elements), expr.upper(view.info.elements)
        return set(view.steps.data) == {1} and whole < _MOST_EXTRA_WORK * part
    return isinstance(view, nn.TransposeOp | nn.ReshapeOp)


def _hoist(op: nn.MapOp, last: Sequence[SSAValue], turns: Turns) -> bool:
    """``last`` are the operands that wait for the latest computation."""
    views = _views_above(last[0])
    if not views or op.info.layout or op.info.elements == 0:
        return False
    arrays = {i: a for i, x in enumerate(op.inputs) if (a := constant_array(x)) is not None}
    shape = op.info.shape
    for view, above in zip(views, [*views[1:], None]):
        # Reshapes in a row count as one, since a constant may not suit the shape between them.
        if not (isinstance(view, nn.ReshapeOp) and isinstance(above, nn.ReshapeOp)):
            moved = {i: b for i, a in arrays.items() if (b := _before(view, shape, a)) is not None}
            if len(moved) < len(arrays):
                return False
            arrays, shape = moved, view.source.shape
    others = {i: _peeled(x, views) for i, x in enumerate(op.inputs) if i not in arrays}
    for position, (value, left) in others.items():
        if op.inputs[position] in last and (left or not _takes_maps(value)):
            return False
        invertible = all(isinstance(view, nn.BijectiveOp) for view in left)
        if left and not (invertible and nn.info(value).shape == left[0].info.shape):
            return False
    _repeat_after(op, views, turns)
    for position, array in arrays.items():
        set_operand(op, position, new_constant(array, op))
    for position, (value, left) in others.items():
        for view in left:
            inverse = _inverse(view, value)
            insert_before(op, inverse)
            value = inverse.value
        set_operand(op, position, value)
    return True


def _peeled(value: SSAValue, views: Sequence[nn.ViewOp]) -> tuple[SSAValue, Sequence[nn.ViewOp]]:
    """A value without those of the views that it went through too, and the other views."""
    while views and (own := producer(value, type(views[0]))) and not own.info.layout:
        shapes = [(view.source.shape, view.info.shape) for view in (own, views[0])]
        if shapes[0] != shapes[1] or own.properties != views[0].properties:
            break
        value, views = own.input, views[1:]
    return value, views


def _inverse(view: nn.ViewOp, value: SSAValue) -> nn.ViewOp:
    if isinstance(view, nn.TransposeOp):
        return nn.TransposeOp.infer([value], permutation=view.inverse)
    return nn.ReshapeOp.infer([value], shape=view.source.shape)


def _repeat_after(op: nn.MapOp, views: Sequence[nn.ViewOp], turns: Turns) -> None:
    """Give the map the shape above the views, and its users copies of them."""
    uses, following = list(op.value.uses), op.next_op
    assert following is not None
    value = nn.retype(op.value, op.info.with_shape(views[-1].source.shape))
    for view in reversed(views):
        copy = view.clone({view.input: value})
        insert_before(following, copy)
        value = nn.retype(copy.value, view.info.with_dtype(op.info.dtype))
        turns[copy] = turns[view]
    for use in uses:
        use.operation.operands[use.index] = value


def _before(view: nn.ViewOp, new: Dims, array: Array) -> Array | None:
    """A constant that stretches over ``new``, rearranged to stretch over the view's operand."""
    if isinstance(view, nn.TransposeOp):
        return array.transpose(view.inverse)
    old = view.source.shape
    if not isinstance(view, nn.ReshapeOp):
        return array if all(n == 1 or a == b for n, a, b in zip(array.shape, old, new)) else None
    repeated, shape = stretch_for_reshape(array.shape, new, old)
    count = expr.product(repeated)
    if not isinstance(count, int) or count > max(array.size, _LARGEST_REPEATED):
        return None
    return np.broadcast_to(array, concrete(repeated, {})).reshape(concrete(shape, {}))
