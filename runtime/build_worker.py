"""Builds programs in a process of its own: sources come in, and binaries go out."""

import pickle
import sys

import pyopencl as cl

from .programs import from_binary, from_source

if __name__ == "__main__":
    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    device = next(device for device in devices if device.name == sys.argv[1])
    context = cl.Context([device])
    while True:
        _, binary = from_source(context, device, pickle.load(sys.stdin.buffer))
        # The binary is PTX. Loading it here leaves the machine code in the driver's own cache.
        from_binary(context, device, binary)
        pickle.dump(binary, sys.stdout.buffer)
        sys.stdout.flush()
