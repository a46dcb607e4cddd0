"""Ranges, and operators that only move data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim


def arange(b: Builder, first: Tensor, start: Any, limit: Any, step: Any) -> Tensor:
    """``first`` holds ``start`` in the type of the result. Integer bounds may be dimensions."""
    dtype = first.dtype
    if step == 0:
        raise Error("the step is zero")
    if dtype.is_float:
        count = math.ceil((float(limit) - float(start)) / float(step))
    else:
        count = expr.ceil_div((limit - start) * (1 if step > 0 else -1), abs(step))
    steps = b.arange(expr.maximum(count, 0), dtype.compute)
    steps = steps if step == 1 else steps * step
    steps = steps if start == 0 else steps + b.reshape(first, ())
    return b.convert(steps, dtype)


def arange_of_data(b: Builder, *bounds: Tensor) -> Tensor:
    """From a start, a limit and a step that only a run can tell."""
    dtype = bounds[0].dtype
    wide = dtype.compute if dtype.is_float else "i64"
    start, limit, step = (b.reshape(b.convert(x, wide), ()) for x in bounds)
    span = limit - start
    count = (span / step).apply("ceil")
    if not dtype.is_float:
        count = count + b.cast((count * step).ne(span) & (span > 0).eq(step > 0), wide)
    # A step of zero asks for a size that cannot be.
    (size,) = b.measure(b.cast(step.eq(0).select(-1, count.max(0).min(2**30)), "i64"))
    return b.convert(start + b.arange(size, wide) * step, dtype)


def reshape(b: Builder, x: Tensor, dims: Sequence[Dim], zero_copies: bool) -> Tensor:
    """With ``zero_copies``, a 0 stands for the size that ``x`` has on that axis."""
    if zero_copies:
        dims = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(dims)]
    return b.reshape(x, dims)


def squeeze(b: Builder, x: Tensor, axes: Sequence[int] | None) -> Tensor:
    if axes is None:
        if any(n != 1 and expr.lower(n) <= 1 <= expr.upper(n) for n in x.shape):
            raise UnsupportedError(f"without axes, its rank depends on the sizes {list(x.shape)}")
        axes = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = {positive_axis(axis, x.rank) for axis in axes}
    return b.reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in dropped))


def unsqueeze(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    dims = list(x.shape)
    for axis in sorted([positive_axis(axis, len(dims) + len(axes)) for axis in axes]):
        dims.insert(axis, 1)
    return b.reshape(x, dims)


def _clamped(b: Builder, position: Dim, extent: Dim, least: Dim, greatest: Dim) -> Dim:
    if expr.upper(position) < 0:
        position = position + extent
    elif expr.lower(position) < 0 and b.is_late(position):
        position = position + extent * expr.minimum(expr.maximum(-position, 0), 1)
    elif expr.lower(position) < 0:
        raise UnsupportedError(f"the bound {position} counts from either end, by the sizes given")
    return expr.minimum(expr.maximum(position, least), greatest)


def slice_between(b: Builder, x: Tensor, axis: int, start: Dim, end: Dim, step: int) -> Tensor:
    """The bounds may count from the end, and are clamped to the axis."""
    extent = x.shape[positive_axis(axis, x.rank)]
    if step == 0:
        raise Error("a step is zero")
    last = extent if step > 0 else extent - 1
    start, end = _clamped(b, start, extent, 0, last), _clamped(b, end, extent, -(step < 0), last)
    count = expr.ceil_div(expr.maximum(end - start if step > 0 else start - end, 0), abs(step))
    step = step if expr.upper(count) > 1 else 1
    return b.slice(x, axis, 0 if count == 0 else start, count, step)


def tile(b: Builder, x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = b.reshape(x, (n for _, extent in pairs for n in (1, extent)))
    repeated = b.broadcast(spaced, (n for pair in pairs for n in pair))
    return b.reshape(repeated, map(expr.product, pairs))


def depth_to_space(b: Builder, x: Tensor, block: int, channels_first: bool) -> Tensor:
    """``channels_first`` says that the place in a block varies fastest along the depth."""
    batch, depth, *space = x.shape
    channels, count = depth // block ** len(space), len(space)
    pieces = (channels, *[block] * count) if channels_first else (*[block] * count, channels)
    channel, first = (1, 2) if channels_first else (count + 1, 1)
    pairs = (n for axis in range(count) for n in (count + 2 + axis, first + axis))
    blocks = b.transpose(b.reshape(x, (batch, *pieces, *space)), (0, channel, *pairs))
    return b.reshape(blocks, (batch, channels, *(n * block for n in space)))


def space_to_depth(b: Builder, x: Tensor, block: int, channels_first: bool) -> Tensor:
    batch, channels, *space = x.shape
    coarse = [n // block for n in space]
    blocks = b.reshape(x, (batch, channels, *(n for extent in coarse for n in (extent, block))))
    outer, inner = range(2, blocks.rank, 2), range(3, blocks.rank, 2)
    order = (0, 1, *inner, *outer) if channels_first else (0, *inner, 1, *outer)
    return b.reshape(b.transpose(blocks, order), (batch, channels * block ** len(space), *coarse))


def diagonals(b: Builder, rows: Dim, columns: Dim) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return b.arange(columns) - b.along(b.arange(rows), 0, 2)


def swap_last(b: Builder, x: Tensor) -> Tensor:
    """Transposed as a stack of matrices. A vector stays as it is."""
    return b.transpose(x, (*range(x.rank - 2), -1, -2)) if x.rank > 1 else x
