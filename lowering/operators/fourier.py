"""Fourier transforms. A signal's last axis holds its real part, and any imaginary part.

A short transform is a product with a constant matrix. A longer one is split as Cooley and Tukey do:
short transforms, a rotation of each element, and the remaining transforms. A length with a large
prime factor, or one that varies, is a convolution with a chirp (Bluestein), which is computed by
transforms of a fixed power of two. So all lengths cost n log n.
"""

from __future__ import annotations

import math

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.dtypes import Array, DType
from ...runtime.expr import Dim

_LARGEST_MATRIX = 64
_LARGEST_RADIX = 32


def dft(
    b: Builder,
    x: Tensor,
    axis: int,
    length: Dim | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """As NumPy's ``fft`` and ``ifft``, or if ``onesided``, as ``rfft`` and ``irfft``."""
    if not 0 <= axis < x.rank - 1 or x.shape[-1] not in (1, 2) or not x.dtype.is_float:
        raise Error(f"{x} has no real or complex signal along axis {axis}")
    mirrored = inverse and onesided
    if length is None:
        length = 2 * (x.shape[axis] - 1) if mirrored else x.shape[axis]
    if expr.upper(length) < 1:
        raise Error(f"a transform cannot have the length {length}")
    others = [dim for dim in range(x.rank - 1) if dim != axis]
    order, outer = [*others, axis, x.rank - 1], [x.shape[dim] for dim in others]
    rows = b.transpose(b.convert(x, x.dtype.compute), order)
    rows = b.reshape(rows, (expr.product(outer), *rows.shape[-2:]))
    if mirrored:
        rows = _mirror(b, _resized(b, rows, length // 2 + 1), length)
    y = _transform(b, _resized(b, rows, length), 1 if inverse else -1)
    if onesided:
        y = b.slice(y, 2, 0, 1) if inverse else b.slice(y, 1, 0, length // 2 + 1)
    if inverse:
        y = y / b.cast(b.dimensions([length]), y.dtype)
    y = b.reshape(y, (*outer, *y.shape[1:]))
    return b.convert(b.transpose(y, map(order.index, range(x.rank))), x.dtype)


def stft(
    b: Builder, signal: Tensor, step: int, window: Tensor | None, length: Dim, onesided: bool
) -> Tensor:
    """From batch, samples and parts to batch, frames, frequencies and parts."""
    if signal.rank != 3 or step < 1 or expr.upper(signal.shape[1] - length) < 0:
        raise Error(f"{signal} has no frames of {length} samples, {step} apart")
    if window is not None and window.shape != (length,):
        raise Error(f"a window of {list(window.shape)} does not fit frames of {length} samples")
    batch, samples, parts = signal.shape

    def body(s: ScalarBuilder, row: Scalar, frame: Scalar, at: Scalar, part: Scalar) -> Scalar:
        sample = s.load(0, [row, frame * step + at, part])
        return sample if window is None else sample * s.load(1, [at])

    shape = batch, (samples - length) // step + 1, length, parts
    operands = [signal] if window is None else [signal, window]
    frames = b.generate(shape, signal.dtype.compute, body, operands, "frames")
    return b.convert(dft(b, frames, 2, onesided=onesided), signal.dtype)


def _resized(b: Builder, x: Tensor, length: Dim) -> Tensor:
    if expr.upper(length - x.shape[1]) <= 0:
        return b.slice(x, 1, 0, length)
    return b.pad(x, [0, 0, 0], [0, length - x.shape[1], 0])


def _mirror(b: Builder, x: Tensor, length: Dim) -> Tensor:
    """The whole spectrum of a real signal, from its first half."""

    def body(s: ScalarBuilder, row: Scalar, at: Scalar, part: Scalar) -> Scalar:
        opposite = s.size(length) - at
        value = s.load(0, [row, at.min(opposite), part])
        return (part.eq(1) & (opposite < at)).select(-value, value)

    return b.generate((x.shape[0], length, x.shape[2]), x.dtype, body, [x], "dft")


def _transform(b: Builder, x: Tensor, sign: int) -> Tensor:
    """Along axis 1 of 3, with the roots of unity of this sign, and with no scaling."""
    rows, n, parts = x.shape
    if not isinstance(n, int):
        return _by_convolution(b, x, sign)
    if n <= _LARGEST_MATRIX:
        roots = _roots(np.arange(n)[:, None] * np.arange(n), n, sign)
        matrix = np.stack([roots, roots[..., ::-1] * (-1, 1)], 1)[:, : expr.upper(parts)]
        product = b.reshape(x, (rows, n * parts)) @ b.constant(matrix.reshape(-1, 2 * n), x.dtype)
        return b.reshape(product, (rows, n, 2))
    radix = max(factor for factor in range(1, _LARGEST_RADIX + 1) if n % factor == 0)
    if radix == 1:
        return _by_convolution(b, x, sign)
    rest = n // radix
    y = b.transpose(b.reshape(x, (rows, radix, rest, parts)), (0, 2, 1, 3))
    y = _transform(b, b.reshape(y, (rows * rest, radix, parts)), sign)
    y = b.transpose(b.reshape(y, (rows, rest, radix, 2)), (0, 2, 1, 3))
    turns = _roots(np.arange(radix)[:, None] * np.arange(rest), n, sign)
    y = _times(b, y, b.constant(turns, x.dtype))
    y = _transform(b, b.reshape(y, (rows * radix, rest, 2)), sign)
    y = b.transpose(b.reshape(y, (rows, radix, rest, 2)), (0, 2, 1, 3))
    return b.reshape(y, (rows, n, 2))


def _roots(powers: Array, n: int, sign: int) -> Array:
    """Powers of the n-th root of unity, with exact zeros on the axes."""
    powers = powers % n
    angles = sign * 2 * np.pi * powers / n
    roots = np.stack([np.cos(angles), np.sin(angles)], -1)
    return np.where((4 * powers % n == 0)[..., None], roots.round(), roots)


def _times(b: Builder, x: Tensor, factors: Tensor) -> Tensor:
    """A product with complex factors, which are the same along the first axis."""

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        *at, part = index
        product = s.load(0, [*at, s.size(0)]) * s.load(1, index[1:])
        if x.shape[-1] == 1:
            return product
        crossed = s.load(0, [*at, s.size(1)]) * s.load(1, [*at[1:], 1 - part])
        return product + part.eq(0).select(-crossed, crossed)

    return b.generate((*x.shape[:-1], 2), x.dtype, body, [x, factors], "dft")


def _by_convolution(b: Builder, x: Tensor, sign: int) -> Tensor:
    n = x.shape[1]
    size = 1 << (2 * expr.upper(n) - 2).bit_length()
    chirp = b.slice(_chirp(b, n, size, sign, x.dtype), 0, 0, n)
    spectrum = _transform(b, b.with_rank(_chirp(b, n, size, -sign, x.dtype), 3), -1)
    y = _transform(b, _resized(b, _times(b, x, chirp), size), -1)
    y = _transform(b, _times(b, y, b.reshape(spectrum, (size, 2)) / size), 1)
    return _times(b, b.slice(y, 1, 0, n), chirp)


def _chirp(b: Builder, n: Dim, size: int, sign: int, dtype: DType) -> Tensor:
    """``exp(sign * i * pi * k**2 / n)``, for each distance k from the start of a ring."""

    def body(s: ScalarBuilder, at: Scalar, part: Scalar) -> Scalar:
        k, length = at.min(size - at).to(dtypes.i64), s.size(expr.maximum(n, 1), dtypes.i64)
        # Whole turns are taken off in integers, where that is exact.
        steps = (k * k + length) % (2 * length) - length
        angle = steps.to(dtype) / length.to(dtype) * (sign * math.pi)
        return part.eq(0).select(angle.apply("cos"), angle.apply("sin"))

    return b.generate((size, 2), dtype, body, kind="dft")


def mel_weights(bands: int, length: int, rate: int, lowest: float, highest: float) -> Array:
    """For each frequency of a one-sided transform, its share in each of ONNX's triangular bands."""
    if min(bands, length, rate) < 1 or not 0 <= lowest <= highest:
        raise Error("the sizes must be positive, and the edges in order")
    low, high = np.log1p(np.array([lowest, highest]) / 700)
    hertz = 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2))
    edges: Array = (length + 1) * hertz // rate
    if edges[-1] > length // 2 + 1:
        raise Error(f"{highest} Hz is beyond half the sample rate")
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    at: Array = np.arange(length // 2 + 1)[:, None]
    rising = (at - left) / np.maximum(centre - left, 1)
    falling = (right - at) / np.maximum(right - centre, 1)
    slopes: Array = np.where(at < centre, rising, falling)
    return np.where(at == centre, 1, np.maximum(slopes, 0))
