"""A spelling of a CPU instruction is only used once it has worked in another process."""

from __future__ import annotations

import subprocess
from dataclasses import replace

import clathe
import pytest
from clathe.dialects.quantisation import dequantise
from clathe.lowering import for_device
from clathe.lowering.opencl.helpers import dot
from clathe.runtime import instructions
from clathe.runtime.devices import select
from device_checks import check


@pytest.fixture
def cpu(device):
    chosen = select(device)
    if not chosen.target.dot:
        pytest.skip("the device has no such instructions")
    return chosen.handle


def test_the_driver_reaches_the_instructions_of_this_cpu(cpu):
    for name in filter(instructions.has_instruction, ["pairs", "bytes", "quads", "bf16"]):
        source = f"#ifdef NATIVE_{name}_8\n#endif\n"
        assert f"#define NATIVE_{name}_8" in instructions.with_instructions(cpu, source)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pairs", "bytes", "quads", "bf16"])
def test_the_probe_accepts_the_twin(name, cpu):
    """So the two agree, and the probe is tested for instructions that this CPU lacks."""
    twin = dot(name, 8).body.splitlines()[-2]
    assert instructions.works(cpu, name, 8, f"#define NATIVE_{name}_8 {twin}\n")


def test_other_sources_are_left_alone(cpu):
    assert instructions.with_instructions(cpu, "kernel void k() {}") == "kernel void k() {}"


@pytest.mark.parametrize(
    "spelling",
    [
        'int8 f(int8, int8) __asm__("llvm.x86.avx2.pmadd.wd");\n'
        "#define NATIVE_pairs_8 return c + f(a, b);\n",
        "#define NATIVE_pairs_8 return c + a * b;\n",
    ],
    ids=["aborts", "wrong sums"],
)
def test_a_wrong_spelling_is_harmless_and_remembered(spelling, cpu, monkeypatch):
    assert not instructions.works(cpu, "pairs", 8, spelling)
    monkeypatch.delattr(subprocess, "run")
    assert not instructions.works(cpu, "pairs", 8, spelling)


def test_an_unreachable_instruction_gives_way_to_the_next(device, monkeypatch):
    own = select(device).target
    if own.dot < 2:
        pytest.skip("needs an x86 CPU")
    real = instructions._definition
    monkeypatch.setattr(instructions, "_definition", lambda d, n, w: real(d, n, w) * (n != "quads"))
    monkeypatch.setattr(for_device, "describe", lambda _: replace(own, dot=4))
    b = clathe.Builder()
    operands = b.input("x", (5, 8), "u8"), b.input("w", (8, 16), "i8")
    x, w = (dequantise(each, None, 0, "i32") for each in operands)
    module = b.finish({"y": x @ w})
    model = check(module, tolerance=0, device=device)
    assert model.report()["fallbacks"] == [
        "the driver cannot reach the CPU's instruction for quads"
    ]
    assert "NATIVE_pairs" in "".join(model.executable.plan.programs)
