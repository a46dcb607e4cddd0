"""Rewrites a product of two dequantised tensors of 8 bits as a product of the integers.

With zero points p and q, the sum of ``(x - p) * (w - q)`` over the depth is

    sum(x * w) - p * sum(w - q) - q * sum(x)

where padding counts as p. The second term is constant if the weights and p are, and the third is
absent where the weights fit i8 once they are centred. The result is dequantised in turn, with
these terms as its zero point. Nothing that varies along the depth can be taken out of the sum, so
the depth is cut where the left side's parameters change, as they do after a concat.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, cast

import numpy as np

from ..dialects import nn
from ..dialects.builder import Tensor
from ..dialects.plain_op import add_origin, origin, own_name
from ..dialects.quantisation import dequantise, numbers
from ..dialects.scalar import Scalar
from ..runtime import dtypes, expr
from ..runtime.dtypes import DType
from .building import Rebuilder
from .patterns import producer

_MOST_CUTS = 8
Product = nn.ConvOp | nn.MatmulOp


class Quantised(NamedTuple):
    integers: Tensor
    zero: Tensor
    scale: Tensor | None

    @staticmethod
    def of(b: Rebuilder, op: nn.AffineOp) -> Quantised:
        scale = _squeezed(b.of(op.scale)) if op.scale else None
        return Quantised(b.of(op.input), _squeezed(b.of(op.zero)), scale)

    def varies_along(self, *axes: int) -> bool:
        return any(p.shape[axis] != 1 for p in self[1:] if p is not None for axis in axes)

    def cut(self, axis: int, start: int, end: int) -> Quantised:
        def part(x: Tensor) -> Tensor:
            return x if x.shape[axis] == 1 else x.builder.slice(x, axis, start, end - start)

        scale = None if self.scale is None else _squeezed(part(self.scale))
        return Quantised(part(self.integers), _squeezed(part(self.zero)), scale)

    def held_as(self, dtype: DType) -> Quantised:
        """The same values in the 8-bit type of the other sign."""
        if self.integers.dtype is dtype:
            return self

        def flipped(x: Scalar) -> Scalar:
            return x.to(dtype) ^ (128 if dtype is dtypes.u8 else -128)

        integers = self.integers.builder.map(flipped, self.integers, dtype=dtype)
        return Quantised(integers, self.zero + (128 if dtype is dtypes.u8 else -128), self.scale)


def preferred_type(dtype: DType, zero: Tensor, on_gpu: bool) -> DType:
    """For activations. CPUs multiply u8 by i8, and GPUs copy fastest where padding is zero."""
    symmetric = _number(zero) == (128 if dtype is dtypes.u8 else 0)
    return dtypes.i8 if on_gpu and symmetric else dtypes.u8


def _number(x: Tensor) -> int | None:
    array = numbers(x)
    return None if array is None or array.size != 1 else array.item()


def _squeezed(x: Tensor) -> Tensor:
    """A parameter with extent 1 wherever it is known not to vary."""
    array = numbers(x)
    if array is None or array.size <= 1:
        return x
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if np.all(array == first) else array
    return x.builder.constant(array)


def multiply_as_integers(b: Rebuilder, op: Product, on_gpu: bool) -> None:
    sides = [producer(x, nn.DequantiseOp) for x in op.operands]
    found = [Quantised.of(b, side) for side in sides if side and holds_bytes(side)]
    if len(found) < 2 or op.info.layout or not op.value.first_use or op.info.elements == 0:
        return
    terms: list[tuple[Tensor, Tensor]] = []
    pieces = _pieces(op, *found)
    if not pieces or not all(_is_separable(op, *piece) for piece in pieces):
        return
    for left, right in pieces:
        left = left.held_as(preferred_type(left.integers.dtype, left.zero, on_gpu))
        if isinstance(op, nn.ConvOp):
            terms.append(_convolve(b, op, left, _signed(right)))
        else:
            terms.append(_multiply(b, op, left, _signed(right)))
    for _, sums in terms[1:]:
        if made := producer(sums.value, nn.TensorOp):
            add_origin(made, own_name(op))
            add_origin(made, origin(op))
    b.substitute(op, sum((value for value, _ in terms[1:]), terms[0][0]), terms[0][1])


def holds_bytes(op: nn.DequantiseOp) -> bool:
    source = nn.info(op.input)
    return (
        source.dtype in (dtypes.u8, dtypes.i8)
        and source.shape == op.info.shape
        and nn.info(op.zero).dtype is dtypes.i32
        and not op.info.layout
    )


def _pieces(op: Product, left: Quantised, right: Quantised) -> list[tuple[Quantised, Quantised]]:
    """Stretches of the depth in which the left side's parameters are the same."""
    rank = op.info.rank
    axes = (1, 1) if isinstance(op, nn.ConvOp) else (rank - 1, rank - 2)
    grouped = isinstance(op, nn.ConvOp) and op.group_count > 1
    if grouped or not left.varies_along(axes[0]):
        return [(left, right)]
    cuts = {0, expr.upper(left.integers.shape[axes[0]])}
    for parameter in left[1:]:
        array = np.ones((1,) * rank) if parameter is None else numbers(parameter)
        if array is None:
            return []
        cuts.update(np.unique(np.nonzero(np.diff(array, axis=axes[0]))[axes[0]] + 1).tolist())
    if len(cuts) > _MOST_CUTS + 1:
        return []
    spans = itertools.pairwise(sorted(cuts))
    return [(left.cut(axes[0], *span), right.cut(axes[1], *span)) for span in spans]


def _is_separable(op: Product, left: Quantised, right: Quantised) -> bool:
    rank = op.info.rank
    if isinstance(op, nn.MatmulOp):
        return not left.varies_along(rank - 1) and not right.varies_along(rank - 2)
    depthwise = op.group_count == op.info.shape[1] == left.integers.shape[1]
    if left.varies_along(*range(1 + depthwise, rank)) or right.varies_along(*range(1, rank)):
        return False
    pads = _is_padded(op) and _fill(left) is None
    return not pads or (set(left.zero.shape) == {1} and not op.spread and _fits(left))


def _is_padded(op: nn.ConvOp) -> bool:
    return {*op.before.data, *op.after.data} != {0} or op.spread is not None


def _fill(side: Quantised) -> int | None:
    zero, (least, greatest) = _number(side.zero), side.integers.dtype.limits
    return zero if zero is not None and least <= zero <= greatest else None


def _fits(side: Quantised) -> bool:
    """Whether a zero point that is computed at run time was one of the integers' own type."""
    value = side.zero.value
    while view := producer(value, nn.ViewOp):
        value = view.input
    widening = producer(value, nn.MapOp)
    return (
        widening is not None
        and [nn.info(x).dtype for x in widening.inputs] == [side.integers.dtype]
        and len(widening.body.block.ops) == 2
    )


def _signed(side: Quantised) -> Quantised:
    """As i8, and with no zero point if the values allow it."""
    b, integers, zero = side.integers.builder, numbers(side.integers), numbers(side.zero)
    if integers is not None and zero is not None and (zero.any() or integers.dtype != np.int8):
        centred = integers - zero
        if np.all(centred == centred.astype(np.int8)):
            none = b.constant(np.zeros((1,) * zero.ndim, np.int32))
            return Quantised(b.constant(centred, dtypes.i8), none, side.scale)
    return side.held_as(dtypes.i8)


def _totals(side: Quantised, axes: range, centred: bool) -> Tensor:
    b = side.integers.builder
    wide = b.cast(side.integers, dtypes.i32)
    return b.reduce(wide - side.zero if centred and _number(side.zero) != 0 else wide, "sum", axes)


def _sum_options(left: Quantised, weights: Tensor) -> dict[str, Any]:
    rectified = left.integers.dtype is dtypes.u8 and _number(left.zero) == 0
    known = numbers(weights)
    halved = known is not None and known.min(initial=0) >= -64 and known.max(initial=0) <= 64
    return {"dtype": dtypes.i32, "rectified": int(rectified) or None, "halved": int(halved) or None}


def _parameters(terms: list[Tensor], *scales: Tensor | None) -> tuple[Tensor | None, Tensor | int]:
    """The scale and the zero point of the sums. They are built first: a map only joins the
    product's epilogue if its other operands come before the product."""
    factors = [scale for scale in scales if scale is not None]
    scale = factors[0] * factors[1] if len(factors) == 2 else next(iter(factors), None)
    return scale, sum(terms[1:], terms[0]) if terms else 0


def _multiply(
    b: Rebuilder, op: nn.MatmulOp, left: Quantised, right: Quantised
) -> tuple[Tensor, Tensor]:
    """The result, and the integer product behind it."""
    rank = op.info.rank
    terms: list[Tensor] = []
    if _number(left.zero) != 0:
        terms.append(left.zero * _totals(right, range(rank - 2, rank - 1), centred=True))
    if _number(right.zero) != 0:
        terms.append(right.zero * _totals(left, range(rank - 1, rank), centred=False))
    scale, zero = _parameters(terms, left.scale, right.scale)
    sums = b.emit(
        nn.MatmulOp, [left.integers, right.integers], **_sum_options(left, right.integers)
    )
    return dequantise(sums, scale, zero, op.info.dtype), sums


def _convolve(
    b: Rebuilder, op: nn.ConvOp, left: Quantised, right: Quantised
) -> tuple[Tensor, Tensor]:
    x, fill = left.integers, _fill(left)
    options: dict[str, Any] = {key: cast(Any, value).data for key, value in op.properties.items()}
    if _is_padded(op) and fill is None:
        widths = (0, 0, *op.before.data), (0, 0, *op.after.data)
        x = b.pad(x, *widths, value=b.cast(left.zero, x.dtype))
        options["before"] = options["after"] = (0,) * (x.rank - 2)
    elif _is_padded(op) and fill:
        options["fill"] = fill

    def conv(weights: Tensor) -> Tensor:
        return b.emit(nn.ConvOp, [x, weights], **options | _sum_options(left, weights))

    def by_channel(values: Tensor) -> Tensor:
        return b.along(values, 1, x.rank)

    terms: list[Tensor] = []
    if _number(left.zero) != 0:
        terms.append(left.zero * by_channel(_totals(right, range(1, x.rank), centred=True)))
    if _number(right.zero) != 0:
        groups, (batch, outputs, *space) = op.group_count, op.info.shape
        ones = np.ones((groups, *map(expr.upper, right.integers.shape[1:])), np.int8)
        windows = conv(b.constant(ones))
        if groups not in (1, outputs):
            apart = b.reshape(windows, (batch, groups, 1, *space))
            each = b.broadcast(apart, (batch, groups, outputs // groups, *space))
            windows = b.reshape(each, op.info.shape)
        terms.append(by_channel(right.zero) * windows)
    by_filter = None if right.scale is None else by_channel(right.scale)
    scale, zero = _parameters(terms, left.scale, by_filter)
    sums = conv(right.integers)
    return dequantise(sums, scale, zero, op.info.dtype), sums
