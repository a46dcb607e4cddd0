"""Makes clathe's dialects, passes, importers and targets known to xDSL's own tools."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from ..lowering.stages import OWN_PASSES


def _lazy(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(module, __package__), name)


UNIVERSE = Universe(
    all_dialects={
        "nn": lambda: _lazy("..lowering.extensions", "nn_dialect")()(),
        "buf": _lazy("..dialects.buf", "BUF"),
        "ocl": _lazy("..dialects.ocl", "OCL"),
    },
    all_passes=OWN_PASSES,
    all_targets={"opencl": _lazy("..lowering.opencl.target", "OpenCLTarget")},
    all_frontends={
        "onnx": _lazy("..lowering.sources", "OnnxFrontend"),
        "xml": _lazy("..lowering.sources", "OpenVinoFrontend"),
    },
)
