"""The tile schedules that the CPU's contractions choose from, and the model that ranks them."""

from __future__ import annotations

import math
from functools import lru_cache

from ...runtime.target import Target
from .generator import widest_vector
from .multipliers import Multiplier
from .product import Product

SETTINGS = ("rows", "vectors", "width", "strips", "panels")
PRIVATE_BYTES = 1 << 20
_MANY_ROWS = 1 << 20
_MOST_ROWS = 12
_SECTION = 1024
_KEPT_BYTES = 256 << 10
"""Of the sums that wait for the next section of the depth."""


def section_count(product: Product, multiplier: Multiplier) -> int:
    """Into how many parts to cut a depth, for a panel and some strips to stay in the cache."""
    depth, extent = product.sizes[3], product.depths[product.outer_depth_axis]
    plain = multiplier.group == 1 and not product.is_planar and isinstance(product.depth, int)
    if not plain or depth <= 2 * _SECTION or product.sizes[1] <= _MOST_ROWS:
        return 1
    counts = [n for n in range(1, 65) if extent % n == 0 and 2 * depth >= n * _SECTION]
    return next((n for n in counts if depth <= n * _SECTION), counts[-1])


def step_cycles(rows: int, vectors: int) -> float:
    """For two multiply-adds and two loads a cycle, with a latency of four."""
    return max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.08 * rows + 0.2 * vectors


def spans_panels(columns: int, tile: int, panel: int) -> bool:
    """Whether tiles of so many columns cover whole panels, and none past the last."""
    return tile % panel == 0 and math.ceil(columns / panel) % (tile // panel) == 0


def weight_panel(target: Target, columns: int, width: int) -> int:
    """The columns in a panel of constants. The rows have no say, so that the variants of a model
    for different sizes share one copy."""
    return register_shape(target, _MANY_ROWS, columns, width)[1] * width


def register_shape(
    target: Target, rows: int, columns: int, width: int, panel: int | None = None
) -> tuple[int, int]:
    """The rows and vectors that cover a matrix in the fewest cycles."""
    shapes = (
        (r, v)
        for v in range(1, 9)
        for r in range(1, _MOST_ROWS + 1)
        if r * v + (v + 1 if r > 1 else 2) <= target.registers
        and spans_panels(columns, v * width, panel or v * width)
    )
    return min(
        shapes,
        key=lambda s: (
            math.ceil(rows / s[0]) * math.ceil(columns / (s[1] * width)) * step_cycles(*s)
        ),
    )


@lru_cache(maxsize=1024)
def ranked(
    target: Target, sizes: tuple[int, int, int, int], copied: bool, packed: bool, cut: bool
) -> list[tuple[int, ...]]:
    """The values of ``SETTINGS`` for each schedule, the one with the fewest cycles first."""
    batches, rows, columns, depth = sizes
    width = widest_vector(columns, min(target.lanes, 16))
    panel = weight_panel(target, columns, width) if packed else None
    tile_rows, vectors = register_shape(target, rows, columns, width, panel)
    strips, panels = math.ceil(rows / tile_rows), math.ceil(columns / (vectors * width))
    cached, strip_bytes = min(target.local_bytes // 2, 384 << 10), tile_rows * (depth + 32) * 4
    most_strips = max(min(PRIVATE_BYTES // strip_bytes, strips, 32), 1)
    totals: dict[tuple[int, ...], float] = {}
    for parts in {math.ceil(panels / math.ceil(panels / n)) for n in range(1, min(panels, 64) + 1)}:
        tile_panels = math.ceil(panels / parts)
        weights = tile_panels * vectors * width * depth * 4
        for tile_strips in range(1, most_strips + 1):
            blocks = math.ceil(strips / tile_strips)
            kept = cut * tile_strips * tile_rows * tile_panels * vectors * width * 4
            if kept > _KEPT_BYTES and tile_panels > 1:
                break
            cycles = strips / blocks * tile_panels * (depth * step_cycles(tile_rows, vectors) + 50)
            cycles *= 1 + 0.05 * (tile_strips * strip_bytes + kept > cached)
            cycles += tile_strips * tile_rows * depth * (0.4 if copied else 0.15) + 300
            cycles += weights / (64 if weights <= cached else 12)
            # Units seldom finish together, and the last waits for about half a tile.
            total = (math.ceil(batches * blocks * parts / target.units) + 0.15) * cycles
            totals[tile_rows, vectors, width, tile_strips, tile_panels] = total
    return sorted(totals, key=totals.__getitem__)
