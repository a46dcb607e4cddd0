"""Folds zeros that are padded around the spatial axes into the padding of a convolution.

The pad may stand before a transpose, as in models that were written with channels last. In a
product of bytes the value may be another than zero. Taps that meet nothing but padding, as under a
dilation that exceeds the image, are then dropped.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue

from ..dialects import algebra, nn
from ..dialects.attributes import DimsAttr, IntAttr
from ..dialects.scalar import SizeOp
from ..runtime import expr
from ..runtime.expr import Dim, Dims
from .building import Rebuilder
from .patterns import number, ops_of, producer
from .rewriting import GraphPass, insert_before, set_operand


@dataclass(frozen=True)
class FoldPads(GraphPass):
    name = "fold-pads"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.ConvOp):
            if max(op.input_steps) == 1 and not nn.info(op.input).layout:
                _fold(op)
                _drop_idle_taps(op)


def _fold(op: nn.ConvOp) -> None:
    transpose = producer(op.input, nn.TransposeOp)
    pad = producer(transpose.input if transpose else op.input, nn.GenerateOp)
    widths = pad_widths(pad) if pad else None
    if pad is None or widths is None or (fill := number(pad.inputs[1])) is None:
        return
    free = op.multiplies_bytes and {*op.before.data, *op.after.data} == {0}
    if fill != op.padding_value and not free:
        return
    source, (before, after) = pad.inputs[0], widths
    if transpose:
        before, after = transpose.result_index(before), transpose.result_index(after)
    # What a negative width crops must not come back through the convolution's own padding.
    if {*before[:2], *after[:2]} != {0} or min(map(expr.lower, (*before, *after))) < 0:
        return
    if transpose:
        moved = nn.TransposeOp.infer([source], permutation=transpose.permutation.data)
        insert_before(op, moved)
        source = moved.value
    op.before = DimsAttr(tuple(a + b for a, b in zip(op.before.data, before[2:])))
    op.after = DimsAttr(tuple(a + b for a, b in zip(op.after.data, after[2:])))
    op.fill = IntAttr(int(fill)) if fill else None
    set_operand(op, 0, source)


def _drop_idle_taps(op: nn.ConvOp) -> None:
    weights = producer(op.weights, nn.ConstantOp)
    if weights is None or op.fill or op.phases or weights.info.layout:
        return
    before, after, cuts = list(op.before.data), list(op.after.data), list[slice]()
    for axis, (taps, step) in enumerate(zip(op.taps, op.tap_steps)):
        reach = (op.info.shape[2 + axis] - 1) * op.strides.data[axis]
        last_tap = (taps - 1) * step - before[axis] - nn.info(op.input).shape[2 + axis]
        # How far before the input the first tap ends, and how far past it the last one starts.
        gaps = (before[axis] - reach - 1, before[axis]), (last_tap, after[axis])
        lead, trail = (
            max(min(expr.lower(gap) // step + 1, expr.lower(pad) // step), 0) for gap, pad in gaps
        )
        cuts.append(slice(lead, taps - trail))
        before[axis], after[axis] = before[axis] - lead * step, after[axis] - trail * step
    kept = weights.array[(..., *cuts)]
    # Zero times infinity is not nothing.
    if 0 < kept.size < weights.array.size and np.isfinite(weights.array).all():
        op.before, op.after = DimsAttr(tuple(before)), DimsAttr(tuple(after))
        b = Rebuilder()
        b.set_operand(op, 1, b.constant(kept))


def pad_widths(op: nn.GenerateOp) -> tuple[Dims, Dims] | None:
    """The widths before and after each axis, if the op pads with its second operand."""
    if op.kind_name != "pad" or len(op.inputs) != 2:
        return None
    loads = [load for load in op.loads if load.tensor.data == 0]
    if len(loads) != 1 or nn.info(op.inputs[0]).dtype is not op.info.dtype:
        return None
    found = map(_subtracted, loads[0].indices, op.body.block.args)
    before = tuple(width for width in found if width is not None)
    extents = zip(op.info.shape, nn.info(op.inputs[0]).shape, before)
    after = tuple(new - old - width for new, old, width in extents)
    return (before, after) if len(before) == op.info.rank else None


def _subtracted(position: SSAValue, index: SSAValue) -> Dim | None:
    """The ``n`` of a position that is ``index - n``."""
    if position is index:
        return 0
    call = algebra.decode(position.op) if isinstance(position, OpResult) else None
    if call is None or call[0] != "sub" or call[1][0] is not index:
        return None
    width = call[1][1]
    if size := producer(width, SizeOp):
        return size.value.data
    constant = algebra.constant_of(width.op) if isinstance(width, OpResult) else None
    return None if constant is None else int(constant)
