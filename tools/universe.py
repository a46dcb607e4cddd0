"""Makes clathe's dialects, passes, importers and targets known to xDSL's own tools."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from ..lowering.stages import PASSES


def _lazy(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(module, __package__), name)


UNIVERSE = Universe(
    all_dialects={
        "nn": _lazy("..dialects.nn", "NN"),
        "buf": _lazy("..dialects.buf", "BUF"),
        "ocl": _lazy("..dialects.ocl", "OCL"),
    },
    all_passes=dict(PASSES),
    all_targets={"opencl": _lazy("..lowering.opencl.target", "OpenCLTarget")},
    all_frontends={
        "onnx": _lazy("..lowering.sources", "OnnxFrontend"),
        "xml": _lazy("..lowering.sources", "OpenVinoFrontend"),
    },
)
