"""Builds one program in a process of its own: the source comes in, and the binary goes out."""

import sys

import pyopencl as cl

from .programs import from_source

if __name__ == "__main__":
    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    device = next(device for device in devices if device.name == sys.argv[1])
    _, binary = from_source(cl.Context([device]), device, sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(binary)
