"""Finds OpenCL devices, and describes them to the compiler."""

from __future__ import annotations

import re
import threading
from collections.abc import Generator, Hashable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from weakref import WeakValueDictionary

import pyopencl as cl

from ..errors import Error, UnsupportedError
from . import lifetimes
from .drivers import load_intel_threads
from .host_cpu import described_cpu
from .target import TARGETS, Target

HOW_TO_GET_ONE = (
    "For a CPU, install clathe with its extra, as in: pip install '.[cpu]' (x86-64), or PoCL, as "
    "in: apt install pocl-opencl-icd. For a GPU, install its vendor's OpenCL driver."
)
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


@cache
def _found() -> tuple[Device, ...]:
    lifetimes.note_drivers_started()
    load_intel_threads()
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


def select(wanted: str | Device | None) -> Device:
    """``auto``, ``gpu``, ``cpu``, an id, or part of a platform's or a device's name."""
    if isinstance(wanted, Device):
        return wanted
    found = devices()
    if not found:
        raise Error(f"no OpenCL device was found. {HOW_TO_GET_ONE}")
    text = "auto" if wanted is None else str(wanted).lower()
    if re.fullmatch(r"auto|[cg]pu(:\d+)?", text):
        matches = [d for d in found if text in ("auto", d.id, d.id.partition(":")[0])]
    elif text.isdecimal():
        # A model number such as 4090. As any part, 0 or 1 would match an id or a version.
        matches = [d for d in found if text in re.findall(r"\d{3,}", d.name)]
    else:
        # Platforms first, since PoCL's device is named after the maker of the CPU.
        matches = [d for d in found if text in f"{d.platform} {d.handle.platform.version}".lower()]
        matches += [d for d in found if text in repr(d).lower()]
    if not text or not matches:
        listed = ", ".join(map(repr, found))
        raise Error(f"no device matches {wanted!r}; found {listed}. {HOW_TO_GET_ONE}")
    return matches[0]


def new_queue(wanted: str | Device) -> cl.CommandQueue:
    device = select(wanted)
    try:
        with _lock:
            return cl.CommandQueue(_context(device))
    except cl.Error as error:
        raise Error(f"cannot use {device}: {error}") from error


@contextmanager
def queue_for(device: str | Device, queue: cl.CommandQueue | None) -> Generator[cl.CommandQueue]:
    """The caller's queue or a new one, to load a model on."""
    used = new_queue(device) if queue is None else checked_queue(queue)
    try:
        yield used
    except (cl.Error, MemoryError) as error:
        raise Error(f"{used.device.name} could not load the model: {error}") from error


def checked_queue(queue: object) -> cl.CommandQueue:
    """A queue of the caller's, if a model can run on it."""
    if not isinstance(queue, cl.CommandQueue):
        raise Error(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
    try:
        _ = queue.context
    except cl.Error:
        raise Error("the context of queue has been freed; keep a reference to it") from None
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise UnsupportedError("queue runs out of order; pass an in-order one of the same context")
    return queue


@cache
def _context(device: Device) -> cl.Context:
    """All models on a device share it. Intel's runtime frees one that its objects still use."""
    context = cl.Context([device.handle])
    lifetimes.keep_for_ever(context)
    return context


def driver_of(device: cl.Device) -> tuple[str, ...]:
    """What a binary depends on, other than its source and options."""
    return device.platform.version, device.name, device.version, device.driver_version


def runs_chains(device: cl.Device) -> bool:
    """On PoCL 3.1, a kernel that chains several nodes corrupts the heap."""
    return "pocl" not in device.platform.version.lower()


def describe(device: cl.Device) -> Target:
    units = device.max_compute_units
    if not device.type & cl.device_type.GPU:
        return described_cpu(units, min(max(device.native_vector_width_float, 4), 16))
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
