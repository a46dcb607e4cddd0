"""ZIP files whose members are stored as they are, and aligned, so that they can be mapped."""

from __future__ import annotations

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np

from .dtypes import Array, dtype_of, raw_bytes
from .files import Content
from .plan import ALIGNMENT

DAMAGE = (
    *(zipfile.BadZipFile, struct.error, NotImplementedError, OverflowError, RecursionError),
    *(AttributeError, ImportError, LookupError, TypeError, ValueError),
)
"""What reading a damaged archive, or the data in one, can raise."""
_HEADER = struct.Struct("<26xHH")
_ZIP64_BYTES = 20
_PADDING_ID = 0xD935
"""The extra field that Android's zipalign uses."""


class Writer:
    def __init__(self, archive: zipfile.ZipFile, stream: BinaryIO) -> None:
        self._archive, self._stream = archive, stream

    def add(self, name: str, data: bytes | Array) -> str:
        """A ``*`` in the name stands for a number that makes it unique. Gives the name."""
        member = zipfile.ZipInfo(name.replace("*", str(len(self._archive.filelist))))
        start = self._stream.tell() + _HEADER.size + len(member.filename) + _ZIP64_BYTES + 4
        padding = -start % ALIGNMENT
        member.extra = struct.pack("<HH", _PADDING_ID, padding) + bytes(padding)
        with self._archive.open(member, "w", force_zip64=True) as stream:
            stream.write(data if isinstance(data, bytes) else raw_bytes(data).data)
        return member.filename

    def add_array(self, name: str, array: Array) -> dict[str, Any]:
        """Gives what ``Reader.array`` takes."""
        kind = dtype_of(array.dtype).name
        return {"member": self.add(name, array), "type": kind, "shape": list(array.shape)}


@contextmanager
def writing(stream: BinaryIO) -> Generator[Writer]:
    with zipfile.ZipFile(stream, "w") as archive:
        yield Writer(archive, stream)


class Reader:
    """Checks the CRC of every member at once."""

    def __init__(self, content: Content) -> None:
        data = content.buffer
        stream = io.BytesIO(data) if isinstance(data, bytes) else cast(BinaryIO, data)
        self.members: dict[str, Content] = {}
        for member in zipfile.ZipFile(stream).infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise zipfile.BadZipFile(f"{member.filename!r} is compressed")
            lengths = _HEADER.unpack_from(content.array.data, member.header_offset)
            part = content.part(
                member.header_offset + _HEADER.size + sum(lengths), member.file_size
            )
            if zlib.crc32(part.array.data) != member.CRC:
                raise zipfile.BadZipFile(f"{member.filename!r} does not match its checksum")
            self.members[member.filename] = part

    def bytes(self, name: str) -> bytes:
        return self.members[name].array.tobytes()

    def json(self, name: str, **options: Any) -> Any:
        return json.loads(self.bytes(name), **options)

    def array(self, entry: dict[str, Any]) -> Array:
        """A copy, which outlasts any change to the file."""
        data, kind = self.bytes(entry["member"]), dtype_of(entry["type"])
        return np.frombuffer(data, kind.numpy).reshape(entry["shape"])
