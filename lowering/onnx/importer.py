"""Walks ONNX nodes and builds each one.

A node is built by its converter. One that has none is replaced by a function body: that of the
model's own function of its name, or the one that the ONNX standard defines it by.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import onnx

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime.dtypes import Array
from ...runtime.files import ModelFiles
from ..converters import blamed_on, distinct
from ..operators.sequences import Value
from .node import CONVERTERS, FOREIGN_SCHEMAS, VALUE_CONVERTERS, Node, as_tensor
from .reading import ELEMENT_CODES, read_initializers, read_sparse, read_tensor

OPSETS = range(7, 30)
"""The versions of the default domain whose meanings the converters follow."""


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


@cache
def _schema(operator: str, domain: str, opset: int) -> Any:
    """The operator's declaration, or None if it cannot be imported."""
    if (domain, operator) in FOREIGN_SCHEMAS:
        return FOREIGN_SCHEMAS[domain, operator]
    try:
        schema: Any = onnx.defs.get_schema(operator, opset, domain)
    except onnx.defs.SchemaError:
        return None
    defined = schema.has_function or schema.has_context_dependent_function
    buildable = (
        defined or (domain, operator) in CONVERTERS or (domain, operator) in VALUE_CONVERTERS
    )
    return schema if buildable and schema.since_version <= OPSETS[-1] else None


@cache
def _declared_attributes(operator: str, domain: str, opset: int) -> dict[str, Any]:
    return _schema(operator, domain, opset).attributes


def forget_schemas() -> None:
    """After an operator has been added."""
    _schema.cache_clear()
    _declared_attributes.cache_clear()


@dataclass(frozen=True)
class Library:
    """What the nodes of one model can refer to."""

    files: ModelFiles
    opsets: dict[str, int]
    functions: dict[tuple[str, str, str], onnx.FunctionProto]

    def function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def unsupported(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        pending = [(node, self.opsets) for node in nodes]
        called: set[int] = set()
        for node, opsets in pending:
            domain = domain_of(node.domain)
            pending += [(inner, opsets) for a in node.attribute for inner in a.g.node]
            if function := self.function(node):
                if id(function) not in called:
                    called.add(id(function))
                    inside = opsets | opset_versions(function.opset_import)
                    pending += [(inner, inside) for inner in function.node]
            elif _schema(node.op_type, domain, opsets.get(domain, 0)) is None:
                yield node


@dataclass(frozen=True)
class Scope:
    """A graph or a function body that is being built."""

    builder: Builder
    library: Library
    opsets: dict[str, int]
    values: ChainMap[str, Value | Array | None]
    layouts: Mapping[str, str] = field(default_factory=dict[str, str])
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict[str, Any])
    prefix: str | None = ""
    """Goes before the names of the nodes. None where they count as the node that they define."""
    callers: tuple[str, ...] = ()

    def tensor(self, name: str) -> Tensor:
        if not isinstance(value := self.value(name), Tensor):
            raise UnsupportedError(f"{name!r} is a sequence or an optional, and cannot be returned")
        return value

    def value(self, name: str) -> Value:
        if (value := self._lookup(name)) is None:
            raise Error(f"nothing defines {name!r} before it is used")
        return value

    def add(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for proto in nodes:
            with self._building(proto):
                results = self._convert(self._with_arguments(proto))
                for position, name in enumerate(proto.output):
                    result = results[position] if position < len(results) else None
                    if name and result is None:
                        raise UnsupportedError(f"output {name!r} is not supported")
                    if name and result is not None:
                        self._define(name, result)

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Value]) -> list[Value]:
        values = self.values.new_child({**read_initializers(graph, self.library.files)})
        names = [value.name for value in graph.input]
        if len(names) < len(inputs) or not values.maps[0].keys() >= set(names[len(inputs) :]):
            raise Error(f"its subgraph takes {len(names)} input(s), and gets {len(inputs)}")
        values.update(zip(names, inputs))
        inner = replace(self, values=values, layouts={})
        inner.add(graph.node)
        return [inner.value(output.name) for output in graph.output]

    @contextmanager
    def _building(self, proto: onnx.NodeProto) -> Generator[None]:
        name = node_name(proto)
        anonymous = self.prefix is None or proto.op_type == "Constant"
        named = nullcontext() if anonymous else self.builder.named(f"{self.prefix}{name}")
        with blamed_on(f"{proto.op_type} node {name!r}"), named:
            yield

    def _define(self, name: str, value: Value) -> Value:
        if name in self.layouts:
            value = self.builder.pin(as_tensor(value), self.layouts[name])
        self.values[name] = value
        return value

    def _lookup(self, name: str) -> Value | None:
        if name not in self.values:
            raise Error(f"nothing defines {name!r} before it is used")
        value = self.values[name]
        if value is None or isinstance(value, Value):
            return value
        return self._define(name, self.builder.constant(value))

    def _with_arguments(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        """The node, with the attributes of the enclosing function's call filled in."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        node = onnx.NodeProto()
        node.CopyFrom(proto)
        del node.attribute[:]
        for attribute in proto.attribute:
            reference = attribute.ref_attr_name
            if value := self.arguments.get(reference) if reference else attribute:
                node.attribute.append(value)
                node.attribute[-1].name = attribute.name
        return node

    def _convert(self, proto: onnx.NodeProto) -> Sequence[Value | None]:
        inputs = [self._lookup(name) if name else None for name in proto.input]
        attributes = {attribute.name: attribute for attribute in proto.attribute}
        if function := self.library.function(proto):
            prefix = None if self.prefix is None else f"{self.prefix}{node_name(proto)}/"
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, inputs, defaults | attributes, prefix)
        domain = domain_of(proto.domain)
        key = proto.op_type, domain, self.opsets.get(domain, 0)
        if (schema := _schema(*key)) is None:
            raise UnsupportedError("this operator is not supported")
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise Error(f"it cannot take {len(inputs)} input(s)")
        attributes = _complete(attributes, _declared_attributes(*key))
        operator, tensors = (domain, proto.op_type), _tensors(inputs)
        if operator not in VALUE_CONVERTERS:
            tensors = [None if x is None else as_tensor(x) for x in inputs]
            if operator not in CONVERTERS:
                return self._call(
                    _standard_body(schema, key[2], proto, tensors), inputs, attributes
                )
        values = {name: self._value(attribute) for name, attribute in attributes.items()}
        node = Node(proto, key[2], tensors, values, self.builder, self.inline, inputs)
        if operator in VALUE_CONVERTERS:
            return self._distinct(VALUE_CONVERTERS[operator](self.builder, node), inputs)
        return distinct(self.builder, CONVERTERS[operator](self.builder, node), tensors)

    def _distinct(
        self, results: Sequence[Value | None], inputs: Sequence[Value | None]
    ) -> list[Value | None]:
        copies = distinct(self.builder, _tensors(results), _tensors(inputs))
        return [result if copy is None else copy for result, copy in zip(results, copies)]

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        arguments: Mapping[str, onnx.AttributeProto],
        prefix: str | None = None,
    ) -> Sequence[Value | None]:
        identity = f"{function.domain}.{function.name}:{function.overload}"
        if identity in self.callers:
            raise Error(f"the function {function.name!r} calls itself")
        values: dict[str, Value | Array | None] = dict.fromkeys((*function.input, *function.output))
        values.update(zip(function.input, inputs))
        opsets = self.opsets | opset_versions(function.opset_import)
        callers = (*self.callers, identity)
        body = Scope(
            self.builder, self.library, opsets, ChainMap(values), {}, arguments, prefix, callers
        )
        body.add(function.node)
        return self._distinct([body._lookup(name) for name in function.output], inputs)

    def _value(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case attribute.TENSOR:
                return read_tensor(attribute.t, self.library.files)
            case attribute.SPARSE_TENSOR:
                return read_sparse(attribute.sparse_tensor, self.library.files)
            case attribute.STRING:
                return attribute.s.decode(errors="replace")
            case attribute.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case _:
                return onnx.helper.get_attribute_value(attribute)


def _tensors(values: Sequence[Value | None]) -> list[Tensor | None]:
    return [value if isinstance(value, Tensor) else None for value in values]


def _complete(
    given: Mapping[str, onnx.AttributeProto], declared: Mapping[str, Any]
) -> dict[str, onnx.AttributeProto]:
    """Check a node's attributes, and add the defaults."""
    for name, attribute in given.items():
        if name not in declared:
            raise Error(f"it has no attribute {name!r} in this opset")
        if attribute.type != int(declared[name].type):
            raise Error(f"attribute {name!r} must be of type {declared[name].type.name.lower()}")
    attributes = dict(given)
    for name, declaration in declared.items():
        if name not in given and declaration.required:
            raise Error(f"attribute {name!r} is missing")
        if name not in given and (default := declaration.default_value).type:
            attributes[name] = default
    return attributes


def _standard_body(
    schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    fixed = schema.has_function
    versions: list[int] = (
        schema.function_opset_versions
        if fixed
        else schema.context_dependent_function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    if fixed:
        text = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(x).SerializeToString() for x in inputs]
        expand = schema.get_context_dependent_function_with_opset_version
        text = expand(version, node.SerializeToString(), types)
    if not text:
        raise UnsupportedError("this form of the operator is not supported")
    return onnx.FunctionProto.FromString(text)


def _type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [extent if isinstance(extent, int) else str(extent) for extent in x.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_CODES[x.dtype], shape)
