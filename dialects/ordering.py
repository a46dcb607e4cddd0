"""The builder's methods that order an axis.

``nn.sort`` only knows i32 keys, so a map turns each element into one whose order is the same. An
element of 64 bits has two, and is sorted by the low one and then, stably, by the high one. If few
of them are needed, two passes first find twice as many candidates.
"""

from __future__ import annotations

from functools import partial

from ..runtime import dtypes, expr
from ..runtime.expr import Dims
from . import nn
from .builder import CoreBuilder, Tensor, positive_axis
from .scalar import INDEX, Scalar, ScalarBuilder

_FEW = 16
"""At most one in so many."""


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
        keys = self.map(partial(_key, descending=descending, nan_first=nan_first), x)
        if keys.dtype is INDEX:
            return self._by_keys(keys, axis, needed)
        if not needed or _FEW * needed > expr.upper(x.shape[axis]):
            return self._by_wide_keys(keys, axis, needed)
        chosen = self._wide_candidates(keys, axis, needed)
        few = (chosen < INDEX.limits[1]).select(self._at(keys, chosen, axis), keys.dtype.limits[1])
        order = self._at(chosen, self._by_wide_keys(few, axis, needed), axis)
        return self.slice(order, axis, 0, expr.minimum(x.shape[axis], needed))

    def _by_keys(self, keys: Tensor, axis: int, needed: int | None = None) -> Tensor:
        cut = needed is not None and needed < expr.upper(keys.shape[axis])
        keep = max(needed or 0, 1) if cut else None
        entries = self.emit(nn.SortOp, [keys], dtype=dtypes.i64, axes=(axis,), keep=keep)
        return self.cast(entries, INDEX)

    def _halves(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        return self.cast(keys >> 32, INDEX), self.cast(keys, INDEX) ^ INDEX.limits[0]

    def _by_wide_keys(self, keys: Tensor, axis: int, needed: int | None) -> Tensor:
        high, low = self._halves(keys)
        first = self._by_keys(low, axis)
        return self._at(first, self._by_keys(self._at(high, first, axis), axis, needed), axis)

    def _wide_candidates(self, keys: Tensor, axis: int, needed: int) -> Tensor:
        """Distinct positions in order, those of the least keys among them, then the greatest i32.

        They are the best by the high half, and the best by the low half of those that tie for last.
        """
        (high, low), none = self._halves(keys), INDEX.limits[1]
        leading = self._by_keys(high, axis, needed)
        last = self.reduce(self._at(high, leading, axis), "max", [axis])
        tied = self._by_keys(high.eq(last).select(low, none), axis, needed)

        def in_order(positions: Tensor) -> Tensor:
            return self._at(positions, self._by_keys(positions, axis), axis)

        both = in_order(self.concat([leading, tied], axis))
        places = self._places(both.shape, axis)
        repeated = (places > 0) & both.eq(self._at(both, places - 1, axis))
        return in_order(repeated.select(none, both))

    def _at(self, source: Tensor, positions: Tensor, axis: int) -> Tensor:
        """Positions outside the axis are clamped."""

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            return s.load(0, [*index[:axis], s.load(1, index), *index[axis + 1 :]])

        return self.generate(positions.shape, source.dtype, body, [source, positions], "gather")

    def _places(self, shape: Dims, axis: int) -> Tensor:
        def body(_: ScalarBuilder, *index: Scalar) -> Scalar:
            return index[axis]

        line = [extent if dim == axis else 1 for dim, extent in enumerate(shape)]
        return self.broadcast(self.generate(line, INDEX, body, kind="range"), shape)
