"""Checks the form of the compile options, before any model gives them a meaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, cast

from ..dialects.layout import Layout
from ..errors import Error

FEATURES = ("fusion", "layouts", "sharing", "chaining", "vendor", "tuning")
PRECISIONS = ("f16", "bf16")


def checked_precision(precision: str | None) -> str | None:
    if precision not in (None, "f32", *PRECISIONS):
        raise Error(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    return None if precision == "f32" else precision


def checked_features(disable: Iterable[str]) -> tuple[str, ...]:
    features = tuple(sorted(_names("disable", disable or ())))
    if unknown := [repr(feature) for feature in features if feature not in FEATURES]:
        raise Error(f"cannot disable {', '.join(unknown)}; choose from {', '.join(FEATURES)}")
    return features


def checked_interface(
    shapes: object, layouts: object, outputs: object
) -> tuple[dict[str, Any], dict[str, str], tuple[str, ...] | None]:
    """Copies, since a model whose shapes follow its inputs reads them again later."""
    pins = _by_name("layouts", layouts, "{'x': 'nhwc'}")
    for name, text in pins.items():
        if not isinstance(text, str):
            raise Error(f"layouts gives {text!r} for {name!r}; a layout is text, such as 'nhwc'")
        Layout.parse(text)
    names = None if outputs is None else _names("outputs", outputs)
    if names == ():
        raise Error("outputs must name at least one value")
    return deepcopy(_by_name("shapes", shapes, "{'x': (1, 3, 224, 224)}")), pins, names


def _by_name(option: str, given: object, example: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise Error(f"{option} must be a dict such as {example}, not {given!r}")
    return dict(cast("Mapping[str, Any]", given or {}))


def _names(option: str, given: Any) -> tuple[str, ...]:
    """One name or several, without repeats."""
    names: list[Any] = [given] if isinstance(given, str) or not _iterable(given) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise Error(f"{option} must be a list of names, not {given!r}")
    return tuple(dict.fromkeys(names))


def _iterable(value: object) -> bool:
    return isinstance(value, Iterable)
