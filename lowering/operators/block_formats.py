"""Decodes the blocks of GGUF's quantised tensors: some scales, and then the elements' bits.

Each format is a few slices of the blocks' bytes. The formats that need a codebook are left out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType, f16, f32, i8, i32
from ...runtime.expr import Dims
from .casts import bit_cast

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


@dataclass(frozen=True)
class _Blocks:
    """Each method gives a row for each block."""

    b: Builder
    data: Tensor

    def numbers(self, start: int, dtype: DType, count: int = 1) -> Tensor:
        """Little-endian, as f32."""
        b, word = self.b, dtypes.integer(dtype.bits, signed=False)
        parts = [
            b.convert(b.slice(self.data, 1, start + i, count, dtype.size), word) << 8 * i
            for i in range(dtype.size)
        ]
        return b.convert(bit_cast(b, sum(parts[1:], parts[0]), dtype), f32)

    def fields(self, start: int, size: int, bits: int, run: int) -> Tensor:
        """For each run of bytes: the lowest field of them all, then the next, and so on."""
        shifts = self.b.constant(np.arange(0, 8, bits)[:, None], i32)
        return self._flat(self._runs(start, size, run) >> shifts & (1 << bits) - 1)

    def trits(self, start: int, size: int, count: int) -> Tensor:
        """Bytes as fractions in base 3: the first digit of them all, then the next."""
        powers = self.b.constant(3 ** np.arange(count)[:, None], i32)
        return self._flat((self._runs(start, size, size) * powers & 255) * 3 >> 8)

    def look_up(self, table: tuple[float, ...], codes: Tensor) -> Tensor:
        return self.b.gather(self.b.constant(table, f32), codes)

    def scaled(self, scales: Tensor, values: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Each of the scales, and of the offsets, serves an equal part of the values."""
        b, (count, parts) = self.b, scales.shape
        values = b.reshape(b.convert(values, f32), (count, parts, values.shape[1] // parts))
        product = b.reshape(scales, (count, parts, 1)) * values
        return product if offsets is None else product + b.reshape(offsets, (count, parts, 1))

    def steps(self, start: int, multiples: Tensor) -> Tensor:
        """Multiples of the f16 at ``start``."""
        return self.numbers(start, f16) * self.b.convert(multiples, f32)

    def _runs(self, start: int, size: int, run: int) -> Tensor:
        data = self.b.convert(self.b.slice(self.data, 1, start, size), i32)
        return self.b.reshape(data, (self.data.shape[0], size // run, 1, run))

    def _flat(self, x: Tensor) -> Tensor:
        return self.b.reshape(x, (x.shape[0], expr.product(x.shape[1:])))


def _plain(x: _Blocks, bits: int, affine: bool) -> Tensor:
    start = 4 if affine else 2
    codes = x.fields(start + 4 * (bits == 5), 16, 4, 16)
    codes = codes | x.fields(start, 4, 1, 1) << 4 if bits == 5 else codes
    if affine:
        return x.scaled(x.numbers(0, f16), codes, x.numbers(2, f16))
    return x.scaled(x.numbers(0, f16), codes - (1 << bits - 1))


def _q2_k(x: _Blocks) -> Tensor:
    both = x.fields(0, 16, 8, 1)
    return x.scaled(x.steps(80, both & 15), x.fields(16, 64, 2, 32), -x.steps(82, both >> 4))


def _q3_k(x: _Blocks) -> Tensor:
    scales = x.fields(96, 8, 4, 8) | x.fields(104, 4, 2, 4) << 4
    codes = x.fields(32, 64, 2, 32) | x.fields(0, 32, 1, 32) << 2
    return x.scaled(x.steps(108, scales - 32), codes - 4)


def _affine_k(x: _Blocks, bits: int) -> Tensor:
    def six_bits(start: int, low: Tensor) -> Tensor:
        whole = x.fields(start, 4, 8, 1)
        return x.b.concat([whole & 63, low | whole >> 6 << 4], 1)

    last = x.fields(12, 4, 8, 1)
    codes = x.fields(16 + 32 * (bits == 5), 128, 4, 32)
    codes = codes | x.fields(16, 32, 1, 32) << 4 if bits == 5 else codes
    return x.scaled(x.steps(0, six_bits(4, last & 15)), codes, -x.steps(2, six_bits(8, last >> 4)))


def _q6_k(x: _Blocks) -> Tensor:
    codes = x.fields(0, 128, 4, 64) | x.fields(128, 64, 2, 32) << 4
    return x.scaled(x.steps(208, x.numbers(192, i8, 16)), codes - 32)


def _iq4_xs(x: _Blocks) -> Tensor:
    scales = x.fields(4, 4, 4, 1) | x.fields(2, 2, 2, 1) << 4
    return x.scaled(x.steps(0, scales - 32), x.look_up(_NONLINEAR, x.fields(8, 128, 4, 16)))


def _tq1_0(x: _Blocks) -> Tensor:
    digits = x.b.concat([x.trits(0, 32, 5), x.trits(32, 16, 5), x.trits(48, 4, 4)], 1)
    return x.scaled(x.numbers(52, f16), digits - 1)


def _mxfp4(x: _Blocks) -> Tensor:
    # Here the last exponent is a number too, which f32 only holds when it is halved.
    halves = x.look_up(tuple(2.0 ** (e - 128) for e in range(256)), x.fields(0, 1, 8, 1))
    return x.scaled(halves, x.look_up(_E2M1, x.fields(1, 16, 4, 16)) * 2)


def _nvfp4(x: _Blocks) -> Tensor:
    # The scales have no sign, and the code of NaN is zero, or with the unused bit, a number.
    scales = np.arange(128, dtype=np.uint8).view(dtypes.f8e4m3fn.numpy)[:-1].tolist()
    table = (*scales, 0, *scales, 480)
    return x.scaled(x.look_up(table, x.fields(0, 4, 8, 1)), x.look_up(_E2M1, x.fields(4, 32, 4, 8)))


@dataclass(frozen=True)
class Format:
    elements: int
    bytes: int
    decode: Callable[[_Blocks], Tensor]


FORMATS = {
    "q4_0": Format(32, 18, lambda x: _plain(x, 4, affine=False)),
    "q4_1": Format(32, 20, lambda x: _plain(x, 4, affine=True)),
    "q5_0": Format(32, 22, lambda x: _plain(x, 5, affine=False)),
    "q5_1": Format(32, 24, lambda x: _plain(x, 5, affine=True)),
    "q8_0": Format(32, 34, lambda x: x.steps(0, x.numbers(2, i8, 32))),
    "q8_1": Format(32, 36, lambda x: x.steps(0, x.numbers(4, i8, 32))),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda x: _affine_k(x, 4)),
    "q5_k": Format(256, 176, lambda x: _affine_k(x, 5)),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda x: x.numbers(0, f32) * x.numbers(4, i8, 256)),
    "iq4_nl": Format(32, 18, lambda x: x.steps(0, x.look_up(_NONLINEAR, x.fields(2, 16, 4, 16)))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda x: x.steps(64, x.fields(0, 64, 2, 32) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
    "q1_0": Format(128, 18, lambda x: x.steps(0, x.fields(2, 16, 1, 1) * 2 - 1)),
    "q2_0": Format(64, 18, lambda x: x.steps(0, x.fields(2, 16, 2, 1) - 1)),
}


def decode_blocks(b: Builder, data: Tensor, name: str, shape: Dims) -> Tensor:
    """A vector of bytes as f32."""
    if (known := FORMATS.get(name)) is None:
        raise UnsupportedError(f"format {name!r} is not supported; use {', '.join(FORMATS)}")
    count = expr.product(shape) // known.elements
    fits = shape and shape[-1] % known.elements == 0 and data.shape == (count * known.bytes,)
    if not fits or data.dtype is not dtypes.u8:
        raise Error(f"{data} does not hold a tensor of {list(shape)} in {name}")
    return b.reshape(known.decode(_Blocks(b, b.reshape(data, (count, known.bytes)))), shape)
