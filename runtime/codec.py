"""Plans in an archive: JSON for their structure, and a member for each array and binary.

Any dataclass of this package whose fields are plain data can be stored, under its name. So what is
written here is read only by the same code; see ``identity``. Reading makes no other objects.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Hashable, Mapping
from importlib import import_module
from typing import Any, cast

import numpy as np
import pyopencl as cl

from . import expr
from .archive import Reader, Writer
from .devices import residents
from .dtypes import Array, DType, dtype_of
from .plan import Constant, Plan
from .programs import Prebuilt, binary_of

_STRUCTURE = "compiled/plans.json"
_DATA = "compiled/*"
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset, "set": set, "dict": dict}


def read(archive: Reader) -> Any:
    def decode(entry: dict[str, Any]) -> object:
        ((tag, parts),) = entry.items()
        match tag:
            case "array":
                return archive.array(dict(parts))
            case "constant":
                data = archive.members[parts[1]].array
                return Constant(parts[0], lambda: data, data.size)
            case "program":
                return Prebuilt(parts[0], archive.bytes(parts[1]))
            case "type":
                return dtype_of(parts)
            case "range":
                return range(*parts)
            case "expr.Var" | "expr.Binary" | "expr.Expr":
                return _class(tag)(*parts)
            case _ if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](parts)
            case _:
                if not dataclasses.is_dataclass(_class(tag)):
                    raise TypeError(f"{tag} is not plain data")
                return _class(tag)(**dict(parts))

    return archive.json(_STRUCTURE, object_hook=decode)


def _class(tag: str) -> Any:
    module, name = tag.split(".")
    return getattr(import_module(f"{__package__}.{module}"), name)


class Encoder:
    """The plans that it is given must have been loaded on the queue's device."""

    def __init__(self, archive: Writer, queue: cl.CommandQueue) -> None:
        self._archive = archive
        # Of its own, so that reading weights back waits for no run.
        self._queue = cl.CommandQueue(queue.context, queue.device)
        self._constants: dict[Hashable, str] = {}

    def write(self, value: object) -> None:
        self._archive.add(_STRUCTURE, json.dumps(self.encode(value)).encode())

    def encode(self, value: Any) -> object:
        """Lists and scalars are themselves. All else is an object with one key, its tag."""
        match value:
            case None | bool() | int() | float() | str():
                return value
            case np.generic():
                return cast(Any, value).item()
            case list():
                return self._each(value)
            case tuple() | frozenset() | set():
                return {type(cast(object, value)).__name__: self._each(value)}
            case Mapping():
                return {"dict": self._pairs(value)}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case np.ndarray():
                return {"array": self._pairs(self._archive.add_array(_DATA, cast(Array, value)))}
            case DType():
                return {"type": value.name}
            case expr.Var():
                return {"expr.Var": [value.name, value.lo, value.hi]}
            case expr.Binary():
                return {"expr.Binary": self._each([value.kind, value.left, value.right])}
            case expr.Expr():
                return {"expr.Expr": self._each([value.terms])}
            case Constant():
                return {"constant": [self.encode(value.key), self._constant(value)]}
            case _:
                return self._record(value)

    def _each(self, values: Any) -> list[object]:
        return list(map(self.encode, values))

    def _pairs(self, mapping: Any) -> list[object]:
        return list(map(self._each, mapping.items()))

    def _record(self, value: Any) -> object:
        package, _, module = value.__class__.__module__.rpartition(".")
        if package != __package__:
            raise TypeError(f"{value!r} is not plain data of the runtime")
        names = (field.name for field in dataclasses.fields(value) if field.init)
        fields = {name: self.encode(getattr(value, name)) for name in names}
        if isinstance(value, Plan):
            fields["programs"] = list(map(self._program, value.programs))
        return {f"{module}.{value.__class__.__name__}": list(fields.items())}

    def _program(self, source: str) -> object:
        binary = binary_of(self._queue.context, self._queue.device, source)
        return {"program": [source, self._archive.add(_DATA, binary)]}

    def _constant(self, constant: Constant) -> str:
        """Reading it back takes less time than packing it again."""
        if constant.key not in self._constants:
            resident = residents.get((self._queue.context, constant.key))
            if resident is None or not constant.size:
                data = constant.pack()
            else:
                data = np.empty(constant.size, np.uint8)
                cl.enqueue_copy(self._queue, data, resident.buffer)
            self._constants[constant.key] = self._archive.add(_DATA, data)
        return self._constants[constant.key]
