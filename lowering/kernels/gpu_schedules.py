"""The tile schedules that the GPU contractions choose from, and the model that times them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache

from ...runtime.target import Target

Sizes = tuple[int, int, int, int]
"""Batches, rows, columns and depth."""


@dataclass(frozen=True)
class Schedule:
    rows: int
    columns: int
    depth: int
    down: int
    across: int
    stages: int

    def settings(self) -> dict[str, int]:
        return asdict(self)


@dataclass(frozen=True)
class Unit:
    """What the model knows of a primitive."""

    lanes_each: int
    rate: float
    """Its peak, in multiples of the target's f32 rate."""
    tiles: tuple[tuple[int, int, int, int], ...]
    """Rows, columns, and the sharers down and across."""


UNITS = {
    "register-tiles": Unit(
        1,
        0.75,
        ((128, 128, 16, 16), (128, 64, 16, 8), (64, 64, 8, 16), (64, 32, 16, 8), (32, 64, 8, 16),
         (16, 128, 4, 32), (256, 16, 32, 4)),
    ),
    "mma": Unit(
        32,
        7,
        ((128, 128, 2, 2), (128, 64, 2, 2), (64, 128, 2, 2), (64, 64, 2, 2), (128, 32, 4, 1),
         (64, 32, 4, 1), (32, 64, 2, 2), (16, 128, 1, 4)),
    ),
    "wgmma": Unit(
        128,
        12,
        ((128, 256, 2, 1), (256, 128, 2, 1), (128, 192, 2, 1), (128, 128, 2, 1), (128, 96, 2, 1),
         (128, 64, 2, 1), (256, 64, 2, 1), (64, 128, 1, 1), (64, 64, 1, 1), (128, 32, 2, 1),
         (64, 32, 1, 1)),
    ),
}  # fmt: skip
_REGISTERS_PER_UNIT = 1 << 16
_MEMORY_LATENCY_US = 0.7


def candidates(primitive: str, target: Target, sizes: Sizes, element: int) -> Iterator[Schedule]:
    depth = sizes[3]
    for rows, columns, down, across in UNITS[primitive].tiles:
        if primitive == "register-tiles":
            options = [(step, 2) for step in (8, 16, 32)]
        else:
            step = 64 if primitive == "wgmma" or depth > 32 else 32 if depth > 16 else 16
            options = [(step, stages) for stages in (2, 3, 4, 6, 8)]
        for step, stages in dict.fromkeys((s, min(n, math.ceil(depth / s))) for s, n in options):
            schedule = Schedule(rows, columns, step, down, across, stages)
            if local_bytes(schedule, element) <= target.local_bytes:
                yield schedule


def local_bytes(schedule: Schedule, element: int) -> int:
    return schedule.stages * (schedule.rows + schedule.columns + 4) * schedule.depth * element


def estimate(primitive: str, target: Target, sizes: Sizes, element: int, s: Schedule) -> float:
    """Microseconds: the throughput of the busiest unit, plus the latency that nothing hides."""
    unit, (batches, rows, columns, depth) = UNITS[primitive], sizes
    lanes, steps = unit.lanes_each * s.down * s.across, math.ceil(depth / s.depth)
    tiles = batches * math.ceil(rows / s.rows) * math.ceil(columns / s.columns)
    each = math.ceil(tiles / target.units)
    registers = (s.rows * s.columns // lanes + 56) * lanes
    room = min(
        target.local_bytes * 1.12 // local_bytes(s, element), _REGISTERS_PER_UNIT // registers
    )
    resident = max(min(room, each), 1)
    # Operands that a sharer reads from local memory limit small tiles.
    own_rows, own_columns = s.rows // s.down, s.columns // s.across
    reuse = own_rows * own_columns / (own_rows + own_columns)
    efficiency = min(reuse / {1: 4, 32: 28, 128: 42}[unit.lanes_each], 1)
    flops = target.gflops * 1e3 * unit.rate * efficiency / target.units
    fetch = target.gbps * 2.2e3 / target.units
    step_time = max(
        2 * s.rows * s.columns * s.depth / flops, (s.rows + s.columns) * s.depth * element / fetch
    )
    busy = steps * step_time + s.rows * s.columns * element / fetch
    stalled = _MEMORY_LATENCY_US * (2 + steps / max(s.stages - 1, 1) / 2) + steps * 0.05
    return each * busy + math.ceil(each / resident) * stalled


@lru_cache(maxsize=1024)
def best(primitive: str, target: Target, sizes: Sizes, element: int) -> tuple[float, Schedule]:
    timed = (
        (estimate(primitive, target, sizes, element, schedule), schedule)
        for schedule in candidates(primitive, target, sizes, element)
    )
    return min(timed, key=lambda pair: pair[0])
