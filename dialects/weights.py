"""Constant data. Large arrays stay outside the IR, behind a handle with a content hash."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from blake3 import blake3

from ..errors import Error
from ..runtime.cache import cache_folder, note_use, replacing, storing
from ..runtime.dtypes import Array, DType, dtype_of, raw_bytes
from ..runtime.files import Content, ModelFiles

INLINE_ELEMENTS = 64
_ALIGNMENT = 64
_Value = TypeVar("_Value")
_locations: ContextVar[dict[str, tuple[str, int]] | None] = ContextVar("locations", default=None)
_files: ContextVar[ModelFiles | None] = ContextVar("files", default=None)


class Blob:
    """An array that is never changed, equal to any other with the same type, shape and bits."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.dtype = dtype_of(array.dtype)

    @property
    def is_inline(self) -> bool:
        return self.array.size <= INLINE_ELEMENTS

    @cached_property
    def digest(self) -> str:
        """What a printed handle states."""
        return self._hashed(hashlib.sha256())

    @cached_property
    def key(self) -> str:
        """Tells blobs apart as ``digest`` does, and several times faster."""
        return self._hashed(blake3())

    def _hashed(self, content: Any) -> str:
        content.update(f"{self.dtype}{self.array.shape}".encode())
        content.update(self.bytes())
        return content.hexdigest()[:32]

    def bytes(self) -> memoryview:
        return raw_bytes(self.array).data

    def location(self) -> tuple[str, int]:
        """The file and offset that a printed handle names.

        Text that is printed outside ``stored_beside`` has no place of its own, so its data goes to
        the cache folder.
        """
        if (known := _locations.get()) is not None:
            return known.get(self.digest, ("", 0))
        path = cache_folder("weights") / self.digest
        with suppress(OSError):
            if np.array_equal(Content.of(path).array, raw_bytes(self.array)):
                note_use(path)
                return str(path), 0
        with suppress(OSError), storing("weights", self.digest) as stream:
            stream.write(self.bytes())
        return str(path), 0

    @staticmethod
    def read(
        module: Path, file: str, offset: int, dtype: DType, shape: tuple[int, ...], digest: str
    ) -> Blob:
        """``file`` is as the text of ``module`` names it."""
        path, files = module.parent / file, _files.get()
        try:
            data = files.companion(file) if files else np.memmap(path, np.uint8, "r")
            blob = Blob(np.frombuffer(data, dtype.numpy, math.prod(shape), offset).reshape(shape))
        except (Error, OSError, OverflowError, ValueError) as error:
            raise Error(f"cannot read the module's weights from {path}: {error}") from error
        if blob.digest != digest:
            raise Error(f"{path} does not hold the weights that this module was written with")
        note_use(path)
        return blob

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Blob)
            and self.array.shape == other.array.shape
            and self.key == other.key
        )

    def __hash__(self) -> int:
        return hash(self.key)


@contextmanager
def stored_beside(module_path: str | os.PathLike[str], blobs: Iterable[Blob]) -> Generator[None]:
    """Write the large blobs to ``MODULE.weights``, and have handles printed meanwhile name it."""
    path = Path(f"{os.fspath(module_path)}.weights")
    large = {blob.digest: blob for blob in blobs if not blob.is_inline}
    locations: dict[str, tuple[str, int]] = {}
    if large:
        with replacing(path) as stream:
            for digest, blob in large.items():
                stream.write(bytes(-stream.tell() % _ALIGNMENT))
                locations[digest] = path.name, stream.tell()
                stream.write(blob.bytes())
    with _setting(_locations, locations):
        yield


@contextmanager
def stored_apart(blobs: Iterable[Blob]) -> Generator[dict[str, Content]]:
    """Gives the large blobs as a file each, in memory. Handles printed meanwhile name those."""
    large = {blob.digest: Content(raw_bytes(blob.array)) for blob in blobs if not blob.is_inline}
    with _setting(_locations, {digest: (digest, 0) for digest in large}):
        yield large


@contextmanager
def unstored() -> Generator[None]:
    """Print handles for reading only, as in a diagnostic, without writing their data anywhere."""
    with _setting(_locations, {}):
        yield


def read_from(files: ModelFiles) -> AbstractContextManager[None]:
    """Handles that are parsed meanwhile name companions of these files."""
    return _setting(_files, files)


@contextmanager
def _setting(variable: ContextVar[_Value], value: _Value) -> Generator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
