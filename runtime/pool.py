"""The requests of one compiled plan: one for each run in flight.

The first runs on the model's queue, and serves every run that finds it free. A run of host arrays
that finds it taken gets a spare, with a queue and an arena of its own over the same programs and
weights. Other runs wait for the first: device arrays are ordered on the model's queue anyway, state
must be updated one run at a time, and runs side by side would exceed a limit on cores.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import pyopencl as cl

from .device_arrays import is_on_device
from .executable import Executable
from .flow import new_request
from .request import Request

_MOST_SPARES = 15
_SHARE_OF_MEMORY = 4
"""Spare arenas take at most a quarter of the device's memory."""


class Pool:
    def __init__(self, executable: Executable) -> None:
        self.executable, self.first = executable, new_request(executable)
        self.turn = threading.RLock()
        """Held by whoever uses ``first`` or ``executable``."""
        plan, device = executable.plan, executable.queue.device
        fitting = device.global_mem_size // _SHARE_OF_MEMORY // max(plan.arena_bytes, 1)
        allowed = 0 if plan.state or plan.cores else min(fitting, _MOST_SPARES)
        self._allowance = threading.Semaphore(allowed)
        self._idle: list[Request] = []

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
        if self.turn.acquire(False):
            try:
                return self.first.run(inputs, out)
            finally:
                self.turn.release()
        on_host = not any(map(is_on_device, (*inputs.values(), *out.values())))
        if on_host and self._allowance.acquire(False):
            try:
                return self._run_on_spare(inputs, out)
            finally:
                self._allowance.release()
        with self.turn:
            return self.first.run(inputs, out)

    def _run_on_spare(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
        try:
            request = self._idle.pop()
        except IndexError:
            queue = self.executable.queue
            request = new_request(
                self.executable.sibling(cl.CommandQueue(queue.context, queue.device))
            )
        try:
            return request.run(inputs, out)
        finally:
            # Nobody else waits for this queue, and a run that failed or has no output did not.
            request.executable.queue.finish()
            self._idle.append(request)
