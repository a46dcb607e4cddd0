"""Whole compiled models on disk. Whatever goes wrong with an entry, it counts as missing.

A key covers the model's bytes, the options, the tuned schedules, the code, the device and its
driver. Which files of weights a model names is kept in a note beside the entries, so that a hit
needs no parser.
"""

from __future__ import annotations

import json
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import Any, Self

import pyopencl as cl

from .errors import Error
from .lowering.options import Options
from .runtime import archive, codec, extensions
from .runtime.cache import cache_folder, note_use, room_in, storing
from .runtime.files import Content, ModelFiles
from .runtime.identity import digest_of, identity
from .runtime.plan import Plan

_FOLDER = "models"


class ModelCache:
    """The entries of one model with one set of options. ``part`` tells its variants apart."""

    def __init__(self, files: ModelFiles, options: Options, queue: cl.CommandQueue) -> None:
        self._files, self._options, self._queue = files, options, queue
        usable = "cache" not in options.disable and extensions.are_fixed()
        self._room = room_in(_FOLDER) if usable else 0
        self._build = identity(queue.device), _libraries(), _tuning()
        unnamed = files.bin_name if files.kind == "xml" else None
        self._note = f"{digest_of(files.kind, files.content.digest, unnamed)}.files"
        self._entry = ExitStack()
        self._encoder: codec.Encoder | None = None

    def find(self, part: object = None) -> Any:
        if not self._room:
            return None
        with suppress(OSError, Error, *archive.DAMAGE):
            if (note := cache_folder(_FOLDER) / self._note).exists():
                for name in json.loads(note.read_bytes()):
                    self._files.companion(name)
                note_use(note)
            path = cache_folder(_FOLDER) / self._key(part)
            key, value = codec.read(archive.Reader(Content.of(path)))
            if key == path.name:
                note_use(path)
                return value

    def begin(self, plan: Plan, part: object = None) -> None:
        """Writes the weights of what ``store`` will be given, while there is time to spare. Only
        within a ``with`` block of the cache, which drops an entry that an error left unfinished."""
        if weight_bytes(plan) < self._room:
            with suppress(OSError), self._writing(part) as encoder:
                encoder.encode(list(plan.constants))

    def store(self, value: object, size: int, part: object = None) -> None:
        """``size`` is about how many bytes the entry takes."""
        if size >= self._room:
            return
        with suppress(OSError):
            if self._files.path and self._files.companions:
                with storing(_FOLDER, self._note) as stream:
                    stream.write(json.dumps(list(self._files.companions)).encode())
            with self._writing(part) as encoder:
                encoder.write((self._key(part), value))
            self._entry.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with suppress(OSError):
            self._entry.__exit__(*error)

    @contextmanager
    def _writing(self, part: object) -> Generator[codec.Encoder]:
        """Goes on with the open entry, and leaves it open unless there is an error."""
        encoder, self._encoder = self._encoder, None
        with self._entry:
            if encoder is None:
                stream = self._entry.enter_context(storing(_FOLDER, self._key(part)))
                encoder = codec.Encoder(
                    self._entry.enter_context(archive.writing(stream)), self._queue
                )
            yield encoder
            self._encoder, self._entry = encoder, self._entry.pop_all()

    def _key(self, part: object) -> str:
        files = self._files
        weights = sorted((name, content.digest) for name, content in files.companions.items())
        return digest_of(
            files.kind, files.content.digest, weights, self._options.as_json(), self._build, part
        )


def weight_bytes(plan: Plan) -> int:
    return sum(constant.size for constant in plan.constants)


@cache
def _libraries() -> list[str]:
    return [metadata.version(name) for name in ("numpy", "onnx", "xdsl")]


def _tuning() -> list[tuple[str, str, bytes]]:
    entries: list[tuple[str, str, bytes]] = []
    with suppress(OSError):
        for path in sorted(cache_folder("tuning").glob("*/*.json")):
            with suppress(OSError):
                entries.append((path.parent.name, path.name, path.read_bytes()))
    return entries
