"""Linear quantisation, and the operators that compute on quantised integers."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ..operators.casts import saturating_cast
from .node import Node, converts
from .reading import element_type
from .windows import window_options


def _stretched(b: Builder, node: Node, values: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast over the first input."""
    x, block = node[0], node.get("block_size")
    if expr.product(values.shape) == 1:
        return b.reshape(values, ())
    axis = node.axis()
    if not block:
        return b.along(values, axis, x.rank)
    return b.gather(values, b.arange(x.shape[axis], dtypes.i32) / block, axis)


def _zero_point(b: Builder, node: Node) -> Tensor | None:
    return None if node.optional(2) is None else _stretched(b, node, node[2])


def _chosen_type(node: Node, attribute: str, default: DType) -> DType:
    return element_type(node.get(attribute)) if node.get(attribute) else default


def _quantise(b: Builder, steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    def body(value: Scalar, offset: Scalar) -> Scalar:
        least, greatest = dtype.limits
        return (value.apply("round") + offset.to(value.dtype)).max(least).min(greatest).to(dtype)

    return b.map(body, steps, 0 if zero is None else zero, dtype=dtype)


def _centred(b: Builder, x: Tensor, zero: Tensor | None) -> Tensor:
    x = b.convert(x, dtypes.f32 if x.dtype.is_float else dtypes.i32)
    return x if zero is None else x - b.convert(zero, x.dtype)


@converts("QuantizeLinear")
def quantise(b: Builder, node: Node) -> Tensor:
    scale, zero = _stretched(b, node, node[1]), _zero_point(b, node)
    dtype = _chosen_type(node, "output_dtype", dtypes.u8 if zero is None else zero.dtype)
    precision = _chosen_type(node, "precision", scale.dtype if scale.dtype.is_float else dtypes.f32)
    precision = dtypes.f32 if precision.is_small else precision
    steps = b.convert(node[0], precision) / b.convert(scale, precision)
    if not dtype.is_float:
        return _quantise(b, steps, zero, dtype)
    steps = steps if zero is None else steps + b.convert(zero, precision)
    return saturating_cast(b, steps, dtype) if node.get("saturate", 1) else b.cast(steps, dtype)


@converts("DequantizeLinear")
def dequantise(b: Builder, node: Node) -> Tensor:
    scale = _stretched(b, node, node[1])
    steps = b.cast(_centred(b, node[0], _zero_point(b, node)), dtypes.f32)
    return b.convert(steps * scale, _chosen_type(node, "output_dtype", scale.dtype))


def _per_row(b: Builder, values: Tensor) -> Tensor:
    return b.along(values, 0, 2) if values.rank == 1 and values.shape != (1,) else values


def _integer_matmul(b: Builder, node: Node, w: int, zeros: tuple[int, int]) -> Tensor:
    zero = node.optional(zeros[0])
    left = _centred(b, node[0], None if zero is None else _per_row(b, zero))
    return left @ _centred(b, node[w], node.optional(zeros[1]))


def _integer_conv(b: Builder, node: Node, w: int, zeros: tuple[int, int]) -> Tensor:
    weights, zero = node[w], node.optional(zeros[1])
    weights = _centred(b, weights, None if zero is None else b.along(zero, 0, weights.rank))
    x, options = (
        _centred(b, node[0], node.optional(zeros[0])),
        window_options(node, weights.shape[2:]),
    )
    return b.conv(x, weights, node.optional(8), groups=node.get("group"), **options)


@converts("MatMulInteger")
def matmul_integer(b: Builder, node: Node) -> Tensor:
    return _integer_matmul(b, node, 1, (2, 3))


@converts("ConvInteger")
def conv_integer(b: Builder, node: Node) -> Tensor:
    return _integer_conv(b, node, 1, (2, 3))


@converts("QLinearMatMul", "QLinearConv")
def quantised_product(b: Builder, node: Node) -> Tensor:
    left, right, result = (b.convert(node[position], dtypes.f32) for position in (1, 4, 6))
    if node.kind == "QLinearConv":
        sums = _integer_conv(b, node, 3, (2, 5))
        right = b.per_channel(right, sums)
    else:
        sums = _integer_matmul(b, node, 3, (2, 5))
        left = _per_row(b, left)
    steps = b.cast(sums, dtypes.f32) * (left * right / result)
    return _quantise(b, steps, node[7], node[7].dtype)
