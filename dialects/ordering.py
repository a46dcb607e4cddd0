"""The builder's methods that order an axis.

``nn.sort`` only knows i32 keys, so a map turns each element into one whose order is the same. An
element of 64 bits has two, and is sorted by the low one and then, stably, by the high one.
"""

from __future__ import annotations

from functools import partial

from ..runtime import dtypes, expr
from ..runtime.expr import Dims
from . import nn
from .builder import CoreBuilder, Tensor, positive_axis
from .scalar import INDEX, Scalar, ScalarBuilder


def _key(x: Scalar, descending: bool, nan_first: bool) -> Scalar:
    """A signed integer of 32 or 64 bits. Both zeros have one key, and so have all NaNs."""
    signed = dtypes.integer(max(x.dtype.bits, 32))
    least, greatest = signed.limits
    if x.dtype.is_float:
        bits = x.builder.bitcast(x, x.dtype, signed)
        size = bits & greatest
        key = (bits >= 0 if descending else bits < 0).select(0 - size, size)
        return x.ne(x).select(least if nan_first else greatest, key)
    wraps = x.dtype.kind == "unsigned" and x.dtype.bits == signed.bits
    key = x.to(signed) ^ least if wraps else x.to(signed)
    return key ^ -1 if descending else key


def _low_half(x: Scalar) -> Scalar:
    return x.to(INDEX)


class OrderingBuilder(CoreBuilder):
    def argsort(
        self, x: Tensor, axis: int = -1, descending: bool = False, needed: int | None = None
    ) -> Tensor:
        """The i32 positions that sort an axis. Equals keep their order, and NaN is largest.

        If only the first so many are ``needed``, the result may leave out later ones.
        """
        return self._order(x, positive_axis(axis, x.rank), descending, descending, needed)

    def arg_extreme(self, x: Tensor, axis: int = -1, largest: bool = True) -> Tensor:
        """The i32 position of the first largest or least element, or of the first NaN.

        The axis stays, with extent 1.
        """
        axis = positive_axis(axis, x.rank)
        if x.dtype.bits < 64 and expr.lower(x.shape[axis]) > 0:
            return self._order(x, axis, largest, True, 1)

        def candidate(element: Scalar, extreme: Scalar, position: Scalar) -> Scalar:
            return (element.eq(extreme) | element.ne(element)).select(position, INDEX.limits[1])

        positions = self._places(x.shape, axis)
        extreme = self.reduce(x, "max" if largest else "min", [axis])
        return self.reduce(self.map(candidate, x, extreme, positions, dtype=INDEX), "min", [axis])

    def _order(
        self, x: Tensor, axis: int, descending: bool, nan_first: bool, needed: int | None
    ) -> Tensor:
        def by(keys: Tensor, needed: int | None = None) -> Tensor:
            cut = needed is not None and needed < expr.upper(x.shape[axis])
            keep = max(needed or 0, 1) if cut else None
            entries = self.emit(nn.SortOp, [keys], dtype=dtypes.i64, axes=(axis,), keep=keep)
            return self.map(_low_half, entries)

        def taken(source: Tensor, positions: Tensor) -> Tensor:
            def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
                return s.load(0, [*index[:axis], s.load(1, index), *index[axis + 1 :]])

            return self.generate(positions.shape, source.dtype, body, [source, positions], "gather")

        keys = self.map(partial(_key, descending=descending, nan_first=nan_first), x)
        if keys.dtype is INDEX:
            return by(keys, needed)
        first = by(self.map(_low_half, keys) ^ INDEX.limits[0])
        return taken(first, by(taken(self.map(_low_half, keys >> 32), first), needed))

    def _places(self, shape: Dims, axis: int) -> Tensor:
        def body(_: ScalarBuilder, *index: Scalar) -> Scalar:
            return index[axis]

        line = [extent if dim == axis else 1 for dim, extent in enumerate(shape)]
        return self.broadcast(self.generate(line, INDEX, body, kind="range"), shape)
