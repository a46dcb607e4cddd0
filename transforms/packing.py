"""Packs blocks with known lifetimes into one range of addresses.

Blocks are placed one at a time, each in the lowest gap among those that live at the same time. A
few orders are tried. The best is then repaired, by moving a block that sticks out above the lower
bound to the front. The search ends as soon as that bound is met.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

_REPAIR_PLACEMENTS = 20_000
"""Repairs stop after placing this many blocks in all, so that large programs get fewer rounds."""
_REPAIR_ROUNDS = 32


@dataclass(frozen=True)
class Lifetime:
    """``size`` bytes, in use from step ``first`` to step ``last``, both included."""

    first: int
    last: int
    size: int


_ORDERS: tuple[Callable[[Lifetime], tuple[int, int]], ...] = (
    lambda block: (-block.size, block.first),
    lambda block: (-block.size * (block.last - block.first + 1), block.first),
    lambda block: (block.first - block.last, -block.size),
    lambda block: (block.first, -block.size),
    lambda block: (-block.last, -block.size),
)


def peak(blocks: Sequence[Lifetime]) -> int:
    """The most bytes in use at one step, which no packing can beat."""
    changes = Counter[int]()
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return max(accumulate(changes[step] for step in sorted(changes)), default=0)


def extent(blocks: Sequence[Lifetime], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets)), default=0)


def pack(blocks: Sequence[Lifetime]) -> list[int]:
    """An offset for each block. Offsets are sums of sizes, and so share their alignment."""
    bound = peak(blocks)
    tried: list[tuple[int, list[int], list[int]]] = []

    def meets_bound(order: list[int]) -> bool:
        offsets = _first_fit(blocks, order)
        tried.append((extent(blocks, offsets), order, offsets))
        return tried[-1][0] == bound

    numbers = range(len(blocks))
    if not any(meets_bound(sorted(numbers, key=lambda n: key(blocks[n]))) for key in _ORDERS):
        _, order, offsets = min(tried)
        for _ in range(min(_REPAIR_ROUNDS, _REPAIR_PLACEMENTS // len(blocks))):
            highest = max(order, key=lambda n: offsets[n] + blocks[n].size)
            if meets_bound([highest, *(n for n in order if n != highest)]):
                break
            _, order, offsets = tried[-1]
    return min(tried)[2]


def _first_fit(blocks: Sequence[Lifetime], order: Sequence[int]) -> list[int]:
    firsts = np.array([blocks[n].first for n in order], np.int64)
    lasts = np.array([blocks[n].last for n in order], np.int64)
    starts, ends = np.zeros((2, len(order)), np.int64)
    offsets = [0] * len(blocks)
    for placed, number in enumerate(order):
        block = blocks[number]
        rivals = np.flatnonzero((firsts[:placed] <= block.last) & (lasts[:placed] >= block.first))
        rivals = rivals[np.argsort(starts[rivals], kind="stable")]
        floors = np.maximum.accumulate(np.concatenate(([0], ends[rivals])))
        gaps = np.flatnonzero(starts[rivals] - floors[:-1] >= block.size)
        offsets[number] = int(floors[gaps[0] if gaps.size else -1])
        starts[placed], ends[placed] = offsets[number], offsets[number] + block.size
    return offsets
