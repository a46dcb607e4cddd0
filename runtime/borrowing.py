"""Lets kernels on a CPU read and write large NumPy arrays where they are."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import pyopencl as cl

from .dtypes import Array
from .executable import Binding
from .plan import ALIGNMENT

LEAST_BYTES = 256 << 10
"""Less is copied sooner than a buffer is made."""
_START = 128
"""Drivers copy a buffer that does not start at a multiple of this."""


class Borrowed:
    """The arrays of one run."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self.bindings: dict[int, Binding] = {}
        """By the array's position among the inputs and outputs."""
        self._windows: list[Any] = []
        self._written: list[cl.Buffer] = []

    def new_output(self, slot: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = np.empty(size + _START, np.uint8)
        start = -memory.ctypes.data % _START
        array = memory[start : start + size].view(dtype).reshape(shape)
        self._borrow(slot, array, cl.mem_flags.READ_WRITE)
        self._written.append(self.bindings[slot][0])
        return array

    def offer_input(self, slot: int, array: Array, at_any_address: bool) -> None:
        alignment = array.itemsize if at_any_address else ALIGNMENT
        dense = array.flags.c_contiguous
        if array.nbytes >= LEAST_BYTES and dense and array.ctypes.data % alignment == 0:
            self._borrow(slot, array, cl.mem_flags.READ_ONLY)

    def give_back(self) -> None:
        """Waits for the run. The kernels' arguments outlive it, and must not hold the arrays."""
        for buffer in self._written:
            whole = cl.map_flags.READ, 0, (buffer.size,), np.dtype(np.uint8)
            mapped: Any = cl.enqueue_map_buffer(self._queue, buffer, *whole, is_blocking=False)
            mapped[0].base.release(self._queue)
        if self._windows:
            self._queue.finish()
        for window in self._windows:
            del window.array

    def _borrow(self, slot: int, array: Array, flags: int) -> None:
        # The bytes before the array are in the same page, and nothing touches them.
        before = array.ctypes.data % _START
        window: Any = (ctypes.c_uint8 * (before + array.nbytes)).from_address(
            array.ctypes.data - before
        )
        window.array = array
        self._windows.append(window)
        buffer = cl.Buffer(self._queue.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=window)
        self.bindings[slot] = buffer, before
