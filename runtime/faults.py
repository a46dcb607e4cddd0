"""The words in which kernels report an index that is out of range."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ..errors import Error
from .launcher import extension_function
from .plan import ALIGNMENT
from .uploads import pinned_bytes

_LOCATION_HOST = 1


class Faults:
    """Copying them from a GPU takes as long as several layers do. So on NVIDIA's they lie in the
    host's memory, where only a kernel that finds a fault has to reach."""

    def __init__(self, queue: cl.CommandQueue, checked: Sequence[str]) -> None:
        self._queue, self._checked = queue, checked
        size = max(4 * len(checked), ALIGNMENT)
        self._is_shared = bool(checked) and "cl_nv_create_buffer" in queue.device.extensions
        if self._is_shared:
            self.buffer = _host_buffer(queue, size)
            flags: Any = cl.map_flags.READ | cl.map_flags.WRITE
            word = np.dtype(np.int32)
            self._words = cl.enqueue_map_buffer(queue, self.buffer, flags, 0, (size // 4,), word)[0]
        else:
            self.buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
            self._words = pinned_bytes(queue, 4 * len(checked)).view(np.int32)
        self._clear()

    def raise_any(self) -> None:
        """Waits for the run, if the model checks indices."""
        if not self._checked:
            return
        if self._is_shared:
            self._queue.finish()
        else:
            cl.enqueue_copy(self._queue, self._words, self.buffer)
        if self._words.any():
            node = self._checked[int(self._words.argmax())]
            self._clear()
            raise Error(f"{node}: an index is out of range")

    def _clear(self) -> None:
        self._words[:] = 0
        if self._checked and not self._is_shared:
            cl.enqueue_copy(self._queue, self.buffer, self._words)


def _host_buffer(queue: cl.CommandQueue, size: int) -> cl.Buffer:
    pointer, flags = ctypes.c_void_p, ctypes.c_uint64
    kind = ctypes.CFUNCTYPE(pointer, pointer, flags, flags, ctypes.c_size_t, pointer, pointer)
    create = kind(extension_function(queue.device.platform, "clCreateBufferNV"))
    handle = create(
        queue.context.int_ptr, cl.mem_flags.READ_WRITE, _LOCATION_HOST, size, None, None
    )
    if not handle:
        raise Error(f"{queue.device.name} could not allocate {size} bytes of the host's memory")
    wrap: Any = cl.Buffer
    return wrap.from_int_ptr(handle, retain=False)
