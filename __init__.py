"""clathe compiles neural networks to OpenCL kernels and runs them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import Error, UnsupportedError
from .runtime import lifetimes as _lifetimes  # noqa: F401  # pyright: ignore[reportUnusedImport]
from .runtime.drivers import announce_intel_runtime

if TYPE_CHECKING:
    from .compiler import compile, load, lower
    from .dialects.control import Iteration
    from .dialects.layers import Builder
    from .model import Model
    from .modules import run_passes, write_module
    from .runtime.devices import devices
    from .runtime.target import Target

# Loaded on first use, so that the runtime can be imported without the compiler, and the reverse.
_HOMES = {
    "Builder": ".dialects.layers",
    "Iteration": ".dialects.control",
    "Model": ".model",
    "Target": ".runtime.target",
    "compile": ".compiler",
    "devices": ".runtime.devices",
    "load": ".compiler",
    "lower": ".compiler",
    "run_passes": ".modules",
    "write_module": ".modules",
}

__all__ = [
    "Builder",
    "Error",
    "Iteration",
    "Model",
    "Target",
    "UnsupportedError",
    "compile",
    "devices",
    "load",
    "lower",
    "run_passes",
    "write_module",
]

# Now, so that a caller who makes a queue before compiling sees the same devices.
announce_intel_runtime()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
