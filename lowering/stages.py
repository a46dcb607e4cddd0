"""The stages of the compiler and their passes. The Python API and clathe-opt both read this."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

STAGES: dict[str, list[str]] = {
    "import": [],
    "graph": [
        "outline-flow",
        "propagate-quantised",
        "lower-quantised",
        "fold-constants",
        "simplify-graph",
        "recognise-norms",
        "recognise-attention",
        "recognise-rolls",
        "hoist-slices",
        "fold-pads",
        "split-transposed-convs",
        "hoist-maps",
        "fold-scales",
        "hoist-pools",
        "widen-groups",
        "merge-matmuls",
        "fold-constants",
        "simplify-graph",
        "split-rows",
        "fuse-elementwise",
        "lower-precision",
    ],
    "layout": ["assign-layouts", "eliminate-reorders"],
    "buffer": ["order-nodes", "share-buffers", "plan-memory"],
    "kernel": ["generate-kernels", "chain-launches", "relay-launches"],
}

# The layout passes come with the registry of implementations, which transforms cannot import.
_HOMES = {
    "assign-layouts": ".layout_passes",
    "eliminate-reorders": ".layout_passes",
    "share-buffers": ".share_buffers",
    "generate-kernels": ".generate_kernels",
}


def _loader(name: str) -> Callable[[], type[ModulePass]]:
    """Pass ``a-b`` is class ``AB`` of ``transforms/a_b.py``, unless it has another home."""
    home = _HOMES.get(name, f"..transforms.{name.replace('-', '_')}")
    return lambda: getattr(import_module(home, __package__), name.title().replace("-", ""))


OWN_PASSES = {name: _loader(name) for names in STAGES.values() for name in names}
PASSES = dict(OWN_PASSES)
"""Extensions add to this, and to ``STAGES``."""
