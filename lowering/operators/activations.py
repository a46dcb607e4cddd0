"""Activation functions. Those of scalars are for ``Builder.map``."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar

Setting = Scalar | float


def softplus(x: Scalar) -> Scalar:
    return x.max(0) + (-abs(x)).apply("exp").apply("log1p")


def hard_sigmoid(x: Scalar, alpha: Setting = 1 / 6, beta: Setting = 0.5) -> Scalar:
    return (x * alpha + beta).min(1).max(0)


def hard_swish(x: Scalar) -> Scalar:
    return x * hard_sigmoid(x)


def mish(x: Scalar) -> Scalar:
    """``tanh(softplus(x))`` in closed form, which is 1 in any float from 20 on."""
    power = x.min(20).apply("exp")
    odds = power * (power + 2)
    return x * (odds / (odds + 2))


def softsign(x: Scalar) -> Scalar:
    return x / (1 + abs(x))


def elu(x: Scalar, alpha: Setting) -> Scalar:
    return (x < 0).select(alpha * x.apply("expm1"), x)


def celu(x: Scalar, alpha: float) -> Scalar:
    return x.max(0) + (alpha * (x / alpha).apply("expm1")).min(0)


def selu(x: Scalar, alpha: Setting, gamma: Setting) -> Scalar:
    return gamma * elu(x, alpha)


def leaky_relu(x: Scalar, alpha: Setting) -> Scalar:
    return (x < 0).select(x * alpha, x)


def thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return (x > alpha).select(x, 0)


def swish(x: Scalar, alpha: Setting = 1) -> Scalar:
    return x / (1 + (x * -alpha).apply("exp"))


def log_softmax(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    dtype, x = x.dtype, b.convert(x, x.dtype.compute)
    shifted = x - b.reduce(x, "max", axes)
    # The maximum's own 1 is kept out of the sum, where it would round small terms away.
    is_peak = shifted.eq(0)
    others = b.reduce(is_peak.select(0, shifted.apply("exp")), "sum", axes)
    ties = b.reduce(b.cast(is_peak, x.dtype), "sum", axes) - 1
    return b.convert(shifted - (others + ties).apply("log1p"), dtype)
