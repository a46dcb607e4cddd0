"""Declares operators of ONNX Runtime, which the onnx package does not know."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import onnx

from ...dialects.layers import Builder
from ..converters import Results
from .node import FOREIGN_SCHEMAS, ForeignSchema, Node, converts

C = TypeVar("C", bound=Callable[[Builder, Node], Results])
_Schema: Any = onnx.defs.OpSchema
_TYPES = ("INT", "INTS", "FLOAT", "FLOATS", "STRING")


def declared(
    name: str, inputs: range, /, domain: str = "com.microsoft", **attributes: Any
) -> Callable[[C], C]:
    FOREIGN_SCHEMAS[domain, name] = schema_of(inputs, attributes)
    return converts(name, domain=domain)


def schema_of(inputs: Sequence[int], attributes: Mapping[str, Any]) -> ForeignSchema:
    """An attribute is given as its default, or as its type's name if it is optional with none, or
    as that name and ``!`` if it is required."""

    def attribute(key: str, value: Any) -> Any:
        if isinstance(value, str) and value.rstrip("!") in _TYPES:
            kind = getattr(_Schema.AttrType, value.rstrip("!"))
            return _Schema.Attribute(key, kind, "", required=value.endswith("!"))
        return _Schema.Attribute(key, onnx.helper.make_attribute(key, value))

    known = {key: attribute(key, value) for key, value in attributes.items()}
    return ForeignSchema(inputs[0], inputs[-1], known)
