"""Ops that sum or compare along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...runtime import expr
from ...runtime.dtypes import Array, DType
from ...runtime.expr import Dim, Dims
from ...runtime.sizes import longest
from ..attributes import IntAttr, IntsAttr, NumberAttr, TensorType, TextAttr, info
from ..functions import FUNCTIONS
from ..plain_op import require
from .base import (
    ProductOp,
    Sizes,
    TensorOp,
    broadcast_shapes,
    require_axes,
    require_one_compute_type,
)

REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}
"""The scalar function that each kind of reduction combines with."""


def identity_of(function: str, dtype: DType) -> float:
    """The value that leaves the other argument of a combining function unchanged."""
    least, greatest = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    return {"add": 0, "mul": 1, "max": least, "min": greatest}[function]


def _softmax(x: Array, axes: tuple[int, ...]) -> Array:
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axes, keepdims=True)


class AxesOp(TensorOp):
    """Works on the rows that ``axes`` span."""

    input = operand_def(TensorType)
    axes = prop_def(IntsAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    KEEPS_LAYOUT: ClassVar[bool] = True

    def infer_shape(self) -> Dims:
        require(info(self.input).dtype.is_float, "the operand must be a float")
        return self.operand_shape()

    def operand_shape(self) -> Dims:
        require_axes(self.axes.data, info(self.input).rank)
        return info(self.input).shape

    def widened(self, x: Array) -> Array:
        return x.astype(np.float64) if self.info.dtype.is_float else x


class RunsOp(AxesOp):
    """With ``run=n``, the first of the axes is cut into runs of n, and each is taken by itself."""

    run = opt_prop_def(IntAttr)
    KEEPS_LAYOUT: ClassVar[bool] = False

    @property
    def axis(self) -> int:
        return self.axes.data[0]

    @property
    def run_count(self) -> Dim:
        return expr.ceil_div(info(self.input).shape[self.axis], self.run.data) if self.run else 1

    @property
    def longest_run(self) -> int:
        return self.run.data if self.run else longest(info(self.input).shape[self.axis])

    def operand_shape(self) -> Dims:
        require(not self.run or (self.run.data > 0 and self.axes.data), "a run must hold elements")
        return AxesOp.operand_shape(self)

    def runs(self, x: Array) -> list[Array]:
        if not self.run:
            return [x]
        return np.split(x, range(self.run.data, x.shape[self.axis], self.run.data), self.axis)


@irdl_op_definition
class ReduceOp(RunsOp):
    """``sum``, ``mean``, ``prod``, ``max`` or ``min``. The axes stay, with one element a run.

    %y = nn.reduce %x kind="mean" axes=[2, 3] : !nn.tensor<f32[1, 8, 1, 1]>
    """

    name = "nn.reduce"
    kind = prop_def(TextAttr)

    def infer_shape(self) -> Dims:
        require(self.kind.data in REDUCTIONS, f"unknown reduction {self.kind.data!r}")
        require(not self.run or self.kind.data != "mean", "a mean has no runs")
        shape = [1 if axis in self.axes.data else n for axis, n in enumerate(self.operand_shape())]
        if self.run:
            shape[self.axis] = self.run_count
        return tuple(shape)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x = self.widened(operands[0])
        if not self.run:
            return self._reduced(x)
        totals = np.concatenate([self._reduced(run) for run in self.runs(x)], self.axis)
        return totals if x.shape[self.axis] else np.delete(totals, 0, self.axis)

    def _reduced(self, x: Array) -> Array:
        function = REDUCTIONS[self.kind.data]
        combine: dict[str, Any] = {
            "add": np.add,
            "mul": np.multiply,
            "max": np.maximum,
            "min": np.minimum,
        }
        if x.dtype == object:
            extremes = {"max": expr.maximum, "min": expr.minimum}
            combine |= {key: np.frompyfunc(f, 2, 1, identity=None) for key, f in extremes.items()}
        initial = identity_of(function, self.info.dtype)
        with np.errstate(all="ignore"):
            result = combine[function].reduce(x, self.axes.data, keepdims=True, initial=initial)
            if self.kind.data == "mean":
                count = np.prod([x.shape[axis] for axis in self.axes.data])
                return FUNCTIONS["div"].numpy(result, np.array(count).astype(result.dtype))
        return result


@irdl_op_definition
class SoftmaxOp(AxesOp):
    """``%y = nn.softmax %x axes=[1] : !nn.tensor<f32[2, 10]>``. A row of only -inf gives NaN."""

    name = "nn.softmax"

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        return _softmax(self.widened(operands[0]), self.axes.data)


@irdl_op_definition
class NormOp(AxesOp):
    """``(x - mean) / sqrt(variance + epsilon)``. With ``centre=0`` the mean is taken as zero.

    %y = nn.norm %x epsilon=1.0e-05 centre=1 axes=[2] : !nn.tensor<f32[1, 7, 64]>
    """

    name = "nn.norm"
    epsilon = prop_def(NumberAttr)
    centre = prop_def(IntAttr)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x = self.widened(operands[0])
        if x.size == 0:
            return x
        with np.errstate(all="ignore"):
            if self.centre.data:
                x = x - x.mean(self.axes.data, keepdims=True)
            return x / np.sqrt((x * x).mean(self.axes.data, keepdims=True) + self.epsilon.data)


def _product_shape(a: Dims, b: Dims) -> Dims:
    require(
        len(a) == len(b) >= 2 and a[-1] == b[-2],
        f"cannot multiply matrices of {list(a)} and {list(b)}",
    )
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


@irdl_op_definition
class MatmulOp(ProductOp):
    """Multiplies the last two axes. The others broadcast.

    %c = nn.matmul %a, %b : !nn.tensor<f32[2, 7, 16]>
    """

    name = "nn.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def infer_shape(self) -> Dims:
        self.require_operand_types()
        require(self.info.dtype.kind != "bool", "cannot multiply matrices of bool")
        return _product_shape(info(self.lhs).shape, info(self.rhs).shape)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        a, b = self.widened(operands)
        with np.errstate(all="ignore"):
            return self.wrapped(a @ b)


@irdl_op_definition
class AttentionOp(TensorOp):
    """``softmax(scale * query @ transpose(key) + bias) @ value``, over the last two axes.

        %y = nn.attention %q, %k, %v, %bias scale=0.125 : !nn.tensor<f32[1, 12, 197, 64]>

    With ``guarded=1``, a row whose weights are NaN, as when all of it is masked, has zero weights.
    """

    name = "nn.attention"
    query = operand_def(TensorType)
    key = operand_def(TensorType)
    values = operand_def(TensorType)
    bias = opt_operand_def(TensorType)
    scale = prop_def(NumberAttr)
    guarded = opt_prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def infer_shape(self) -> Dims:
        require_one_compute_type(self.operands)
        require(self.info.dtype.is_float, "the operands must be floats")
        key = info(self.key).shape
        scores = _product_shape(info(self.query).shape, (*key[:-2], *key[:-3:-1]))
        if self.bias is not None:
            fitted = broadcast_shapes(scores, info(self.bias).shape)
            require(fitted == scores, f"the bias must stretch to {list(scores)}")
        return _product_shape(scores, info(self.values).shape)

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        query, key, values, *bias = (x.astype(self.info.dtype.compute.numpy) for x in operands)
        scores = query @ key.swapaxes(-1, -2) * self.scale.data + sum(bias)
        weights = _softmax(scores, (-1,))
        return (np.where(np.isnan(weights), 0, weights) if self.guarded else weights) @ values
