"""Elementwise arithmetic that takes more than one scalar function."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...runtime import dtypes


def invert(b: Builder, x: Tensor) -> Tensor:
    return x ^ b.constant(~np.zeros((), x.dtype.numpy))


def sign(b: Builder, x: Tensor) -> Tensor:
    def body(x: Scalar) -> Scalar:
        return (x > 0).select(x.builder.constant(1, x.dtype), (x < 0).select(-1, x))

    return b.map(body, x)


def power(b: Builder, base: Tensor, exponent: Tensor) -> Tensor:
    def body(base: Scalar, exponent: Scalar) -> Scalar:
        if base.dtype.is_float:
            return base.call("pow", base, exponent.to(base.dtype))
        if exponent.dtype.is_float:
            return base.call("pow", base.to(dtypes.f64), exponent.to(dtypes.f64)).to(base.dtype)
        return _integer_power(base, exponent)

    known = None if base.dtype.is_float or exponent.rank else b.known(exponent)
    if known is not None and known.item() in (1, 2, 3, 4):
        # Written out, so that it folds where the base holds dimensions.
        return reduce(Tensor.__mul__, [base] * int(known.item()))
    return b.map(body, base, exponent, dtype=base.dtype)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. Beyond six bits of exponent all but 0, 1 and -1 overflow, and parity decides."""
    bits = ((exponent >= 0) & (exponent < 64)).select(exponent, (exponent & 1) + 62)
    result, square = base.builder.constant(1, base.dtype), base
    for bit in range(6):
        result, square = (bits & 1 << bit).ne(0).select(result * square, result), square * square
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
