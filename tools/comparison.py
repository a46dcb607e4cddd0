"""How far an array is from its reference, and where a recorded run first leaves another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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


def gaps_between(actual: Array, expected: Array) -> Array:
    """Absolute differences in f64: infinite for any change to an integer, an infinity or a NaN."""
    if not dtype_of(expected.dtype).is_float:
        return np.where(actual == expected, 0.0, math.inf)
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        gaps = np.abs(got - wanted)
    return np.where(same, 0.0, np.where(np.isnan(gaps), math.inf, gaps))


def finite_magnitudes(array: Array) -> Array:
    """In f64, with 0 for an infinity or a NaN."""
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
    return np.where(np.isfinite(wide), np.abs(wide), 0.0)


def worst_element(actual: Array, expected: Array, badness: Array) -> tuple[tuple[int, ...], str]:
    """Where ``badness`` is greatest, and what the two arrays hold there."""
    index = tuple(map(int, np.unravel_index(badness.argmax(), badness.shape)))
    return index, f"at {list(index)}: {actual[index]!s}, and the reference has {expected[index]!s}"


def compare(actual: Array, expected: Array) -> Difference:
    if actual.shape != expected.shape:
        return Difference(math.inf, f"shape {list(actual.shape)}, not {list(expected.shape)}")
    gaps = gaps_between(actual, expected)
    if not gaps.any():
        return Difference(0.0)
    finite = finite_magnitudes(expected)
    # Where the reference is all zeros, the error is absolute.
    scale = float(finite.max()) or 1.0
    with np.errstate(all="ignore"):
        spread = np.linalg.norm(gaps / scale) / max(float(np.linalg.norm(finite / scale)), 1.0)
    index, worst = worst_element(actual, expected, gaps)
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


@dataclass(frozen=True)
class Fault:
    node: str
    kind: str
    original_names: tuple[str, ...]
    cause: str
    difference: Difference


@dataclass
class Run:
    values: list[Value] = field(default_factory=list[Value])
    results: dict[str, Array] = field(default_factory=dict[str, Array])
    """The outputs and the new state."""
    makers: dict[str, list[Value]] = field(default_factory=dict[str, list[Value]])

    def differences(self, reference: Run) -> dict[str, Difference]:
        shared = (name for name in reference.results if name in self.results)
        return {name: compare(self.results[name], reference.results[name]) for name in shared}

    def fault(self, reference: Run, before: Run, tolerance: float, cause: str) -> Fault | None:
        """If the results are wrong, the node at which this run left the one ``before`` it."""
        wrong = {n: d for n, d in self.differences(reference).items() if d.exceeds(tolerance)}
        if not wrong:
            return None
        makers = [value for name in wrong for value in self.makers.get(name, ())]
        if found := first_departure(self.values, makers, before.values, tolerance):
            value, difference = found
            return Fault(value.node, value.kind, value.original_names, cause, difference)
        name, difference = next(iter(wrong.items()))
        return Fault(name, "output", makers[-1].original_names if makers else (), cause, difference)


def state_name(key: str) -> str:
    """Among the results of a run."""
    return f"state {key!r}"
