"""Opens whatever a caller passes as a model."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeAlias, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils.frontend import Frontend

from ..dialects import limits, nn
from ..dialects.weights import read_from, stored_apart
from ..errors import Error, UnsupportedError
from ..runtime.files import ModelFiles, is_saved
from .extensions import in_use
from .imported import ImportedModel
from .interface import edit_interface
from .pipeline import blobs_of, diagnostics, new_context, verify


@dataclass(frozen=True)
class ModuleSource:
    module: ModuleOp

    def build(
        self,
        shapes: Mapping[str, Any] | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        """A new module, which the caller may change."""
        module = self.module.clone()
        if shapes or layouts or outputs is not None:
            edit_interface(module, shapes or {}, layouts or {}, outputs)
        return module


Source: TypeAlias = ModuleSource | ImportedModel


def read_module(files: ModelFiles) -> ModuleOp:
    try:
        text = io.TextIOWrapper(io.BytesIO(files.main), "utf-8-sig").read()
        if not text.strip():
            raise Error(f"{files.label} is empty")
        with diagnostics(), read_from(files):
            return Parser(new_context(), text, files.label).parse_module()
    except Error:
        raise
    except RecursionError:
        raise UnsupportedError(f"{files.label} is nested too deeply to be read") from None
    except Exception as error:
        # xDSL's parser meets much of what is malformed with assertions and the like.
        raise Error(f"cannot read {files.label}: {str(error) or type(error).__name__}") from error


def open_source(source: object) -> Source:
    if is_saved(source):
        raise Error(f"{source} is a compiled model; open it with clathe.load")
    if isinstance(source, str | os.PathLike):
        source = ModelFiles.read(cast(str, source))
    if isinstance(source, ModelFiles) and source.kind == "xml":
        from .openvino import OpenVinoModel

        return OpenVinoModel(source)
    if isinstance(source, ModelFiles) and source.kind == "mlir":
        source = read_module(source)
    if isinstance(source, ModuleOp):
        _require_within_limits(source)
        verify(source)
        return ModuleSource(source)
    if isinstance(source, bytearray | memoryview):
        source = bytes(cast(bytes, source))
    return _read_onnx(source)


def _require_within_limits(module: ModuleOp) -> None:
    """Level by level, since whatever recurses comes later."""
    level: list[Operation] = [module]
    count = depth = 0
    while level := [op for outer in level for r in outer.regions for b in r.blocks for op in b.ops]:
        count += sum(isinstance(op, nn.TensorOp) for op in level)
        # Only control flow is of the model's making.
        depth += any(isinstance(op, nn.FlowOp) and op.regions for op in level)
        limits.NESTING.check(depth)
    limits.OPS.check(count)


def module_files(module: ModuleOp) -> ModelFiles:
    with stored_apart(blobs_of(module)) as weights:
        return ModelFiles("mlir", str(module).encode(), None, weights)


def files_in_memory(source: object) -> tuple[ModelFiles, Source | None]:
    """A module or a ``ModelProto`` as it is now, and what need not be read back from that."""
    if isinstance(source, ModuleOp):
        opened = open_source(source)
        return module_files(source), opened
    from .onnx.external import proto_files

    return proto_files(_checked_onnx(source)), None


def _checked_onnx(source: Any) -> Any:
    # Importing onnx takes a while, and modules do without it.
    from onnx import ModelProto

    if not isinstance(source, str | ModelFiles | bytes | ModelProto):
        raise Error(
            "a model must be the path of an .onnx, .xml or .mlir file, ONNX bytes, a ModelProto "
            f"or a module, not {type(source).__name__}"
        )
    return source


def _read_onnx(source: Any) -> ImportedModel:
    from .onnx import read_model

    in_use()
    return read_model(_checked_onnx(source))


@dataclass(frozen=True)
class OnnxFrontend(Frontend):
    """``-f 'onnx{shapes="batch=1"}'``; see ``parse_shapes``."""

    name = "onnx"
    shapes: tuple[str, ...] = ()

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        source = input_name if os.path.isfile(input_name) else input.read()
        return _read_onnx(source).build(parse_shapes(self.shapes))


@dataclass(frozen=True)
class OpenVinoFrontend(OnnxFrontend):
    name = "xml"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        if not os.path.isfile(input_name):
            raise Error("OpenVINO IR must be given as a path, since its .bin lies beside it")
        return open_source(ModelFiles.read(input_name, "xml")).build(parse_shapes(self.shapes))


def parse_shapes(entries: Sequence[str]) -> dict[str, Any]:
    """``batch=4``, ``batch=1..8`` (both ends included), ``x=1x3x224x224`` or ``x=1..8,128``."""

    def size(text: str) -> int | range:
        first, dots, last = text.partition("..")
        return range(int(first), int(last) + 1) if dots else int(first)

    shapes: dict[str, Any] = {}
    for entry in entries:
        name, _, value = entry.rpartition("=")
        parts = value.replace("x", ",").split(",")
        try:
            sizes = tuple(size(part) for part in parts if part)
            shapes[name] = sizes if len(parts) > 1 else sizes[0]
        except (ValueError, IndexError):
            name = ""
        if not name:
            raise Error(f"{entry!r} is not a shape such as batch=4, batch=1..8 or x=1x3x224x224")
    return shapes
