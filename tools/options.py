"""The compile options that both programs take as text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import Error
from ..runtime import expr
from ..runtime.signature import Port


def parse_layouts(entries: Iterable[str]) -> dict[str, str]:
    layouts: dict[str, str] = {}
    for entry in entries:
        name, _, layout = entry.rpartition("=")
        if not name or not layout:
            raise Error(f"{entry!r} is not a layout such as x=nhwc")
        layouts[name] = layout
    return layouts


def parse_features(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(feature.strip() for entry in entries for feature in entry.split(","))


def symbols(port: Port) -> list[str]:
    return [var.name for extent in port.shape if (var := expr.as_variable(extent))]


def whole_shapes(ports: Sequence[Port], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """``x=8`` is the shape of a vector where ``x`` names an input and no dimension."""
    inputs = {port.name for port in ports} - {name for port in ports for name in symbols(port)}
    return {
        name: (size,) if name in inputs and not isinstance(size, tuple) else size
        for name, size in shapes.items()
    }
