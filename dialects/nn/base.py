"""What all tensor ops of the nn dialect share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.ir import Region, SSAValue
from xdsl.irdl import opt_prop_def
from xdsl.rewriter import Rewriter

from ...runtime import dtypes, expr
from ...runtime.dtypes import Array, DType
from ...runtime.expr import Dims
from ..algebra import UndecidedError
from ..attributes import IntAttr, TensorInfo, TensorType, info
from ..layout import Layout
from ..plain_op import PlainOp, require

Sizes = Mapping[str, int]
"""The value of each symbol."""


class TensorOp(PlainOp):
    """An op with one tensor result, its shape rule and its NumPy meaning."""

    KEEPS_LAYOUT: ClassVar[bool] = False
    """Whether the result lies in memory as the operands in ``layout_operands`` do."""
    KEEPS_DTYPE: ClassVar[bool] = True
    """Whether the first operand and the result have the same compute type."""

    @classmethod
    def infer(
        cls,
        operands: Sequence[SSAValue],
        *,
        shape: Dims = (),
        dtype: DType | None = None,
        regions: Iterable[Region] = (),
        **properties: object,
    ) -> Self:
        """Build the op, with ``shape`` where the operands and properties do not decide it."""
        declared = TensorInfo(dtype or info(operands[0]).dtype, shape)
        op = cls.make(operands, [TensorType(declared)], regions, **properties)
        if (inferred := op.infer_shape()) != shape:
            retype(op.value, declared.with_shape(inferred))
        return op

    @property
    def value(self) -> SSAValue:
        return self.results[0]

    @property
    def info(self) -> TensorInfo:
        return info(self.results[0])

    @property
    def kind_name(self) -> str:
        """What reports call this op."""
        return self.name.removeprefix("nn.")

    def infer_shape(self) -> Dims:
        """The result's shape. Raises VerifyException if the operands and properties do not fit."""
        raise NotImplementedError

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        """The result, in the compute type or wider."""
        raise NotImplementedError

    def layout_operands(self) -> Sequence[SSAValue]:
        return self.operands[:1] if self.KEEPS_LAYOUT else ()

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return concrete(self.info.shape, sizes)

    def verify_(self) -> None:
        result, shape = self.info, self.infer_shape()
        require(shape == result.shape, f"the result's shape must be {list(shape)}")
        if self.KEEPS_DTYPE and self.operands:
            wanted = info(self.operands[0]).dtype.compute
            require(result.dtype.compute is wanted, f"the result must compute in {wanted}")
        for operand in map(info, self.layout_operands()):
            require(
                operand.layout is None
                or result.layout is None
                or operand.layout.same_memory(result.layout, operand.shape),
                f"the layout changes from {operand.layout} to {result.layout} without a reorder",
            )


def concrete(dims: Dims, sizes: Sizes) -> tuple[int, ...]:
    values = tuple(expr.substitute(dim, sizes) for dim in dims)
    numbers = tuple(value for value in values if isinstance(value, int))
    if len(numbers) != len(values):
        raise UndecidedError
    return numbers


def retype(value: SSAValue, new: TensorInfo) -> SSAValue:
    return (
        value
        if info(value) == new
        else Rewriter.replace_value_with_new_type(value, TensorType(new))
    )


def relayout(value: SSAValue, layout: Layout | None) -> SSAValue:
    return retype(value, info(value).with_layout(layout))


class ProductOp(TensorOp):
    """Sums products of two operands. Integers of 8 bits, of either sign, may be summed in i32.

    ``rectified=1`` says that the first operand's zero point is 0, as after a ReLU, so that most of
    its bytes are likely to be small. That only guides the choice of a kernel. ``halved=1`` promises
    that the second operand lies within -64 and 64, as where a quantiser reduced its range.
    """

    rectified = opt_prop_def(IntAttr)
    halved = opt_prop_def(IntAttr)
    KEEPS_DTYPE: ClassVar[bool] = False

    @property
    def multiplies_bytes(self) -> bool:
        kinds = {info(operand).dtype for operand in self.operands}
        return self.info.dtype is dtypes.i32 and kinds <= {dtypes.u8, dtypes.i8}

    @property
    def padding_value(self) -> int:
        """What the first operand counts as outside its bounds."""
        return 0

    def require_operand_types(self) -> None:
        if not self.multiplies_bytes:
            require_one_compute_type(self.operands)
            wanted = info(self.operands[0]).dtype.compute
            require(self.info.dtype.compute is wanted, f"the result must compute in {wanted}")

    def widened(self, operands: Sequence[Array]) -> list[Array]:
        """Bytes are summed exactly, and much faster, as doubles."""
        wide = dtypes.f64 if self.multiplies_bytes else self.info.dtype.compute
        return [operand.astype(wide.numpy, copy=False) for operand in operands]

    def wrapped(self, sums: Array) -> Array:
        return sums.astype(dtypes.i64.numpy) if self.multiplies_bytes else sums


def require_axes(axes: Sequence[int], rank: int) -> None:
    valid = all(0 <= axis < rank for axis in axes) and len(set(axes)) == len(axes)
    require(valid, f"{list(axes)} are not distinct axes of a tensor of rank {rank}")


def require_one_compute_type(values: Sequence[SSAValue]) -> None:
    kinds = {info(value).dtype.compute.name for value in values}
    require(len(kinds) == 1, f"the operands mix {' and '.join(sorted(kinds))}")


def broadcast_shapes(*shapes: Dims) -> Dims:
    """The common shape of shapes of one rank, in which a 1 stretches."""
    message = f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast"
    require(len(set(map(len, shapes))) == 1, message)
    result: list[expr.Dim] = []
    for extents in zip(*shapes):
        wide = set(extents) - {1}
        require(len(wide) <= 1, message)
        result.append(wide.pop() if wide else 1)
    return tuple(result)


def broadcast_index(index: Dims, shape: Dims) -> Dims:
    """The element of a tensor of ``shape`` that stretches to ``index``."""
    return tuple(0 if extent == 1 else position for position, extent in zip(index, shape))
