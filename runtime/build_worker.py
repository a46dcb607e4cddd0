"""Builds programs in a process of its own: sources come in, and binaries go out."""

import os
import pickle
import sys

import pyopencl as cl

from .programs import from_binary, from_source

if __name__ == "__main__":
    # What a driver prints must not get between the binaries.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    platforms = (platform for platform in cl.get_platforms() if platform.name == sys.argv[1])
    device = next(d for each in platforms for d in each.get_devices() if d.name == sys.argv[2])
    context = cl.Context([device])
    while True:
        _, binary = from_source(context, device, pickle.load(sys.stdin.buffer))
        if device.type & cl.device_type.GPU:
            # The binary is PTX. Loading it here leaves the machine code in the driver's own cache.
            from_binary(context, device, binary)
        pickle.dump(binary, results)
        results.flush()
