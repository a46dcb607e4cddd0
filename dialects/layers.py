"""The public builder: common layers, written once for every importer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dim
from . import nn
from .builder import Operand, Tensor, TypeLike, as_dims, positive_axis
from .nn.binary import WORD_BITS
from .nn.windows import rounded_quotient
from .random_numbers import RandomBuilder
from .resampling import Resampling
from .scalar import INDEX, Scalar, ScalarBuilder, within
from .selection import SelectionBuilder

Spatial = int | Sequence[int]
Padding = int | Sequence[Dim]
"""One number, one for each spatial axis, or all the starts followed by all the ends."""


def _spatial(values: Spatial, count: int) -> tuple[int, ...]:
    return tuple(map(int, values)) if isinstance(values, Iterable) else (int(values),) * count


def _window(x: Tensor, strides: Spatial, pads: Padding, dilations: Spatial) -> dict[str, Any]:
    count = x.rank - 2
    widths = as_dims(pads) * (1 if isinstance(pads, Iterable) else count)
    steps = _spatial(dilations, count)
    return {
        "strides": _spatial(strides, count),
        "before": widths[:count],
        "after": widths[count:] or widths,
        "dilations": steps if set(steps) != {1} else None,
    }


class Builder(Resampling, SelectionBuilder, RandomBuilder):
    """Builds an nn module from Python. Images are ordered batch, channels, space.

    b = Builder()
    x = b.input("x", (1, 3, 32, 32))
    module = b.finish({"y": b.relu(b.conv(x, weights, pads=1))})
    """

    def relu(self, x: Tensor) -> Tensor:
        return self.tensor(x).max(0)

    def sigmoid(self, x: Tensor) -> Tensor:
        def body(a: Scalar) -> Scalar:
            return 1 / (1 + (-a).apply("exp"))

        return self.map(body, x)

    def gelu(self, x: Tensor, approximate: bool = False) -> Tensor:
        def body(a: Scalar) -> Scalar:
            if approximate:
                return a / (1 + (a * (1 + 0.044715 * a * a) * -((8 / np.pi) ** 0.5)).apply("exp"))
            return 0.5 * a * (1 + (a * 0.5**0.5).apply("erf"))

        return self.map(body, x)

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        values: Tensor,
        bias: Tensor | None = None,
        *,
        scale: float,
        guarded: bool = False,
    ) -> Tensor:
        """Over the last two axes. If ``guarded``, a row that is wholly masked gives zeros."""
        operands = [query, key, values, *([] if bias is None else [self.with_rank(bias, key.rank)])]
        return self.emit(nn.AttentionOp, operands, scale=float(scale), guarded=int(guarded) or None)

    def per_channel(self, values: Operand, like: Tensor) -> Tensor:
        """A vector, shaped to stretch over axis 1 of ``like``."""
        return self.along(self.tensor(values, like.dtype), min(1, like.rank - 1), like.rank)

    def batch_norm(
        self,
        x: Tensor,
        scale: Operand,
        shift: Operand,
        mean: Operand,
        variance: Operand,
        epsilon: float = 1e-5,
    ) -> Tensor:
        wide = x.dtype.compute
        scale, shift, mean, variance = (
            self.per_channel(self.convert(self.tensor(values, wide), wide), x)
            for values in (scale, shift, mean, variance)
        )
        factor = scale / (variance + epsilon).apply("sqrt")
        return x * factor + (shift - mean * factor)

    def conv(
        self,
        x: Tensor,
        weights: Tensor | Array,
        bias: Operand | None = None,
        *,
        strides: Spatial = 1,
        pads: Padding = 0,
        dilations: Spatial = 1,
        groups: int = 1,
        spread: Spatial = 1,
    ) -> Tensor:
        """Weights are ordered outputs, inputs per group, space."""
        steps = _spatial(spread, x.rank - 2)
        y = self.emit(
            nn.ConvOp,
            [x, self.tensor(weights, x.dtype)],
            groups=groups if groups != 1 else None,
            spread=steps if set(steps) != {1} else None,
            **_window(x, strides, pads, dilations),
        )
        return y if bias is None else y + self.per_channel(bias, y)

    def conv_transpose(
        self,
        x: Tensor,
        weights: Tensor | Array,
        bias: Operand | None = None,
        *,
        strides: Spatial = 1,
        pads: Padding = 0,
        dilations: Spatial = 1,
        groups: int = 1,
        output_padding: Spatial = 0,
    ) -> Tensor:
        """Weights are ordered inputs, outputs per group, space."""
        w, count = self.tensor(weights, x.dtype), x.rank - 2
        if w.rank != x.rank or x.rank < 3:
            raise Error(f"weights {list(w.shape)} do not fit an input of {list(x.shape)}")
        inputs, outputs, *taps = w.shape
        w = self.reshape(w, (groups, -1, outputs, *taps))
        w = self.transpose(w, (0, 2, 1, *range(3, w.rank)))
        w = self.reshape(w, (groups * outputs, inputs // groups, *taps))
        for axis in range(2, w.rank):
            w = self.flip(w, axis)
        window = _window(x, strides, pads, dilations)
        reach = [(extent - 1) * step for extent, step in zip(taps, _spatial(dilations, count))]
        before = [r - pad for r, pad in zip(reach, window["before"])]
        extra = _spatial(output_padding, count)
        after = [r - pad + more for r, pad, more in zip(reach, window["after"], extra)]
        return self.conv(
            x, w, bias, pads=before + after, dilations=dilations, groups=groups, spread=strides
        )

    def binary_conv(
        self,
        x: Tensor,
        weights: Tensor | Array,
        *,
        strides: Spatial = 1,
        pads: Padding = 0,
        dilations: Spatial = 1,
        fill: float = 0,
    ) -> Tensor:
        """As ``conv``, but on both sides a positive element stands for 1, and any other for -1.
        The padding holds ``fill``. The result is f32, or has the input's type if that is float."""
        w = self.tensor(weights)
        if w.rank != x.rank or x.rank < 3 or w.shape[1] != x.shape[1]:
            raise Error(f"weights {list(w.shape)} do not fit an input of {list(x.shape)}")
        outputs, channels, *taps = w.shape

        def pack(s: ScalarBuilder, output: Scalar, word: Scalar, *tap: Scalar) -> Scalar:
            def append(step: Scalar, bits: Scalar) -> list[Scalar]:
                channel = word * WORD_BITS + (WORD_BITS - 1) - step
                bit = within(channel, channels) & (s.load(0, [output, channel, *tap]) > 0)
                return [bits * 2 + bit.to(dtypes.u32)]

            return s.repeat(WORD_BITS, [s.constant(0, dtypes.u32)], append)[0]

        shape = (outputs, expr.ceil_div(channels, WORD_BITS), *taps)
        y = self.emit(
            nn.BinaryConvOp,
            [
                x if x.dtype is dtypes.boolean else x > 0,
                self.generate(shape, dtypes.u32, pack, [w], "pack_bits"),
            ],
            dtype=dtypes.f32,
            fill=float(fill),
            **_window(x, strides, pads, dilations),
        )
        return self.convert(y, x.dtype) if x.dtype.is_float else y

    def pool(
        self,
        x: Tensor,
        kind: str,
        window: Spatial | None = None,
        *,
        strides: Spatial = 1,
        pads: Padding = 0,
        dilations: Spatial = 1,
        ceil: bool = False,
    ) -> Tensor:
        """``kind`` is ``max``, ``mean`` or ``l2``; ``padded_mean`` and ``padded_l2`` count the
        padding. With no ``window``, each channel is pooled whole."""
        if window is None:
            if any(width != 0 for width in (pads if isinstance(pads, Iterable) else [pads])):
                raise Error("pooling with no window takes no padding")
            return self._pool_whole(x, kind)
        options, taps = _window(x, strides, pads, dilations), _spatial(window, x.rank - 2)
        overhang: list[Dim] = []
        steps = _spatial(dilations, x.rank - 2)
        for n, size, step, stride, before, after in zip(
            x.shape[2:], taps, steps, options["strides"], options["before"], options["after"]
        ):
            room = n + before + after - (size - 1) * step - 1
            # A last window must still start inside the input or the padding before it.
            last = expr.minimum(expr.ceil_div(room, stride), (n + before - 1) // stride)
            overhang.append(last * stride - room)
        extra = tuple(overhang) if ceil and set(overhang) != {0} else None
        return self.emit(nn.PoolOp, [x], kind=kind, window=taps, overhang=extra, **options)

    def _pool_whole(self, x: Tensor, kind: str) -> Tensor:
        """As a reduction, whose kernels share one window among many lanes."""
        if problem := nn.PoolOp.refusal(kind, x.dtype):
            raise Error(problem)
        axes = range(2, x.rank)
        if kind == "max":
            return self.reduce(x, "max", axes)
        if not x.dtype.is_float:
            total = self.reduce(self.cast(x, dtypes.i64), "sum", axes)
            count = self.dimensions([expr.product(x.shape[2:])])
            return self.cast(rounded_quotient(total, count), x.dtype)
        if kind.endswith("mean"):
            return self.reduce(x, "mean", axes)
        wide = self.convert(x, x.dtype.compute)
        return self.convert(self.reduce(wide * wide, "mean", axes).apply("sqrt"), x.dtype)

    def max_pool_indices(self, pooled: Tensor) -> Tensor:
        """For a result of max pooling, the row-major position in the input of each maximum."""
        op = pooled.value.owner
        if not isinstance(op, nn.PoolOp):
            raise Error("max_pool_indices takes the result of a pooling")
        x = Tensor(self, op.input)

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            best, found = s.load(1, index), s.constant(-1, dtypes.i64)
            for tap in reversed(list(np.ndindex(*op.taps))):
                shifts = op.positions([0] * len(tap), tap)
                strided = zip(index[2:], op.strides.data, shifts)
                at = [*index[:2], *(i * stride + s.size(shift) for i, stride, shift in strided)]
                element, flat = s.load(0, at), s.constant(0, dtypes.i64)
                hit = element.eq(best) | element.ne(element)
                for position, extent in zip(at, x.shape):
                    hit = hit & within(position, extent)
                    flat = flat * s.size(extent, dtypes.i64) + position.to(dtypes.i64)
                found = hit.select(flat, found)
            return found

        return self.generate(pooled.shape, dtypes.i64, body, [x, pooled], "pool_indices")

    def max_unpool(self, x: Tensor, indices: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Zeros of ``shape``, with ``x`` at the row-major positions in ``indices``."""
        zeros = self.full([expr.product(shape)], 0, x.dtype)
        flat = self.scatter(zeros, self.reshape(indices, [-1]), self.reshape(x, [-1]), 0)
        return self.reshape(flat, shape)

    def full(self, shape: Sequence[Dim], value: float, dtype: TypeLike = "f32") -> Tensor:
        return self.broadcast(self.constant(value, dtype), shape)

    def arange(self, count: Dim, dtype: TypeLike = "i64") -> Tensor:
        kind = dtypes.dtype_of(dtype)

        def body(_: ScalarBuilder, position: Scalar) -> Scalar:
            return position.to(kind)

        return self.generate([count], kind, body, kind="range")

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to lie along one axis of a tensor of this rank."""
        count, axis = expr.product(vector.shape), positive_axis(axis, rank)
        return self.reshape(vector, (count if dim == axis else 1 for dim in range(rank)))

    def split(self, x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
        if expr.total(sizes) != x.shape[positive_axis(axis, x.rank)]:
            raise Error(f"pieces of {list(sizes)} do not make up axis {axis} of {list(x.shape)}")
        starts: list[Dim] = [0, *itertools.accumulate(sizes)]
        return [self.slice(x, axis, start, size) for start, size in zip(starts, sizes)]

    def gather(self, x: Tensor, indices: Tensor | Array, axis: int = 0) -> Tensor:
        """As ``numpy.take``. An index outside the axis makes the run fail."""
        axis, indices = positive_axis(axis, x.rank), self.tensor(indices)
        if indices.dtype.is_float:
            raise Error(f"indices must be integers, not {indices.dtype}")
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        single = self.known(indices) if indices.rank <= 1 and set(indices.shape) <= {1} else None
        if single is not None and isinstance(position := single.item(), int):
            start = position + x.shape[axis] if position < 0 else position
            # A slice is not checked when it runs, so it must fit at every size.
            if expr.lower(start) >= 0 and expr.upper(start - x.shape[axis]) < 0:
                return self.reshape(self.slice(x, axis, start, 1), shape)
            if isinstance(x.shape[axis], int):
                raise Error(f"index {position} is outside axis {axis} of {list(x.shape)}")

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            end = axis + indices.rank
            chosen = from_front(s.load(1, index[axis:end]), x.shape[axis])
            return s.load(0, [*index[:axis], chosen, *index[end:]], checked=True)

        return self.generate(shape, x.dtype, body, [x, indices], "gather")

    def pad(
        self,
        x: Tensor,
        before: Sequence[Dim],
        after: Sequence[Dim],
        mode: str = "constant",
        value: Operand = 0,
    ) -> Tensor:
        """``mode`` is ``constant``, ``edge``, ``reflect``, ``symmetric`` (which repeats the edge
        as it reflects) or ``wrap``. Negative widths crop."""
        if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
            raise UnsupportedError(f"padding mode {mode!r} is not supported")
        starts, ends = as_dims(before), as_dims(after)
        if not len(starts) == len(ends) == x.rank:
            raise Error(f"padding must cover all {x.rank} axes")
        if mode != "constant":
            # These modes repeat what is left after cropping.
            for axis, (start, end) in enumerate(zip(starts, ends)):
                cut_start, cut_end = expr.maximum(-start, 0), expr.maximum(-end, 0)
                if cut_start != 0 or cut_end != 0:
                    x = self.slice(x, axis, cut_start, x.shape[axis] - cut_start - cut_end)
            starts, ends = (tuple(expr.maximum(n, 0) for n in widths) for widths in (starts, ends))
        if all(width == 0 for width in (*starts, *ends)):
            return x

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            at, inside = list(index), s.constant(True, dtypes.boolean)
            for axis, (start, end, extent) in enumerate(zip(starts, ends, x.shape)):
                if start == 0 and end == 0:
                    continue
                position = index[axis] - s.size(start)
                if mode == "constant":
                    inside = inside & within(position, extent)
                elif mode != "edge":
                    mirrored = (
                        2 * extent if mode == "symmetric" else expr.maximum(2 * extent - 2, 1)
                    )
                    period = s.size(extent if mode == "wrap" else mirrored)
                    position = (position % period + period) % period
                    if mode != "wrap":
                        back = period - position
                        position = position.min(back - 1 if mode == "symmetric" else back)
                at[axis] = position
            return (
                inside.select(s.load(0, at), s.load(1, [])) if mode == "constant" else s.load(0, at)
            )

        shape = [n + start + end for n, start, end in zip(x.shape, starts, ends)]
        fill = [self.reshape(self.tensor(value, x.dtype), ())] if mode == "constant" else []
        return self.generate(shape, x.dtype, body, [x, *fill], "pad")


def from_front(position: Scalar, extent: Dim) -> Scalar:
    """A position that may count from the end, as one that counts from the front."""
    position = position if position.dtype.bits >= INDEX.bits else position.to(INDEX)
    return (position < 0).select(position + position.builder.size(extent, position.dtype), position)
