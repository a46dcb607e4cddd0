"""Which extensions this process has, as far as caches and saved files must know. None is imported.

An installed extension is identified by the files of its distribution. The code of any other may
lie anywhere, so nothing that was compiled with it is reused.
"""

from __future__ import annotations

import uuid
from functools import cache
from importlib import metadata, util
from pathlib import Path

from blake3 import blake3

GROUP = "clathe.extensions"

loose: dict[str, str] = {}
"""The names of those that are in use without being installed, each with a mark of its own."""


def add_loose(name: str) -> None:
    loose[name] = uuid.uuid4().hex


@cache
def installed() -> tuple[metadata.EntryPoint, ...]:
    return tuple(sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name))


def names() -> set[str]:
    return {*loose, *(entry.name for entry in installed())}


def are_fixed() -> bool:
    """Whether another process can know that it has the same code."""
    return not loose and all(map(_digest, installed()))


def marks() -> list[tuple[str, str]]:
    fixed = [(entry.name, _digest(entry) or _this_process()) for entry in installed()]
    return [*fixed, *loose.items()]


@cache
def _this_process() -> str:
    return uuid.uuid4().hex


@cache
def _digest(entry: metadata.EntryPoint) -> str | None:
    """None if the module is not among the files that were installed, as in an editable install."""
    dist = entry.dist
    listed = dist.files or [] if dist and dist.read_text("RECORD") else []
    files = {
        str(file): Path(file.locate()).resolve()
        for file in sorted(listed)
        if file.suffix != ".pyc" and not file.parts[0].endswith(".dist-info")
    }
    spec = util.find_spec(entry.module.partition(".")[0])
    if not (spec and spec.origin and Path(spec.origin).resolve() in files.values()):
        return None
    content = blake3(entry.value.encode())
    for name, path in files.items():
        if path.is_file():
            content.update(name.encode() + b"\0" + blake3(path.read_bytes()).digest())
    return content.hexdigest()
