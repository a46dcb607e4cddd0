"""The entry points that take a module: run passes on it, and write it out."""

from __future__ import annotations

import os

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline
from xdsl.universe import Universe
from xdsl.utils.exceptions import ArgSpecParseError

from .dialects.weights import stored_beside
from .errors import Error
from .lowering import pipeline
from .lowering.extensions import in_use
from .lowering.stages import PASSES
from .runtime.cache import replacing
from .runtime.files import as_path


def run_passes(module: ModuleOp, passes: str) -> ModuleOp:
    """Run a pipeline such as ``"a,b{option=1}"`` on the module, in place, and return it."""
    _require_module(module)
    in_use()
    known = Universe.get_multiverse().all_passes | PASSES
    try:
        parsed = PassPipeline.parse_spec(known, passes)
    except (TypeError, ValueError, ArgSpecParseError) as error:
        raise Error(f"cannot read the pipeline {passes!r}: {error}") from None
    pipeline.verify(module)
    with pipeline.diagnostics():
        parsed.apply(pipeline.new_context(), module)
    pipeline.verify(module)
    return module


def write_module(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write the module's text, and its large constants to ``PATH.weights`` beside it."""
    _require_module(module)
    file = as_path(path)
    try:
        with stored_beside(file, pipeline.blobs_of(module)), replacing(file) as stream:
            stream.write(f"{module!s}\n".encode())
    except OSError as error:
        raise Error(f"cannot write {path}: {error}") from None


def _require_module(module: object) -> None:
    if not isinstance(module, ModuleOp):
        raise Error(f"expected a module, such as clathe.lower gives, not {type(module).__name__}")
