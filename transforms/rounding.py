"""Rounds the weights of a convolution to bf16 so that their errors cancel.

Neighbouring pixels are alike and activations are mostly positive, so much of what rounding does to
a result is the sum of the weights' errors times one mean, and no later average removes it. Each
weight therefore takes the nearest value, except for the few closest to a tie, which take their
other neighbour until the errors sum to about zero: first in each window, then for each output.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..runtime.dtypes import Array, bf16
from ..runtime.lifetimes import side_by_side

_STEP = np.int32(1 << 16)
"""From one bf16 to the next, in the bits of an f32."""
_PART_ELEMENTS, _THREADS = 1 << 16, 4
"""Parts stay in a core's cache."""


def balanced_bf16(weights: Array) -> Array:
    """For weights ordered outputs, inputs, space."""
    count = min(weights.size // _PART_ELEMENTS + 1, len(weights))
    parts = np.array_split(weights.astype(np.float32, copy=False), count)
    with ThreadPoolExecutor(_THREADS) as pool:
        return np.concatenate(side_by_side(pool, _rounded, parts))


def _rounded(weights: Array) -> Array:
    rounded = weights.astype(bf16.numpy).astype(np.float32)
    for length in sorted({weights[0, 0].size, weights[0].size} - {1}):
        with np.errstate(invalid="ignore"):
            rounded = _balanced(weights.reshape(-1, length), rounded.reshape(-1, length))
    return rounded.reshape(weights.shape).astype(bf16.numpy)


def _balanced(exact: Array, rounded: Array) -> Array:
    errors = rounded - exact
    excess = errors.sum(1, keepdims=True)
    helps = errors * np.sign(excess) > 0
    bits = rounded.view(np.int32)
    other = np.where(np.abs(rounded) > np.abs(exact), bits - _STEP, bits + _STEP).view(np.float32)
    steps = np.where(helps, np.abs(other - rounded), 0)
    order = np.argsort(np.where(helps, steps - 2 * np.abs(errors), np.inf), 1)
    steps = np.take_along_axis(steps, order, 1)
    moves = np.empty_like(helps)
    np.put_along_axis(moves, order, steps.cumsum(1) - steps / 2 < np.abs(excess), 1)
    return np.where(moves & helps, other, rounded)
