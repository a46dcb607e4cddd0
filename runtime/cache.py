"""Files kept between processes.

Each folder has a share of the size limit. A write that finds its folder past that share removes the
files that were used longest ago. Writes are atomic and readers check what they read, so processes
need no locks.
"""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from ..errors import Error

_DEFAULT_MB = 8192
_SHARES = {"models": 0.7, "weights": 0.2, "kernels": 0.09, "tuning": 0.01}
_SPARED_SECONDS = {"weights": 30 * 24 * 3600}
"""All else can be made again, but printed modules refer to these."""
_PARTIAL = ".partial"
_ABANDONED_SECONDS = 3600
_SURVEYS_TO_FILL = 64
_unsurveyed: dict[Path, int] = {}
"""Bytes that this process has written to a folder since it last listed it."""


def cache_folder(name: str) -> Path:
    root = os.environ.get("CLATHE_CACHE_DIR") or platformdirs.user_cache_dir("clathe")
    return Path(root, name).absolute()


def room_in(name: str) -> int:
    """The most bytes that a folder keeps."""
    text = os.environ.get("CLATHE_CACHE_MB") or str(_DEFAULT_MB)
    if not text.isdecimal():
        raise Error(f"CLATHE_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int((int(text) << 20) * _SHARES[name])


def note_use(path: Path) -> None:
    """If the file is an entry of the cache, it is now the last to go."""
    with suppress(OSError):
        if path.parent.parent.samefile(cache_folder("")):
            os.utime(path)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Generator[BinaryIO]:
    """Write a file so that readers see either all of it or what was there before. If ``durable``,
    even after a loss of power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name[:40]}.{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as stream:
            with suppress(OSError):
                shutil.copymode(path, partial)
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def storing(name: str, entry: str | Path) -> Generator[BinaryIO]:
    """Write an entry of the folder ``name``, and keep that within its share."""
    folder, room = cache_folder(name), room_in(name)
    with replacing(folder / entry) as stream:
        yield stream
        size = stream.tell()
    _unsurveyed[folder] = _unsurveyed.get(folder, room) + size
    if _unsurveyed[folder] >= room // _SURVEYS_TO_FILL:
        _unsurveyed[folder] = 0
        _trim(folder, room - room // _SURVEYS_TO_FILL, _SPARED_SECONDS.get(name, -float("inf")))


def _trim(folder: Path, room: int, spared_seconds: float) -> None:
    entries: list[tuple[float, int, Path]] = []
    now = time.time()
    for path in filter(Path.is_file, folder.rglob("*")):
        # Another process may be doing the same.
        with suppress(OSError):
            status = path.stat()
            age = now - status.st_mtime
            if path.suffix == _PARTIAL and age > _ABANDONED_SECONDS:
                path.unlink()
            else:
                entries.append((age, status.st_size, path))
    for age, size, path in sorted(entries):
        if size <= room or age < spared_seconds:
            room -= size
        else:
            with suppress(OSError):
                path.unlink()
