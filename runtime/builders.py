"""Processes that build programs side by side, for drivers that take one at a time in each."""

from __future__ import annotations

import os
import pickle
import subprocess
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from queue import Empty, LifoQueue

import pyopencl as cl

from .workers import worker_command

MOST_BUILDERS = min(os.cpu_count() or 1, 16)


def builds_one_at_a_time(device: cl.Device) -> bool:
    return (
        "cl_nv_compiler_options" in device.extensions or device.platform.name == "Intel(R) OpenCL"
    )


class Builders:
    def __init__(self, device: cl.Device) -> None:
        self._device = device
        self._idle: LifoQueue[subprocess.Popen[bytes]] = LifoQueue()
        self._all: list[subprocess.Popen[bytes]] = []
        self._is_cpu = bool(device.type & cl.device_type.CPU)
        self._most = MOST_BUILDERS - self._is_cpu
        """On a CPU this process builds too, which saves the memory and the start of another."""
        self._starting = threading.Lock()

    @property
    def started(self) -> bool:
        return bool(self._all)

    def start(self, count: int) -> None:
        """Each takes seconds to open the device, which may as well pass while others work."""
        with suppress(OSError):
            for _ in range(min(count, self._most) - len(self._all)):
                self._idle.put(self._new())

    def start_ahead(self) -> None:
        """One, while the compiler is imported and a core is idle."""
        if self._is_cpu and builds_one_at_a_time(self._device):
            self.start(1)

    def build(self, source: str) -> bytes | None:
        """The binary, or None if the process failed, or if all that there may be are busy."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            try:
                process = self._idle.get_nowait()
            except Empty:
                with self._starting:
                    if len(self._all) >= self._most:
                        return None
                    process = self._new()
            assert process.stdin and process.stdout
            pickle.dump(source, process.stdin)
            process.stdin.flush()
            binary = pickle.load(process.stdout)
            self._idle.put(process)
            return binary
        with self._starting:
            # Another may take its place.
            self._most += 1
        return None

    def close(self) -> None:
        with suppress(OSError), ExitStack() as waiting:
            for process in self._all:
                waiting.enter_context(process).kill()

    def _new(self) -> subprocess.Popen[bytes]:
        command, pipe = worker_command("build_worker", self._device), subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._all.append(process)
        return process


_current: ContextVar[Builders | None] = ContextVar("builders", default=None)


@contextmanager
def builders(device: cl.Device) -> Generator[Builders]:
    """Those of the surrounding block, or new ones that end with this block."""
    if (outer := _current.get()) is not None:
        yield outer
        return
    token = _current.set(own := Builders(device))
    try:
        yield own
    finally:
        _current.reset(token)
        own.close()
