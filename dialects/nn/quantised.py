"""Linear quantisation. The graph stage turns these ops into integer products and ordinary maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...runtime import dtypes
from ...runtime.dtypes import Array
from ...runtime.expr import Dims
from ..attributes import TensorType, info
from ..plain_op import require
from .base import Sizes, TensorOp, broadcast_shapes


class AffineOp(TensorOp):
    """Operands have one rank, and a 1 stretches."""

    input = operand_def(TensorType)
    zero = operand_def(TensorType)
    scale = opt_operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    KEEPS_DTYPE: ClassVar[bool] = False

    def infer_shape(self) -> Dims:
        require(not self.scale or info(self.scale).dtype is dtypes.f32, "the scale must be f32")
        zero = info(self.zero).dtype
        require(zero in (dtypes.i32, dtypes.f32), "the zero point must be i32 or f32")
        return broadcast_shapes(*(info(operand).shape for operand in self.operands))

    def layout_operands(self) -> Sequence[SSAValue]:
        return [operand for operand in self.operands if info(operand).shape == self.info.shape]


@irdl_op_definition
class QuantiseOp(AffineOp):
    """``round(x / scale) + zero``, with ties to even, saturated to the result's type.

    %q = nn.quantise %x, %zero, %scale : !nn.tensor<u8[1, 8, 5, 5]>
    """

    name = "nn.quantise"

    def infer_shape(self) -> Dims:
        result = self.info.dtype
        require(
            info(self.input).dtype.compute is dtypes.f32
            and info(self.zero).dtype is dtypes.i32
            and result.kind in ("signed", "unsigned")
            and result.bits <= 16,
            "quantisation takes f32 to integers of at most 16 bits, with an i32 zero point",
        )
        return AffineOp.infer_shape(self)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x, zero, *scale = (operand.astype(np.float32) for operand in operands)
        with np.errstate(all="ignore"):
            steps = np.rint(x / scale[0] if scale else x)
            return np.clip(np.nan_to_num(steps) + zero, *self.info.dtype.limits).astype(np.int32)


@irdl_op_definition
class DequantiseOp(AffineOp):
    """``(q - zero) * scale``. The difference is taken in the zero point's type.

        %x = nn.dequantise %q, %zero, %scale : !nn.tensor<f32[1, 8, 5, 5]>

    Without a scale the result may be i32.
    """

    name = "nn.dequantise"

    def infer_shape(self) -> Dims:
        whole = self.info.dtype is info(self.zero).dtype and not self.scale
        require(whole or self.info.dtype.compute is dtypes.f32, "the result must compute in f32")
        return AffineOp.infer_shape(self)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        q, zero, *scale = operands
        with np.errstate(all="ignore"):
            steps = q.astype(zero.dtype) - zero
            return steps.astype(np.float32) * scale[0] if scale else steps
