"""Keeps the zeros that a rewrite added to a convolution's weights from turning infinities into NaN.

Such a zero changes a sum only by making it NaN. So the sums are computed at full speed, zeros and
all, and each vector of them is then tested. Only a sum that is NaN is computed again, by one lane,
from the weights that the model really has.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...dialects import nn
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from .values import Value, at_lane, inside

if TYPE_CHECKING:
    from .body import Body


def without_added_zeros(
    body: Body, index: Sequence[Dim], conditions: Sequence[Dim], sums: Value | None
) -> Value | None:
    """The anchor's elements at an index, from the sums that its kernel computed."""
    op = body.group.anchor
    if sums is None or not isinstance(op, nn.ConvOp) or not (op.blocks or op.phases):
        return sums
    return recomputed(body, op, index, conditions, sums)


def recomputed(
    body: Body, op: nn.ConvOp, index: Sequence[Dim], conditions: Sequence[Dim], sums: Value
) -> Value:
    """The sums, with each NaN among them computed again by the definition."""
    k = body.k
    result = k.private(sums.dtype, 1, sums.width)
    result[0] = sums
    with k.given(sums.ne(sums).any()), k.masked(*conditions), k.loop(sums.width, unroll=1) as lane:
        with k.at_lane(lane):
            exact = _sum(body, op, tuple(at_lane(position, lane) for position in index))
        is_turn = k.index_value(k.vector(sums.width)).eq(k.index_value(lane))
        result[0] = (is_turn & sums.ne(sums)).select(exact, result[0])
    return result[0]


def _sum(body: Body, op: nn.ConvOp, index: Dims) -> Value:
    k, (image, output, *pixel) = body.k, index
    outputs, inputs = nn.info(op.weights).shape[:2]
    blocks, extents = op.block_count, nn.info(op.input).shape[2:]
    block, width = output // (outputs // op.group_count // blocks), inputs // blocks
    total = k.filled(0, op.info.dtype.compute)
    with k.loop(width * expr.product(op.taps), unroll=1) as step:
        channel, *tap = expr.delinearise(step, (width, *op.taps))
        at = op.positions(pixel, tap)
        present = [*op.has_tap(output, tap), *(c for p in zip(at, extents) for c in inside(*p))]
        x = body.read_or(0, op.input, (image, block * width + channel, *at), present)
        total[0] = x.fma(
            body.read(op.weights, (output, block % blocks * width + channel, *tap)), total[0]
        )
    return total[0]
