"""Refuses schedules that no kernel is written for. A module's text can hold any numbers."""

from __future__ import annotations

from ...errors import Error
from .gpu_schedules import UNITS, Schedule

_MOST_LANES, _MOST_STAGES = 512, 16


def require_tiling(primitive: str, s: Schedule, depth: int, element: int) -> None:
    """``depth`` is that of the whole product, and ``element`` the bytes of what it multiplies."""
    unit = UNITS[primitive]
    scale = 2 if element == 1 and unit.lanes_each > 1 else 1
    lanes, depths = unit.lanes_each * s.sharers, [each * scale for each in unit.depths]
    whole_groups = unit.lanes_each == 128 and s.slices == 1
    if (s.rows / s.down, s.columns / s.across) not in unit.shares:
        needed = f"rows / down and columns / across among {unit.shares}"
    elif s.depth / s.slices not in depths:
        needed = f"depth / slices among {depths}"
    elif lanes > _MOST_LANES or not (lanes.bit_count() == 1 or whole_groups):
        needed = f"a power of two of lanes, up to {_MOST_LANES}"
    elif s.stages > _MOST_STAGES or s.patches > 1:
        needed = f"at most {_MOST_STAGES} stages, and patches of 0 or 1"
    elif s.stages == 1 and s.depth < depth:
        needed = "at least 2 stages for more than one step"
    else:
        return
    raise Error(f"a schedule of {primitive} needs {needed}")
