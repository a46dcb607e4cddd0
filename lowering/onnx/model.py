"""An ONNX model that has been read, and can be built for any sizes of its inputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy

import onnx
from xdsl.dialects.builtin import ModuleOp

from ...dialects import limits
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.dtypes import Array
from ...runtime.files import ModelFiles
from ...runtime.signature import Port
from ..imported import LARGEST_SIZE, ImportedModel, Shapes, refuse_operators
from ..operators.sequences import Value
from .extent import require_within_limits
from .external import external_attributes
from .importer import OPSETS, Library, Scope, node_name, opset_versions
from .reading import Source, element_type, parse, read_initializers, read_tensor


def read_model(source: Source) -> OnnxModel:
    """Read a model from a path, from its bytes or from a ``ModelProto``."""
    return OnnxModel(*parse(source))


class OnnxModel(ImportedModel):
    def __init__(
        self, model: onnx.ModelProto, files: ModelFiles, raw: Mapping[int, memoryview]
    ) -> None:
        graph, opsets = model.graph, opset_versions(model.opset_import)
        if opsets.get("", OPSETS[0]) < OPSETS[0]:
            raise UnsupportedError(
                f"the model uses opset {opsets['']}, and the oldest supported is {OPSETS[0]}; "
                "onnx.version_converter can update it"
            )
        if opsets.get("", 0) > onnx.defs.onnx_opset_version():
            raise UnsupportedError(
                f"the model uses opset {opsets['']}, which onnx {onnx.__version__} does not know; "
                "upgrade the onnx package"
            )
        # Copies, since a part of a message keeps the whole alive, with all its weights.
        functions = {(f.domain, f.name, f.overload): deepcopy(f) for f in model.functions}
        limits.NODES.check(len(graph.node))
        self._nodes = [deepcopy(node) for node in graph.node]
        self._library = Library(files, opsets, functions)
        require_within_limits(self._nodes, self._library)
        self._constants = read_initializers(graph, files, raw)
        # Now, so that the files are all known, whichever nodes a build goes on to read.
        for holder in (graph, *functions.values()):
            for tensor in external_attributes(holder.node):
                read_tensor(tensor, files)
        passed = [value for value in graph.input if value.name not in self._constants]
        self.inputs = [_port(value) for value in passed]
        self.outputs = [_port(value) for value in graph.output]

    def build(
        self,
        shapes: Shapes | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        layouts = layouts or {}
        wanted = self.checked_outputs(layouts, outputs)
        builder = Builder()
        values: dict[str, Value | Array | None] = dict(self._constants)
        values |= self._add_inputs(builder, shapes or {}, layouts)
        scope = Scope(builder, self._library, self._library.opsets, ChainMap(values), layouts)
        scope.add(self._needed(wanted))
        return builder.finish({name: scope.tensor(name) for name in wanted})

    def checked_outputs(self, layouts: Iterable[str], outputs: Sequence[str] | None) -> list[str]:
        wanted = super().checked_outputs(layouts, outputs)
        self._require_operators(self._needed(wanted))
        return wanted

    def _require_operators(self, nodes: Iterable[onnx.NodeProto]) -> None:
        refuse_operators(
            (f"{node.domain}.{node.op_type}".removeprefix("."), node_name(node))
            for node in self._library.unsupported(nodes)
        )

    def _value_names(self) -> set[str]:
        names = {*self._constants, *(port.name for port in self.inputs)}
        return names | {name for node in self._nodes for name in node.output if name}

    def _needed(self, outputs: Iterable[str]) -> list[onnx.NodeProto]:
        """The nodes that these values depend on. What the others are does not matter."""
        names, nodes = set(outputs), list[onnx.NodeProto]()
        for node in reversed(self._nodes):
            if not names.isdisjoint(node.output):
                names.update(_reads(node))
                nodes.append(node)
        return nodes[::-1]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Subgraphs read the values around them by name."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise Error(f"{value.name!r} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"{value.name!r} is of {kind}, and only tensors are supported")
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else expr.symbol(dim.dim_param or f"{value.name}:{axis}", 0, LARGEST_SIZE)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    )
    try:
        tensor = value.type.tensor_type
        return Port(value.name, element_type(tensor.elem_type), shape, tensor.HasField("shape"))
    except Error as error:
        raise type(error)(f"{value.name!r}: {error}") from None
