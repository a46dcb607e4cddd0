"""Builds programs in a process of its own: sources come in, and binaries go out."""

import os
import pickle
import sys

import pyopencl as cl

from .programs import from_binary, from_source
from .workers import worker_arguments

if __name__ == "__main__":
    # What a driver prints must not get between the binaries.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    device, _ = worker_arguments()
    context = cl.Context([device])
    if not device.type & cl.device_type.GPU:
        # Building even a blank program loads the compiler, before the first source comes.
        from_source(context, device, "\n")
    while True:
        _, binary = from_source(context, device, pickle.load(sys.stdin.buffer))
        if device.type & cl.device_type.GPU:
            # The binary is PTX. Loading it here leaves the machine code in the driver's own cache.
            from_binary(context, device, binary)
        pickle.dump(binary, results)
        results.flush()
