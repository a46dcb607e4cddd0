"""Walks the layers of a network and builds each one with its converter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime.dtypes import Array
from ..converters import blamed_on, distinct
from .network import Layer, Network, Value
from .node import CONVERTERS, Node

STRUCTURE = ("Parameter", "Constant", "Result")
"""The layers that need no converter."""


@dataclass(frozen=True)
class Importer:
    builder: Builder
    constants: Mapping[Layer, Array]
    states: dict[str, Tensor] = field(default_factory=dict[str, Tensor])
    """By variable, as ReadValue made them."""

    def add(
        self, network: Network, arguments: Mapping[int, Tensor], pins: Mapping[Value, str]
    ) -> dict[Value, Tensor]:
        """Every value of the network. ``arguments`` are its Parameters, by id."""
        values: dict[Value, Tensor] = {}
        # An Assign may stand before the ReadValue of its variable, and nothing reads from it.
        read = {source for layer in network.order for source, _ in layer.inputs}
        for layer in sorted(network.order, key=lambda x: x.kind == "Assign" and x.id not in read):
            with blamed_on(str(layer)), ExitStack() as naming:
                if layer.kind not in STRUCTURE and layer.runtime_info("decompression") is None:
                    for name in [*layer.fused_names, layer.name]:
                        naming.enter_context(self.builder.named(name))
                results = self._convert(layer, [values[x] for x in layer.inputs], arguments)
                for position, value in enumerate(layer.values):
                    if position >= len(results) or (result := results[position]) is None:
                        raise UnsupportedError(f"output {position} is not supported")
                    values[value] = (
                        self.builder.pin(result, pins[value]) if value in pins else result
                    )
        return values

    def inline(self, body: Network, arguments: Mapping[int, Tensor]) -> dict[int, Tensor]:
        values = self.add(body, arguments, {})
        return {layer.id: values[layer.inputs[0]] for layer in body.of_kind("Result")}

    def _convert(
        self, layer: Layer, inputs: Sequence[Tensor], arguments: Mapping[int, Tensor]
    ) -> Sequence[Tensor | None]:
        if layer.kind == "Result":
            return []
        if layer.kind == "Constant":
            return [self.builder.constant(self.constants[layer])]
        if layer.kind == "Parameter":
            if layer.id not in arguments:
                raise Error("the port map passes nothing for it")
            return [arguments[layer.id]]
        built = CONVERTERS["", layer.kind](self.builder, Node(layer, inputs, self.builder, self))
        return distinct(self.builder, built, inputs)
