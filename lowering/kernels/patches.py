"""Convolutions whose taps all read one staged patch of the input, each at its own offset.

Rows of the product run over the padded input instead of the result, so that a tap is the same
distance ahead for every row. Rows that stand for no result are computed and dropped. Neighbouring
lines and images share their padding, and wide images are cut into strips to keep a patch short.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects import nn
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from .product import Product
from .values import below, inside

_WIDEST_STRIP = 64


@dataclass(frozen=True)
class Patches:
    op: nn.ConvOp
    grid: tuple[int, ...]
    """The positions on each spatial axis, padding included."""
    strips: int
    strip_width: int

    @staticmethod
    def of(product: Product) -> Patches | None:
        op = product.op
        if not isinstance(op, nn.ConvOp) or product.is_planar or math.prod(op.taps) == 1:
            return None
        extents, results = nn.info(op.input).shape[2:], op.info.shape[2:]
        sizes = (*extents, *results, *op.before.data, *op.after.data)
        plain = all(isinstance(n, int) and n >= 0 for n in sizes) and 0 not in results
        if not plain or {*op.strides.data, *op.input_steps} != {1}:
            return None
        grid = [
            expr.upper(expr.maximum(extent + expr.maximum(before, after), result))
            for extent, result, before, after in zip(
                extents, results, op.before.data, op.after.data
            )
        ]
        width = expr.upper(results[-1])
        strips = math.ceil(width / _WIDEST_STRIP) if len(grid) > 1 else 1
        if strips > 1:
            width = math.ceil(width / strips)
            grid[-1] = width + (op.taps[-1] - 1) * op.tap_steps[-1]
        return Patches(op, tuple(grid), strips, width)

    @property
    def rows(self) -> Dim:
        return self.op.info.shape[0] * self.strips * math.prod(self.grid)

    @property
    def halo(self) -> int:
        """The rows that a patch has beyond those of its tile."""
        return expr.upper(self.offset([n - 1 for n in self.op.taps]))

    def offset(self, tap: Sequence[Dim]) -> Dim:
        return expr.total(
            position * step * math.prod(self.grid[axis + 1 :])
            for axis, (position, step) in enumerate(zip(tap, self.op.tap_steps))
        )

    def input_index(self, row: Dim, channel: Dim) -> tuple[Dims, list[Dim]]:
        """The index, and the conditions under which the element is not padding."""
        image, pixel, _ = self._position(row)
        pixel = [position - before for position, before in zip(pixel, self.op.before.data)]
        bounds = zip(pixel, nn.info(self.op.input).shape[2:])
        conditions = [c for position, extent in bounds for c in inside(position, extent)]
        return (image, channel, *pixel), [below(row, self.rows), *conditions]

    def result_index(self, row: Dim, channel: Dim) -> tuple[Dims, list[Dim]]:
        """The index, and the conditions under which the row stands for a result."""
        image, pixel, within = self._position(row)
        conditions = [below(within, self.strip_width), *map(below, pixel, self.op.info.shape[2:])]
        return (image, channel, *pixel), [below(row, self.rows), *conditions]

    def _position(self, row: Dim) -> tuple[Dim, list[Dim], Dim]:
        """The image, the padded position, and that within the strip."""
        extents = (self.op.info.shape[0], self.strips, *self.grid)
        image, strip, *pixel, within = expr.delinearise(row, extents)
        return image, [*pixel, strip * self.strip_width + within], within
