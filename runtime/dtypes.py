"""The element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ..errors import UnsupportedError

Array: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["float", "signed", "unsigned", "bool"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: Kind
    numpy: np.dtype[Any]

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 1 if self.kind == "bool" else self.size * 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def compute(self) -> DType:
        """The type that arithmetic runs in. 16-bit floats are only stored."""
        return f32 if self.is_float and self.size == 2 else self

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        if self.kind == "bool":
            return False, True
        if self.is_float:
            finfo: Any = ml_dtypes.finfo
            greatest = float(finfo(self.numpy).max)
            return -greatest, greatest
        info = np.iinfo(self.numpy)
        return info.min, info.max

    def __repr__(self) -> str:
        return self.name


boolean = DType("bool", "bool", np.dtype(np.bool_))
f16 = DType("f16", "float", np.dtype(np.float16))
bf16 = DType("bf16", "float", np.dtype(ml_dtypes.bfloat16))
f32 = DType("f32", "float", np.dtype(np.float32))
f64 = DType("f64", "float", np.dtype(np.float64))
i8, i16, i32, i64 = (DType(f"i{8 * n}", "signed", np.dtype(f"i{n}")) for n in (1, 2, 4, 8))
u8, u16, u32, u64 = (DType(f"u{8 * n}", "unsigned", np.dtype(f"u{n}")) for n in (1, 2, 4, 8))

BY_NAME = {t.name: t for t in (boolean, f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64)}
_BY_NUMPY = {t.numpy: t for t in BY_NAME.values()}


def dtype_of(spec: DType | str | npt.DTypeLike) -> DType:
    """The element type for one of our names, or for anything that NumPy takes as a type."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str) and spec in BY_NAME:
        return BY_NAME[spec]
    try:
        return _BY_NUMPY[np.dtype(spec)]
    except (KeyError, TypeError):
        known = ", ".join(BY_NAME)
        raise UnsupportedError(f"element type {spec} is not supported; use {known}") from None


def integer(bits: int, signed: bool = True) -> DType:
    return boolean if bits == 1 else BY_NAME[f"{'i' if signed else 'u'}{bits}"]


def raw_bytes(array: Array) -> Array:
    """The same memory if it is dense. Not every element type has the buffer protocol."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
