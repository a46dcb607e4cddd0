"""An OpenVINO model that has been read, and can be built for any sizes of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import Array
from ...runtime.expr import Dim
from ...runtime.files import ModelFiles
from ...runtime.signature import Port
from ..converters import ValueNeeded, blamed_on
from ..imported import LARGEST_SIZE, ImportedModel, Shapes, refuse_operators
from .importer import STRUCTURE, Importer
from .network import Layer, Network, Value, read_network, split_names
from .node import CONVERTERS
from .tensors import Weights, declared_shape, declared_type, element_type


class OpenVinoModel(ImportedModel):
    """A value is known by each of its tensor names, and by the name of its layer."""

    def __init__(self, files: ModelFiles) -> None:
        self._network = network = read_network(files)
        # The bits of these weights are the one exception to the order of u1.
        weights, signs = Weights(files), set(network.feeding("BinaryConvolution", 1))
        self._constants: dict[Layer, Array] = {}
        for layer in network.walk():
            if layer.kind == "Constant":
                with blamed_on(str(layer)):
                    self._constants[layer] = weights.read(layer, low_bit_first=layer in signs)
        self._named: dict[str, Value] = {}
        for layer in network.layers.values():
            self._named |= {_layer_name(layer, value): value for value in layer.values}
        for layer in network.layers.values():
            self._named |= {n: (layer.id, port.id) for port in layer.outputs for n in port.names}
        self._parameters = network.of_kind("Parameter")
        self.inputs = list(map(self._input, self._parameters))
        self.outputs = []
        for layer in network.of_kind("Result"):
            self.outputs.append(self._output(layer))

    def build(
        self,
        shapes: Shapes | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        layouts, shapes = layouts or {}, shapes or {}
        wanted = self.checked_outputs(layouts, outputs)
        try:
            return self._build(shapes, layouts, wanted)
        except ValueNeeded:
            raise
        except Error:
            for tied in self._tied(shapes):
                with suppress(Error):
                    return self._build(tied, layouts, wanted)
            raise

    def checked_outputs(self, layouts: Iterable[str], outputs: Sequence[str] | None) -> list[str]:
        wanted = super().checked_outputs(layouts, outputs)
        refuse_operators(
            (layer.kind, layer.name)
            for layer in self._needed(wanted).walk()
            if layer.kind not in STRUCTURE and ("", layer.kind) not in CONVERTERS
        )
        return wanted

    def _needed(self, outputs: Iterable[str]) -> Network:
        return self._network.leading_to(self._named[name] for name in outputs)

    def _tied(self, shapes: Shapes) -> Iterator[Shapes]:
        """The same shapes, with one symbol for equal ranges: on the first axis, then on each.

        The format has no names for dimensions, so it cannot say that two inputs share a batch.
        """
        given = [
            n
            for size in shapes.values()
            for n in (size if isinstance(size, tuple | list) else [size])
        ]
        if sum(isinstance(size, range) for size in given) < 2:
            return
        last = own = self.input_shapes(shapes)
        for count in (1, max(map(len, own))):
            first: dict[tuple[int, tuple[int, int]], Dim] = {}
            tied = [
                tuple(
                    first.setdefault((axis, expr.bounds(n)), n) if axis < count else n
                    for axis, n in enumerate(shape)
                )
                for shape in own
            ]
            if tied != last:
                yield {port.name: shape for port, shape in zip(self.inputs, tied)}
            last = tied

    def _build(self, shapes: Shapes, layouts: Mapping[str, str], wanted: Sequence[str]) -> ModuleOp:
        builder = Builder()
        passed = self._add_inputs(builder, shapes, layouts)
        arguments = {layer.id: x for layer, x in zip(self._parameters, passed.values())}
        pins = {self._named[name]: text for name, text in layouts.items() if name not in passed}
        values = Importer(builder, self._constants).add(self._needed(wanted), arguments, pins)

        def returned(name: str) -> Tensor:
            """Another name of the same value may have pinned it."""
            x = values[self._named[name]]
            if name not in layouts:
                return builder.copy(x) if nn.info(x.value).layout else x
            same = pins.get(self._named[name], layouts[name]) == layouts[name]
            return x if same else builder.pin(x, layouts[name])

        return builder.finish({name: returned(name) for name in wanted})

    def _value_names(self) -> Collection[str]:
        return self._named

    def _input(self, layer: Layer) -> Port:
        name = _best_name(layer.outputs[0].names, layer.name)
        self._named[name] = layer.values[0]
        with blamed_on(str(layer)):
            bounds, dtype = declared_shape(layer), element_type(declared_type(layer))
        shape = (expr.symbol(f"{name}:{axis}", *ends) for axis, ends in enumerate(bounds or ()))
        return Port(name, dtype, tuple(shape), bounds is not None)

    def _output(self, result: Layer) -> Port:
        (value,) = result.inputs
        layer = self._network.layers[value[0]]
        port = layer.outputs[layer.values.index(value)]
        names = split_names(result.element.get("output_names", "")) or port.names
        taken = {known.name for known in self.outputs}
        taken |= {known.name for known in self.inputs if self._named[known.name] != value}
        choices = _best_name(set(names) - taken, _layer_name(layer, value)), result.name
        if (name := next((name for name in choices if name not in taken), None)) is None:
            raise Error(f"{result} has the name of another input or output")
        self._named |= {other: value for other in (*names, name) if other not in taken}
        shape = (
            extent if extent >= 0 else expr.symbol(f"{name}:{axis}", 0, LARGEST_SIZE)
            for axis, extent in enumerate(port.dims)
        )
        with blamed_on(str(layer)):
            return Port(name, element_type(port.precision), tuple(shape))


def _layer_name(layer: Layer, value: Value) -> str:
    return layer.name if len(layer.outputs) == 1 else f"{layer.name}.{layer.values.index(value)}"


def _best_name(names: Collection[str], layer: str) -> str:
    """Converters add the numbers of a traced graph to the names that its author gave."""
    return min(names, key=lambda name: (name.isdigit(), name != layer, name), default=layer)
