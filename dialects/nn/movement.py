"""Ops that only move data. Most of them become views and move none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import Array
from ...runtime.expr import Dim, Dims
from ..attributes import DimsAttr, IntAttr, IntsAttr, TensorInfo, TensorType, TextAttr, info
from ..functions import FUNCTIONS
from ..layout import Layout, reshape_runs
from ..plain_op import require
from .base import (
    Sizes,
    TensorOp,
    broadcast_index,
    broadcast_shapes,
    concrete,
    require_axes,
    require_one_compute_type,
)


class ViewOp(TensorOp):
    """Each element of the result is an element of the operand, and can stay where it is."""

    input = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @property
    def source(self) -> TensorInfo:
        return info(self.input)

    def source_index(self, index: Dims) -> Dims:
        """Where in the operand an element of the result comes from."""
        raise NotImplementedError

    def result_layout(self, source: Layout) -> Layout | None:
        """The result's layout if the operand has ``source``; None if no layout describes it."""
        return source

    def source_layout(self, result: Layout) -> Layout | None:
        return result

    def fits(self, source: Layout, result: Layout) -> bool:
        """Whether the op is a view under these layouts."""
        forward, backward = self.result_layout(source), self.source_layout(result)
        return bool(forward and forward.same_memory(result, self.info.shape)) or bool(
            backward and backward.same_memory(source, self.source.shape)
        )

    def verify_(self) -> None:
        TensorOp.verify_(self)
        source, result = self.source, self.info
        require(source.dtype is result.dtype, f"a view of {source.dtype} cannot be {result.dtype}")
        require(
            not (source.layout and result.layout) or self.fits(source.layout, result.layout),
            f"the layout changes from {source.layout} to {result.layout} without a reorder",
        )


class BijectiveOp(ViewOp):
    """A view that shows each element of its operand exactly once."""

    def result_index(self, index: Dims) -> Dims:
        """The inverse of ``source_index``."""
        raise NotImplementedError


@irdl_op_definition
class TransposeOp(BijectiveOp):
    """Axis i of the result is axis ``permutation[i]`` of the operand.

    %y = nn.transpose %x permutation=[0, 2, 1] : !nn.tensor<f32[1, 8, 4]>
    """

    name = "nn.transpose"
    permutation = prop_def(IntsAttr)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.permutation.data.index, range(len(self.permutation.data))))

    def infer_shape(self) -> Dims:
        order = self.permutation.data
        require(
            sorted(order) == list(range(self.source.rank)),
            f"{list(order)} is not a permutation of {self.source.rank} axes",
        )
        return self.result_index(self.source.shape)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return operands[0].transpose(self.permutation.data)

    def source_index(self, index: Dims) -> Dims:
        return tuple(index[axis] for axis in self.inverse)

    def result_index(self, index: Dims) -> Dims:
        return tuple(index[axis] for axis in self.permutation.data)

    def result_layout(self, source: Layout) -> Layout:
        return source.transposed(self.permutation.data)

    def source_layout(self, result: Layout) -> Layout:
        return result.transposed(self.inverse)


def _reshape_index(index: Dims, old: Dims, new: Dims) -> Dims:
    result: list[Dim] = [0] * len(new)
    for sources, targets in reshape_runs(old, new):
        position = expr.linearise([index[d] for d in sources], [old[d] for d in sources])
        for dim, part in zip(targets, expr.delinearise(position, [new[d] for d in targets])):
            result[dim] = part
    return tuple(result)


@irdl_op_definition
class ReshapeOp(BijectiveOp):
    """The same elements in row-major order: ``%y = nn.reshape %x : !nn.tensor<f32[4, 6]>``."""

    name = "nn.reshape"

    def infer_shape(self) -> Dims:
        old, new = self.source.shape, self.info.shape
        require(
            expr.product(old) == expr.product(new), f"cannot reshape {list(old)} to {list(new)}"
        )
        return new

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return operands[0].reshape(self.shape_at(sizes))

    def source_index(self, index: Dims) -> Dims:
        return _reshape_index(index, self.info.shape, self.source.shape)

    def result_index(self, index: Dims) -> Dims:
        return _reshape_index(index, self.source.shape, self.info.shape)

    def result_layout(self, source: Layout) -> Layout | None:
        return source.reshaped(self.source.shape, self.info.shape)

    def source_layout(self, result: Layout) -> Layout | None:
        return result.reshaped(self.info.shape, self.source.shape)


@irdl_op_definition
class PinOp(BijectiveOp):
    """Holds a value in the layout of the result's type, through every pass.

    %y = nn.pin %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    """

    name = "nn.pin"

    def infer_shape(self) -> Dims:
        return self.source.shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return operands[0]

    def source_index(self, index: Dims) -> Dims:
        return index

    def result_index(self, index: Dims) -> Dims:
        return index


@irdl_op_definition
class SliceOp(ViewOp):
    """Element i along an axis is element ``start + i * step`` of the operand.

    %y = nn.slice %x starts=[0, 4] steps=[1, 2] : !nn.tensor<f32[8, 3]>
    """

    name = "nn.slice"
    starts = prop_def(DimsAttr)
    steps = prop_def(IntsAttr)

    def infer_shape(self) -> Dims:
        shape = self.info.shape
        ranks = {len(self.starts.data), len(self.steps.data), len(shape), self.source.rank}
        require(len(ranks) == 1 and 0 not in self.steps.data, "each axis needs a start and a step")
        if 0 not in shape:
            for corner in (self.starts.data, self.source_index(tuple(n - 1 for n in shape))):
                require(
                    all(
                        expr.upper(i) >= 0 and expr.lower(i - n) < 0
                        for i, n in zip(corner, self.source.shape)
                    ),
                    f"the slice leaves {list(self.source.shape)}",
                )
        return shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        starts = concrete(self.starts.data, sizes)
        strided = operands[0][(*map(slice, starts, [None] * len(starts), self.steps.data), ...)]
        return strided[(*map(slice, self.shape_at(sizes)), ...)]

    def source_index(self, index: Dims) -> Dims:
        return tuple(a + i * s for a, i, s in zip(self.starts.data, index, self.steps.data))


@irdl_op_definition
class BroadcastOp(ViewOp):
    """Stretches dimensions of 1: ``%y = nn.broadcast %x : !nn.tensor<f32[8, 16]>``."""

    name = "nn.broadcast"

    def infer_shape(self) -> Dims:
        return broadcast_shapes(self.source.shape, self.info.shape)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return np.broadcast_to(operands[0], self.shape_at(sizes))

    def source_index(self, index: Dims) -> Dims:
        return broadcast_index(index, self.source.shape)


@irdl_op_definition
class ReorderOp(TensorOp):
    """A copy, and the only op that changes a layout for its own sake. It may also change how floats
    are stored. ``reason`` says why it is still there.

        %y = nn.reorder %x : !nn.tensor<f32[1, 3, 8, 8], nhwc>
    """

    name = "nn.reorder"
    input = operand_def(TensorType)
    reason = opt_prop_def(TextAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    REMARKS: ClassVar[tuple[str, ...]] = ("reason",)

    def infer_shape(self) -> Dims:
        return info(self.input).shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return operands[0]


@irdl_op_definition
class ConcatOp(TensorOp):
    """Joins tensors along an axis: ``%z = nn.concat %x, %y axis=1 : !nn.tensor<f32[2, 7]>``."""

    name = "nn.concat"
    inputs = var_operand_def(TensorType)
    axis = prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @property
    def offsets(self) -> Dims:
        """Where each operand starts along the axis."""
        offsets: list[Dim] = [0]
        for operand in self.inputs[:-1]:
            offsets.append(offsets[-1] + info(operand).shape[self.axis.data])
        return tuple(offsets)

    def infer_shape(self) -> Dims:
        shapes, axis = [info(operand).shape for operand in self.inputs], self.axis.data
        require_one_compute_type(self.inputs)
        require_axes([axis], min(map(len, shapes)))
        require(
            len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1,
            f"cannot join {', '.join(str(list(shape)) for shape in shapes)} along axis {axis}",
        )
        joined = expr.total(shape[axis] for shape in shapes)
        return (*shapes[0][:axis], joined, *shapes[0][axis + 1 :])

    def layout_operands(self) -> Sequence[SSAValue]:
        return self.inputs

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return np.concatenate(operands, self.axis.data)


@irdl_op_definition
class ScatterOp(TensorOp):
    """A copy of ``data`` in which each update goes to its own index, with the position along
    ``axis`` taken from ``indices``. Negative positions count from the end.

        %y = nn.scatter %data, %indices, %updates axis=1 : !nn.tensor<f32[2, 9]>

    Updates apply in order. Each replaces the element, or joins it through ``combine``, which is
    add, mul, max or min. ``distinct=1`` promises that no two of them meet.
    """

    name = "nn.scatter"
    data = operand_def(TensorType)
    indices = operand_def(TensorType)
    updates = operand_def(TensorType)
    axis = prop_def(IntAttr)
    combine = opt_prop_def(TextAttr)
    distinct = opt_prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @property
    def function(self) -> str | None:
        return self.combine.data if self.combine else None

    def infer_shape(self) -> Dims:
        data, indices, updates = map(info, self.operands)
        require_axes([self.axis.data], data.rank)
        require_one_compute_type([self.data, self.updates])
        known = self.function in (None, "add", "mul", "max", "min")
        require(known, f"{self.function!r} is not a way to combine updates")
        require(indices.dtype.kind == "signed", "indices must be signed integers")
        require(
            indices.shape == updates.shape
            and indices.rank == data.rank
            and all(
                axis == self.axis.data or expr.upper(few - many) <= 0
                for axis, (few, many) in enumerate(zip(indices.shape, data.shape))
            ),
            "indices and updates must have one shape, which fits inside the data",
        )
        return data.shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        data, indices, updates = operands
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis.data] = indices
        result = data.astype(self.info.dtype.compute.numpy) if self.function else data.copy()
        try:
            if self.function:
                ufunc: Any = FUNCTIONS[self.function].numpy
                with np.errstate(all="ignore"):
                    ufunc.at(result, tuple(places), updates.astype(result.dtype))
            else:
                # NumPy assigns in the order of memory.
                dense = map(np.ravel, np.broadcast_arrays(*places))
                result[tuple(dense)] = updates.ravel()
        except IndexError:
            raise Error("an index is out of range") from None
        return result
