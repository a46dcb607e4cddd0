"""Convolution of values that are one bit each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ...runtime import dtypes, expr
from ...runtime.dtypes import Array
from ...runtime.expr import Dims
from ..attributes import NumberAttr, TensorType, info
from ..plain_op import require
from .base import Sizes
from .windows import WindowOp

WORD_BITS = 32


@irdl_op_definition
class BinaryConvOp(WindowOp):
    """Convolution in which true stands for 1 and false for -1, and the padding is ``fill``.

        %y = nn.binary_conv %x, %w strides=[1, 1] before=[1, 1] after=[1, 1] fill=-1.0 : ...

    The input is bool. The weights are u32, ordered outputs, words, space: bit ``c % 32`` of word
    ``c // 32`` is the weight of channel ``c``.
    """

    name = "nn.binary_conv"
    input = operand_def(TensorType)
    weights = operand_def(TensorType)
    fill = prop_def(NumberAttr)
    KEEPS_DTYPE: ClassVar[bool] = False

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(map(expr.upper, info(self.weights).shape[2:]))

    def infer_shape(self) -> Dims:
        x, w = info(self.input), info(self.weights)
        require(
            (x.dtype, w.dtype, self.info.dtype.compute) == (dtypes.boolean, dtypes.u32, dtypes.f32),
            "the input must be bool and the weights u32, and the result must compute in f32",
        )
        require(
            x.rank == w.rank > 2
            and all(isinstance(extent, int) for extent in (x.shape[1], *w.shape))
            and w.shape[1] == expr.ceil_div(x.shape[1], WORD_BITS),
            f"words {list(w.shape)} do not fit an input of {list(x.shape)}",
        )
        return (x.shape[0], w.shape[0], *self.spatial_shape(x.shape[2:]))

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x = np.where(operands[0], 1.0, -1.0)
        channels: Array = np.arange(expr.upper(info(self.input).shape[1]))
        words = np.moveaxis(operands[1], 1, -1)[..., channels // WORD_BITS]
        signs = np.where(words >> channels % WORD_BITS & 1, 1.0, -1.0)
        result = np.zeros(self.shape_at(sizes))
        for tap, window in self.windows(x, self.fill.data, sizes):
            result += np.einsum("nc...,kc->nk...", window, signs[:, *tap])
        return result
