"""Finds OpenCL devices, and describes them to the compiler."""

from __future__ import annotations

import os
import platform
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from weakref import WeakValueDictionary

import pyopencl as cl

from ..errors import Error
from .target import TARGETS, Target

HOW_TO_GET_ONE = (
    "For a CPU, install clathe with its extra, as in: pip install '.[cpu]' (x86-64), or PoCL, as "
    "in: apt install pocl-opencl-icd. For a GPU, install its vendor's OpenCL driver."
)
_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_lock = threading.Lock()


@dataclass(frozen=True)
class Device:
    id: str
    """What ``device=`` takes, such as ``cpu:0``."""
    handle: cl.Device

    @property
    def name(self) -> str:
        return self.handle.name.strip()

    @property
    def platform(self) -> str:
        return self.handle.platform.name.strip()

    @property
    def target(self) -> Target:
        return describe(self.handle)

    def __repr__(self) -> str:
        return f"{self.id} ({self.name}, {self.platform})"


class Resident:
    """A constant on a device. It is freed with the last model that holds it."""

    def __init__(self, buffer: cl.Buffer) -> None:
        self.buffer = buffer


residents: WeakValueDictionary[tuple[cl.Context, Hashable], Resident] = WeakValueDictionary()


def _announce_intel_runtime() -> None:
    """The loader cannot find the runtime from PyPI by itself: its ``.icd`` holds a wrong path."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    found = (
        os.path.normpath(str(file.locate())) for file in files if file.name in _INTEL_LIBRARIES
    )
    paths = dict.fromkeys(path for path in (*listed, *found) if path)
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(paths)


@cache
def _found() -> tuple[Device, ...]:
    _announce_intel_runtime()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return ()
    # A driver can be listed twice.
    handles = dict.fromkeys(device for each in platforms for device in each.get_devices())
    found: list[Device] = []
    for kind, flag in (("gpu", cl.device_type.GPU), ("cpu", cl.device_type.CPU)):
        usable = [d for d in handles if d.type & flag and d.available and d.compiler_available]
        usable.sort(
            key=lambda d: (-describe(d).gflops * (kind == "gpu"), "Intel" not in d.platform.name)
        )
        found += [Device(f"{kind}:{number}", handle) for number, handle in enumerate(usable)]
    return tuple(found)


def devices() -> list[Device]:
    """All usable devices, the best first."""
    with _lock:
        return list(_found())


def select(wanted: str | Device) -> Device:
    """``auto``, ``gpu``, ``cpu``, an id, or part of a device's or a platform's name."""
    if isinstance(wanted, Device):
        return wanted
    found = devices()
    if not found:
        raise Error(f"no OpenCL device was found. {HOW_TO_GET_ONE}")
    text = str(wanted).lower()
    for device in found:
        named = (
            text not in ("cpu", "gpu")
            and text in f"{device!r} {device.handle.platform.version}".lower()
        )
        if named or text in ("auto", device.id.partition(":")[0]):
            return device
    raise Error(
        f"no device matches {wanted!r}; found {', '.join(map(repr, found))}. {HOW_TO_GET_ONE}"
    )


def context_for(device: Device, threads: int | None) -> cl.Context:
    """The one context of a device, or of so many of a CPU's cores."""
    if threads is not None and threads < 1:
        raise Error(f"threads must be at least 1, not {threads}")
    limited = threads and not device.target.is_gpu and threads < device.handle.max_compute_units
    with _lock:
        return _context(device, threads if limited else None)


@cache
def _context(device: Device, cores: int | None) -> cl.Context:
    if cores is None:
        return cl.Context([device.handle])
    part = device.handle.create_sub_devices([cl.device_partition_property.EQUALLY, cores])[0]
    _parts.append(part)
    return cl.Context([part])


_parts: list[cl.Device] = []
"""Some drivers free a part of a device although a context still uses it."""


def describe(device: cl.Device) -> Target:
    units = device.max_compute_units
    if not device.type & cl.device_type.GPU:
        lanes = min(max(device.native_vector_width_float, 4), 16)
        many = lanes == 16 or platform.machine().lower() in ("aarch64", "arm64")
        cache_bytes = (1024 if lanes == 16 else 512) << 10
        return Target(
            "cpu", units, lanes, 32 if many else 16, cache_bytes, units * lanes * 10, 60, 3000
        )
    sm = 0
    if "cl_nv_device_attribute_query" in device.extensions:
        sm = device.compute_capability_major_nv * 10 + device.compute_capability_minor_nv
    like = TARGETS["sm_90" if sm == 90 else "sm_80" if sm >= 80 else "gpu"]
    # NVIDIA reports 48 KB, but builds kernels with as much as the hardware has.
    local_bytes = like.local_bytes if sm in (80, 90) else min(device.local_mem_size, 48 << 10)
    gflops = like.gflops * units // like.units
    return replace(
        like, units=units, local_bytes=local_bytes, gflops=gflops, sm=sm if sm >= 80 else 0
    )
