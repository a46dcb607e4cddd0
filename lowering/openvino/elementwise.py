"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...errors import Error
from ...runtime import dtypes, expr
from ..operators import arithmetic
from .node import Node, converts

_SAME_NAME = (
    "Abs Floor Sqrt Erf Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
)
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "Ceiling": "ceil",
    "Negative": "neg",
}
_BINARY = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Maximum": "max",
    "Minimum": "min",
    "Equal": "eq",
    "NotEqual": "ne",
    "Less": "lt",
    "LessEqual": "le",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "LogicalXor": "xor",
    "Xor": "xor",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
}


def broadcast_operands(b: Builder, node: Node, main: int = 0) -> list[Tensor]:
    """The inputs, shaped so that NumPy's rule does what ``auto_broadcast`` asks for."""
    operands, like = node.operands, node[main]
    rule = node.choice("auto_broadcast", ("numpy", "none", "explicit", "pdpd"), "numpy")
    if rule == "pdpd":
        axis = node.integer("auto_broadcast.auto_broadcast_axis", node.integer("axis", -1))
        return [x if x is like else aligned(b, x, like.rank, axis) for x in operands]
    if rule != "numpy" and any(x.shape != like.shape for x in operands):
        shapes = " and ".join(str(list(x.shape)) for x in operands)
        raise Error(f"without broadcasting, {shapes} must be equal")
    return operands


def aligned(b: Builder, x: Tensor, rank: int, axis: int) -> Tensor:
    """``x`` with its first axis at ``axis`` of this rank, or for -1 with its last at the end."""
    if axis == -1:
        return x
    shape = (1,) * axis + x.shape + (1,) * rank
    return b.reshape(x, shape[:rank])


def _through_floats(b: Builder, x: Tensor, function: Callable[[Scalar], Scalar]) -> Tensor:
    """Functions such as Sqrt take integers too, and round their result to the nearest."""

    def body(a: Scalar) -> Scalar:
        return arithmetic.round_away(function(a.to(dtypes.f32))).to(a.dtype)

    return b.map(function if x.dtype.is_float else body, x)


@converts(*_UNARY)
def unary(b: Builder, node: Node) -> Tensor:
    function = _UNARY[node.kind]
    if function in ("abs", "floor", "ceil", "neg"):
        return node[0].apply(function)
    return _through_floats(b, node[0], lambda x: x.apply(function))


@converts("Round")
def rounding(b: Builder, node: Node) -> Tensor:
    mode = node.choice("mode", ("half_to_even", "half_away_from_zero"), "half_to_even")
    away = mode != "half_to_even" and node[0].dtype.is_float
    return b.map(arithmetic.round_away, node[0]) if away else node[0].apply("round")


@converts("Sign")
def sign(b: Builder, node: Node) -> Tensor:
    return arithmetic.sign(b, node[0])


@converts("LogicalNot", "BitwiseNot")
def invert(b: Builder, node: Node) -> Tensor:
    return arithmetic.invert(b, b.convert(node[0], "bool") if "Logical" in node.kind else node[0])


@converts(*_BINARY)
def binary(b: Builder, node: Node) -> Tensor:
    x, y = broadcast_operands(b, node)
    return b.apply(_BINARY[node.kind], x, y)


@converts("Greater", "GreaterEqual")
def greater(b: Builder, node: Node) -> Tensor:
    x, y = broadcast_operands(b, node)
    return x > y if node.kind == "Greater" else x >= y


@converts("Select")
def select(b: Builder, node: Node) -> Tensor:
    condition, if_true, if_false = broadcast_operands(b, node, main=1)
    return b.convert(condition, "bool").select(if_true, if_false)


@converts("SquaredDifference")
def squared_difference(b: Builder, node: Node) -> Tensor:
    x, y = broadcast_operands(b, node)
    difference = x - y
    return difference * difference


def _holds_sizes(b: Builder, x: Tensor) -> bool:
    """Whether it is known not to be negative. Rounding then plays no part, and shapes fold."""
    values = b.known(x) if x.dtype.kind == "signed" and x.rank <= 1 else None
    return values is not None and all(expr.lower(n) >= 0 for n in values.ravel().tolist())


@converts("Divide")
def divide(b: Builder, node: Node) -> Tensor:
    def floored(x: Scalar, y: Scalar) -> Scalar:
        return x / y - ((x % y).ne(0) & ((x < 0) ^ (y < 0))).to(x.dtype)

    x, y = broadcast_operands(b, node)
    if x.dtype.kind != "signed" or not node.flag("m_pythondiv", True):
        return x / y
    return x / y if _holds_sizes(b, x) and _holds_sizes(b, y) else b.map(floored, x, y)


@converts("Mod", "FloorMod")
def modulo(b: Builder, node: Node) -> Tensor:
    x, y = broadcast_operands(b, node)
    truncate = node.kind == "Mod" or (_holds_sizes(b, x) and _holds_sizes(b, y))
    return arithmetic.modulo(b, x, y, truncate)


@converts("Power")
def power(b: Builder, node: Node) -> Tensor:
    base, exponent = broadcast_operands(b, node)
    return arithmetic.power(b, base, exponent)


@converts("BitwiseLeftShift", "BitwiseRightShift")
def bit_shift(b: Builder, node: Node) -> Tensor:
    x, counts = broadcast_operands(b, node)
    return arithmetic.bit_shift(b, x, counts, left="Left" in node.kind)


@converts("IsNaN")
def is_nan(b: Builder, node: Node) -> Tensor:
    return node[0].ne(node[0])


@converts("IsInf")
def is_inf(b: Builder, node: Node) -> Tensor:
    signs = (node.flag(f"detect_{sign}", True) for sign in ("positive", "negative"))
    return arithmetic.is_inf(b, node[0], *signs)


@converts("IsFinite")
def is_finite(b: Builder, node: Node) -> Tensor:
    return abs(node[0]) < np.inf


@converts("Convert", "ConvertLike")
def convert(b: Builder, node: Node) -> Tensor:
    return b.cast(
        node[0], node.dtype("destination_type") if node.kind == "Convert" else node[1].dtype
    )
