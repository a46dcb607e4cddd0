"""What a converter sees of a node, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime.dtypes import DType
from ..converters import ConverterTable, NodeInputs
from ..operators.sequences import Value
from .reading import element_type


@dataclass(frozen=True)
class Node(NodeInputs):
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    """As Python values, with the defaults of the node's opset filled in."""
    builder: Builder
    inline: Callable[[onnx.GraphProto, Sequence[Value]], Sequence[Value]]
    """Builds a subgraph on its inputs."""
    values: Sequence[Value | None] = ()
    """The inputs, with the sequences and optionals that ``inputs`` leaves out."""

    @property
    def kind(self) -> str:
        return self.proto.op_type

    def input_name(self, position: int) -> str:
        return repr(self.proto.input[position])

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def axis(self, rank: int | None = None) -> int:
        """The attribute ``axis``, counted from the front of the first input."""
        return positive_axis(self.get("axis", 0), self[0].rank if rank is None else rank)

    def dtype(self, name: str, default: DType | None = None) -> DType:
        """The type that an attribute names, or else ``default``, or else the first input's."""
        return element_type(self.get(name)) if self.get(name) else default or self[0].dtype

    def setting(self, name: str, position: int, default: Any = None, symbolic: bool = False) -> Any:
        """A list that older opsets hold in an attribute, and newer ones in an input."""
        if self.optional(position) is None:
            return self.get(name, default)
        return self.known(position, symbolic).ravel().tolist()


@dataclass(frozen=True)
class ForeignSchema:
    """What is checked of an operator that the onnx package does not declare."""

    min_input: int
    max_input: int
    attributes: dict[str, Any]


FOREIGN_SCHEMAS: dict[tuple[str, str], ForeignSchema] = {}
CONVERTERS: ConverterTable[Node] = ConverterTable()
converts = CONVERTERS.converts
ValueConverter: TypeAlias = Callable[[Builder, Node], Sequence[Value]]
VALUE_CONVERTERS: dict[tuple[str, str], ValueConverter] = {}
"""For the operators that may take or give what is no tensor."""


def converts_values(*operators: str) -> Callable[[ValueConverter], ValueConverter]:
    def register(converter: ValueConverter) -> ValueConverter:
        VALUE_CONVERTERS.update({("", operator): converter for operator in operators})
        return converter

    return register


def as_tensor(value: Value | None) -> Tensor:
    if not isinstance(value, Tensor):
        raise Error("it needs a tensor, and not a sequence or an optional")
    return value
