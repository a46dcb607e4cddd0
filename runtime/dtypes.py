"""The element types.

An element takes whole bytes, as in NumPy. Only constants on a device are packed: see ``pack_bits``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from ..errors import Error, UnsupportedError

Array: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["float", "signed", "unsigned", "bool"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: Kind
    numpy_name: str
    bits: int
    computed_in: DType | None = None
    """For a type that is only stored: what a load widens it to, and a store rounds from."""

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_type(self.numpy_name)

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return max(self.bits // 8, 1)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def compute(self) -> DType:
        """The type that arithmetic runs in."""
        return self.computed_in or self

    @property
    def is_small(self) -> bool:
        """Whether it is only stored, and in one byte."""
        return self.computed_in is not None and self.size == 1

    @property
    def per_byte(self) -> int:
        """The elements that share a byte in a constant on a device."""
        return 8 // self.bits if self.is_small else 1

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        if self.kind == "bool":
            return False, True
        if self.is_float:
            import ml_dtypes

            finfo: Any = ml_dtypes.finfo
            return float(finfo(self.numpy).min), float(finfo(self.numpy).max)
        least = -(1 << self.bits - 1) if self.kind == "signed" else 0
        return least, least + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


BY_NAME: dict[str, DType] = {}


def _define(name: str, kind: Kind, numpy: str, bits: int, compute: DType | None = None) -> DType:
    BY_NAME[name] = DType(name, kind, numpy, bits, compute)
    return BY_NAME[name]


boolean = _define("bool", "bool", "bool", 1)
f32 = _define("f32", "float", "float32", 32)
f64 = _define("f64", "float", "float64", 64)
i8, i16, i32, i64 = (_define(f"i{n}", "signed", f"int{n}", n) for n in (8, 16, 32, 64))
u8, u16, u32, u64 = (_define(f"u{n}", "unsigned", f"uint{n}", n) for n in (8, 16, 32, 64))
f16 = _define("f16", "float", "float16", 16, f32)
bf16 = _define("bf16", "float", "bfloat16", 16, f32)
f8e4m3fn = _define("f8e4m3fn", "float", "float8_e4m3fn", 8, f32)
f8e4m3fnuz = _define("f8e4m3fnuz", "float", "float8_e4m3fnuz", 8, f32)
f8e5m2 = _define("f8e5m2", "float", "float8_e5m2", 8, f32)
f8e5m2fnuz = _define("f8e5m2fnuz", "float", "float8_e5m2fnuz", 8, f32)
f8e8m0 = _define("f8e8m0", "float", "float8_e8m0fnu", 8, f32)
f6e2m3 = _define("f6e2m3", "float", "float6_e2m3fn", 6, f32)
f6e3m2 = _define("f6e3m2", "float", "float6_e3m2fn", 6, f32)
f4e2m1 = _define("f4e2m1", "float", "float4_e2m1fn", 4, f32)
i4 = _define("i4", "signed", "int4", 4, i8)
u4 = _define("u4", "unsigned", "uint4", 4, u8)
i2 = _define("i2", "signed", "int2", 2, i8)
u2 = _define("u2", "unsigned", "uint2", 2, u8)

_BY_NUMPY_NAME = {t.numpy_name: t for t in BY_NAME.values()}


def _numpy_type(spec: npt.DTypeLike) -> np.dtype[Any]:
    if isinstance(spec, str) and spec not in np.sctypeDict:
        # Only now, since importing it takes longer than loading a model does.
        import_module("ml_dtypes")
    return np.dtype(spec)


@cache
def _of_numpy(numpy: np.dtype[Any]) -> DType:
    return _BY_NUMPY_NAME[numpy.name if numpy.isnative else ""]


def dtype_of(spec: DType | str | npt.DTypeLike) -> DType:
    """The element type for one of our names, or for anything that NumPy takes as a type."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str) and spec in BY_NAME:
        return BY_NAME[spec]
    try:
        return _of_numpy(_numpy_type(spec))
    except (KeyError, TypeError):
        known = ", ".join(BY_NAME)
        raise UnsupportedError(f"element type {spec} is not supported; use {known}") from None


def integer(bits: int, signed: bool = True) -> DType:
    return boolean if bits == 1 else BY_NAME[f"{'i' if signed else 'u'}{bits}"]


def raw_bytes(array: Array) -> Array:
    """The same memory if it is dense. Not every element type has the buffer protocol."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pack_bits(array: Array) -> Array:
    """The bytes of a constant on a device. Of elements that share one, the first is lowest."""
    dtype, data = dtype_of(array.dtype), raw_bytes(array)
    if dtype.per_byte == 1:
        return data
    packed = np.zeros(-(-data.size // dtype.per_byte), np.uint8)
    for place in range(dtype.per_byte):
        part = data[place :: dtype.per_byte] & (1 << dtype.bits) - 1
        packed[: part.size] |= part << place * dtype.bits
    return packed


def unpack_bits(data: Array, dtype: DType, count: int) -> Array:
    """``count`` elements of a small type from bytes with no gaps between them, low bits first."""
    if data.size != -(-count * dtype.bits // 8):
        raise Error(f"{data.size} bytes are not {count} elements of {dtype}")
    if dtype.bits == 8:
        return data.view(dtype.numpy)
    if dtype.per_byte > 1:
        codes = data[:, None] >> np.arange(0, 8, dtype.bits, dtype=np.uint8) & (1 << dtype.bits) - 1
    else:
        bits = np.unpackbits(data, count=count * dtype.bits, bitorder="little")
        codes = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little")
    return codes.reshape(-1)[:count].view(dtype.numpy)
