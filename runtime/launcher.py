"""Launches kernels without events, and sets their integer arguments.

pyopencl asks for an event with every launch, which costs time on the host and on the device. So
all but the last launch of a run go straight to the OpenCL library that pyopencl has loaded. So do
integers, which pyopencl first tries to take for buffers, at twenty times the cost.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable
from functools import partial
from importlib import import_module

import pyopencl as cl

_library = ctypes.CDLL("OpenCL" if os.name == "nt" else import_module("pyopencl._cl").__file__)
_enqueue = _library.clEnqueueNDRangeKernel
_set_argument = _library.clSetKernelArg

Setter = Callable[[int], None]
OFFSET, SIZE = struct.Struct("q"), struct.Struct("i")


def integer_setter(kernel: cl.Kernel, position: int, kind: struct.Struct) -> Setter:
    handle, size, pack = ctypes.c_void_p(kernel.int_ptr), ctypes.c_size_t(kind.size), kind.pack

    def set_to(value: int) -> None:
        if _set_argument(handle, position, size, pack(value)):
            # For pyopencl to raise the error.
            kernel.set_arg(position, pack(value))

    return set_to


def quiet_launch(
    queue: cl.CommandQueue, kernel: cl.Kernel, items: int, lanes: int
) -> Callable[[], int]:
    """A call that enqueues the kernel and gives OpenCL's status. Keep both objects alive."""
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    sizes = ctypes.byref(ctypes.c_size_t(items)), ctypes.byref(ctypes.c_size_t(lanes))
    return partial(_enqueue, *handles, 1, None, *sizes, 0, None, None)


def extension_function(platform: cl.Platform, name: str) -> int:
    """The address of a function that pyopencl does not offer."""
    find = _library.clGetExtensionFunctionAddressForPlatform
    find.restype = ctypes.c_void_p
    return find(ctypes.c_void_p(platform.int_ptr), name.encode())
