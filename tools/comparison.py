"""How far an array is from its reference, and where a recorded run first leaves another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..runtime.dtypes import Array, dtype_of

TOLERANCES = {"f32": 1e-4, "f16": 2e-2, "bf16": 1e-1}


def tolerance_for(types: Iterable[str | None]) -> float:
    """That of the narrowest of the types named."""
    return max(TOLERANCES[name] for name in ("f32", *types) if name in TOLERANCES)


@dataclass(frozen=True)
class Difference:
    error: float
    """The greater of the relative L2 error and the worst element's error over the largest
    reference value. It is infinite for any change to an integer, an infinity or a NaN."""
    worst: str = ""

    def exceeds(self, tolerance: float) -> bool:
        return self.error > tolerance


def compare(actual: Array, expected: Array) -> Difference:
    if actual.shape != expected.shape:
        return Difference(math.inf, f"shape {list(actual.shape)}, not {list(expected.shape)}")
    is_float = dtype_of(expected.dtype).is_float
    with np.errstate(all="ignore"):
        got, wanted = (x.astype(np.float64) if is_float else x for x in (actual, expected))
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        if same.all():
            return Difference(0.0)
        gaps = np.where(same, 0.0, np.abs(got - wanted) if is_float else math.inf)
        gaps[np.isnan(gaps)] = math.inf
        finite = np.abs(np.where(np.isfinite(wanted), wanted, 0), dtype=np.float64)
        # Where the reference is all zeros, the error is absolute.
        scale = float(finite.max()) or 1.0
        spread = np.linalg.norm(gaps / scale) / max(float(np.linalg.norm(finite / scale)), 1.0)
    index = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    shown = (f"{x[index]:.8g}" if is_float else x[index] for x in (got, wanted))
    worst = f"at {list(index)}: " + "{}, and the reference has {}".format(*shown)
    return Difference(max(float(spread), float(gaps[index]) / scale), worst)


@dataclass(frozen=True, eq=False)
class Value:
    """A result that a run recorded."""

    node: str
    kind: str
    original_names: tuple[str, ...]
    array: Array
    reads: Sequence[Value]


def first_departure(
    run: Sequence[Value], wrong: Iterable[Value], reference: Iterable[Value], tolerance: float
) -> tuple[Value, Difference] | None:
    """The earliest value behind the ``wrong`` ones that equals none of its counterparts.

    Counterparts share a source name and the shape. A pass may move a scale from one node to the
    next, so a value can differ and be right; the search does not look behind a value that matches.
    """
    by_name: dict[str, list[Value]] = {}
    for value in reference:
        for name in value.original_names:
            by_name.setdefault(name, []).append(value)
    suspects, first = set(wrong), None
    for value in reversed(run):
        if value not in suspects:
            continue
        related = dict.fromkeys(v for name in value.original_names for v in by_name.get(name, ()))
        alike = (other.array for other in related if other.array.shape == value.array.shape)
        differences = [compare(value.array, other) for other in alike]
        # Among equally bad matches, the last is the value that the node should have stored.
        closest = min(reversed(differences), key=lambda d: d.error, default=None)
        if closest is None or closest.exceeds(tolerance):
            suspects.update(value.reads)
            first = first if closest is None else (value, closest)
    return first
