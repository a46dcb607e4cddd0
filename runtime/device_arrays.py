"""Makes and checks ``pyopencl`` arrays, whose own constructor takes longer than a launch."""

from __future__ import annotations

import math
import weakref
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools as cl_tools

from ..errors import Error
from .plan import ALIGNMENT
from .signature import Port


def is_on_device(value: object) -> bool:
    return isinstance(value, cl_array.Array)


@lru_cache(maxsize=256)
def _dense_strides(shape: tuple[int, ...], item: int) -> tuple[int, ...]:
    return tuple(item * math.prod(filter(None, shape[axis + 1 :])) for axis in range(len(shape)))


class DeviceArrays:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._context = queue, queue.context
        self.pool = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
        # Results keep the pool alive, and it should keep no more than them.
        weakref.finalize(self, self.pool.stop_holding).atexit = False

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> cl_array.Array:
        return cl_array.Array(
            *(None, shape, dtype),
            allocator=self.pool,
            strides=_dense_strides(shape, dtype.itemsize),
            _fast=True,
            _size=math.prod(shape),
            _context=self._context,
            _queue=self._queue,
        )

    def admit(self, port: Port, array: cl_array.Array) -> None:
        """Checks an array of the caller's, and orders the queue after the work on it."""
        if array.context is not self._context and array.context != self._context:
            raise Error(f"{port.name!r} belongs to another context than Model.queue")
        if array.dtype != port.dtype:
            raise Error(f"{port.name!r} is {array.dtype} on the device, and must be {port.dtype}")
        usual = array.strides == _dense_strides(array.shape, port.type.size)
        if not (usual or array.flags.c_contiguous) or array.offset % ALIGNMENT:
            raise Error(
                f"{port.name!r} must be dense and start at a multiple of {ALIGNMENT} bytes in its "
                "buffer; pass a copy"
            )
        if array.events and array.queue is not self._queue:
            cl.enqueue_barrier(self._queue, wait_for=array.events)
