"""The sizes that scale factors give."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from ...errors import Error, UnsupportedError
from ...runtime.expr import Dim

_MOST_SIZES_TRIED = 1 << 20


def scaled_extent(extent: Dim, scale: float, nudge: float = 0) -> Dim:
    """``floor(extent * (scale + nudge))``, rounded to f32 as shape inference does."""
    if not 0 < scale < math.inf:
        raise Error(f"a scale must be positive, not {scale}")
    factor = np.float32(scale) + np.float32(nudge)
    if isinstance(extent, int):
        return int(np.float32(extent) * factor)
    ratio = Fraction(scale).limit_denominator(1000)
    if ratio != scale:
        sizes = np.arange(extent.lo, min(extent.hi, extent.lo + _MOST_SIZES_TRIED) + 1)
        rounded = np.floor(sizes.astype(np.float32) * factor)
        if sizes[-1] != extent.hi or any(rounded != sizes * ratio.numerator // ratio.denominator):
            raise UnsupportedError(f"scaling by {scale} needs a fixed size for {extent}")
    return extent * ratio.numerator // ratio.denominator
