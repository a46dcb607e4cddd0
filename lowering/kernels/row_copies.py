"""Copies a row of a product's left operand into a CPU tile's matrix, through the loader."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import nn
from ...runtime import expr
from ...runtime.expr import Dim
from .body import Body
from .generator import widest_vector
from .pointers import Pointer
from .product import Product


def copy_row(
    body: Body,
    product: Product,
    place: tuple[Dim, Dim],
    matrix: Pointer,
    start: Dim,
    group: int,
    lanes: int,
) -> None:
    """``place`` is the batch and the row. Zeros fill a tap's channels to a whole ``group``."""
    k, (batch, row) = body.k, place
    *taps, channels = product.depths
    rounded = (*taps, expr.ceil_div(channels, group) * group)
    source = nn.info(product.lhs)
    argument = body.group.direct_argument(product.lhs)
    layout = source.physical if argument is None else nn.info(argument).physical
    along = layout.innermost(source.shape) == product.lhs_depth_axis
    most = min(lanes * group, 16)
    width = widest_vector(channels, most) if along and isinstance(channels, int) else 1
    few = expr.upper(channels) <= 4 * width

    def copy(tap: Sequence[Dim], width: int) -> None:
        if channels % group != 0:
            last = (*tap, rounded[-1] - group + k.vector(group))
            with k.when(channels - 1):
                matrix[start + expr.linearise(last, rounded)] = k.constant(0, source.dtype, group)
        with k.loop(expr.ceil_div(channels, width), unroll=0 if few else None) as piece:
            # The last vector overlaps the one before it rather than being cut short.
            first = piece * width
            if channels % width != 0:
                first = k.at_most(first, channels - width)
            depth = (*tap, first + k.vector(width))
            index, conditions = product.lhs_index(batch, row, depth)
            element = body.read_or(product.fill, product.lhs, index, conditions)
            matrix[start + expr.linearise(depth, rounded)] = element

    def copy_taps(unroll: int | None) -> None:
        with k.loops(taps, unroll=unroll) as tap:
            conditions = product.lhs_index(batch, row, (*tap, 0))[1]
            if product.is_planar:
                return copy(tap, 1 if unroll is None else width)
            with k.when(*conditions):
                copy(tap, width)
            with k.unless(*conditions), k.masked(-1):
                copy(tap, width)

    corners = ([0] * len(product.depths), [n - 1 for n in product.depths])
    spread = isinstance(product.op, nn.ConvOp) and product.op.spread
    interior = [c for depth in corners for c in product.lhs_index(batch, row, depth)[1]]
    interior = interior if (few or product.is_planar) and not spread else [-1]
    with k.when(*interior):
        copy_taps(unroll=0)
    with k.unless(*interior):
        copy_taps(unroll=None)
