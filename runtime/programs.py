"""Builds OpenCL programs, side by side, and keeps the binaries on disk."""

from __future__ import annotations

import contextlib
import hashlib
import re
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import pyopencl as cl

from ..errors import Error
from .builders import MOST_BUILDERS, Builders, builders, builds_one_at_a_time
from .cache import cache_folder, note_use, storing
from .devices import driver_of
from .instructions import with_instructions
from .lifetimes import side_by_side
from .plan import ALONE, EARLY_EXIT, LATE_PTX

_DIGEST_BYTES = 32
_WORTH_PROCESSES = 80_000
"""Characters of source that take longer to build than a process takes to start."""


class BuildError(Error):
    """The driver refused a program."""


class Prebuilt(str):
    """A source that comes with its binary for the device."""

    binary: bytes

    def __new__(cls, source: str, binary: bytes) -> Self:
        self = super().__new__(cls, source)
        self.binary = binary
        return self


class _Quiet:
    """Some drivers log every successful build. Warning filters are the whole process's, so they
    are restored only when the last of the threads that build has finished."""

    def __init__(self) -> None:
        self._lock, self._builders, self._filters = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._builders:
                ignoring = warnings.catch_warnings(action="ignore", category=cl.CompilerWarning)
                self._filters.enter_context(ignoring)
            self._builders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._builders -= 1
            if not self._builders:
                self._filters.close()


_quiet = _Quiet()


def build_all(
    context: cl.Context,
    device: cl.Device,
    sources: Sequence[str],
    meanwhile: Callable[[], None] = lambda: None,
) -> list[cl.Program]:
    known = {source: _known_binary(device, source) for source in sources}
    missing = [source for source in known if not known[source]]
    large = sum(map(len, missing)) > _WORTH_PROCESSES
    # Oclgrind's compiler is not thread-safe.
    simulated = "Oclgrind" in device.platform.name
    with _quiet, builders(device) as processes:
        serial = builds_one_at_a_time(device)
        apart = serial and len(missing) > 1 and (large or processes.started)
        longest_first = sorted(known, key=len, reverse=True)

        def build(source: str) -> cl.Program:
            try:
                return _build(context, device, source, known[source], processes if apart else None)
            except cl.Error as error:
                raise BuildError(f"{device.name} cannot build the kernels: {error}") from error

        with ThreadPoolExecutor(
            1 if simulated or (serial and not apart) else MOST_BUILDERS
        ) as pool:
            built = dict(zip(longest_first, side_by_side(pool, build, longest_first, meanwhile)))
    return [built[source] for source in sources]


def from_source(context: cl.Context, device: cl.Device, source: str) -> tuple[cl.Program, bytes]:
    source = with_instructions(device, source)
    program = cl.Program(context, source).build(_options(device), [device], cache_dir=False)  # pyright: ignore[reportArgumentType]
    # For a part of a device, PoCL lists the whole.
    place = program.devices.index(device) if device in program.devices else 0
    binary = bytes(program.binaries[place])
    if LATE_PTX not in source:
        return program, binary
    binary = binary.replace(LATE_PTX.encode(), b"").replace(EARLY_EXIT.encode(), b"")
    if ALONE in source:
        binary = re.sub(rb"\.reqntid .*\n", rb"\g<0>.minnctapersm 1\n", binary)
    binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary)
    return from_binary(context, device, binary), binary


def _options(device: cl.Device) -> list[str]:
    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        # A quotient that is a little off decides a tie wrongly when it is rounded.
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if not device.type & cl.device_type.GPU:
        options.append("-DIS_CPU")
        # Intel's runtime links a kernel against the process. Only recent ones are known to.
        is_intel = device.platform.name == "Intel(R) OpenCL" and device.driver_version >= "2026"
        options += ["-DCALLS_LIBC"] * (is_intel and sys.platform == "linux")
    elif not device.type & cl.device_type.CPU:
        # On a CPU it has only 12 bits.
        options.append("-DFAST_DIVIDE=native_divide")
    return options


def from_binary(context: cl.Context, device: cl.Device, binary: bytes) -> cl.Program:
    return cl.Program(context, [device], [binary]).build(_options(device), [device])


def binary_of(context: cl.Context, device: cl.Device, source: str) -> bytes:
    return _known_binary(device, source) or from_source(context, device, source)[1]


def note_built(device: cl.Device, label: str, sources: Sequence[str]) -> None:
    """Lets ``are_built`` answer for these sources before they have been written again."""
    with contextlib.suppress(OSError), storing("kernels", _note(device, label)) as stream:
        stream.write(" ".join(_entry(device, source) for source in sources).encode())


def are_built(device: cl.Device, label: str) -> bool:
    """Whether the cache still has all programs that were last noted under the label."""
    folder = cache_folder("kernels")
    with contextlib.suppress(OSError, ValueError):
        entries = (folder / _note(device, label)).read_text("ascii").split()
        return all((folder / entry).is_file() for entry in entries)
    return False


def _note(device: cl.Device, label: str) -> str:
    return f"{hashlib.sha256(ascii((label, driver_of(device))).encode()).hexdigest()}.programs"


def _entry(device: cl.Device, source: str) -> str:
    source = with_instructions(device, source)
    identity = source, _options(device), driver_of(device), device.native_vector_width_float
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def _known_binary(device: cl.Device, source: str) -> bytes | None:
    if isinstance(source, Prebuilt):
        return source.binary
    path = cache_folder("kernels") / _entry(device, source)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        # Drivers crash on a damaged binary rather than refuse it.
        if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            note_use(path)
            return binary


def _build(
    context: cl.Context,
    device: cl.Device,
    source: str,
    known: bytes | None,
    processes: Builders | None,
) -> cl.Program:
    with contextlib.suppress(cl.Error):
        if known:
            return from_binary(context, device, known)
    if processes and (binary := processes.build(source)):
        program = from_binary(context, device, binary)
    else:
        # Where a process failed, this also gives the driver's reason.
        program, binary = from_source(context, device, source)
    with contextlib.suppress(OSError), storing("kernels", _entry(device, source)) as stream:
        stream.write(hashlib.sha256(binary).digest() + binary)
    return program
