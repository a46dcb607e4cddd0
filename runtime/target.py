"""What the compiler knows about a device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral

from ..errors import Error

_BOUNDS = {
    "units": (1, 2**16),
    "registers": (8, 1024),
    **dict.fromkeys(("local_bytes", "gflops", "gbps", "launch_ns"), (1, 2**31)),
}


@dataclass(frozen=True)
class Target:
    kind: str
    """``cpu`` or ``gpu``."""
    units: int
    """Cores or multiprocessors."""
    lanes: int
    """The f32 lanes of a CPU vector, or the threads that a GPU runs in step."""
    registers: int
    """Vector registers of a core, or 32-bit registers that a GPU thread can count on."""
    local_bytes: int
    """Local memory for one work-group. On a CPU, the private cache that a tile should stay in."""
    gflops: int
    """Peak f32 rate of all units."""
    gbps: int
    """Memory bandwidth."""
    launch_ns: int
    sm: int = 0
    """NVIDIA's compute capability times ten if its own instructions may be used, else 0."""
    dot: int = 0
    """The integer products that one instruction of a CPU adds into a lane: 4 with AVX-512 VNNI or
    AVX-VNNI, 2 with AVX2, and 0 if no such instruction may be used."""
    bf16_dot: int = 0
    """1 if a CPU's ``vdpbf16ps`` may be used."""

    def __post_init__(self) -> None:
        valid = {name: lo <= getattr(self, name) <= hi for name, (lo, hi) in _BOUNDS.items()}
        valid["kind"] = self.kind in ("cpu", "gpu")
        valid["lanes"] = self.lanes in (1, 2, 4, 8, 16, 32, 64, 128)
        valid["sm"] = self.sm == 0 or (self.is_gpu and 80 <= self.sm < 1000)
        if wrong := next((name for name in valid if not valid[name]), None):
            raise Error(f"{wrong} = {getattr(self, wrong)!r} does not describe a target")

    @property
    def is_gpu(self) -> bool:
        return self.kind == "gpu"

    @property
    def portable(self) -> Target:
        """The same without vendor instructions, or more local memory than the device reports."""
        local_bytes = min(self.local_bytes, 48 << 10) if self.sm else self.local_bytes
        return replace(self, sm=0, dot=0, bf16_dot=0, local_bytes=local_bytes)

    def with_cores(self, most: int) -> Target:
        """At most so many cores of a CPU. A GPU stays as it is."""
        if self.is_gpu or most >= self.units:
            return self
        return replace(self, units=most, gflops=self.gflops * most // self.units)


_GPU = Target("gpu", 32, 32, 128, 32 << 10, 8000, 400, 6000)
TARGETS = {
    "cpu": Target("cpu", 4, 8, 16, 512 << 10, 320, 60, 3000),
    "gpu": _GPU,
    "sm_80": replace(_GPU, units=108, local_bytes=160 << 10, gflops=19500, gbps=1500, sm=80),
    "sm_90": replace(_GPU, units=132, local_bytes=200 << 10, gflops=64000, gbps=3000, sm=90),
}


def target_of(spec: object) -> Target:
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str) or spec not in TARGETS:
        raise Error(f"unknown target {spec!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[spec]


def checked_threads(threads: object) -> int | None:
    if threads is not None and (not isinstance(threads, Integral) or int(threads) < 1):
        raise Error(f"threads must be a whole number of at least 1, not {threads!r}")
    return None if threads is None else int(threads)
