"""The ``preprocess`` option as plain data, and the checks on its form."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from ..errors import Error
from ..runtime.dtypes import dtype_of

ONLY_IMAGE = ""
"""In place of a name: the one input of a model that has rank 4."""


@dataclass(frozen=True)
class ImageSteps:
    """What is done to an image before a model sees it; see docs/images.md."""

    dtype: str = "u8"
    layout: str = "nhwc"
    crop: tuple[int, ...] | str | None = None
    resize: str | None = None
    antialias: bool = False
    shorter_side: int | None = None
    size: tuple[int, ...] | None = None
    channels: str | None = None
    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None
    model_layout: str | None = None


def checked_preprocess(given: object) -> dict[str, ImageSteps]:
    if given is not None and not isinstance(given, Mapping):
        raise Error(f"preprocess must be a dict such as {{'x': {{'scale': 255}}}}, not {given!r}")
    entries = cast("Mapping[str, Any]", given or {})
    if not all(isinstance(steps, Mapping) for steps in entries.values()):
        return {ONLY_IMAGE: _checked_steps(entries)}
    return {name: _checked_steps(steps) for name, steps in entries.items()}


def _checked_steps(given: Mapping[str, Any]) -> ImageSteps:
    known = [field.name for field in fields(ImageSteps)]
    if unknown := [repr(name) for name in given if name not in known]:
        raise Error(f"preprocess has no step {', '.join(unknown)}; use {', '.join(known)}")
    values: dict[str, Any] = {}
    for name, value in given.items():
        parse, wanted = _FORMS[name]
        if value is not None and (values.setdefault(name, parse(value))) is None:
            raise Error(f"in preprocess, {name} must be {wanted}, not {value!r}")
    steps = ImageSteps(**values)
    if not steps.resize and (steps.antialias or steps.shorter_side):
        raise Error("in preprocess, antialias and shorter_side need resize")
    return steps


def _one_of(*choices: str) -> tuple[Callable[[Any], str | None], str]:
    def parse(value: object) -> str | None:
        return value.lower() if isinstance(value, str) and value.lower() in choices else None

    return parse, " or ".join(choices)


def _flat(value: Any) -> list[Any]:
    return np.array(value, object).ravel().tolist()


def _whole(value: object, least: tuple[int, ...]) -> tuple[int, ...] | None:
    items = _flat(value)
    fits = all(isinstance(n, Integral) and int(n) >= low for n, low in zip(items, least))
    return tuple(map(int, items)) if fits and len(items) == len(least) else None


def _numbers(value: object) -> tuple[float, ...] | None:
    items = _flat(value)
    fits = items and all(isinstance(n, Real) and math.isfinite(n) for n in items)
    return tuple(map(float, items)) if fits else None


def _crop(value: object) -> tuple[int, ...] | str | None:
    centred = isinstance(value, str) and value in ("centre", "center")
    return "centre" if centred else _whole(value, (0, 0, 1, 1))


def _channels(value: object) -> str | None:
    found = re.fullmatch("([a-z]+)2([a-z]+)", value.lower()) if isinstance(value, str) else None
    return found[0] if found and all(found[1].count(c) == 1 for c in found[2]) else None


_FORMS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "dtype": (lambda value: dtype_of(value).name, "an element type"),
    "layout": _one_of("nhwc", "nchw"),
    "crop": (_crop, "top, left, height and width, or 'centre'"),
    "resize": _one_of("nearest", "linear", "cubic", "area"),
    "antialias": (lambda value: value if isinstance(value, bool) else None, "true or false"),
    "shorter_side": (lambda value: (_whole(value, (1,)) or [None])[0], "a positive whole number"),
    "size": (lambda value: _whole(value, (1, 1)), "a height and a width"),
    "channels": (_channels, "an order such as 'bgr2rgb' or 'rgba2rgb'"),
    "mean": (_numbers, "a number, or one for each channel"),
    "scale": (
        lambda value: scales if (scales := _numbers(value)) and all(scales) else None,
        "a number other than 0, or one for each channel",
    ),
    "model_layout": _one_of("nchw", "nhwc"),
}
"""For each step, what reads its value or gives None, and the words for what it takes."""
