"""Opens whatever a caller passes as a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.frontend import Frontend

from ..errors import Error
from .imported import ImportedModel
from .interface import edit_interface
from .pipeline import diagnostics, new_context, verify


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


def read_module(path: Path) -> ModuleOp:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not text.strip():
            raise Error(f"{path} is empty")
        with diagnostics():
            return Parser(new_context(), text, str(path)).parse_module()
    except (OSError, UnicodeDecodeError, ParseError) as error:
        raise Error(f"cannot read {path}: {error}") from None


def open_source(source: object) -> Source:
    if isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(cast(str, source)))
        if path.suffix.lower() == ".xml":
            return _read_openvino(path)
        source = read_module(path) if path.suffix.lower() == ".mlir" else path
    if isinstance(source, ModuleOp):
        verify(source)
        return ModuleSource(source)
    if isinstance(source, bytearray | memoryview):
        source = bytes(cast(bytes, source))
    return _read_onnx(source)


def _read_openvino(path: Path) -> ImportedModel:
    from .openvino import OpenVinoModel

    return OpenVinoModel(path)


def _read_onnx(source: Any) -> ImportedModel:
    # Importing onnx takes a while, and modules do without it.
    from onnx import ModelProto

    from .onnx import read_model

    if not isinstance(source, str | Path | bytes | ModelProto):
        raise Error(
            "a model must be the path of an .onnx, .xml or .mlir file, ONNX bytes, a ModelProto "
            f"or a module, not {type(source).__name__}"
        )
    return read_model(source)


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
        return _read_openvino(Path(input_name)).build(parse_shapes(self.shapes))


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
