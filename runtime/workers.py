"""How a module of this package is started in a process of its own, on the caller's device."""

from __future__ import annotations

import sys

import pyopencl as cl


def worker_command(module: str, device: cl.Device, *arguments: str) -> list[str]:
    """Raises OSError, as starting it would, if there is no Python to run it."""
    if getattr(sys, "frozen", False):
        raise OSError("the executable of a frozen application is not Python")
    python = sys.executable, "-P", "-m", f"{__package__}.{module}"
    return [*python, device.platform.name, device.name, *arguments]


def worker_arguments() -> tuple[cl.Device, list[str]]:
    """In the worker, what ``worker_command`` was given."""
    platform, name, *arguments = sys.argv[1:]
    devices = (d for p in cl.get_platforms() if p.name == platform for d in p.get_devices())
    return next(device for device in devices if device.name == name), arguments
