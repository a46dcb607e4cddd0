"""Linear quantisation, and the operators that compute on quantised integers.

Those are written as their definitions read: dequantise, compute, quantise. The graph stage then
finds the integer products, for this format and for QDQ alike.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.quantisation import dequantise, dynamic_parameters, quantise
from ...errors import Error
from ...runtime import dtypes, expr
from ..operators.casts import saturating_cast
from .node import Node, converts
from .windows import window_options


def by_block(b: Builder, values: Tensor, axis: int, block: int, extent: expr.Dim) -> Tensor:
    """A view that repeats each of the values for a block of positions along an axis."""
    outer, count, inner = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
    if block <= 0 or count != expr.ceil_div(extent, block):
        raise Error(f"{count} blocks of {block} do not cover {extent} elements")
    apart = b.reshape(values, (*outer, count, 1, *inner))
    repeated = b.broadcast(apart, (*outer, count, block, *inner))
    return b.slice(b.reshape(repeated, (*outer, count * block, *inner)), axis, 0, extent)


def _stretched(b: Builder, node: Node, position: int) -> Tensor:
    """A scale or zero point, shaped to broadcast over the first input."""
    x, block, values = node[0], node.get("block_size"), optional_zero(node, position)
    if expr.product(values.shape) == 1:
        return b.reshape(values, ())
    axis = node.axis()
    return (
        by_block(b, values, axis, block, x.shape[axis]) if block else b.along(values, axis, x.rank)
    )


def optional_zero(node: Node, position: int) -> Tensor:
    return node.builder.constant(0, "u8") if node.optional(position) is None else node[position]


@converts("QuantizeLinear")
def quantise_linear(b: Builder, node: Node) -> Tensor:
    scale, zero = _stretched(b, node, 1), _stretched(b, node, 2)
    dtype = node.dtype("output_dtype", zero.dtype)
    precision = node.dtype("precision", scale.dtype if scale.dtype.is_float else dtypes.f32)
    precision = dtypes.f32 if precision.is_small else precision
    x, scale = b.convert(node[0], precision), b.convert(scale, precision)
    if dtype.is_float:
        steps = x / scale if node.optional(2) is None else x / scale + b.convert(zero, precision)
        saturates = node.get("saturate", 1)
        return saturating_cast(b, steps, dtype) if saturates else b.cast(steps, dtype)
    if precision is dtypes.f32:
        return quantise(x, scale, zero, dtype)
    return quantise(x / scale, None, zero, dtype)


@converts("DequantizeLinear")
def dequantise_linear(b: Builder, node: Node) -> Tensor:
    scale, zero = _stretched(b, node, 1), _stretched(b, node, 2)
    return dequantise(node[0], scale, zero, node.dtype("output_dtype", scale.dtype))


@converts("DynamicQuantizeLinear")
def dynamic_quantise_linear(b: Builder, node: Node) -> Sequence[Tensor]:
    scale, zero = dynamic_parameters(node[0])
    return quantise(node[0], scale, zero), scale, zero


def per_row(b: Builder, values: Tensor) -> Tensor:
    single = expr.product(values.shape) == 1
    return (
        b.reshape(values, ()) if single else b.along(values, 0, 2) if values.rank == 1 else values
    )


def _per_filter(b: Builder, values: Tensor, weights: Tensor) -> Tensor:
    return b.along(values, 0, weights.rank)


def _conv(b: Builder, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    options = window_options(node, weights.shape[2:])
    return b.conv(x, weights, bias, groups=node.get("group"), **options)


@converts("MatMulInteger")
def matmul_integer(b: Builder, node: Node) -> Tensor:
    left = dequantise(node[0], None, per_row(b, optional_zero(node, 2)), dtypes.i32)
    return left @ dequantise(node[1], None, optional_zero(node, 3), dtypes.i32)


@converts("ConvInteger")
def conv_integer(b: Builder, node: Node) -> Tensor:
    x = dequantise(node[0], None, optional_zero(node, 2), dtypes.i32)
    zero = _per_filter(b, optional_zero(node, 3), node[1])
    return _conv(b, node, x, dequantise(node[1], None, zero, dtypes.i32), None)


def _requantised(b: Builder, node: Node, y: Tensor) -> Tensor:
    scale, zero = per_row(b, node[6]), per_row(b, node[7])
    if zero.dtype.is_float:
        steps = y / b.convert(scale, y.dtype) + b.convert(zero, y.dtype)
        return saturating_cast(b, steps, zero.dtype)
    return quantise(y, scale, zero, zero.dtype)


@converts("QLinearMatMul")
def quantised_matmul(b: Builder, node: Node) -> Tensor:
    left = dequantise(node[0], per_row(b, node[1]), per_row(b, node[2]))
    return _requantised(b, node, left @ dequantise(node[3], node[4], node[5]))


@converts("QLinearConv")
def quantised_conv(b: Builder, node: Node) -> Tensor:
    x = dequantise(node[0], node[1], node[2])
    scale, zero = (_per_filter(b, node[position], node[3]) for position in (4, 5))
    weights = dequantise(node[3], scale, zero)
    bias = None if node.optional(8) is None else dequantise(node[8], node[1] * node[4])
    return _requantised(b, node, _conv(b, node, x, weights, bias))
