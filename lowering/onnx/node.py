"""What a converter sees of a node, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import onnx

from ...dialects.builder import Tensor, as_dims, positive_axis
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime.dtypes import Array
from ...runtime.expr import Dims


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    """As Python values, with the defaults of the node's opset filled in."""
    builder: Builder
    inline: Callable[[onnx.GraphProto], Sequence[Tensor]]
    """Builds a subgraph that takes no inputs."""

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @property
    def operands(self) -> list[Tensor]:
        return [x for x in self.inputs if x is not None]

    def __getitem__(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise Error(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def axis(self, rank: int | None = None) -> int:
        """The attribute ``axis``, counted from the front of the first input."""
        return positive_axis(self.get("axis", 0), self[0].rank if rank is None else rank)

    def known(self, position: int, symbolic: bool = False) -> Array:
        """The value of an input that decides a shape. If ``symbolic``, it may hold symbols."""
        array = self.builder.known(self[position])
        if array is None or (array.dtype == object and not symbolic):
            name = self.proto.input[position]
            raise UnsupportedError(f"input {name!r} must be known at compile time")
        return array

    def dims(self, position: int) -> Dims:
        return as_dims(self.known(position, symbolic=True).flat)

    def setting(self, name: str, position: int, default: Any = None, symbolic: bool = False) -> Any:
        """A list that older opsets hold in an attribute, and newer ones in an input."""
        if self.optional(position) is None:
            return self.get(name, default)
        return self.known(position, symbolic).ravel().tolist()


Converter: TypeAlias = Callable[[Builder, Node], "Tensor | Sequence[Tensor | None]"]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[tuple[str, str], Converter] = {}
"""By domain and operator."""


def converts(*operators: str, domain: str = "") -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update({(domain, operator): converter for operator in operators})
        return converter

    return register
