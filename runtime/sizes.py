"""Sizes that only become known while a model runs."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import Error
from . import expr
from .expr import Dim, Dims

UNBOUNDED = 2**26
"""The upper bound of a size or a number of steps that nothing in the model limits."""
MOST_ELEMENTS = 2**31 - 1
"""Of a tensor whose size depends on data, whatever the product of its bounds."""


def longest(extent: Dim) -> int:
    """The most that an extent can be where a kernel counts along it."""
    return min(expr.upper(extent), MOST_ELEMENTS)


def define(sizes: dict[str, int], symbol: Dim, value: int, node: str) -> None:
    """Give a symbol its value. Kernels count on the bounds, so one outside them is an error."""
    lo, hi = expr.bounds(symbol)
    if not lo <= value <= hi:
        raise Error(f"{node}: a size or a step is {value}, and must be from {lo} to {hi}")
    if variable := expr.as_variable(symbol):
        sizes[variable.name] = value


def match_shapes(
    sizes: dict[str, int],
    declared: Sequence[Dims],
    actual: Sequence[tuple[int, ...]],
    free: Dims,
    node: str,
) -> None:
    """Read the ``free`` symbols from the actual shapes, and check these against the declared."""
    for dims, shape in zip(declared, actual, strict=True) if free else ():
        for dim, extent in zip(dims, shape):
            if dim in free:
                define(sizes, dim, extent, node)
    for dims, shape in zip(declared, actual, strict=True):
        if shape != dims and shape != (wanted := tuple(expr.evaluate(n, sizes) for n in dims)):
            raise Error(f"{node}: a value has shape {list(shape)}, and must have {list(wanted)}")
