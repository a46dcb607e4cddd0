"""f32 ``exp``, ``log``, ``tanh`` and ``erf`` as plain arithmetic, which drivers keep in vectors.

The coefficients are minimax fits. The functions are within 5e-7 of the true value, relatively.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...runtime import dtypes
from .values import Value

LOG2_E = 1.4426950408889634
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
"""Adding it to an f32 of less than 2**22 leaves the nearest integer in the low bits."""
_TWICE_EXP = [2 * c for c in (1, 0.9999997, 0.4999915, 0.16667636, 0.041897934, 0.008290312)]
_EXPM1 = (1, 0.5, 0.16666577, 0.04166646, 0.00836319, 0.00139337)
"""Of ``(exp(x) - 1) / x``."""
_ERFC_ROOT = (
    *(0.14104737, 0.08952656, 0.02451636, 0.003487045),
    *(0.0010960973, 0.0005111933, -0.00011031698, 3.7683432e-05),
)
"""Of ``(erfc(x) ** -0.125 - 1) / x``."""
_ATANH = (2, 0.66666776, 0.39977561, 0.29871378)
"""Of ``2 * atanh(x) / x``, in ``x * x``."""
_ROOT_OF_HALF_BITS = 0x3F3504F3
_LOG2_ERFC = (-1.627889, -0.91850936, -0.14866564, 0.029590053, -0.002944161)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.fma(x, coefficient)
    return result


def divide(dividend: Value | float, divisor: Value) -> Value:
    """Within a few units in the last place. A divisor beyond 2**126 may count as infinite."""
    fast = divisor.builder.target.is_gpu and divisor.dtype is dtypes.f32
    return divisor.call("fast_div" if fast else "div", dividend, divisor)


def exp(x: Value, bounded: bool = False) -> Value:
    """Results under 3e-38 may come out as zero. A ``bounded`` argument is not above 0."""
    if x.builder.target.is_gpu or x.dtype is not dtypes.f32:
        return x.apply("exp")
    # At the lower limit, the bits of the scale are those of zero.
    rest, half_scale = _reduced(x.max(-87.3) if bounded else x.max(-87.3).min(89))
    return _polynomial(rest, _TWICE_EXP) * half_scale


def _reduced(x: Value) -> tuple[Value, Value]:
    """``r`` and ``s``, half of a power of two, such that ``exp(x)`` is ``2 * s * exp(r)``."""
    k, shifted = x.builder, x.fma(LOG2_E, ROUNDER)
    power = shifted - ROUNDER
    half_scale = k.apply("shl", k.bitcast(shifted, dtypes.u32) + 126, 23)
    return power.fma(2.12194440e-4, power.fma(-0.693359375, x)), k.bitcast(half_scale, dtypes.f32)


def log(x: Value) -> Value:
    if x.builder.target.is_gpu or x.dtype is not dtypes.f32:
        return x.apply("log")
    subnormal = x < 2.0**-126
    power, mantissa = _split(subnormal.select(x * 2.0**24, x))
    return _logarithm(x, subnormal.select(power - 24, power), mantissa - 1)


def log1p(x: Value) -> Value:
    if x.builder.target.is_gpu or x.dtype is not dtypes.f32:
        return x.apply("log1p")
    power, mantissa = _split(x + 1)
    return _logarithm(x + 1, power, power.eq(0).select(x, mantissa - 1))


def _split(x: Value) -> tuple[Value, Value]:
    """``p``, and ``m`` between the roots of 0.5 and 2, such that ``x`` is ``m * 2 ** p``."""
    k, bits = x.builder, x.builder.bitcast(x, dtypes.i32)
    power = bits - _ROOT_OF_HALF_BITS >> 23
    return power.to(dtypes.f32), k.bitcast(bits - (power << 23), dtypes.f32)


def _logarithm(x: Value, power: Value, excess: Value) -> Value:
    """Of ``x``, which is ``(1 + excess) * 2 ** power`` if it is positive and finite."""
    ratio = excess / (excess + 2)
    result = power.fma(math.log(2), ratio * _polynomial(ratio * ratio, _ATANH))
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def tanh(x: Value) -> Value:
    if x.builder.target.is_gpu or x.dtype is not dtypes.f32:
        return x.apply("tanh")
    rest, half_scale = _reduced((abs(x) + abs(x)).min(20))
    # Half of exp(2x) - 1, with nothing cancelled near 0.
    grown = (rest * _polynomial(rest, _EXPM1)).fma(half_scale, half_scale - 0.5)
    return x.call("copysign", grown / (grown + 1), x)


def erf(x: Value) -> Value:
    if x.dtype is not dtypes.f32:
        return x.apply("erf")
    # erf is odds / (1 + odds). This form keeps both erf near 0 and the 1 - erf of a GELU accurate.
    odds = abs(x) * _polynomial(abs(x), _ERFC_ROOT)
    for _ in range(3):
        odds = odds.fma(odds, odds + odds)
    rest = divide(1, odds + 1)
    return x.call("copysign", (odds > 1).select(1 - rest, odds * rest), x)


def coarse_erf(x: Value) -> Value:
    """Within 1e-6, absolutely, in half the work: for results that are stored in 16 bits."""
    rest = (abs(x) * _polynomial(abs(x), _LOG2_ERFC)).apply("exp2")
    return x.call("copysign", 1 - rest, x)


def coarse_exp(x: Value) -> Value:
    """Within 1e-5, relatively. Results under 2e-38 may come out as zero."""
    return (x * LOG2_E).apply("exp2")


def coarse_tanh(x: Value) -> Value:
    """Within 1e-6, absolutely."""
    return 1 - divide(2, (x * (2 * LOG2_E)).apply("exp2") + 1)
