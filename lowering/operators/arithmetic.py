"""Elementwise arithmetic that takes more than one scalar function."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...runtime import dtypes


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


def invert(b: Builder, x: Tensor) -> Tensor:
    return x ^ b.constant(~np.zeros((), x.dtype.numpy))


def sign(b: Builder, x: Tensor) -> Tensor:
    def body(x: Scalar) -> Scalar:
        return (x > 0).select(x.builder.constant(1, x.dtype), (x < 0).select(-1, x))

    return b.map(body, x)


def round_away(x: Scalar) -> Scalar:
    """To the nearest whole number, with ties away from zero."""
    whole = x.apply("trunc")
    return (abs(x - whole) >= 0.5).select((x < 0).select(whole - 1, whole + 1), whole)


def power(b: Builder, base: Tensor, exponent: Tensor) -> Tensor:
    """Whole powers of integers are exact, and wrap as products do."""

    def of_float(x: Scalar, y: Scalar) -> Scalar:
        return x.call("pow", x, y.to(x.dtype))

    if base.dtype.is_float:
        return b.map(of_float, base, exponent, dtype=base.dtype)
    known = None if exponent.rank else b.known(exponent)
    if known is not None and known.item() in (1, 2, 3, 4):
        # Written out, so that it folds where the base holds dimensions.
        return reduce(Tensor.__mul__, [base] * int(known.item()))

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        x, y = s.load(0, index), s.load(1, index)
        if not y.dtype.is_float:
            return _integer_power(x, y)
        is_whole = y.eq(y.apply("trunc")) & (abs(y) < 2.0**63)
        exact = _integer_power(x, is_whole.select(y, 0).to(dtypes.i64))
        return is_whole.select(exact, of_float(x.to(dtypes.f64), y).to(x.dtype))

    shape = (base + b.cast(exponent, base.dtype)).shape
    operands = [b.broadcast(base, shape), b.broadcast(exponent, shape)]
    return b.generate(shape, base.dtype, body, operands, "power")


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. A negative power is zero, unless the base is 1 or -1."""

    def step(_: Scalar, result: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        return [(bits & 1).ne(0).select(result * square, result), square * square, bits >> 1]

    s = base.builder
    steps = ((exponent >= 0) & (exponent < 64)).select(s.size(6), exponent.dtype.bits)
    result, *_ = s.repeat(64, [s.constant(1, base.dtype), base, exponent], step, steps)
    return ((exponent < 0) & abs(base).ne(1)).select(0, result)


def modulo(b: Builder, x: Tensor, y: Tensor, truncate: bool) -> Tensor:
    """With the sign of ``x`` if ``truncate`` is set, and otherwise with that of ``y``."""

    def floored(remainder: Scalar, divisor: Scalar) -> Scalar:
        differs = remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))
        result = differs.select(remainder + divisor, remainder)
        if not result.dtype.is_float:
            return result
        return remainder.eq(0).select((divisor < 0).select(-abs(result), abs(result)), result)

    truncated = _float_remainder(b, x, y) if x.dtype.is_float else b.apply("rem", x, y)
    return truncated if truncate else b.map(floored, truncated, y)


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


def bit_shift(b: Builder, x: Tensor, counts: Tensor, left: bool) -> Tensor:
    bits = x.dtype.bits
    unsigned = dtypes.integer(bits, signed=False)

    def body(x: Scalar, count: Scalar) -> Scalar:
        count = count.to(unsigned)
        places = count.min(bits - 1).to(x.dtype)
        if left:
            return (count < bits).select(x << places, 0)
        return x >> places if x.dtype.kind == "signed" else (count < bits).select(x >> places, 0)

    return b.map(body, x, counts)


def is_inf(b: Builder, x: Tensor, positive: bool, negative: bool) -> Tensor:
    def body(a: Scalar) -> Scalar:
        return a.eq(np.inf) & positive | a.eq(-np.inf) & negative

    return b.map(body, x)
