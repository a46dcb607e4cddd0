"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from functools import reduce

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from .node import Node, converts
from .reading import element_type

_SAME_NAME = (
    "Add Sub Mul Div And Or Xor Neg Abs Floor Ceil Round Sqrt Erf Exp Log "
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


@converts("Pow")
def power(b: Builder, node: Node) -> Tensor:
    def body(base: Scalar, exponent: Scalar) -> Scalar:
        return base.call("pow", base, exponent.to(base.dtype))

    return b.map(body, node[0], node[1], dtype=node[0].dtype)


@converts("IsNaN")
def is_nan(b: Builder, node: Node) -> Tensor:
    return node[0].ne(node[0])


@converts("Cast", "CastLike")
def cast(b: Builder, node: Node) -> Tensor:
    return b.cast(node[0], element_type(node.get("to")) if node.kind == "Cast" else node[1].dtype)
