"""Element types, declared shapes, and the constants in the ``.bin``."""

from __future__ import annotations

import math
import re
from functools import cached_property

import numpy as np

from ...errors import Error, UnsupportedError
from ...runtime import dtypes
from ...runtime.dtypes import Array, DType
from ...runtime.files import ModelFiles
from ..imported import LARGEST_SIZE, refuse_lfs_pointer
from .network import Layer

_ALIASES = {
    "boolean": "bool",
    "fp16": "f16",
    "fp32": "f32",
    "fp64": "f64",
    "bin": "u1",
    "f8e4m3": "f8e4m3fn",
}


def _type_name(text: str) -> str:
    return _ALIASES.get(text.lower(), text.lower())


def element_type(text: str) -> DType:
    """For a name as attributes (``f32``) or ports (``FP32``) spell it."""
    if (name := _type_name(text)) not in dtypes.BY_NAME:
        raise UnsupportedError(f"element type {text!r} is not supported")
    return dtypes.BY_NAME[name]


def declared_type(layer: Layer) -> str:
    return layer.attributes.get("element_type") or layer.outputs[0].precision


def declared_shape(layer: Layer) -> list[tuple[int, int]] | None:
    """The least and greatest size of each axis of a Parameter or Constant. None if unranked."""
    text = layer.attributes.get("shape", ",".join(map(str, layer.outputs[0].dims)))
    text = text.replace(" ", "").strip("[]")
    if text == "...":
        return None
    bounds: list[tuple[int, int]] = []
    for part in text.split(",") if text else ():
        found = re.fullmatch(r"(\d{1,10})|\?|-1|(\d{0,10})\.\.(\d{0,10}|-1)", part, re.ASCII)
        if found is None or int(found[1] or 0) > LARGEST_SIZE:
            raise Error(f"{text!r} is not a shape")
        greatest = found[1] or (found[3] != "-1" and found[3]) or LARGEST_SIZE
        bounds.append((int(found[1] or found[2] or 0), min(int(greatest), LARGEST_SIZE)))
    return bounds


class Weights:
    """The ``.bin`` beside an ``.xml``. It is mapped into memory when a constant first needs it."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, self._path = files, files.bin_name

    def read(self, layer: Layer, low_bit_first: bool = False) -> Array:
        bounds = declared_shape(layer)
        if bounds is None or any(least != greatest for least, greatest in bounds):
            raise Error("a constant needs a fixed shape")
        shape = tuple(size for size, _ in bounds)
        count, name = math.prod(shape), _type_name(declared_type(layer))
        if name == "u1":
            order = "little" if low_bit_first else "big"
            array = np.unpackbits(self._span(layer, -(-count // 8)), count=count, bitorder=order)
        elif name in dtypes.BY_NAME and dtypes.BY_NAME[name].per_byte > 1:
            dtype = dtypes.BY_NAME[name]
            array = dtypes.unpack_bits(self._span(layer, -(-count // dtype.per_byte)), dtype, count)
        elif name == "bool":
            array = self._span(layer, count) != 0
        else:
            dtype = element_type(name)
            array = self._span(layer, count * dtype.size).view(dtype.numpy)
        array = array.reshape(shape)
        array.flags.writeable = False
        return array

    def _span(self, layer: Layer, size: int) -> Array:
        if size == 0:
            return np.empty(0, np.uint8)
        offset, stated = (layer.attributes.get(name, "").strip() for name in ("offset", "size"))
        if not (offset.isdecimal() and stated.isdecimal()):
            raise Error(f"its offset and size must be counts of bytes, not {offset!r}, {stated!r}")
        if int(stated) < size:
            raise Error(f"its shape needs {size} bytes, but its size is {stated}")
        start, length = int(offset), self._bytes.size
        if start + size > length:
            problem = "its offset is outside" if start >= length else "it runs past the end of"
            raise Error(
                f"{problem} {self._path}, which may be truncated: the file has {length} bytes, "
                f"too short for {size} at offset {start}"
            )
        return self._bytes[start : start + size]

    @cached_property
    def _bytes(self) -> Array:
        data = self._files.companion(self._path)
        if not data.size:
            raise Error(f"its data is in {self._path}, which is empty")
        refuse_lfs_pointer(self._path, data[:64].tobytes())
        return data
