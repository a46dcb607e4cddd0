"""This machine's CPU, as the operating system describes it."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from functools import cache
from pathlib import Path

from .target import Target

_FLAGS = {
    "pairs": ["avx2"],
    "bytes": ["avx2"],
    "quads": ["avx512_vnni", "avx_vnni"],
    "bf16": ["avx512_bf16"],
}


@cache
def cpu_flags() -> frozenset[str]:
    """The x86 features that Linux lists. Empty on other systems and processors."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return frozenset(next((line for line in lines if line.startswith("flags")), "").split()[2:])
    return frozenset()


def has_instruction(name: str) -> bool:
    return not cpu_flags().isdisjoint(_FLAGS[name])


def dot_elements() -> int:
    """The most integer products that one instruction adds into each 32-bit lane; see ``Target``."""
    return 4 if has_instruction("quads") else 2 if has_instruction("pairs") else 0


def described_cpu(cores: int, lanes: int) -> Target:
    cache_bytes = (1024 if lanes == 16 else 512) << 10
    figures = 32 if lanes == 16 or _is_arm() else 16, cache_bytes, cores * lanes * 10, 60, 3000
    dots = {"dot": dot_elements(), "bf16_dot": int(has_instruction("bf16"))}
    return Target("cpu", cores, lanes, *figures, **dots)


def cpu_target() -> Target:
    """What a driver would report, without starting one."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return described_cpu(cores, 4 if _is_arm() else 16 if "avx512f" in cpu_flags() else 8)


def _is_arm() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")
