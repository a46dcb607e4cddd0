"""Builds OpenCL programs, side by side, and keeps the binaries on disk."""

from __future__ import annotations

import contextlib
import hashlib
import re
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from ..errors import Error
from .cache import cache_folder, replacing

if TYPE_CHECKING:
    import pyopencl as cl

LATE_PTX = "//@"
"""Marks PTX that NVIDIA's OpenCL compiler would refuse, since it targets sm_90 and not sm_90a.
Such lines pass through it as comments, and its output is then built again without the marks."""
_DIGEST_BYTES = 32


class BuildError(Error):
    """The driver refused a program."""


def build_all(context: cl.Context, device: cl.Device, sources: Sequence[str]) -> list[cl.Program]:
    import pyopencl as cl

    # Oclgrind's compiler is not thread-safe.
    workers = 1 if "Oclgrind" in device.platform.name else None
    with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
        # Some drivers log every successful build.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        try:
            return list(pool.map(partial(_build, context, device), sources))
        except cl.Error as error:
            raise BuildError(f"{device.name} cannot build the kernels: {error}") from error


def _build(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    import pyopencl as cl

    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        # A quotient that is a little off decides a tie wrongly when it is rounded.
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if device.type & cl.device_type.GPU and not device.type & cl.device_type.CPU:
        # On a CPU it has only 12 bits.
        options.append("-DFAST_DIVIDE=native_divide")

    def from_binary(binary: bytes) -> cl.Program:
        return cl.Program(context, [device], [binary]).build(options, [device])

    driver = (device.platform.version, device.name, device.version, device.driver_version)
    key = hashlib.sha256(repr((source, options, driver, device.native_vector_width_float)).encode())
    path = cache_folder("kernels") / key.hexdigest()
    with contextlib.suppress(OSError, cl.Error):
        stored = path.read_bytes()
        # Drivers crash on a damaged binary rather than refuse it.
        if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return from_binary(binary)
    program = cl.Program(context, source).build(options, [device], cache_dir=False)  # pyright: ignore[reportArgumentType]
    # For a part of a device, PoCL lists the whole.
    place = program.devices.index(device) if device in program.devices else 0
    binary = bytes(program.binaries[place])
    if LATE_PTX in source:
        binary = re.sub(
            rb"\.target sm_90\b", b".target sm_90a", binary.replace(LATE_PTX.encode(), b"")
        )
        program = from_binary(binary)
    with contextlib.suppress(OSError), replacing(path) as stream:
        stream.write(hashlib.sha256(binary).digest() + binary)
    return program
