"""The schedules that ``clathe tune`` found, kept on disk and put into buf programs.

There is a folder for each device, driver, target and version, and in it a file for each launch.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from xdsl.dialects.builtin import ModuleOp

from ..dialects import buf, nn
from ..dialects.attributes import BlobAttr, IntAttr, SettingsAttr, TextAttr
from ..dialects.plain_op import fingerprint
from ..runtime import expr
from ..runtime.cache import cache_folder, storing
from ..runtime.target import Target
from .generate_kernels import implementation_of
from .kernels.generator import Choice
from .pipeline import lower_module, stage_of

if TYPE_CHECKING:
    import pyopencl as cl

_FORMAT = 1


def scheduled_launches(module: ModuleOp) -> dict[str, list[buf.LaunchOp]]:
    """The launches that have a schedule, by a key that leaves out names and constants' data."""
    found: dict[str, list[buf.LaunchOp]] = {}
    for op in (op for program in buf.programs(module) for op in program.body.block.ops):
        if isinstance(op, buf.LaunchOp) and op.schedule and op.schedule.data:
            places = map(buf.Place.of, op.operands)
            memory = tuple((_strides(p), isinstance(p.root, buf.ConstantOp)) for p in places)
            found.setdefault(_digest((fingerprint(op), memory)), []).append(op)
    return found


def alternatives(launch: buf.LaunchOp, target: Target) -> list[Choice]:
    group = nn.Group(launch.body)
    return implementation_of(launch, group, target).alternatives(group, target)


def reschedule(launches: Iterable[buf.LaunchOp], choice: Choice) -> None:
    for launch in launches:
        launch.properties["implementation"] = TextAttr(choice.implementation)
        launch.properties["schedule"] = SettingsAttr(tuple(choice.schedule.items()))
        launch.properties["tuned"] = IntAttr(1)


def lower_for_device(module: ModuleOp, device: cl.Device) -> bool:
    """Go on to the kernel stage with the device's entries. Says whether any was used."""
    if stage_of(module) != "kernel":
        lower_module(module, "buffer")
    found = cached(module, device)
    apply(module, found)
    lower_module(module, "kernel")
    return bool(found)


def apply(module: ModuleOp, choices: Mapping[str, Choice]) -> None:
    for key, launches in scheduled_launches(module).items() if choices else ():
        if key in choices:
            reschedule(launches, choices[key])


def cached(module: ModuleOp, device: cl.Device) -> dict[str, Choice]:
    """An entry counts only if it is still among the launch's alternatives."""
    if nn.is_disabled(module, "tuning") or not os.path.isdir(cache_folder("tuning")):
        return {}
    target = nn.module_target(module)
    if not os.path.isdir(folder := _folder(device, target)):
        return {}
    found: dict[str, Choice] = {}
    for key, (launch, *_) in scheduled_launches(module).items():
        with suppress(OSError, ValueError, RecursionError):
            entry = json.loads((folder / f"{key}.json").read_bytes())
            if choice := next(
                (c for c in alternatives(launch, target) if _entry(c) == entry), None
            ):
                found[key] = choice
    return found


def store(choices: Mapping[str, Choice], device: cl.Device, target: Target) -> Path:
    folder = _folder(device, target)
    for key, choice in choices.items():
        with storing("tuning", folder / f"{key}.json") as stream:
            stream.write(json.dumps(_entry(choice)).encode())
    return folder


def _entry(choice: Choice) -> dict[str, Any]:
    return {"format": _FORMAT, **choice._asdict()}


def _folder(device: cl.Device, target: Target) -> Path:
    from importlib import metadata

    version = None
    with suppress(metadata.PackageNotFoundError):
        version = metadata.version("clathe")
    driver = device.platform.version, device.name, device.driver_version
    return cache_folder("tuning") / _digest((version, driver, target))


def _strides(place: buf.Place) -> expr.Dim:
    """The address without its start, in which launches that share a kernel differ."""
    address = place.address
    return address - expr.terms_of(address).get((), 0)


def _digest(value: object) -> str:
    return hashlib.sha256(_text(value).encode()).hexdigest()[:32]


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, cast('tuple[object, ...]', value)))})"
    return "data" if isinstance(value, BlobAttr) else str(value)
