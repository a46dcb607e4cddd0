"""A spelling of a CPU instruction is only used once it has worked in another process."""

from __future__ import annotations

import subprocess

import pytest
from clathe.runtime import instructions
from clathe.runtime.devices import select


@pytest.fixture
def cpu(device):
    chosen = select(device)
    if not chosen.target.dot:
        pytest.skip("the device has no such instructions")
    return chosen.handle


def test_the_driver_reaches_the_instructions_of_this_cpu(cpu):
    names = ["pairs", "bytes", *["quads"] * (instructions.dot_elements() == 4)]
    for name in names:
        source = f"#ifdef NATIVE_{name}_8\n#endif\n"
        assert f"#define NATIVE_{name}_8" in instructions.with_instructions(cpu, source)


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
