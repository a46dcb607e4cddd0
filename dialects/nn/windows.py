"""Ops that slide a window over the spatial axes of a tensor ordered batch, channels, space."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeVar

import numpy as np
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...runtime import dtypes, expr
from ...runtime.dtypes import Array, DType
from ...runtime.expr import Dim, Dims
from ..attributes import DimsAttr, IntAttr, IntsAttr, TensorType, TextAttr, info
from ..operators import Operators
from ..plain_op import require
from .base import ProductOp, Sizes, TensorOp, concrete

_POOLINGS = ("max", "mean", "padded_mean", "l2", "padded_l2")
_Number = TypeVar("_Number", bound=Operators)


class WindowOp(TensorOp):
    strides = prop_def(IntsAttr)
    """Output position o and tap t read the input at ``o * stride + t * dilation - before``."""
    dilations = opt_prop_def(IntsAttr)
    before = prop_def(DimsAttr)
    after = prop_def(DimsAttr)
    """The padding at the end of each spatial axis, as ``before`` is that at the start."""
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @property
    def taps(self) -> tuple[int, ...]:
        """The window's size on each spatial axis."""
        raise NotImplementedError

    @property
    def tap_steps(self) -> tuple[int, ...]:
        return self.dilations.data if self.dilations else (1,) * len(self.strides.data)

    def positions(self, output: Sequence[Dim], tap: Sequence[Dim]) -> Dims:
        rule = zip(output, self.strides.data, tap, self.tap_steps, self.before.data)
        return tuple(o * stride + t * step - before for o, stride, t, step, before in rule)

    def spatial_shape(self, extents: Dims) -> Dims:
        lists = (self.taps, self.strides.data, self.tap_steps, self.before.data, self.after.data)
        require(
            extents and all(len(values) == len(extents) for values in lists),
            f"window, strides, dilations and padding must each cover {len(extents)} spatial axes",
        )
        require(
            min(itertools.chain(*lists[:3])) > 0, "window, strides and dilations must be positive"
        )
        shape = tuple(
            (extent + before + after - (taps - 1) * step - 1) // stride + 1
            for extent, taps, stride, step, before, after in zip(extents, *lists)
        )
        require(min(map(expr.upper, shape)) >= 0, "the window is larger than the padded input")
        return shape

    def windows(
        self, x: Array, fill: float, sizes: Sizes, before: Dims | None = None
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each tap, the input element that every output position reads through it."""
        outputs = self.shape_at(sizes)[2:]
        starts = concrete(self.before.data if before is None else before, sizes)
        reach = zip(outputs, self.strides.data, self.taps, self.tap_steps)
        spans = [max(o - 1, 0) * stride + (taps - 1) * step + 1 for o, stride, taps, step in reach]
        widths = [(max(b, 0), max(s - b - n, 0)) for b, s, n in zip(starts, spans, x.shape[2:])]
        padded = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
        for tap in np.ndindex(*self.taps):
            firsts = [t * step + max(-b, 0) for t, step, b in zip(tap, self.tap_steps, starts)]
            cuts = [slice(f, f + o * s, s) for f, o, s in zip(firsts, outputs, self.strides.data)]
            yield tap, padded[(..., *cuts)]


@irdl_op_definition
class ConvOp(WindowOp, ProductOp):
    """Convolution with weights ordered outputs, inputs per group, space. A bias is a separate map.

        %y = nn.conv %x, %w strides=[1, 1] before=[1, 1] after=[1, 1] : !nn.tensor<f32[1, 8, 5, 5]>

    ``spread`` sets the input's elements that far apart, with zeros between them, which is how a
    transposed convolution is written. In a product of bytes, ``fill`` takes the place of those
    zeros and of the padding's: it is the input's zero point.

    Two properties mark weights that are zeros only to suit a kernel, and take no part in a sum.
    With ``blocks``, each group is so many smaller ones along its diagonal. With ``phases``, the
    outputs are a row-major grid of that shape, with an axis for each spatial one, and along each
    axis the last ``short`` phases lack their first tap.
    """

    name = "nn.conv"
    input = operand_def(TensorType)
    weights = operand_def(TensorType)
    groups = opt_prop_def(IntAttr)
    spread = opt_prop_def(IntsAttr)
    fill = opt_prop_def(IntAttr)
    blocks = opt_prop_def(IntAttr)
    phases = opt_prop_def(IntsAttr)
    short = opt_prop_def(IntsAttr)

    @property
    def block_count(self) -> int:
        return self.blocks.data if self.blocks else 1

    def has_tap(self, output: Dim, tap: Sequence[Dim]) -> list[Dim]:
        """Conditions, none of them negative if an output channel has this tap."""
        if not (self.phases and self.short):
            return []
        grid = self.phases.data
        *phase, _ = expr.delinearise(output, (*grid, self.info.shape[1] // expr.product(grid)))
        return [t * n + n - 1 - p - s for t, n, p, s in zip(tap, grid, phase, self.short.data)]

    @property
    def padding_value(self) -> int:
        return self.fill.data if self.fill else 0

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(map(expr.upper, info(self.weights).shape[2:]))

    @property
    def group_count(self) -> int:
        return self.groups.data if self.groups else 1

    @property
    def input_steps(self) -> tuple[int, ...]:
        return self.spread.data if self.spread else (1,) * len(self.strides.data)

    def infer_shape(self) -> Dims:
        x, w = info(self.input).shape, info(self.weights).shape
        self.require_operand_types()
        if self.fill is not None:
            least, greatest = info(self.input).dtype.limits
            fits = self.multiplies_bytes and least <= self.fill.data <= greatest
            require(fits, "fill must be a value of the input's type, in a product of bytes")
        groups = self.group_count
        require(
            len(x) == len(w) > 2
            and all(isinstance(extent, int) for extent in w)
            and groups > 0
            and x[1] == w[1] * groups
            and w[0] % groups == 0,
            f"weights {list(w)} in {groups} group(s) do not fit an input of {list(x)}",
        )
        blocks, (grid, short) = self.block_count, (p and p.data for p in (self.phases, self.short))
        require(
            blocks > 0 and w[1] % blocks == 0 and w[0] % (groups * blocks) == 0,
            "blocks must divide the channels of a group",
        )
        require(
            (grid, short) == (None, None)
            or (
                (grid and short and len(grid) == len(short) == len(x) - 2 and min(grid) > 0)
                and w[0] % expr.product(grid) == 0
            ),
            "phases and short must cover the spatial axes, and phases divide the outputs",
        )
        steps = self.input_steps
        require(
            len(steps) == len(x) - 2 and min(steps) > 0,
            "strides and spread must cover the spatial axes",
        )
        extents = tuple((extent - 1) * step + 1 for extent, step in zip(x[2:], steps))
        return (x[0], w[0], *self.spatial_shape(extents))

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x, w = self.widened(operands)
        if self.spread:
            extents = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], self.input_steps)]
            spread = np.full((*x.shape[:2], *extents), self.padding_value, x.dtype)
            spread[(..., *(slice(None, None, step) for step in self.input_steps))] = x
            x = spread
        shape, groups = self.shape_at(sizes), self.group_count * self.block_count
        if (blocks := self.block_count) > 1:
            square = w.reshape(
                self.group_count, blocks, -1, blocks, w.shape[1] // blocks, *self.taps
            )
            w = np.einsum("gbob...->gbo...", square).reshape(len(w), -1, *self.taps)
        pixels = int(np.prod(shape[2:]))
        result = np.zeros((shape[0], groups, shape[1] // groups, pixels), x.dtype)
        for tap, window in self.windows(x, self.padding_value, sizes):
            matrices = np.ascontiguousarray(w[(..., *tap)]).reshape(groups, -1, w.shape[1])
            products = matrices @ window.reshape(shape[0], groups, w.shape[1], pixels)
            if self.phases:
                lacking = [min(map(expr.lower, self.has_tap(o, tap))) < 0 for o in range(shape[1])]
                products[:, np.reshape(lacking, (groups, -1))] = 0
            result += products
        return self.wrapped(result.reshape(shape))


@irdl_op_definition
class PoolOp(WindowOp):
    """Reduces each window of each channel. Padding never wins a maximum.

        %y = nn.pool %x strides=[2, 2] before=[0, 0] after=[0, 0] kind="max" window=[2, 2] : ...

    ``kind`` is ``max``, ``mean`` or ``l2`` (the root of the mean square) over the elements inside
    the input. In ``padded_mean`` and ``padded_l2`` the padding counts too. ``overhang`` is further
    room at the end that never counts, for rounding up. A mean of integers is rounded to the
    nearest, and a tie away from zero.
    """

    name = "nn.pool"
    input = operand_def(TensorType)
    kind = prop_def(TextAttr)
    window = prop_def(IntsAttr)
    overhang = opt_prop_def(DimsAttr)
    KEEPS_LAYOUT: ClassVar[bool] = True

    @property
    def taps(self) -> tuple[int, ...]:
        return self.window.data

    @property
    def function(self) -> str:
        return self.kind.data.removeprefix("padded_")

    @property
    def counts_padding(self) -> bool:
        return self.function != self.kind.data

    @property
    def total_type(self) -> DType:
        """What a window is combined in."""
        dtype = self.info.dtype
        if dtype.is_float or self.function == "max":
            return dtype.compute
        return dtypes.i32 if math.prod(self.taps) << dtype.bits < 2**31 else dtypes.i64

    @staticmethod
    def refusal(kind: str, dtype: DType) -> str | None:
        """Why this kind of pooling cannot be applied to such elements."""
        if kind not in _POOLINGS:
            return f"unknown kind of pooling {kind!r}; use {', '.join(_POOLINGS)}"
        if kind.endswith("l2") and not dtype.is_float:
            return f"l2 pooling needs floats, not {dtype}"
        if kind != "max" and dtype is dtypes.boolean:
            return "a mean needs numbers, not bool"
        return None

    def infer_shape(self) -> Dims:
        problem = self.refusal(self.kind.data, info(self.input).dtype)
        require(not problem, problem or "")
        shape = info(self.input).shape
        extents = shape[2:]
        if self.overhang:
            require(len(self.overhang.data) == len(extents), "overhang must cover the spatial axes")
            extents = tuple(n + extra for n, extra in zip(extents, self.overhang.data))
        return (*shape[:2], *self.spatial_shape(extents))

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        dtype = self.total_type
        x = operands[0].astype(dtype.numpy, copy=False)
        if self.kind.data == "max":
            lowest = -np.inf if dtype.is_float else dtype.limits[0]
            return np.max([window for _, window in self.windows(x, lowest, sizes)], axis=0)
        extents, before = x.shape[2:], None
        if self.counts_padding:
            pads = zip(extents, self.before.data, self.after.data)
            extents = concrete(tuple(n + b + a for n, b, a in pads), sizes)
            before = (0,) * len(extents)
        ones = np.ones((1, 1, *extents), x.dtype)
        counts = np.sum([window for _, window in self.windows(ones, 0, sizes, before)], axis=0)
        terms = x * x if self.function == "l2" else x
        total = np.sum([window for _, window in self.windows(terms, 0, sizes)], axis=0)
        if not dtype.is_float:
            return np.sign(total) * ((abs(total) + counts // 2) // np.maximum(counts, 1))
        return np.sqrt(total / counts) if self.function == "l2" else total / counts


def rounded_quotient(total: _Number, count: _Number) -> _Number:
    """Of signed integers: the nearest to ``total / count``, and at a tie the one away from zero."""
    return (total + (total < 0).select(-count, count) / 2) / count


def is_depthwise(op: object) -> bool:
    if not isinstance(op, ConvOp) or op.spread:
        return False
    return op.group_count == info(op.input).shape[1] == op.info.shape[1] != 1
