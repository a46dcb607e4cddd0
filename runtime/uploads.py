"""Copies host arrays to a device."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl

from .dtypes import Array
from .lifetimes import side_by_side

_PIECE_BYTES = 2 << 20
_THREADS = 4


def pinned_bytes(queue: cl.CommandQueue, size: int) -> Array:
    """Host memory that a GPU reaches directly."""
    if not size or queue.device.type & cl.device_type.CPU:
        return np.zeros(size, np.uint8)
    memory = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
    flags = cl.map_flags.WRITE
    return cl.enqueue_map_buffer(queue, memory, flags, 0, (size,), np.dtype(np.uint8))[0]


class Uploader:
    """A driver moves ordinary memory to a GPU at the speed of one core's copy. Large arrays go
    faster through pinned memory, which several threads fill while earlier pieces are under way."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._discrete = not queue.device.type & cl.device_type.CPU
        self._pinned: dict[int, Array] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "clathe-upload")

    def upload(self, slot: int, buffer: cl.Buffer, data: Array) -> list[cl.Event]:
        """Start to copy bytes. The events must be kept, and wait for the copy when dropped."""
        if not self._discrete or data.size < 2 * _PIECE_BYTES:
            return [cl.enqueue_copy(self._queue, buffer, data, is_blocking=False)]
        if slot not in self._pinned or self._pinned[slot].size < data.size:
            self._pinned[slot] = pinned_bytes(self._queue, data.size)

        def send(start: int) -> cl.Event:
            part = data[start : start + _PIECE_BYTES]
            pinned = self._pinned[slot][start : start + part.size]
            np.copyto(pinned, part)
            return cl.enqueue_copy(self._queue, buffer, pinned, dst_offset=start, is_blocking=False)

        return side_by_side(self._threads, send, range(0, data.size, _PIECE_BYTES))
