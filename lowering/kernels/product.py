"""Matmul and convolution as one problem: batches of ``rows x depth`` times ``depth x columns``.

A ``Product`` says where each element of the three matrices lies in the op's tensors. The tile
schedules and multiply primitives know nothing else about the op.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from ...dialects import nn
from ...dialects.attributes import TextAttr
from ...dialects.layout import Layout, Piece
from ...dialects.nn.base import broadcast_index
from ...dialects.nn.windows import is_depthwise
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .generator import Generator
from .values import below, inside

_FEW_CHANNELS = 8


class Product(ABC):
    batches: Dim
    rows: Dim
    columns: Dim
    depths: Dims
    """The axes that are summed over, with the one that is best contiguous last."""
    column_axis: int
    """The result's axis that columns run along."""
    lhs_depth_axis: int
    rhs_depth_axis: int
    rhs_column_axis: int
    is_planar = False
    """Whether the last of ``depths`` runs along the window, and so can meet the padding."""

    def __init__(self, op: nn.ProductOp) -> None:
        self.op, (self.lhs, self.rhs) = op, op.operands
        self.fill = op.padding_value
        """What the left operand counts as where the conditions of ``lhs_index`` fail."""
        self._starts: dict[int, Dim] = {}

    @staticmethod
    def of(op: nn.TensorOp | None, rounded: bool = False) -> Product:
        """With ``rounded``, the rows of a window over planes may grow to whole vectors."""
        assert isinstance(op, nn.ConvOp | nn.MatmulOp)
        if isinstance(op, nn.MatmulOp):
            return _Matmul(op)
        few = expr.upper(nn.info(op.weights).shape[1]) < _FEW_CHANNELS and op.group_count == 1
        return _PlanarConvolution(op, rounded) if few else _Convolution(op)

    def exists(self, depth: Sequence[Dim]) -> list[Dim]:
        """The conditions under which a position within ``depths`` is not only there to round up."""
        return []

    @property
    def taps(self) -> tuple[int, ...]:
        return self.op.taps if isinstance(self.op, nn.ConvOp) else ()

    @property
    def padding_share(self) -> float:
        """Of a convolution's taps that span channels, those that read zeros of the padding."""
        op = self.op
        if not isinstance(op, nn.ConvOp) or self.is_planar or op.spread or op.fill:
            return 0
        share = 1.0
        for axis, taps in enumerate(op.taps):
            size, count = (expr.upper(x.shape[2 + axis]) for x in (nn.info(op.input), op.info))
            stride, before = op.strides.data[axis], expr.upper(op.before.data[axis])
            starts = (tap * op.tap_steps[axis] - before for tap in range(taps))
            spans = (
                range(max(-(s // stride), 0), min(-((s - size) // stride), count)) for s in starts
            )
            share *= sum(map(len, spans)) / max(count * taps, 1)
        return 1 - share

    @property
    def depth(self) -> Dim:
        return expr.product(self.depths)

    @property
    def outer_depth_axis(self) -> int:
        """The first of ``depths`` that is not 1."""
        return next((axis for axis, extent in enumerate(self.depths) if extent != 1), 0)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batches, rows, columns and depth at their bounds, and at least 1."""
        b, m, n, k = (
            max(expr.upper(x), 1) for x in (self.batches, self.rows, self.columns, self.depth)
        )
        return b, m, n, k

    def section(self, count: int, number: Dim) -> Product:
        """One of so many equal parts of the depth."""
        part, axis = copy.copy(self), self.outer_depth_axis
        part.depths = tuple(n // count if i == axis else n for i, n in enumerate(self.depths))
        part._starts = {axis: number * part.depths[axis]}
        return part

    def lhs_index(self, batch: Dim, row: Dim, depth: Sequence[Dim]) -> tuple[Dims, list[Dim]]:
        """The index, and the conditions under which the element is not padding."""
        return self._lhs_index(batch, row, self._in_whole(depth))

    def rhs_index(self, batch: Dim, depth: Sequence[Dim], column: Dim) -> Dims:
        return self._rhs_index(batch, self._in_whole(depth), column)

    def _in_whole(self, depth: Sequence[Dim]) -> Dims:
        return tuple(n + self._starts.get(axis, 0) for axis, n in enumerate(depth))

    @abstractmethod
    def _lhs_index(self, batch: Dim, row: Dim, depth: Sequence[Dim]) -> tuple[Dims, list[Dim]]: ...

    @abstractmethod
    def _rhs_index(self, batch: Dim, depth: Sequence[Dim], column: Dim) -> Dims: ...

    @abstractmethod
    def result_index(self, batch: Dim, row: Dim, column: Dim) -> Dims: ...

    @abstractmethod
    def rhs_order(self) -> tuple[list[int], list[int]]:
        """The right operand's axes that count batches, and those that count depth."""

    def rhs_layout(
        self, innermost: Literal["depth", "columns"], panel: int | None = None
    ) -> Layout:
        batch, depth = self.rhs_order()
        columns = self.rhs_column_axis
        if panel:
            outer = Layout.ordered([*batch, columns, *depth])
            return Layout((*outer.pieces, Piece((columns,), panel)))
        inner = [columns, *depth] if innermost == "depth" else [*depth, columns]
        return Layout.ordered([*batch, *inner])


class _Convolution(Product):
    column_axis = lhs_depth_axis = rhs_depth_axis = 1
    rhs_column_axis = 0

    def __init__(self, op: nn.ConvOp) -> None:
        super().__init__(op)
        self._conv, shape = op, op.info.shape
        self._pixels = (shape[0], *shape[2:])
        self._channels = nn.info(op.weights).shape[1]
        self.batches, self.rows = op.group_count, expr.product(self._pixels)
        self.columns, self.depths = shape[1] // op.group_count, (*op.taps, self._channels)

    def _lhs_index(self, batch: Dim, row: Dim, depth: Sequence[Dim]) -> tuple[Dims, list[Dim]]:
        op = self._conv
        image, *pixel = expr.delinearise(row, self._pixels)
        index: list[Dim] = [image, batch * self._channels + depth[-1]]
        conditions: list[Dim] = []
        extents = nn.info(op.input).shape[2:]
        positions = op.positions(pixel, depth[:-1])
        for axis, (position, step, extent) in enumerate(zip(positions, op.input_steps, extents)):
            index.append(position // step)
            # Without padding, only rows past the end can leave the input.
            if op.before.data[axis] != 0 or op.after.data[axis] != 0 or step != 1:
                conditions += [*inside(position // step, extent), -(position % step)]
        return tuple(index), conditions

    def _rhs_index(self, batch: Dim, depth: Sequence[Dim], column: Dim) -> Dims:
        return (batch * self.columns + column, depth[-1], *depth[:-1])

    def result_index(self, batch: Dim, row: Dim, column: Dim) -> Dims:
        image, *pixel = expr.delinearise(row, self._pixels)
        return (image, batch * self.columns + column, *pixel)

    def rhs_order(self) -> tuple[list[int], list[int]]:
        return [], [*range(2, self.op.info.rank), 1]


class _PlanarConvolution(_Convolution):
    """For images as they come, a plane for each colour: vectors run along the window's rows."""

    is_planar = True

    def __init__(self, op: nn.ConvOp, rounded: bool) -> None:
        super().__init__(op)
        *taps, last = op.taps
        self._rounded = rounded and last > 4 and last % 8 != 0
        self.depths = (self._channels, *taps, last + -last % 8 * self._rounded)
        self.lhs_depth_axis = self.rhs_depth_axis = op.info.rank - 1

    def exists(self, depth: Sequence[Dim]) -> list[Dim]:
        return [below(depth[-1], self.taps[-1])]

    def _lhs_index(self, batch: Dim, row: Dim, depth: Sequence[Dim]) -> tuple[Dims, list[Dim]]:
        return super()._lhs_index(batch, row, (*depth[1:], depth[0]))

    def _rhs_index(self, batch: Dim, depth: Sequence[Dim], column: Dim) -> Dims:
        return (column, *depth)

    def rhs_order(self) -> tuple[list[int], list[int]]:
        return [], list(range(1, self.op.info.rank))

    def rhs_layout(
        self, innermost: Literal["depth", "columns"], panel: int | None = None
    ) -> Layout:
        layout = super().rhs_layout(innermost, panel)
        blocked = self._rounded and innermost == "depth"
        return Layout((*layout.pieces, Piece((self.rhs_depth_axis,), 8))) if blocked else layout


class _Matmul(Product):
    """Leading axes over which the right operand is stretched count as rows."""

    def __init__(self, op: nn.MatmulOp) -> None:
        super().__init__(op)
        self._shape, rank = op.info.shape, op.info.rank
        self._batch_axes = [d for d in range(rank - 2) if nn.info(op.rhs).shape[d] != 1]
        self._row_axes = [d for d in range(rank - 1) if d not in self._batch_axes]
        self.batches = expr.product(self._shape[d] for d in self._batch_axes)
        self.rows = expr.product(self._shape[d] for d in self._row_axes)
        self.columns, self.depths = self._shape[-1], nn.info(op.lhs).shape[-1:]
        self.column_axis = self.lhs_depth_axis = self.rhs_column_axis = rank - 1
        self.rhs_depth_axis = rank - 2

    def _lhs_index(self, batch: Dim, row: Dim, depth: Sequence[Dim]) -> tuple[Dims, list[Dim]]:
        return broadcast_index(self.result_index(batch, row, depth[0]), nn.info(self.lhs).shape), []

    def _rhs_index(self, batch: Dim, depth: Sequence[Dim], column: Dim) -> Dims:
        return (*self.result_index(batch, 0, 0)[:-2], depth[0], column)

    def result_index(self, batch: Dim, row: Dim, column: Dim) -> Dims:
        index: dict[int, Dim] = {}
        for position, axes in ((batch, self._batch_axes), (row, self._row_axes)):
            index |= zip(axes, expr.delinearise(position, [self._shape[d] for d in axes]))
        return (*(index[d] for d in range(len(index))), column)

    def rhs_order(self) -> tuple[list[int], list[int]]:
        return list(range(self.rhs_depth_axis)), [self.rhs_depth_axis]


def tensor_core_type(group: nn.Group, target: Target) -> DType | None:
    """The 16-bit type in which the target's matrix units may multiply the anchor's operands."""
    return None if group.anchor is None or target.sm < 80 else narrow_type(group.anchor)


def narrow_type(anchor: nn.TensorOp) -> DType | None:
    """The 16-bit float that an op's operands have, or may be rounded to."""
    allowed = anchor.attributes.get("nn.precision")
    if isinstance(allowed, TextAttr) and anchor.info.dtype.compute is dtypes.f32:
        return dtypes.dtype_of(allowed.data)
    # The fourth operand of an attention is added, not multiplied.
    kinds = {nn.info(operand).dtype for operand in anchor.operands[:3]}
    return kinds.pop() if kinds in ({dtypes.f16}, {dtypes.bf16}) else None


class Contraction(Generator, ABC):
    """What the implementations of matmul and convolution share."""

    rhs_innermost: Literal["depth", "columns"] = "columns"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.ConvOp | nn.MatmulOp) and not is_depthwise(group.anchor)

    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return [Layout.with_innermost(group.output.rank, Product.of(group.anchor).column_axis)]

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        product = Product.of(group.anchor, target.is_gpu)
        lhs = Layout.with_innermost(result.rank, product.lhs_depth_axis)
        return [lhs, product.rhs_layout(self.rhs_innermost)]

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return Product.of(group.anchor).column_axis

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        product = Product.of(group.anchor)
        if operand == 1:
            by_depth = self.rhs_innermost == "depth"
            return product.rhs_depth_axis if by_depth else product.rhs_column_axis, 1
        if product.is_planar or expr.upper(product.depths[-1]) < 4:
            # Too few channels for a vector, so that no layout is much better than another.
            return None, 1
        batches, rows, _, depth = product.sizes
        reads = batches * rows * depth / max(nn.info(product.lhs).elements, 1)
        return product.lhs_depth_axis, max(reads, 1)
