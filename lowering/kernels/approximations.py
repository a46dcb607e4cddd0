"""f32 ``exp``, ``tanh`` and ``erf`` as plain arithmetic, which any driver keeps in vectors.

The coefficients are minimax fits. The functions are within 5e-7 of the true value, relatively.
"""

from __future__ import annotations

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


def exp(x: Value) -> Value:
    """Results under 3e-38 come out as zero. GPUs have an instruction for it."""
    k = x.builder
    if k.target.is_gpu or x.dtype is not dtypes.f32:
        return x.apply("exp")
    rest, half_scale = _reduced(x.max(-86.5).min(89))
    return (x < -86.5).select(0, _polynomial(rest, _TWICE_EXP) * half_scale)


def _reduced(x: Value) -> tuple[Value, Value]:
    """``r`` and ``s``, half of a power of two, such that ``exp(x)`` is ``2 * s * exp(r)``."""
    k, shifted = x.builder, x.fma(LOG2_E, ROUNDER)
    power = shifted - ROUNDER
    half_scale = k.apply("shl", k.bitcast(shifted, dtypes.u32) + 126, 23)
    return power.fma(2.12194440e-4, power.fma(-0.693359375, x)), k.bitcast(half_scale, dtypes.f32)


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
