"""Programs that other processes build."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import clathe
import numpy as np
import onnx.parser
import pyopencl as cl
import pytest
from clathe.lowering.early_builders import start_builders
from clathe.runtime import devices, instructions
from clathe.runtime.builders import Builders, builders
from clathe.runtime.programs import build_all, from_binary

SOURCE = "kernel void {}(global int *p) {{ p[0] = 7; }}"
WIDTHS = [16, 24, 32, 40, 48] * 2 + [16]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("clathe.runtime.builders.MOST_BUILDERS", 2)


def test_on_a_cpu_one_core_is_left_to_this_process(device):
    if (chosen := devices.select(device)).target.is_gpu:
        pytest.skip("a GPU's programs are all built elsewhere")
    with builders(chosen.handle) as processes, ThreadPoolExecutor(2) as pool:
        binaries = list(pool.map(processes.build, map(SOURCE.format, "ab")))
    assert binaries.count(None) == 1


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


def test_a_frozen_application_probes_no_instruction(device, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it started itself"))
    assert not instructions.works(devices.select(device).handle, "pairs", 8, "// a new spelling")


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """The attempts to start a process, which all fail, with an empty cache on any driver."""
    attempts = []

    def refuse(_):
        attempts.append("start")
        raise OSError

    monkeypatch.setenv("CLATHE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Builders, "_new", refuse)
    for module in ("lowering.early_builders", "runtime.programs"):
        monkeypatch.setattr(f"clathe.{module}.builds_one_at_a_time", lambda _: True)
    return attempts


def layers(widths, seed=0, rows=1):
    b, rng = clathe.Builder(), np.random.default_rng(seed)
    x = b.input("x", (rows, widths[0]))
    for shape in pairwise(widths):
        x = b.relu(x @ rng.standard_normal(shape, np.float32))
    return b.finish({"y": x})


def test_they_start_early_only_for_programs_that_the_cache_lacks(starts, device, tmp_path):
    clathe.compile(layers(WIDTHS), device=device, disable=["chaining"])
    assert len(starts) == 1
    clathe.compile(layers(WIDTHS, seed=1), device=device, disable=["chaining"])
    assert len(starts) == 1
    next(path for path in (tmp_path / "kernels").iterdir() if not path.suffix).unlink()
    clathe.compile(layers(WIDTHS), device=device, disable=["chaining"])
    assert len(starts) == 2


@pytest.mark.cached
def test_one_starts_ahead_for_a_large_file(starts, device, monkeypatch):
    monkeypatch.setattr("clathe.runtime.builders.builds_one_at_a_time", lambda _: True)
    padded = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    padded.doc_string = "." * (4 << 20)
    for _ in range(2):
        clathe.compile(padded.SerializeToString(), device=device)
    assert len(starts) == (not devices.select(device).target.is_gpu)


def test_none_starts_for_equal_products(starts, device):
    assert len(clathe.compile(layers([16] * 21), device=device).executable.plan.programs) == 1
    assert not starts


@pytest.mark.parametrize(("rows", "expected"), [(1, 0), (1 << 20, 1)])
def test_none_starts_for_one_chain(rows, expected, starts, device):
    module = clathe.lower(layers(WIDTHS, rows=rows), to="import", target="sm_90")
    handle = devices.select(device).handle
    start_builders(Builders(handle), module, handle, None)
    assert len(starts) == expected


def test_none_starts_for_one_missing_program(starts, device):
    queue = devices.new_queue(device)
    sources = [f"{SOURCE.format(name)} // {'long ' * 20_000}" for name in "abc"]
    build_all(queue.context, queue.device, sources[:2])
    assert len(starts) == 2
    build_all(queue.context, queue.device, sources)
    assert len(starts) == 2
