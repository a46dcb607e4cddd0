"""Builds OpenCL programs, side by side, and keeps the binaries on disk."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import pyopencl as cl

from ..errors import Error
from .cache import cache_folder, note_use, storing
from .instructions import with_instructions
from .lifetimes import side_by_side
from .plan import EARLY_EXIT, LATE_PTX

_DIGEST_BYTES = 32
_WORTH_PROCESSES = 80_000
"""Characters of source that take longer to build than a process takes to start."""
_MOST_WORKERS = 12


class BuildError(Error):
    """The driver refused a program."""


class Prebuilt(str):
    """A source that comes with its binary for the device."""

    binary: bytes

    def __new__(cls, source: str, binary: bytes) -> Self:
        self = super().__new__(cls, source)
        self.binary = binary
        return self


def build_all(context: cl.Context, device: cl.Device, sources: Sequence[str]) -> list[cl.Program]:
    # NVIDIA's compiler takes one program at a time in each process.
    serial = "cl_nv_compiler_options" in device.extensions
    apart = serial and len(sources) > 1 and sum(map(len, sources)) > _WORTH_PROCESSES

    def build(source: str) -> cl.Program:
        return _build(context, device, source, apart)

    # Oclgrind's compiler is not thread-safe.
    workers = 1 if "Oclgrind" in device.platform.name else min(os.cpu_count() or 1, _MOST_WORKERS)
    with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
        # Some drivers log every successful build.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        try:
            return side_by_side(pool, build, sources)
        except cl.Error as error:
            raise BuildError(f"{device.name} cannot build the kernels: {error}") from error


def from_source(context: cl.Context, device: cl.Device, source: str) -> tuple[cl.Program, bytes]:
    source = with_instructions(device, source)
    program = cl.Program(context, source).build(_options(device), [device], cache_dir=False)  # pyright: ignore[reportArgumentType]
    # For a part of a device, PoCL lists the whole.
    place = program.devices.index(device) if device in program.devices else 0
    binary = bytes(program.binaries[place])
    if LATE_PTX not in source:
        return program, binary
    binary = binary.replace(LATE_PTX.encode(), b"").replace(EARLY_EXIT.encode(), b"")
    binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary)
    return from_binary(context, device, binary), binary


def _options(device: cl.Device) -> list[str]:
    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        # A quotient that is a little off decides a tie wrongly when it is rounded.
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if device.type & cl.device_type.GPU and not device.type & cl.device_type.CPU:
        # On a CPU it has only 12 bits.
        options.append("-DFAST_DIVIDE=native_divide")
    return options


def from_binary(context: cl.Context, device: cl.Device, binary: bytes) -> cl.Program:
    return cl.Program(context, [device], [binary]).build(_options(device), [device])


def _from_worker(context: cl.Context, device: cl.Device, source: str) -> tuple[cl.Program, bytes]:
    """Where the worker fails, the build is repeated here, which also gives the driver's reason."""
    command = [sys.executable, "-P", "-m", f"{__package__}.build_worker", device.name]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return from_source(context, device, source)
    return from_binary(context, device, done.stdout), done.stdout


def binary_of(context: cl.Context, device: cl.Device, source: str) -> bytes:
    return _known_binary(device, source) or from_source(context, device, source)[1]


def _entry(device: cl.Device, source: str) -> str:
    driver = (device.platform.version, device.name, device.version, device.driver_version)
    source = with_instructions(device, source)
    identity = source, _options(device), driver, device.native_vector_width_float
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


def _build(context: cl.Context, device: cl.Device, source: str, apart: bool) -> cl.Program:
    with contextlib.suppress(cl.Error):
        if binary := _known_binary(device, source):
            return from_binary(context, device, binary)
    program, binary = (_from_worker if apart else from_source)(context, device, source)
    with contextlib.suppress(OSError), storing("kernels", _entry(device, source)) as stream:
        stream.write(hashlib.sha256(binary).digest() + binary)
    return program
