"""An ONNX model that has been read, and can be built for any sizes of its inputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from xdsl.dialects.builtin import ModuleOp

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.dtypes import Array
from ...runtime.expr import Dim, Dims
from ...runtime.signature import Port
from .importer import OPSETS, Library, Scope, node_name, opset_versions
from .reading import Source, element_type, parse, read_initializers

Size: TypeAlias = int | range
Shapes: TypeAlias = Mapping[str, Size | Sequence[Size]]


def read_model(source: Source) -> OnnxModel:
    """Read a model from a path, from its bytes or from a ``ModelProto``."""
    return OnnxModel(*parse(source))


class OnnxModel:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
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
        self._nodes = [deepcopy(node) for node in graph.node]
        self._library = Library(path, opsets, functions)
        self._require_operators()
        self._constants = read_initializers(graph, path)
        passed = [value for value in graph.input if value.name not in self._constants]
        self._unranked = {v.name for v in passed if not v.type.tensor_type.HasField("shape")}
        self.inputs = [_port(value) for value in passed]
        self.outputs = [_port(value) for value in graph.output]

    def build(
        self,
        shapes: Shapes | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        """The nn module. ``shapes`` are logical, whatever layouts the inputs are pinned to."""
        layouts = layouts or {}
        wanted = self.checked_outputs(layouts, outputs)
        builder = Builder()
        values: dict[str, Tensor | Array | None] = dict(self._constants)
        for port, shape in zip(self.inputs, self.input_shapes(shapes or {})):
            try:
                values[port.name] = builder.input(
                    port.name, shape, port.type, layouts.get(port.name)
                )
            except Error as error:
                raise Error(f"input {port.name!r}: {error}") from None
        scope = Scope(builder, self._library, self._library.opsets, ChainMap(values), layouts)
        scope.add(self._nodes)
        return builder.finish({name: scope.tensor(name) for name in wanted})

    def checked_outputs(self, layouts: Iterable[str], outputs: Sequence[str] | None) -> list[str]:
        """The names to return, once they and the pinned ones are known to be values."""
        wanted = [outputs] if isinstance(outputs, str) else outputs
        wanted = [port.name for port in self.outputs] if wanted is None else list(wanted)
        if not wanted:
            raise Error("the model must have at least one output")
        names = {*self._constants, *(port.name for port in self.inputs)}
        names.update(name for node in self._nodes for name in node.output if name)
        _require_known("layouts", layouts, names, "a value of the model")
        _require_known("outputs", wanted, names, "a value of the model")
        return list(dict.fromkeys(wanted))

    def _require_operators(self) -> None:
        users: dict[str, list[str]] = {}
        for node in self._library.unsupported(self._nodes):
            operator = f"{node.domain}.{node.op_type}".removeprefix(".")
            users.setdefault(operator, []).append(repr(node_name(node)))
        if users:
            lines = [f"  {operator}: {', '.join(nodes)}" for operator, nodes in users.items()]
            raise UnsupportedError("\n".join(["unsupported operators, with their nodes:", *lines]))

    def input_shapes(self, shapes: Shapes) -> list[Dims]:
        declared = {port.name: [_symbol(n) for n in port.shape] for port in self.inputs}
        symbols = [name for names in declared.values() for name in names if name]
        choices = dict.fromkeys([*declared, *symbols])
        described = f"an input or a symbolic dimension ({', '.join(choices) or 'there are none'})"
        _require_known("shapes", shapes, choices, described)
        given = {name: shape for name, shape in shapes.items() if name in declared}
        given = {name: s for name, s in given.items() if name not in symbols or not _is_size(s)}
        bound = {name: _dimension(name, s) for name, s in shapes.items() if name not in given}
        explicit: dict[str, Dims] = {}
        conflicts: set[str] = set()
        for name, shape in given.items():
            sizes: list[Any] = [] if _is_size(shape) else list(_iterable(name, shape))
            labels = [None] * len(sizes) if name in self._unranked else declared[name]
            if _is_size(shape) or len(sizes) != len(labels):
                raise Error(f"shapes gives {shape} for {name!r}, which has {len(labels)} axes")
            named = [label or f"{name}:{axis}" for axis, label in enumerate(labels)]
            explicit[name] = tuple(map(_dimension, named, sizes))
            for label, size in zip(named, explicit[name]):
                if (other := bound.setdefault(label, size)) != size:
                    # Exporters reuse names for sizes that differ, which fixed shapes can say.
                    if label in shapes or not (isinstance(size, int) and isinstance(other, int)):
                        raise Error(f"shapes gives different sizes for the dimension {label!r}")
                    conflicts.add(label)
        for port in self.inputs:
            if port.name in explicit:
                continue
            if port.name in self._unranked:
                example = f"shapes={{{port.name!r}: (1, 3, 224, 224)}}"
                raise Error(f"input {port.name!r} declares no shape; pass one, as in {example}")
            free = [n for n in declared[port.name] if n and (n not in bound or n in conflicts)]
            if free:
                example = ", ".join(f"{name!r}: 1" for name in dict.fromkeys(free))
                raise Error(
                    f"input {port!r} needs a size for {', '.join(dict.fromkeys(free))}; pass "
                    f"shapes={{{example}}}, with a number or a range for each"
                )
            explicit[port.name] = tuple(expr.substitute(extent, bound) for extent in port.shape)
        return [explicit[port.name] for port in self.inputs]


def _is_size(value: object) -> bool:
    return isinstance(value, Integral | range)


def _iterable(name: str, shape: Any) -> Iterable[Any]:
    try:
        return iter(shape)
    except TypeError:
        raise Error(f"shapes gives {shape!r} for {name!r}, which is not a shape") from None


def _symbol(extent: Dim) -> str | None:
    variable = expr.as_variable(extent)
    return variable.name if variable else None


def _dimension(name: str, size: object) -> Dim:
    if isinstance(size, range):
        return Builder.symbol(name, size)
    if not isinstance(size, Integral) or int(size) < 0:
        raise Error(f"shapes gives {size!r} for {name!r}; a size is a whole number or a range")
    return int(size)


def _require_known(option: str, given: Iterable[str], known: Collection[str], what: str) -> None:
    if unknown := [repr(name) for name in given if name not in known]:
        raise Error(f"{option} names {', '.join(unknown)}, which is not {what}")


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise Error(f"{value.name!r} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"{value.name!r} is of {kind}, and only tensors are supported")
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else expr.symbol(dim.dim_param or f"{value.name}:{axis}", 0, 2**31 - 1)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    )
    try:
        return Port(value.name, element_type(value.type.tensor_type.elem_type), shape)
    except Error as error:
        raise type(error)(f"{value.name!r}: {error}") from None
