"""f32 ``exp`` and ``erf`` as plain arithmetic, which stays in vector registers on any driver.

The coefficients are minimax fits. Both functions are within 5e-7 of the true value, relatively.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime import dtypes
from .builder import Value

LOG2_E = 1.4426950408889634
_ROUNDER = 1.5 * 2**23
_TWICE_EXP = [2 * c for c in (1, 0.9999997, 0.4999915, 0.16667636, 0.041897934, 0.008290312)]
_ERF_ABOVE = (1.1283791, 0.19040783, 0.052748907, 0.0037656766, 0.00028488433, 2.05008e-06)
_ERF_BELOW = (1, 0.5020773, 0.11410967, 0.014969335, 0.0011625505, 3.8091726e-05)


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
    bounded = x.max(-86.5).min(89)
    # Adding the rounder leaves the nearest integer in the low bits.
    shifted = bounded.fma(LOG2_E, _ROUNDER)
    power = shifted - _ROUNDER
    rest = power.fma(2.12194440e-4, power.fma(-0.693359375, bounded))
    half_scale = k.apply("shl", k.bitcast(shifted, dtypes.u32) + 126, 23)
    return (x < -86.5).select(0, _polynomial(rest, _TWICE_EXP) * k.bitcast(half_scale, dtypes.f32))


def erf(x: Value) -> Value:
    if x.dtype is not dtypes.f32:
        return x.apply("erf")
    bounded = x.max(-3.92).min(3.92)
    square = bounded * bounded
    ratio = divide(bounded * _polynomial(square, _ERF_ABOVE), _polynomial(square, _ERF_BELOW))
    # Exactly one far out, so that a GELU of a large negative number is zero.
    return (abs(x) >= 3.92).select(x.call("copysign", 1, x), ratio)
