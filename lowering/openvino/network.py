"""Reads the ``.xml`` of OpenVINO IR into layers, each after those that it reads."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ...dialects import limits
from ...errors import Error, UnsupportedError
from ...runtime.files import ModelFiles
from ..converters import blamed_on
from ..imported import refuse_lfs_pointer

VERSIONS = ("10", "11")
OPSETS = range(1, 18)
"""Those whose meanings the converters follow."""
_OPSET_NUMBERS = {f"opset{n}": n for n in OPSETS} | {"experimental": 6, "extension": 6}
_SPELLINGS = {"Const": "Constant", "PReLU": "PRelu", "ReLU": "Relu", "SoftMax": "Softmax"}
_BODIES = ("body", "then_body", "else_body")

Value: TypeAlias = tuple[int, int]
"""The id of a layer, and that of one of its output ports."""


@dataclass(frozen=True)
class Output:
    id: int
    names: tuple[str, ...]
    precision: str
    dims: tuple[int, ...]
    """-1 where the size varies."""


@dataclass(frozen=True, eq=False)
class Layer:
    id: int
    name: str
    kind: str
    opset: int
    attributes: Mapping[str, str]
    input_ports: tuple[int, ...]
    outputs: tuple[Output, ...]
    bodies: Mapping[str, Network]
    element: Element
    inputs: list[Value] = field(default_factory=list[Value])

    def __str__(self) -> str:
        return f"{self.kind} layer {self.name!r}"

    @property
    def values(self) -> list[Value]:
        return [(self.id, output.id) for output in self.outputs]

    def runtime_info(self, name: str) -> Element | None:
        return self.element.find(f"rt_info/attribute[@name='{name}']")

    @property
    def fused_names(self) -> list[str]:
        """The layers of the source model that were merged into this one."""
        entry = self.runtime_info("fused_names")
        return [] if entry is None else list(split_names(entry.get("value", "")))


@dataclass(frozen=True)
class Network:
    layers: Mapping[int, Layer]
    """By id, in the order of the file."""
    order: list[Layer]

    def of_kind(self, kind: str) -> list[Layer]:
        return [layer for layer in self.layers.values() if layer.kind == kind]

    def leading_to(self, values: Iterable[Value]) -> Network:
        """The part that these values and the variables depend on."""
        needed = {layer for layer, _ in values}
        for layer in reversed(self.order):
            if layer.id in needed or layer.kind in ("ReadValue", "Assign"):
                needed.update([layer.id], (source for source, _ in layer.inputs))
        order = [layer for layer in self.order if layer.id in needed]
        return Network({layer.id: layer for layer in order}, order)

    def feeding(self, kind: str, position: int) -> Iterator[Layer]:
        """The layers behind one input of all layers of a kind, those of bodies included."""
        for layer in self.layers.values():
            if layer.kind == kind and position < len(layer.inputs):
                yield self.layers[layer.inputs[position][0]]
            for body in layer.bodies.values():
                yield from body.feeding(kind, position)

    def walk(self) -> Iterator[Layer]:
        for layer in self.layers.values():
            yield layer
            for body in layer.bodies.values():
                yield from body.walk()


def read_network(files: ModelFiles) -> Network:
    path, text = files.label, files.main
    if not text.strip():
        raise Error(f"{path} is empty")
    refuse_lfs_pointer(path, text)
    try:
        root = ElementTree.fromstring(text.lstrip(b" \t\r\n"))
    except DefusedXmlException:
        raise Error(f"{path} declares XML entities, which could expand without bound") from None
    except (ParseError, LookupError, ValueError) as error:
        raise Error(f"{path} is not XML, or it is truncated: {error}") from None
    if root.tag != "net" or root.find("layers") is None:
        raise Error(f"{path} is not OpenVINO IR: it has no <net> with <layers>")
    if (version := root.get("version")) not in VERSIONS:
        known = " and ".join(VERSIONS)
        raise UnsupportedError(f"{path} is IR version {version}, and only {known} are supported")
    with blamed_on(path):
        limits.NODES.check(sum(layer.get("type") != "Const" for layer in root.iter("layer")))
        return _network(root, 0)


def split_names(text: str) -> tuple[str, ...]:
    names = (name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text))
    return tuple(filter(None, names))


def integer_of(element: Element, name: str, default: int | None = None) -> int:
    text = element.get(name)
    if text is None and default is not None:
        return default
    return _integer(text, f"the {name} of a <{element.tag}>")


def _integer(text: str | None, what: str) -> int:
    if text is None or not re.fullmatch(r"\s*-?[0-9]{1,19}\s*", text):
        raise Error(f"{what} must be a whole number, not {text!r}")
    return int(text)


def _network(root: Element, depth: int) -> Network:
    limits.NESTING.check(depth)
    layers: dict[int, Layer] = {}
    for element in root.iterfind("layers/layer"):
        with blamed_on(f"{element.get('type')} layer {element.get('name')!r}"):
            layer = _layer(element, depth)
        if layers.setdefault(layer.id, layer) is not layer:
            raise Error(f"{layer} and {layers[layer.id]} have the same id, {layer.id}")
    _connect(root, layers)
    return Network(layers, _ordered(layers))


def _layer(element: Element, depth: int) -> Layer:
    identity, kind, data = integer_of(element, "id"), element.get("type"), element.find("data")
    if not kind:
        raise Error("it has no type")
    if (version := element.get("version", "")) not in _OPSET_NUMBERS:
        raise UnsupportedError(
            f"its opset, {version!r}, is unknown; opset{OPSETS[0]} to opset{OPSETS[-1]} are known"
        )
    layer = Layer(
        identity,
        element.get("name") or f"{kind}_{identity}",
        _SPELLINGS.get(kind, kind),
        _OPSET_NUMBERS[version],
        {} if data is None else data.attrib,
        tuple(integer_of(port, "id") for port in element.iterfind("input/port")),
        tuple(map(_output, element.iterfind("output/port"))),
        {part.tag: _network(part, depth + 1) for part in element if part.tag in _BODIES},
        element,
    )
    if any(len(set(ports)) != len(ports) for ports in (layer.input_ports, layer.values)):
        raise Error("two of its ports have the same id")
    counts = len(layer.input_ports), len(layer.outputs)
    ends = {"Parameter": (0, 1), "Constant": (0, 1), "Result": (1, 0)}
    if counts != ends.get(layer.kind, counts):
        raise Error("it cannot have {} input(s) and {} output(s)".format(*counts))
    return layer


def _output(port: Element) -> Output:
    dims = tuple(_integer(dim.text, "a <dim>") for dim in port.iterfind("dim"))
    names = split_names(port.get("names", ""))
    return Output(integer_of(port, "id"), names, port.get("precision", ""), dims)


def _connect(root: Element, layers: Mapping[int, Layer]) -> None:
    outputs = {value for layer in layers.values() for value in layer.values}
    inputs = {(layer.id, port) for layer in layers.values() for port in layer.input_ports}
    sources: dict[Value, Value] = {}
    for edge in root.iterfind("edges/edge"):
        source = integer_of(edge, "from-layer"), integer_of(edge, "from-port")
        target = integer_of(edge, "to-layer"), integer_of(edge, "to-port")
        for (layer, port), known in ((source, outputs), (target, inputs)):
            if (layer, port) not in known:
                raise Error(f"an edge names port {port} of layer {layer}, which does not exist")
        if sources.setdefault(target, source) != source:
            raise Error(f"two edges lead to port {target[1]} of {layers[target[0]]}")
    for layer in layers.values():
        for port in layer.input_ports:
            if (layer.id, port) not in sources:
                raise Error(f"no edge leads to port {port} of {layer}")
            layer.inputs.append(sources[layer.id, port])


def _ordered(layers: Mapping[int, Layer]) -> list[Layer]:
    """In the order of the file, as far as the edges allow."""
    sorter = TopologicalSorter({n: [value[0] for value in layers[n].inputs] for n in layers})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(repr(layers[n].name) for n in error.args[1][:20])
        raise Error(f"its layers form a cycle: {cycle}") from None
    places = {n: place for place, n in enumerate(layers)}
    ready: list[tuple[int, int]] = []
    order: list[Layer] = []
    while sorter.is_active():
        for n in sorter.get_ready():
            heapq.heappush(ready, (places[n], n))
        order.append(layers[heapq.heappop(ready)[1]])
        sorter.done(order[-1].id)
    return order
