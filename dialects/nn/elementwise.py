"""Constants, and the two ops that hold a scalar region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.ir import BlockArgument, OpResult, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, OpTrait, Pure

from ...runtime.dtypes import Array, DType
from ...runtime.expr import Dims
from .. import algebra
from ..attributes import BlobAttr, TensorInfo, TensorType, TextAttr, info
from ..plain_op import require
from ..scalar import INDEX, LoadOp, scalar_type
from ..weights import Blob
from .base import Sizes, TensorOp, broadcast_shapes


class ConstantData(OpTrait):
    """The result is packed at compile time, in whatever layout its users want."""


@irdl_op_definition
class ConstantOp(TensorOp):
    """Data that is known at compile time.

        %0 = nn.constant data=f32[2] [1.0, -inf] : !nn.tensor<f32[2]>

    The data is always logical. The result's type says how the device holds it.
    """

    name = "nn.constant"
    data = prop_def(BlobAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure(), ConstantData())

    @staticmethod
    def of(array: Array) -> ConstantOp:
        blob = Blob(array)
        return ConstantOp.make((), [TensorType(TensorInfo(blob.dtype, array.shape))], data=blob)

    @property
    def array(self) -> Array:
        return self.data.data.array

    def infer_shape(self) -> Dims:
        stored = self.data.data.dtype
        require(stored.compute is self.info.dtype.compute, f"the data is {stored}")
        return self.array.shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return self.array


def _verify_body(body: Region, arguments: Sequence[DType], result: DType, general: bool) -> None:
    wanted = tuple(scalar_type(dtype.compute) for dtype in arguments)
    require(body.block.arg_types == wanted, f"the body must take ({', '.join(map(str, wanted))})")
    last = body.block.last_op
    yielded = scalar_type(result.compute)
    require(last and tuple(last.operand_types) == (yielded,), f"the body must yield one {yielded}")
    algebra.verify_region(body, general)


@irdl_op_definition
class MapOp(TensorOp):
    """A scalar function of the operands' elements. Operands have one rank, and a 1 stretches.

    %z = nn.map %x, %bias (%a: f32, %b: f32) {
      %sum = arith.addf %a, %b : f32
      nn.yield %sum
    } : !nn.tensor<f32[8, 16]>
    """

    name = "nn.map"
    inputs = var_operand_def(TensorType)
    result = result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())
    KEEPS_DTYPE: ClassVar[bool] = False

    def infer_shape(self) -> Dims:
        require(self.inputs, "a map needs an operand")
        return broadcast_shapes(*(info(operand).shape for operand in self.inputs))

    def layout_operands(self) -> Sequence[SSAValue]:
        return [operand for operand in self.inputs if info(operand).shape == self.info.shape]

    def verify_(self) -> None:
        TensorOp.verify_(self)
        _verify_body(self.body, [info(x).dtype for x in self.inputs], self.info.dtype, False)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        numpy = algebra.NumpyAlgebra((), sizes)
        arguments = [numpy.convert(x, numpy.dtype(x).compute) for x in operands]
        (result,) = algebra.run_region(self.body, arguments, numpy)
        return np.broadcast_to(result, self.shape_at(sizes))

    def as_call(self) -> tuple[str, list[SSAValue | float]] | None:
        """The function and its arguments, if the body is one function of operands and numbers."""
        last = self.body.block.last_op
        result = last.operands[0] if last else None
        call = algebra.decode(result.op) if isinstance(result, OpResult) else None
        if call is None:
            return None
        arguments: list[SSAValue | float] = []
        for argument in call[1]:
            number = algebra.constant_of(argument.op) if isinstance(argument, OpResult) else None
            if isinstance(argument, BlockArgument):
                arguments.append(self.inputs[argument.index])
            elif number is not None:
                arguments.append(number)
            else:
                return None
        return call[0], arguments


@irdl_op_definition
class GenerateOp(TensorOp):
    """The general op: a scalar function of each index, which may loop and load at computed indices.

        %reversed = nn.generate %x kind="reverse" (%i: i32) {
          %last = arith.constant 7 : i32
          %j = arith.subi %last, %i : i32
          %element = nn.load %j tensor=0 : f32
          nn.yield %element
        } : !nn.tensor<f32[8]>

    ``kind`` only names it in reports. Gather, resize and pad are bodies of this op.
    """

    name = "nn.generate"
    inputs = var_operand_def(TensorType)
    kind = opt_prop_def(TextAttr)
    result = result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())
    KEEPS_DTYPE: ClassVar[bool] = False

    @property
    def kind_name(self) -> str:
        return self.kind.data if self.kind else "generate"

    @property
    def loads(self) -> list[LoadOp]:
        return [op for op in self.body.walk() if isinstance(op, LoadOp)]

    def infer_shape(self) -> Dims:
        return self.info.shape

    def operand_axis(self, operand: int, axis: int) -> int | None:
        """The axis of an operand that is indexed by the result's ``axis`` and nothing else."""
        position = self.body.block.args[axis]
        for load in self.loads:
            if load.tensor.data == operand and position in load.indices:
                return list(load.indices).index(position)
        return None

    def verify_(self) -> None:
        TensorOp.verify_(self)
        _verify_body(self.body, [INDEX] * self.info.rank, self.info.dtype, True)
        for load in self.loads:
            require(0 <= load.tensor.data < len(self.inputs), "a load names no operand")
            source = info(self.inputs[load.tensor.data])
            require(
                len(load.indices) == source.rank
                and load.result.type == scalar_type(source.dtype.compute),
                f"a load does not fit {source}",
            )

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        shape = self.shape_at(sizes)
        if 0 in shape:
            return np.empty(shape, self.info.dtype.numpy)
        indices = np.indices(shape, INDEX.numpy, sparse=True)
        (result,) = algebra.run_region(self.body, indices, algebra.NumpyAlgebra(operands, sizes))
        return np.broadcast_to(result, shape)
