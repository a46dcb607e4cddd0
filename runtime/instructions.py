"""Lets kernels reach the CPU's dot-product instructions, in whatever way the driver accepts.

A kernel uses the macro ``NATIVE_<instruction>_<lanes>`` if it is defined, and a twin in plain
OpenCL C otherwise. Drivers differ in what they take (inline assembly, or an LLVM intrinsic whose
signature depends on LLVM's version), and a wrong spelling aborts the process. So each spelling is
first run in a process of its own and checked against NumPy, and the outcome is cached.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from functools import cache

import pyopencl as cl

from .cache import cache_folder, replacing
from .host_cpu import cpu_flags, has_instruction
from .workers import worker_command

_USE = re.compile(r"#ifdef NATIVE_(pairs|quads|bytes|bf16)_(4|8|16)\b")
_BITS = {"char": 8, "short": 16, "__bf16": 16, "int": 32, "float": 32}
_PROBE_SECONDS = 120
_KILLED = -9
_lock = threading.Lock()


def spellings(instruction: str, lanes: int) -> list[str]:
    """Definitions of the instruction's macro, with those first that no known driver aborts on.

    The macro is the body of a function of the sums ``c`` and the words ``a`` and ``b``.
    """
    macro, bits = f"NATIVE_{instruction}_{lanes}", 32 * lanes
    name, sums = macro.lower(), "float" if instruction == "bf16" else "int"

    def cast(value: str, element: str) -> str:
        return f"__builtin_astype({value}, {name}_{element})"

    def intrinsic(llvm: str, operand: str, product: str | None = None) -> str:
        """With a type for its ``product``, it leaves adding to the sums to us."""
        result, operands = product or sums, f"{cast('a', operand)}, {cast('b', operand)}"
        total = f"{cast('c', result)} + {name}({operands})" if product else f"{name}(c, {operands})"
        parameters = ", ".join(f"{name}_{x}" for x in [sums, operand, operand][bool(product) :])
        types = "".join(
            f"typedef {x} {name}_{x} __attribute__((ext_vector_type({bits // _BITS[x]})));\n"
            for x in sorted({sums, result, operand})
        )
        declaration = f'{name}_{result} {name}({parameters}) __asm__("llvm.x86.{llvm}");'
        return f"{types}{declaration}\n#define {macro} return {cast(total, sums)};\n"

    def assembly(text: str, kind: str = "v") -> str:
        operands = f'"+{kind}"(c) : "{kind}"(a), "{kind}"(b)'
        return f'#define {macro} __asm__("{text} %2, %1, %0" : {operands}); return c;\n'

    if instruction == "pairs":
        llvm = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        return [intrinsic(llvm, "short", "int")]
    if instruction == "bytes":
        llvm = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[
            lanes
        ]
        return [intrinsic(llvm, "char", "short")]
    # Newer versions of LLVM take the elements' own type, and older ones take words.
    if instruction == "bf16":
        llvm = f"avx512bf16.dpbf16ps.{bits}"
        return [assembly("vdpbf16ps"), intrinsic(llvm, "__bf16"), intrinsic(llvm, "int")]
    llvm, evex = f"avx512.vpdpbusd.{bits}", lanes == 16 or "avx512_vnni" in cpu_flags()
    inline = assembly("vpdpbusd") if evex else assembly("%{vex%} vpdpbusd", "x")
    return [inline, intrinsic(llvm, "char"), intrinsic(llvm, "int")]


def with_instructions(device: cl.Device, source: str) -> str:
    """The source, after definitions of those of its instructions that the device can run."""
    used = sorted(set(_USE.findall(source)))
    with _lock:
        return "".join(_definition(device, name, int(lanes)) for name, lanes in used) + source


def unreachable(device: cl.Device, sources: Iterable[str]) -> list[str]:
    """The instructions that these sources use, and that would run as their slow twins."""
    used = sorted({use for source in sources for use in _USE.findall(source)})
    with _lock:
        return [name for name, lanes in used if not _definition(device, name, int(lanes))]


@cache
def _definition(device: cl.Device, instruction: str, lanes: int) -> str:
    present = has_instruction(instruction) and (lanes < 16 or "avx512bw" in cpu_flags())
    # A simulator claims to be of every type.
    if device.type & (cl.device_type.CPU | cl.device_type.GPU) != cl.device_type.CPU or not present:
        return ""
    working = (s for s in spellings(instruction, lanes) if works(device, instruction, lanes, s))
    return next(working, "")


def works(device: cl.Device, instruction: str, lanes: int, spelling: str) -> bool:
    """Whether the driver builds this spelling, and it gives the right sums."""
    driver = device.platform.name, device.name, device.platform.version, device.driver_version
    identity = repr((driver, sorted(cpu_flags()), spelling)).encode()
    path = cache_folder("instructions") / hashlib.sha256(identity).hexdigest()
    with contextlib.suppress(OSError):
        if (stored := path.read_bytes()) in (b"yes", b"no"):
            return stored == b"yes"
    try:
        # A core dump goes with the folder.
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                worker_command("instruction_worker", device, instruction, str(lanes), folder),
                input=spelling.encode(),
                capture_output=True,
                timeout=_PROBE_SECONDS,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired):
        return False
    # Only what the driver did is worth remembering, not a worker that never got to it.
    if done.stdout.startswith(b"building") and done.returncode != _KILLED:
        with contextlib.suppress(OSError), replacing(path) as stream:
            stream.write(b"no" if done.returncode else b"yes")
    return done.returncode == 0
