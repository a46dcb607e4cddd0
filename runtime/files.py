"""The bytes that a model consists of, as they were when it was opened.

Importers read only through ``ModelFiles``. So the cache's key covers all that they saw, and a model
can be saved, or compiled for new shapes, after its files have been replaced or deleted.
"""

from __future__ import annotations

import mmap
import os
import stat
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
from blake3 import blake3

from ..errors import Error
from .dtypes import Array

MANIFEST = "clathe.json"
"""The member that every ``.clathe`` file has."""
_MAPPED_FROM = 16 << 20
"""Smaller files are read, since each mapping holds a file descriptor."""


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise Error(f"expected the path of a file, not {type(path).__name__}")
    return Path(os.fsdecode(cast(str, path)))


def is_saved(source: object) -> bool:
    """Whether it is the path of a ``.clathe`` file, which may have been given another name."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = as_path(cast(str, source))
    if (suffix := path.suffix.lower()) in (".clathe", ".onnx", ".xml", ".mlir"):
        return suffix == ".clathe"
    # What cannot be read is reported by whoever reads it as a model.
    with suppress(OSError, zipfile.BadZipFile):
        return path.is_file() and zipfile.Path(path, MANIFEST).exists()
    return False


class Content:
    """Bytes in memory, or in a mapped file."""

    def __init__(
        self, data: bytes | mmap.mmap | Array, mapped: tuple[Path, os.stat_result] | None = None
    ) -> None:
        self.buffer, self._mapped = data, mapped
        self.array: Array = np.frombuffer(data, np.uint8)

    @staticmethod
    def of(path: Path) -> Content:
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError("it is not a file")
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_size < _MAPPED_FROM:
                return Content(stream.read())
            data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return Content(data, (path.absolute(), status))

    def part(self, start: int, size: int) -> Content:
        return Content(self.array[start : start + size], self._mapped)

    @cached_property
    def digest(self) -> str:
        return blake3(self.array.data).hexdigest()

    def require_unchanged(self) -> None:
        """A mapping outlives its file's name, but shows what is written into the file itself."""
        if self._mapped is None:
            return
        path, before = self._mapped
        try:
            now = path.stat()
        except OSError:
            return
        written = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
        if written and os.path.samestat(now, before):
            raise Error(
                f"{path} was overwritten while the model was using it; open the model again"
            )


class ModelFiles:
    def __init__(
        self,
        kind: str,
        main: bytes | Content,
        path: Path | None = None,
        companions: Mapping[str, Content] | None = None,
    ) -> None:
        """``kind`` is onnx, xml or mlir. Without a path, there are only the given companions."""
        self.kind, self.path = kind, path
        self.content = Content(main) if isinstance(main, bytes) else main
        self.label = "the model" if path is None else str(path)
        self.companions = dict(companions or {})
        """The files of weights that have been asked for, by the name that the model uses."""

    @staticmethod
    def read(source: str | os.PathLike[str], kind: str | None = None) -> ModelFiles:
        """The kind is by default that of the suffix."""
        path = Path(os.fsdecode(source))
        kind = kind or path.suffix.lower().removeprefix(".")
        try:
            return ModelFiles(kind if kind in ("xml", "mlir") else "onnx", path.read_bytes(), path)
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None

    @property
    def main(self) -> bytes:
        data = self.content.buffer
        return data if isinstance(data, bytes) else self.content.array.tobytes()

    @property
    def bin_name(self) -> str:
        """OpenVINO IR does not name its weights: they are the ``.bin`` beside the ``.xml``."""
        return f"{self.path.stem}.bin" if self.path else next(iter(self.companions), "model.bin")

    def companion(self, name: str) -> Array:
        """The bytes of a file that the model names."""
        if name not in self.companions:
            try:
                self.companions[name] = Content.of(self._locate(name))
            except FileNotFoundError:
                where = self.path and self.path.parent
                raise Error(f"its data is in {name!r}, which is missing from {where}") from None
            except (OSError, ValueError) as error:
                raise Error(f"its data is in {name!r}, which cannot be read: {error}") from None
        return self.companions[name].array

    def require_unchanged(self) -> None:
        for content in [self.content, *self.companions.values()]:
            content.require_unchanged()

    def _locate(self, name: str) -> Path:
        if self.path is None:
            raise Error(f"its data is in {name!r}, so the model must be given as a path")
        path = Path(os.path.realpath(self.path.parent / name))
        if self.kind == "mlir":
            # A module states the hash of its data, so it can learn nothing from another file.
            return path
        # In a download cache the model and its data are both links into one folder of blobs.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        climbs = Path(name).is_absolute() or Path(os.path.normpath(name)).parts[:1] == ("..",)
        if climbs or not any(path.is_relative_to(folder) for folder in folders):
            raise Error(f"its data is in {name!r}, which is outside the model's folder")
        return path
