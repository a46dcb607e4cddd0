"""The tile schedules that the GPU contractions choose from, and the model that times them.

There are thousands for each node, so the model takes a ``Schedule`` whose fields are arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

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
    taps: int = 1
    patch_rows: int = 0
    halo: int = 0
    """What ``Patches`` make of a convolution that can be read by them."""

    def tiles(self, s: Schedule) -> Any:
        rows = self.rows + s.patches * (self.patch_rows - self.rows)
        return self.batches * _ceil(rows, s.rows) * _ceil(self.columns, s.columns)


@dataclass(frozen=True)
class Schedule:
    rows: Any
    columns: Any
    depth: Any
    """Of one step."""
    down: Any
    across: Any
    slices: Any
    """The lanes, warps or groups of warps that share the rows, the columns and a step's depth."""
    stages: Any
    """The steps that local memory holds."""
    patches: Any = 0
    """1 if the left operand is staged as patches."""
    resident: Any = 0
    """If not 0, a unit runs so many groups, and each of them takes tile after tile."""

    def settings(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def sharers(self) -> Any:
        return self.down * self.across * self.slices

    def left_tiles(self, taps: int, halo: int, depth: int) -> tuple[Any, Any]:
        """How many tiles of the left operand local memory holds, and their rows."""
        patches = np.minimum(_ceil(self.stages - 1, taps) + 1, _ceil(depth, taps * self.depth))
        count = self.stages + self.patches * (patches - self.stages)
        return count, self.rows + self.patches * _ceil(halo, 8) * 8

    def where(self, chosen: Any) -> Schedule:
        return Schedule(*(field[chosen] for field in vars(self).values()))

    def at(self, position: Any) -> Schedule:
        return Schedule(*(int(field[position]) for field in vars(self).values()))


def _ceil(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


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
    """Of a sharer's step, in elements of two bytes or more."""
    spare: int = 0
    """The elements that pad each row of the right tile."""


UNITS = {
    "register-tiles": Unit(1, 0.75, 4, ((8, 8), (8, 4), (4, 4)), (8, 16, 32)),
    "row-tiles": Unit(1, 0.74, 4, ((8, 8), (8, 4), (4, 4)), (8, 16, 32), spare=4),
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
_MOST_RESIDENT = 8
_LAUNCH_FELT, _OTHER_SIZE_SAVES = 0.7, 0.4
"""The host enqueues a launch while the device is busy, which hides some of its time."""
_STAGES = (2, 3, 4, 6, 9)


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
    code: float = 0.001
    """Of fetching an instruction of the epilogue, which is unrolled."""
    restart: float = 0.5
    """In place of ``start``, for a group that has fetched a tile during the last one's epilogue."""
    patch: float = 1.5
    """The cost of a patch's row, in rows of a tile."""


@cache
def _table(primitive: str) -> Schedule:
    """All schedules of a primitive, for work of any size."""
    unit = UNITS[primitive]
    counts = [1, 2, 3, 4] if unit.lanes_each == 128 else [1 << n for n in range(7)]
    sizes = (128, GPU_LANES, 384, 512) if unit.lanes_each == 128 else (128, GPU_LANES)
    found: list[tuple[int, ...]] = []
    for (rows, columns), down, across, lanes in itertools.product(
        unit.shares, counts, counts, sizes
    ):
        slices, spare = divmod(lanes, unit.lanes_each * down * across)
        tile, sums = (rows * down, columns * across), rows * columns // unit.lanes_each
        fits = (sums + 56) * lanes <= _REGISTERS_PER_UNIT and 16 <= min(tile) <= max(tile) <= 256
        if fits and not spare and slices <= (8 if lanes == GPU_LANES else 1):
            patches = [0, 1] if unit.lanes_each > 1 else [0]
            resident = [0, 1, _MOST_RESIDENT] if slices == 1 else [0]
            found += [
                (*tile, depth * slices, down, across, slices, *rest)
                for depth in unit.depths
                for rest in itertools.product(_STAGES, patches, resident)
            ]
    return Schedule(*np.array(found).T)


def _fitting(primitive: str, target: Target, work: Work) -> Schedule:
    unit, s = UNITS[primitive], _table(primitive)
    scale = 2 if work.element == 1 and unit.lanes_each > 1 else 1
    s = replace(s, depth=s.depth * scale)
    steps, lanes = _ceil(work.depth, s.depth), unit.lanes_each * s.sharers
    held = 0 if work.copied else s.rows * s.depth // (lanes * scale)
    useful = (s.rows < 2 * work.rows) | (s.rows <= 64)
    useful &= (s.columns < 2 * work.columns) | (s.columns <= 32)
    useful &= (s.depth < 2 * work.depth) & (held <= 64) | (s.depth == unit.depths[0] * scale)
    # Only asynchronous copies gain from more than two stages, or from starting on the next tile.
    useful &= work.copied | (s.stages == 2) & (s.resident == 0)
    if unit.lanes_each == 1:
        # Register tiles have no registers to spare for taking turns, and pay for each barrier.
        useful &= (s.resident == 0) & ((s.depth >= 16) | (work.depth < 64) | (not work.copied))
    whole_blocks = work.depth // work.taps % s.depth == 0
    useful &= (s.patches == 0) | whole_blocks & (work.copied and work.patch_rows > 0)
    s = replace(s, stages=np.minimum(s.stages, steps)).where(useful)
    s = s.where(local_bytes(unit, s, work) <= target.local_bytes)
    s = replace(s, resident=np.minimum(s.resident, _resident(unit, target, work, s, Rates())))
    return s.where(work.tiles(s) > s.resident * target.units)


def candidates(primitive: str, target: Target, work: Work) -> Iterator[tuple[float, Schedule]]:
    """Each schedule that suits the work, after its microseconds with the launch."""
    s = _fitting(primitive, target, work)
    times = _with_launch(UNITS[primitive], target, work, s).tolist()
    return iter(dict.fromkeys((time, s.at(position)) for position, time in enumerate(times)))


def local_bytes(unit: Unit, s: Schedule, work: Work) -> Any:
    count, rows = s.left_tiles(work.taps, work.halo, work.depth)
    left = count * rows * (s.depth + 4 * (work.element > 2))
    staged = (left + s.stages * s.columns * (s.depth + unit.spare)) * work.element
    return np.maximum(staged, s.rows * s.columns * s.slices * max(work.element, 4) * (s.slices > 1))


def _resident(unit: Unit, target: Target, work: Work, s: Schedule, rates: Rates) -> Any:
    """The groups that fit on a unit together."""
    # A long epilogue keeps many values alive.
    each = rates.registers + min(work.epilogue, 20)
    registers = s.rows * s.columns * s.slices + each * unit.lanes_each * s.sharers
    room = target.local_bytes * 1.12 // local_bytes(unit, s, work)
    return np.maximum(np.minimum(room, _REGISTERS_PER_UNIT // registers), 1).astype(int)


def estimate(unit: Unit, target: Target, work: Work, s: Schedule, rates: Rates = Rates()) -> Any:
    """Microseconds for the busiest unit: its throughput, and the latency that nothing hides."""
    lanes, steps = unit.lanes_each * s.sharers, _ceil(work.depth, s.depth)
    each, outputs = _ceil(work.tiles(s), target.units), s.rows * s.columns
    wanted = s.resident + (s.resident == 0) * each
    resident = np.minimum(np.minimum(_resident(unit, target, work, s, rates), wanted), each)
    rounds = _ceil(each, resident)
    scalar = target.gflops * 500 / target.units
    fetch = target.gbps * 1e3 * rates.fetch / target.units
    own_rows, own_columns = s.rows // s.down, s.columns // s.across
    efficiency = np.minimum(own_rows * own_columns / (own_rows + own_columns) / unit.reuse, 1)
    rate = unit.rate * (2 if work.element == 1 and unit.lanes_each > 1 else 1)
    multiplied = outputs * s.depth / (scalar * rate * efficiency)
    left = s.rows + s.patches * ((s.rows + work.halo) * rates.patch / work.taps - s.rows)
    left = left * (1 if work.copied else rates.gather) * (1 + rates.settle * (work.prologue > 0))
    loaded = (left + s.columns) * s.depth * work.element / fetch
    step = (multiplied + loaded) * np.where(lanes * resident < GPU_LANES, rates.narrow, 1)
    refilled = (steps > s.stages) | (not work.copied)
    waits = refilled * steps * rates.latency / np.maximum(s.stages - 1, 1)
    loop = np.maximum(each * steps * step, rounds * waits)
    pause = rates.step + rates.exposed * ((s.stages == 2) & (steps > 2))
    ends = outputs * (work.result_bytes * rates.store + rates.slice * (s.slices - 1)) / fetch
    ends = ends + outputs * (work.epilogue + 4) * rates.arithmetic / scalar
    code = outputs / lanes * (work.epilogue + 4) * rates.code
    starts = code + rates.start + (rounds - 1) * np.where(s.resident, rates.restart, rates.start)
    time = loop + each * ends + starts + rounds * steps * pause
    moved = work.lhs_bytes + work.batches * work.rows * work.columns * work.result_bytes
    # A smooth maximum, so that better schedules stay ahead where memory is the limit.
    return (time**3 + (moved / (target.gbps * 1e3 * rates.memory)) ** 3) ** (1 / 3)


def _with_launch(unit: Unit, target: Target, work: Work, s: Schedule) -> Any:
    single = ((work.tiles(s) <= target.units) | (s.resident == 1)) & bool(target.sm)
    lanes = s.sharers * unit.lanes_each
    # Only neighbours of the same group size can share a launch, and most have the usual one.
    saved = single * np.select([lanes == GPU_LANES, lanes > GPU_LANES], [1, _OTHER_SIZE_SAVES], 0)
    return estimate(unit, target, work, s) + (1 - saved) * _LAUNCH_FELT * target.launch_ns / 1e3


@lru_cache(maxsize=1024)
def best(primitive: str, target: Target, work: Work) -> tuple[float, Schedule]:
    """The least microseconds, with what a launch adds where one is needed, and that schedule."""
    s = _fitting(primitive, target, work)
    total = _with_launch(UNITS[primitive], target, work, s)
    return float(total.min()), s.at(total.argmin())
