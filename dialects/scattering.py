"""The builder's scatter, which gives the same bits whichever updates meet."""

from __future__ import annotations

import numpy as np

from ..runtime import expr
from ..runtime.expr import Dim
from . import nn
from .builder import CoreBuilder, Tensor, positive_axis
from .scalar import INDEX, Scalar, ScalarBuilder

_SHORT_SCATTER = 64
"""So many updates are quicker applied one after the other."""


class ScatterBuilder(CoreBuilder):
    def scatter(
        self,
        data: Tensor,
        indices: Tensor,
        updates: Tensor,
        axis: int,
        combine: str | None = None,
        distinct: bool = False,
    ) -> Tensor:
        """Of updates that meet the last wins, unless ``combine`` is add, mul, max or min.

        ``indices`` may be 1 long along axes that ``updates`` cover whole, and then stretches.
        ``distinct`` promises that none meet.
        """
        axis = positive_axis(axis, data.rank)
        if combine and data.dtype.compute is not data.dtype:
            # Updates are combined in memory, which would round at each of them.
            wide, more = (self.cast(x, data.dtype.compute) for x in (data, updates))
            return self.cast(self.scatter(wide, indices, more, axis, combine, distinct), data.dtype)
        stretches = indices.rank == updates.rank == data.rank and all(
            given == wanted or (given == 1 and dim != axis and wanted == whole)
            for dim, (given, wanted, whole) in enumerate(
                zip(indices.shape, updates.shape, data.shape)
            )
        )
        stretched = self.broadcast(indices, updates.shape) if stretches else indices
        distinct = distinct or self._are_distinct(indices, axis, data.shape[axis])
        options = {"axis": axis, "combine": combine, "distinct": 1 if distinct else None}
        in_order = self.emit(nn.ScatterOp, [data, stretched, updates], **options)
        if combine or distinct or expr.upper(indices.shape[axis]) <= _SHORT_SCATTER:
            return in_order

        # The greatest of the updates' numbers does not depend on order, so all can go at once.
        def number(_: ScalarBuilder, *index: Scalar) -> Scalar:
            return index[axis]

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            last = s.load(2, index)
            update = s.load(1, [*index[:axis], last, *index[axis + 1 :]])
            return (last < 0).select(s.load(0, index), update)

        extents = zip(data.shape, indices.shape, updates.shape)
        shape = [n if given == whole else 1 for n, given, whole in extents]
        numbers = self.generate(indices.shape, INDEX, number, kind="range")
        none = self.broadcast(self.constant(-1, INDEX), shape)
        winners = self.scatter(none, indices, numbers, axis, "max")
        operands = [data, updates, self.broadcast(winners, data.shape)]
        return self.generate(data.shape, data.dtype, body, operands, "scatter")

    def _are_distinct(self, indices: Tensor, axis: int, extent: Dim) -> bool:
        known = self.known(indices) if isinstance(extent, int) else None
        if known is None or known.dtype == object or indices.rank <= axis:
            return False
        places = np.sort(known.astype(np.int64) % max(expr.upper(extent), 1), axis)
        return bool(np.diff(places, axis=axis).all())
