"""The tile schedules that the GPU contractions choose from, and the model that times them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache, lru_cache

from ...runtime.target import Target
from .generator import GPU_LANES

Sizes = tuple[int, int, int, int]
"""Batches, rows, columns and depth."""


@dataclass(frozen=True)
class Schedule:
    rows: int
    columns: int
    depth: int
    """Of one step."""
    down: int
    across: int
    slices: int
    """The lanes, warps or groups of warps that share the rows, the columns and a step's depth."""
    stages: int
    """The steps that local memory holds."""

    def settings(self) -> dict[str, int]:
        return asdict(self)

    @property
    def sharers(self) -> int:
        return self.down * self.across * self.slices


@dataclass(frozen=True)
class Unit:
    """What the model knows of a primitive."""

    lanes_each: int
    rate: float
    """Its peak, in multiples of the target's f32 rate."""
    reuse: float
    """The multiplications for each element read from local memory that it needs for that."""
    shares: tuple[tuple[int, int], ...]
    """The rows and columns that one sharer may take."""
    depths: tuple[int, ...]


UNITS = {
    "register-tiles": Unit(1, 0.75, 4, ((8, 8), (8, 4), (4, 4)), (8, 16, 32)),
    "mma": Unit(
        32,
        7,
        28,
        ((16, 16), (32, 16), (16, 32), (32, 32), (48, 32), (64, 32), (32, 48), (32, 64), (64, 48)),
        (16, 32, 64),
    ),
    "wgmma": Unit(
        128,
        12,
        42,
        (*((64, n) for n in (32, 48, 64, 96, 128, 192, 256)), (128, 32), (128, 64), (128, 128)),
        (64, 128),
    ),
}
_REGISTERS_PER_UNIT = 1 << 16
_MEMORY_LATENCY_US = 0.7
_SHORT_US = 12
"""A node that takes less is worth running in one launch with its neighbours."""


@cache
def _tilings(primitive: str) -> list[tuple[int, int, int, int, int]]:
    unit, powers = UNITS[primitive], [1 << n for n in range(7)]
    found: list[tuple[int, int, int, int, int]] = []
    for (rows, columns), down, across in itertools.product(unit.shares, powers, powers):
        for lanes in (GPU_LANES // 2, GPU_LANES):
            slices = lanes // (unit.lanes_each * down * across)
            tile = rows * down, columns * across
            if (
                0 < slices <= (8 if lanes == GPU_LANES else 1)
                and min(tile) >= 16
                and max(tile) <= 256
            ):
                found.append((*tile, down, across, slices))
    return found


def candidates(primitive: str, target: Target, sizes: Sizes, element: int) -> Iterator[Schedule]:
    depths = UNITS[primitive].depths
    for rows, columns, down, across, slices in _tilings(primitive):
        for depth in (share * slices for share in depths):
            if depth >= 2 * sizes[3] and depth > depths[0]:
                continue
            steps = math.ceil(sizes[3] / depth)
            # Only asynchronous copies gain from more than two stages.
            for stages in {min(n, steps) for n in ((2, 3, 4, 6, 9) if target.sm else (2,))}:
                schedule = Schedule(rows, columns, depth, down, across, slices, stages)
                if local_bytes(schedule, element) <= target.local_bytes:
                    yield schedule


def local_bytes(s: Schedule, element: int) -> int:
    staged = s.stages * (s.rows * (s.depth + 4 * (element > 2)) + s.columns * s.depth) * element
    return max(staged, s.rows * s.columns * s.slices * max(element, 4) * (s.slices > 1))


def estimate(primitive: str, target: Target, sizes: Sizes, element: int, s: Schedule) -> float:
    """Microseconds: the throughput of the busiest unit, plus the latency that nothing hides."""
    unit, (batches, rows, columns, depth) = UNITS[primitive], sizes
    lanes, steps = unit.lanes_each * s.sharers, math.ceil(depth / s.depth)
    tiles = batches * math.ceil(rows / s.rows) * math.ceil(columns / s.columns)
    each = math.ceil(tiles / target.units)
    registers = (s.rows * s.columns * s.slices // lanes + 56) * lanes
    room = min(
        target.local_bytes * 1.12 // local_bytes(s, element), _REGISTERS_PER_UNIT // registers
    )
    resident = max(min(room, each), 1)
    own_rows, own_columns = s.rows // s.down, s.columns // s.across
    efficiency = min(own_rows * own_columns / (own_rows + own_columns) / unit.reuse, 1)
    flops = target.gflops * 1e3 * unit.rate * efficiency / target.units
    fetch = target.gbps * 2.6e3 / target.units
    loaded = (s.rows + s.columns) * s.depth * element / fetch
    multiplied = 2 * s.rows * s.columns * s.depth / flops
    busy = steps * (max(multiplied, loaded) + 0.2 * min(multiplied, loaded))
    busy += s.rows * s.columns * (element + s.slices - 1) / fetch
    waits = 2 + (steps > s.stages) * steps / max(s.stages - 1, 1) / 2
    stalled = _MEMORY_LATENCY_US * waits + steps * 0.06 + 0.1 * (s.slices > 1)
    return each * busy + math.ceil(each / resident) * stalled


@lru_cache(maxsize=1024)
def best(primitive: str, target: Target, sizes: Sizes, element: int) -> tuple[float, Schedule]:
    timed = [
        (estimate(primitive, target, sizes, element, schedule), schedule)
        for schedule in candidates(primitive, target, sizes, element)
    ]
    fastest = min(timed, key=lambda pair: pair[0])
    if not target.sm or fastest[0] > _SHORT_US:
        return fastest

    def chained(pair: tuple[float, Schedule]) -> float:
        time, s = pair
        tiles = sizes[0] * math.ceil(sizes[1] / s.rows) * math.ceil(sizes[2] / s.columns)
        alone = s.sharers * UNITS[primitive].lanes_each != GPU_LANES or tiles > target.units
        return time + alone * target.launch_ns / 1e3

    chosen = min(timed, key=chained)
    return chained(chosen), chosen[1]
