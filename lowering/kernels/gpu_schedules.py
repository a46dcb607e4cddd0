"""The tile schedules that the GPU contractions choose from, and the model that times them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache, lru_cache

from ...runtime.target import Target
from .generator import GPU_LANES


@dataclass(frozen=True)
class Work:
    """What the model knows of a contraction."""

    batches: int
    rows: int
    columns: int
    depth: int
    element: int
    """The bytes of a staged element."""
    copied: bool
    """Whether the left operand can be copied asynchronously."""
    lhs_bytes: int
    prologue: int
    epilogue: int
    """Arithmetic for each element, in additions."""
    result_bytes: int
    """What the epilogue reads and writes for each element."""

    def tiles(self, s: Schedule) -> int:
        return self.batches * math.ceil(self.rows / s.rows) * math.ceil(self.columns / s.columns)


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
    """Its rate with loading left aside, in multiples of the target's f32 rate."""
    reuse: float
    """The multiplications for each element read from local memory that it needs for that."""
    shares: tuple[tuple[int, int], ...]
    """The rows and columns that one sharer may take."""
    depths: tuple[int, ...]


UNITS = {
    "register-tiles": Unit(1, 0.75, 4, ((8, 8), (8, 4), (4, 4)), (8, 16, 32)),
    "mma": Unit(
        32,
        7.4,
        21,
        ((16, 16), (32, 16), (16, 32), (32, 32), (48, 32), (64, 32), (32, 48), (32, 64), (64, 48)),
        (16, 32, 64),
    ),
    "wgmma": Unit(
        128,
        17,
        33,
        (*((64, n) for n in (32, 48, 64, 96, 128, 192, 256)), (128, 32), (128, 64), (128, 128)),
        (64, 128),
    ),
}
_REGISTERS_PER_UNIT = 1 << 16
_SHORT_US = 12
"""A node that takes less is worth running in one launch with its neighbours."""


@dataclass(frozen=True)
class Rates:
    """The model's constants, fitted to timings of many schedules and shapes. Times are in µs."""

    fetch: float = 10.8
    """How fast operands arrive, as far as multiplying does not hide it, in memory bandwidths."""
    latency: float = 0.2
    """Of a step's loads."""
    exposed: float = 0.09
    """What shows of it in every step of a pipeline of only two stages."""
    start: float = 1.5
    step: float = 0.08
    slice: float = 13
    store: float = 0.3
    arithmetic: float = 0.8
    gather: float = 5.8
    settle: float = 3.75
    narrow: float = 1.22
    """The slowdown of a unit that holds only four warps."""
    registers: float = 50
    memory: float = 1.23
    """The bandwidth for a node's tensors, part of which stay in the cache."""


@cache
def _tilings(primitive: str) -> list[tuple[int, int, int, int, int]]:
    unit = UNITS[primitive]
    counts = [1, 2, 3, 4] if unit.lanes_each == 128 else [1 << n for n in range(7)]
    sizes = (128, GPU_LANES, 384, 512) if unit.lanes_each == 128 else (128, GPU_LANES)
    found: list[tuple[int, int, int, int, int]] = []
    for (rows, columns), down, across, lanes in itertools.product(
        unit.shares, counts, counts, sizes
    ):
        slices, spare = divmod(lanes, unit.lanes_each * down * across)
        tile, sums = (rows * down, columns * across), rows * columns // unit.lanes_each
        fits = (sums + 56) * lanes <= _REGISTERS_PER_UNIT and 16 <= min(tile) <= max(tile) <= 256
        if fits and not spare and slices <= (8 if lanes == GPU_LANES else 1):
            found.append((*tile, down, across, slices))
    return found


def candidates(primitive: str, target: Target, work: Work) -> Iterator[Schedule]:
    unit = UNITS[primitive]
    for rows, columns, down, across, slices in _tilings(primitive):
        if (rows >= 2 * work.rows and rows > 64) or (columns >= 2 * work.columns and columns > 32):
            continue
        for depth in (share * slices for share in unit.depths):
            held = 0 if work.copied else rows * depth // (unit.lanes_each * down * across * slices)
            if (depth >= 2 * work.depth or held > 64) and depth > unit.depths[0]:
                continue
            steps = math.ceil(work.depth / depth)
            # Only asynchronous copies gain from more than two stages.
            for stages in {min(n, steps) for n in ((2, 3, 4, 6, 9) if work.copied else (2,))}:
                schedule = Schedule(rows, columns, depth, down, across, slices, stages)
                if local_bytes(schedule, work.element) <= target.local_bytes:
                    yield schedule


def local_bytes(s: Schedule, element: int) -> int:
    staged = s.stages * (s.rows * (s.depth + 4 * (element > 2)) + s.columns * s.depth) * element
    return max(staged, s.rows * s.columns * s.slices * max(element, 4) * (s.slices > 1))


def estimate(unit: Unit, target: Target, work: Work, s: Schedule, rates: Rates = Rates()) -> float:
    """Microseconds for the busiest unit: its throughput, and the latency that nothing hides."""
    lanes, steps = unit.lanes_each * s.sharers, math.ceil(work.depth / s.depth)
    each, outputs = math.ceil(work.tiles(s) / target.units), s.rows * s.columns
    # A long epilogue keeps many values alive.
    registers = outputs * s.slices + (rates.registers + min(work.epilogue, 20)) * lanes
    room = target.local_bytes * 1.12 // local_bytes(s, work.element)
    resident = max(min(room, _REGISTERS_PER_UNIT // registers, each), 1)
    scalar = target.gflops * 500 / target.units
    fetch = target.gbps * 1e3 * rates.fetch / target.units
    own_rows, own_columns = s.rows // s.down, s.columns // s.across
    efficiency = min(own_rows * own_columns / (own_rows + own_columns) / unit.reuse, 1)
    multiplied = outputs * s.depth / (scalar * unit.rate * efficiency)
    left = s.rows * (1 if work.copied else rates.gather) * (1 + rates.settle * (work.prologue > 0))
    loaded = (left + s.columns) * s.depth * work.element / fetch
    step = (multiplied + loaded) * (rates.narrow if lanes * resident < GPU_LANES else 1)
    ahead = max(s.stages - 1, 1)
    waits = steps * rates.latency / ahead if steps > s.stages or not work.copied else 0
    loop = max(each * steps * step, math.ceil(each / resident) * waits)
    pause = rates.step + rates.exposed * (s.stages == 2 < steps)
    ends = outputs * (work.result_bytes * rates.store + rates.slice * (s.slices - 1)) / fetch
    ends += outputs * (work.epilogue + 4) * rates.arithmetic / scalar
    time = loop + each * ends + math.ceil(each / resident) * (rates.start + steps * pause)
    moved = work.lhs_bytes + work.batches * work.rows * work.columns * work.result_bytes
    # A smooth maximum, so that better schedules stay ahead where memory is the limit.
    return (time**3 + (moved / (target.gbps * 1e3 * rates.memory)) ** 3) ** (1 / 3)


@lru_cache(maxsize=1024)
def best(primitive: str, target: Target, work: Work) -> tuple[float, Schedule]:
    """The least microseconds, with what a launch adds where one is needed, and that schedule."""
    unit = UNITS[primitive]

    def total(s: Schedule) -> float:
        time = estimate(unit, target, work, s)
        fits = s.sharers * unit.lanes_each == GPU_LANES and work.tiles(s) <= target.units
        if target.sm and fits and time <= _SHORT_US:
            return time
        # The host enqueues a launch while the device is busy, so long nodes feel only part of it.
        return time + max(target.launch_ns / 1e3 - time / 3, target.launch_ns / 3e3)

    return min(((total(s), s) for s in candidates(primitive, target, work)), key=lambda x: x[0])
