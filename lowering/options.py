"""Checks the form of the compile options, before any model gives them a meaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any, cast

from ..dialects.layout import Layout
from ..errors import Error
from ..runtime.host_cpu import cpu_target
from ..runtime.target import Target, checked_threads, target_of
from .image_steps import ImageSteps, checked_preprocess

FEATURES = ("fusion", "layouts", "sharing", "chaining", "winograd", "vendor", "tuning", "cache")
PRECISIONS = ("f16", "bf16")


@dataclass(frozen=True)
class Options:
    """Those of ``compile`` that decide what is compiled."""

    shapes: Mapping[str, Any] = field(default_factory=dict[str, Any])
    layouts: Mapping[str, str] = field(default_factory=dict[str, str])
    outputs: tuple[str, ...] | None = None
    precision: str | None = None
    disable: tuple[str, ...] = ()
    threads: int | None = None
    target: Target | None = None
    preprocess: Mapping[str, ImageSteps] = field(default_factory=dict[str, ImageSteps])

    @staticmethod
    def checked(
        shapes: object,
        layouts: object,
        outputs: object,
        precision: str | None,
        disable: Iterable[str],
        threads: object,
        target: object,
        preprocess: object = None,
    ) -> Options:
        return Options(
            *checked_interface(shapes, layouts, outputs),
            checked_precision(precision),
            checked_features(disable),
            checked_threads(threads),
            None if target is None else resolve_target(target),
            checked_preprocess(preprocess),
        )

    @property
    def interface(self) -> tuple[Mapping[str, Any], Mapping[str, str], tuple[str, ...] | None]:
        """What a source's ``build`` takes."""
        return self.shapes, self.layouts, self.outputs

    def as_json(self) -> dict[str, Any]:
        """Saved files hold this, so ``from_json`` must go on reading it."""
        return asdict(self) | {"shapes": {n: _to_json(size) for n, size in self.shapes.items()}}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Options:
        shapes = {name: _from_json(size) for name, size in data["shapes"].items()}
        target = data["target"] and Target(**data["target"])
        given: dict[str, Any] = {**data, "shapes": shapes, "target": target}
        return Options.checked(**given)


def _to_json(size: Any) -> object:
    if isinstance(size, range):
        return {"range": [size.start, size.stop, size.step]}
    if isinstance(size, Integral):
        return int(size)
    with suppress(TypeError):
        if not isinstance(size, str):
            return list(map(_to_json, size))
    # No model takes it.
    return repr(size)


def _from_json(size: Any) -> object:
    if isinstance(size, dict):
        return range(*cast("list[int]", size["range"]))
    return tuple(map(_from_json, cast("list[Any]", size))) if isinstance(size, list) else size


def resolve_target(spec: object) -> Target:
    """A name, a device or a description. ``cpu`` is this machine's, so that a lowered module
    sums in the order that ``compile`` would choose, and gives the same bits."""
    return cpu_target() if spec == "cpu" else target_of(getattr(spec, "target", spec))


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
