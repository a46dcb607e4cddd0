"""What a compiled plan depends on, other than its model and options."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import pyopencl as cl
from blake3 import blake3

from . import extensions
from .devices import describe, driver_of

_CODE = ("*.py", *(f"{name}/**/*.py" for name in ("dialects", "lowering", "runtime", "transforms")))


def digest_of(*values: object) -> str:
    return blake3(ascii(values).encode()).hexdigest()


@cache
def _code() -> str:
    """Not the version, which stays the same while a checkout is edited."""
    root, content = Path(__file__).parent.parent, blake3()
    paths = {path for pattern in _CODE for path in root.glob(pattern)} - {root / "setup.py"}
    for path in sorted(filter(Path.is_file, paths)):
        content.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return content.hexdigest()


def identity(device: cl.Device) -> str:
    """Of clathe's code, its extensions, the device and its driver."""
    return digest_of(_code(), extensions.marks(), driver_of(device), describe(device))
