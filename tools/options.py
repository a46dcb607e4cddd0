"""The compile options that both programs take as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import compiler
from ..errors import Error
from ..runtime import expr
from ..runtime.signature import Port
from ..runtime.target import Target

if TYPE_CHECKING:
    from ..model import Model


@dataclass(frozen=True)
class Options:
    """As the command line spells them."""

    inputs: Sequence[str] = ()
    device: str = "auto"
    compile_for: Target | str | None = None
    precision: str | None = None
    shapes: Sequence[str] = ()
    layouts: Sequence[str] = ()
    results: Sequence[str] = ()
    preprocess: Sequence[str] = ()
    disable: Sequence[str] = ()
    threads: int | None = None
    seed: int = 0

    def compile(self, source: object, **interface: Any) -> Model:
        return compiler.compile(
            source,
            device=self.device,
            target=self.compile_for,
            precision=self.precision,
            threads=self.threads,
            disable=parse_features(self.disable),
            **interface,
        )


def parse_layouts(entries: Iterable[str]) -> dict[str, str]:
    layouts: dict[str, str] = {}
    for entry in entries:
        name, _, layout = entry.rpartition("=")
        if not name or not layout:
            raise Error(f"{entry!r} is not a layout such as x=nhwc")
        layouts[name] = layout
    return layouts


def parse_preprocess(entries: Iterable[str]) -> dict[str, dict[str, Any]]:
    """``resize=linear``, or with an input's name, ``x.mean=124,116,104``."""
    steps: dict[str, dict[str, Any]] = {}
    for entry in entries:
        key, _, text = entry.rpartition("=")
        name, _, step = key.rpartition(".")
        if not step:
            raise Error(f"{entry!r} is not a step such as resize=linear or x.mean=124,116,104")
        value: Any = {"true": True, "false": False}.get(text.lower(), text)
        with suppress(ValueError):
            value = [int(n) if n.isdecimal() else float(n) for n in re.split("[,x]", text)]
        steps.setdefault(name, {})[step] = value
    return steps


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
