"""For the operators of ONNX Runtime, which the onnx package does not know."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import onnx

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ..converters import Results
from .node import CONVERTERS, FOREIGN_SCHEMAS, ForeignSchema, Node, converts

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


def standard(node: Node, operator: str, x: Tensor, **changes: Any) -> Tensor:
    """What the standard's operator gives for this input, and the node's other fields."""
    proto = onnx.helper.make_node(operator, [], ["y"])
    alone = replace(node, proto=proto, inputs=[x], **changes)
    result = CONVERTERS["", operator](node.builder, alone)
    assert isinstance(result, Tensor)
    return result
