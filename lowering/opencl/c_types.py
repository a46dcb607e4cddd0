"""How values are spelled in OpenCL C.

A bool is an int: 0 or 1 as a scalar, 0 or -1 in a vector, as OpenCL's comparisons give it. 16-bit
floats are only bits, held two to a uint, so no device needs an extension for them. Smaller types
are bits in a uchar.
"""

from __future__ import annotations

import math

import numpy as np

from ...dialects.ocl import Vector
from ...runtime import dtypes
from ...runtime.dtypes import DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.size == 2


def scalar_name(dtype: DType) -> str:
    if dtype is dtypes.boolean:
        return "int"
    if dtype.is_small:
        return "uchar"
    if dtype.is_float:
        return {2: "ushort", 4: "float", 8: "double"}[dtype.size]
    return ("u" if dtype.kind == "unsigned" else "") + _INTEGERS[dtype.size]


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def lanes_name(vector: Vector) -> str:
    """The type with one component for each lane."""
    return scalar_name(vector.dtype) + suffix(vector.width)


def type_name(vector: Vector) -> str:
    if is_narrow(vector.dtype) and vector.width > 1:
        return "uint" + suffix(vector.width // 2)
    return lanes_name(vector)


def from_lanes(vector: Vector, text: str) -> str:
    return text if type_name(vector) == lanes_name(vector) else f"as_{type_name(vector)}({text})"


def to_lanes(vector: Vector, text: str) -> str:
    return text if type_name(vector) == lanes_name(vector) else f"as_{lanes_name(vector)}({text})"


def mask_name(vector: Vector) -> str:
    """The type of a comparison of such vectors."""
    size = 4 if vector.dtype is dtypes.boolean else vector.dtype.size
    return _INTEGERS[size] + suffix(vector.width)


def literal(number: float, vector: Vector) -> str:
    dtype = vector.dtype
    if is_narrow(dtype):
        bits = int(dtype.numpy.type(number).view("u2"))
        text = f"{bits * 0x10001 if vector.width > 1 else bits}u"
    elif dtype.is_small:
        code = dtypes.raw_bytes(np.array(number).astype(dtype.numpy))[0]
        text = f"{code}u"
    elif dtype is dtypes.boolean:
        text = "0" if not number else "1" if vector.width == 1 else "-1"
    elif not dtype.is_float:
        value = int(number) % 2**dtype.bits
        text = f"{value}{'u' if dtype.bits < 64 else 'ul'}"
        return f"({type_name(vector)})(({scalar_name(dtype)}){text})"
    elif math.isfinite(number):
        text = str(dtype.numpy.type(number))
        text += "f" if dtype is dtypes.f32 else ""
    else:
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    plain = vector.width == 1 and dtype is dtypes.f32 and text[0] != "-"
    return text if plain else f"(({type_name(vector)})({text}))"
