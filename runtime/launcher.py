"""Launches kernels without events.

pyopencl asks for an event with every launch, which costs time on the host and on the device. So
all but the last launch of a run go straight to the OpenCL library that pyopencl has loaded.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial
from importlib import import_module

import pyopencl as cl

_library = ctypes.CDLL("OpenCL" if os.name == "nt" else import_module("pyopencl._cl").__file__)
_enqueue = _library.clEnqueueNDRangeKernel


def quiet_launch(
    queue: cl.CommandQueue, kernel: cl.Kernel, items: int, lanes: int
) -> Callable[[], int]:
    """A call that enqueues the kernel and gives OpenCL's status. Keep both objects alive."""
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    sizes = ctypes.byref(ctypes.c_size_t(items)), ctypes.byref(ctypes.c_size_t(lanes))
    return partial(_enqueue, *handles, 1, None, *sizes, 0, None, None)
