"""Files kept between processes."""

from __future__ import annotations

import os
import uuid
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_folder(name: str) -> Path:
    root = os.environ.get("CLATHE_CACHE_DIR") or platformdirs.user_cache_dir("clathe")
    return Path(root, name).absolute()


@contextmanager
def replacing(path: Path) -> Generator[BinaryIO]:
    """Write a file so that readers see either all of it or what was there before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
