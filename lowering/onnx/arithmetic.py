"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from functools import reduce

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import dtypes
from ..operators import arithmetic, block_formats, casts
from .node import Node, converts
from .reading import element_type

_SAME_NAME = (
    "Add Sub Mul Div And Or Xor Neg Abs Floor Ceil Round Sqrt Erf Exp Expm1 Log Log1p "
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
)
_FUNCTIONS = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Where": "select",
}


@converts(*_FUNCTIONS)
def function(b: Builder, node: Node) -> Tensor:
    return b.apply(_FUNCTIONS[node.kind], *node.operands)


@converts("Greater", "GreaterOrEqual")
def greater(b: Builder, node: Node) -> Tensor:
    return node[0] > node[1] if node.kind == "Greater" else node[0] >= node[1]


@converts("Sum", "Mean", "Max", "Min")
def variadic(b: Builder, node: Node) -> Tensor:
    combine = {"Max": Tensor.max, "Min": Tensor.min}.get(node.kind, Tensor.__add__)
    result = reduce(combine, node.operands)
    return result / len(node.inputs) if node.kind == "Mean" else result


@converts("Not", "BitwiseNot")
def invert(b: Builder, node: Node) -> Tensor:
    return arithmetic.invert(b, node[0])


@converts("Reciprocal")
def reciprocal(b: Builder, node: Node) -> Tensor:
    return 1 / node[0]


@converts("Sign")
def sign(b: Builder, node: Node) -> Tensor:
    return arithmetic.sign(b, node[0])


@converts("Pow")
def power(b: Builder, node: Node) -> Tensor:
    return arithmetic.power(b, node[0], node[1])


@converts("Mod")
def modulo(b: Builder, node: Node) -> Tensor:
    return arithmetic.modulo(b, node[0], node[1], truncate=node.get("fmod"))


@converts("BitShift")
def bit_shift(b: Builder, node: Node) -> Tensor:
    if (direction := node.get("direction")) not in ("LEFT", "RIGHT"):
        raise Error(f"{direction!r} is not a direction")
    return arithmetic.bit_shift(b, node[0], node[1], left=direction == "LEFT")


@converts("IsNaN")
def is_nan(b: Builder, node: Node) -> Tensor:
    return node[0].ne(node[0])


@converts("IsInf")
def is_inf(b: Builder, node: Node) -> Tensor:
    return arithmetic.is_inf(b, node[0], node.get("detect_positive"), node.get("detect_negative"))


@converts("Cast", "CastLike")
def cast(b: Builder, node: Node) -> Tensor:
    x, saturate = node[0], bool(node.get("saturate", 1))
    dtype = element_type(node.get("to")) if node.kind == "Cast" else node[1].dtype
    if dtype is dtypes.f8e8m0:
        return casts.to_power_of_two(b, x, node.get("round_mode", "up"), saturate)
    if saturate and dtype.is_float and dtype.is_small:
        return casts.saturating_cast(b, x, dtype)
    return b.cast(x, dtype)


@converts("BitCast")
def bit_cast(b: Builder, node: Node) -> Tensor:
    return casts.bit_cast(b, node[0], element_type(node.get("to")))


@converts("DequantizePacked")
def dequantise_blocks(b: Builder, node: Node) -> Tensor:
    family, _, name = node.get("format").partition(":")
    if family != "gguf":
        raise Error(f"{node.get('format')!r} is not a format")
    y = block_formats.decode_blocks(b, node[0], name, tuple(node.get("shape")))
    return b.convert(y, element_type(node.get("output_dtype", 1)))
