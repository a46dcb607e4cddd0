"""Programs that other processes build."""

import sys

import pyopencl as cl
from clathe.runtime import devices
from clathe.runtime.builders import builders
from clathe.runtime.programs import from_binary

SOURCE = "kernel void {}(global int *p) {{ p[0] = 7; }}"


def test_a_process_builds_one_program_after_another(device):
    queue = devices.new_queue(device)
    with builders(queue.device) as processes:
        processes.start(1)
        for name in ("first", "second"):
            binary = processes.build(SOURCE.format(name))
            program = from_binary(queue.context, queue.device, binary)
            assert cl.Kernel(program, name).function_name == name
        assert processes.build("not OpenCL C") is None
        assert processes.build(SOURCE.format("third"))


def test_a_frozen_application_starts_none(device, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with builders(devices.select(device).handle) as processes:
        processes.start(2)
        assert not processes.started and processes.build(SOURCE.format("k")) is None
