"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes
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
    x = node[0]
    return x ^ b.constant(~np.zeros((), x.dtype.numpy))


@converts("Reciprocal")
def reciprocal(b: Builder, node: Node) -> Tensor:
    return 1 / node[0]


@converts("Sign")
def sign(b: Builder, node: Node) -> Tensor:
    def body(x: Scalar) -> Scalar:
        return (x > 0).select(x.builder.constant(1, x.dtype), (x < 0).select(-1, x))

    return b.map(body, node[0])


@converts("Pow")
def power(b: Builder, node: Node) -> Tensor:
    def body(base: Scalar, exponent: Scalar) -> Scalar:
        if base.dtype.is_float:
            return base.call("pow", base, exponent.to(base.dtype))
        if exponent.dtype.is_float:
            return base.call("pow", base.to(dtypes.f64), exponent.to(dtypes.f64)).to(base.dtype)
        return _integer_power(base, exponent)

    base = node[0]
    exponent = None if base.dtype.is_float or node[1].rank else b.known(node[1])
    if exponent is not None and exponent.item() in (1, 2, 3, 4):
        # Written out, so that it folds where the base holds dimensions.
        return reduce(Tensor.__mul__, [base] * int(exponent.item()))
    return b.map(body, base, node[1], dtype=base.dtype)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. Beyond six bits of exponent all but 0, 1 and -1 overflow, and parity decides."""
    bits = ((exponent >= 0) & (exponent < 64)).select(exponent, (exponent & 1) + 62)
    result, square = base.builder.constant(1, base.dtype), base
    for bit in range(6):
        result, square = (bits & 1 << bit).ne(0).select(result * square, result), square * square
    return ((exponent < 0) & abs(base).ne(1)).select(0, result)


@converts("Mod")
def modulo(b: Builder, node: Node) -> Tensor:
    def floored(remainder: Scalar, divisor: Scalar) -> Scalar:
        differs = remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))
        result = differs.select(remainder + divisor, remainder)
        if not result.dtype.is_float:
            return result
        return remainder.eq(0).select((divisor < 0).select(-abs(result), abs(result)), result)

    x, y = node[0], node[1]
    truncated = _float_remainder(b, x, y) if x.dtype.is_float else b.apply("rem", x, y)
    return truncated if node.get("fmod") else b.map(floored, truncated, y)


def _float_remainder(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Exact, by long division: double the divisor while it fits, then halve it and subtract."""
    shape, limits = (x + y).shape, np.finfo(x.dtype.compute.numpy)
    binades = int(limits.maxexp - limits.minexp + limits.nmant)

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        dividend, divisor = s.load(0, index), abs(s.load(1, index))

        def double(_: Scalar, multiple: Scalar) -> list[Scalar]:
            return [(multiple * 2 <= abs(dividend)).select(multiple * 2, multiple)]

        def subtract(_: Scalar, rest: Scalar, multiple: Scalar) -> list[Scalar]:
            return [(multiple <= rest).select(rest - multiple, rest), (multiple * 0.5).max(divisor)]

        largest = s.repeat(binades, [divisor], double)
        rest, _ = s.repeat(binades, [abs(dividend), *largest], subtract)
        signed = dividend.eq(0).select(dividend, (dividend < 0).select(-rest, rest))
        return ((divisor > 0) & (abs(dividend) < np.inf)).select(signed, np.nan)

    return b.generate(shape, x.dtype, body, [b.broadcast(x, shape), b.broadcast(y, shape)], "mod")


@converts("BitShift")
def bit_shift(b: Builder, node: Node) -> Tensor:
    direction, bits = node.get("direction"), node[0].dtype.bits
    if direction not in ("LEFT", "RIGHT"):
        raise Error(f"{direction!r} is not a direction")
    unsigned = dtypes.integer(bits, signed=False)

    def body(x: Scalar, count: Scalar) -> Scalar:
        count, factor = count.to(unsigned), x.builder.constant(1, unsigned)
        for bit in range(bits.bit_length() - 1):
            factor = (count & 1 << bit).ne(0).select(factor * (1 << (1 << bit)), factor)
        if direction == "LEFT":
            return (count < bits).select(x.to(unsigned) * factor, 0).to(x.dtype)
        fill = -(x < 0).to(x.dtype)
        return (count < bits).select((x ^ fill).to(unsigned) / factor, 0).to(x.dtype) ^ fill

    return b.map(body, node[0], node[1])


@converts("IsNaN")
def is_nan(b: Builder, node: Node) -> Tensor:
    return node[0].ne(node[0])


@converts("IsInf")
def is_inf(b: Builder, node: Node) -> Tensor:
    def body(x: Scalar) -> Scalar:
        positive = x.eq(np.inf) & node.get("detect_positive")
        return positive | x.eq(-np.inf) & node.get("detect_negative")

    return b.map(body, node[0])


@converts("Cast", "CastLike")
def cast(b: Builder, node: Node) -> Tensor:
    return b.cast(node[0], element_type(node.get("to")) if node.kind == "Cast" else node[1].dtype)


@converts("BitCast")
def bit_cast(b: Builder, node: Node) -> Tensor:
    source, wanted = node[0].dtype, element_type(node.get("to"))
    if source.bits == wanted.bits and not (source.is_float or wanted.is_float):
        return b.cast(node[0], wanted)
    if source.size != wanted.size:
        raise Error(f"{source} and {wanted} differ in size")
    if (array := b.known(node[0])) is None or array.dtype == object:
        raise UnsupportedError(f"reading the bits of {source} as {wanted} is not supported")
    return b.copy(b.constant(array.view(wanted.numpy)))
