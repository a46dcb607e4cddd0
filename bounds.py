"""Chooses the sizes that a model is compiled for, where ``shapes`` left them free.

The first two shapes are compiled exactly, since fixed shapes give the fastest kernels and most
models never see a third. From then on, each axis that has had more than one size becomes a symbol,
from 1 to the next of 16, 64, 256 and so on, or to a power of two where that would waste much
memory. The importer is the judge of what the graph allows. If it refuses, axes whose sizes have
always moved together are tied, as a mask's length is to the past and the new tokens, and each
bound is then searched by bisection. An axis that cannot vary at all keeps its exact size.

An axis that is empty, or that broadcasts against another of its name, makes another computation.
So such inputs have a history of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import TypeAlias

from .runtime import expr
from .runtime.expr import Dim, Dims

Sizes: TypeAlias = tuple[int, ...]
"""A size for each axis."""
_Ties: TypeAlias = Sequence[tuple[tuple[int, ...], int]]
"""Each axis as the sum of some axes and a number. A leader is the sum of itself alone."""
_Spans: TypeAlias = Mapping[int, tuple[int, int]]
"""The least and the greatest size of the leaders that vary."""

_EXACT_SHAPES = 2
_LEAST_BOUND = 16
_ROOMY_BYTES = 256 << 20
"""Bounds are generous only while no tensor grows past this."""


@dataclass(frozen=True)
class Axis:
    name: str
    """As the model declares it."""
    place: str
    """A name that no other axis has."""
    given: Dim | None
    """Its symbol, if the caller gave it a range."""


class Bounds:
    def __init__(
        self, axes: Sequence[Axis], earlier: Sequence[Sizes], measure: Callable[[Dims], int | None]
    ) -> None:
        """``earlier`` holds the sizes that have needed a compilation. ``measure`` gives the bytes
        of the largest tensor, or None if the model refuses."""
        self._axes, self._earlier, self._measure = axes, earlier, cache(measure)

    def candidates(self, sizes: Sizes) -> list[Dims]:
        """What to compile, best first. The last lets free axes follow the caller's ranges."""
        exact, tied = self.exact(sizes), self._dims(self._by_size([sizes]), {}, sizes)
        return list(dict.fromkeys([self._widened(sizes) or exact, exact, tied]))

    def exact(self, sizes: Sizes) -> Dims:
        return self._dims(self._by_name([sizes]), {}, sizes)

    def _widened(self, sizes: Sizes) -> Dims | None:
        """Dimensions that hold these sizes and those likely to come, or None for exact ones."""
        history = self._history(sizes)
        others = len({*self._earlier} - {sizes})
        if others < _EXACT_SHAPES or not self._varying(self._by_name(history), history):
            return None
        for ties in dict.fromkeys([self._by_name(history), self._by_size(history)]):
            near = {at: _near(sizes[at]) for at in self._varying(ties, history)}
            if self._measure(self._dims(ties, near, sizes)) is not None:
                break
        else:
            ties = self._by_size(history)
            if self._measure(self._dims(ties, {}, sizes)) is None:
                return None
        dims = None
        for wanted in _generous_first(self._varying(ties, history), history):
            dims = self._dims(ties, self._allowed(ties, wanted, sizes), sizes)
            if (self._measure(dims) or 0) <= _ROOMY_BYTES:
                break
        return dims

    def exceeded(self, sizes: Sizes) -> tuple[int, int] | None:
        """An axis that is too long for the model, and the most that it may be."""
        if self._measure(self.exact(sizes)) is not None:
            return None
        ties = self._by_name([sizes])
        for at in self._leaders(ties):

            def takes(most: int) -> bool:
                return self._measure(self._dims(ties, {at: (1, most)}, sizes)) is not None

            if sizes[at] > 2 and 1 < (most := _furthest(1, sizes[at], takes)) < sizes[at]:
                return at, most
        return None

    def _kind(self, sizes: Sizes) -> tuple[bool, ...]:
        longer = {axis.name for axis, size in zip(self._axes, sizes) if size != 1}
        return tuple(n == 0 or (n == 1 and a.name in longer) for a, n in zip(self._axes, sizes))

    def _history(self, sizes: Sizes) -> list[Sizes]:
        return [seen for seen in (*self._earlier, sizes) if self._kind(seen) == self._kind(sizes)]

    def _by_name(self, history: Sequence[Sizes]) -> _Ties:
        """Exporters reuse a name for axes that differ, so their sizes must agree too."""
        keys = [(axis.name, axis.given, seen) for axis, seen in zip(self._axes, zip(*history))]
        return tuple(((keys.index(key),), 0) for key in keys)

    def _by_size(self, history: Sequence[Sizes]) -> _Ties:
        ties, leaders = list(self._by_name(history)), list[int]()
        columns = list(zip(*history))
        for at in sorted(range(len(ties)), key=lambda at: (self._is_free(at), sum(columns[at]))):
            moves = len(set(columns[at])) > 1
            sums = [(parts, 0) for count in (1, 2) for parts in combinations(leaders, count)]
            shifts = [((other,), columns[at][0] - columns[other][0]) for other in leaders if moves]
            for parts, offset in (*sums, *shifts) if self._is_free(at) else ():
                if all(seen[at] == offset + sum(seen[p] for p in parts) for seen in history):
                    ties[at] = parts, offset
                    break
            if ties[at] == ((at,), 0) and (moves or not self._is_free(at)):
                leaders.append(at)
        return tuple(ties)

    def _is_free(self, at: int) -> bool:
        return self._axes[at].given is None

    def _leaders(self, ties: _Ties) -> list[int]:
        return [at for at, tie in enumerate(ties) if tie == ((at,), 0) and self._is_free(at)]

    def _varying(self, ties: _Ties, history: Sequence[Sizes]) -> list[int]:
        return [
            at
            for at in self._leaders(ties)
            if history[-1][at] and len({seen[at] for seen in history}) > 1
        ]

    def _allowed(self, ties: _Ties, wanted: _Spans, sizes: Sizes) -> _Spans:
        """As much of the wanted spans as the model takes."""
        if self._measure(self._dims(ties, wanted, sizes)) is not None:
            return wanted
        spans: dict[int, tuple[int, int]] = {}
        for at, (lo, hi) in wanted.items():

            def takes(lo: int, hi: int) -> bool:
                return self._measure(self._dims(ties, spans | {at: (lo, hi)}, sizes)) is not None

            most = _furthest(sizes[at], hi, lambda n: takes(sizes[at], n))
            spans[at] = _furthest(sizes[at], lo, lambda n: takes(n, most)), most
        return spans

    def _dims(self, ties: _Ties, spans: _Spans, sizes: Sizes) -> Dims:
        own: list[Dim] = []
        taken = {axis.name for axis in self._axes if axis.given is not None}
        for at, axis in enumerate(self._axes):
            if at in spans:
                own.append(expr.symbol(axis.place if axis.name in taken else axis.name, *spans[at]))
                taken.add(axis.name)
            else:
                own.append(sizes[at] if axis.given is None else axis.given)
        return tuple(expr.total(own[p] for p in parts) + offset for parts, offset in ties)


def _near(size: int) -> tuple[int, int]:
    return (size - 1, size) if size > 1 else (1, 2)


def _generous_first(varying: Sequence[int], history: Sequence[Sizes]) -> Iterator[_Spans]:
    greatest = [max(column) for column in zip(*history)]
    yield {at: (1, _grown(_LEAST_BOUND, 4, greatest[at])) for at in varying}
    yield {at: (1, _grown(1, 2, greatest[at])) for at in varying}
    yield {at: (1, _grown(1, 2, history[-1][at])) for at in varying}


def _grown(bound: int, factor: int, size: int) -> int:
    while bound < size:
        bound *= factor
    return bound


def _furthest(good: int, goal: int, holds: Callable[[int], bool]) -> int:
    """The number nearest to ``goal`` that holds. Most often that is one of the two ends."""
    if good == goal or holds(goal):
        return goal
    trial = good + (1 if goal > good else -1)
    while abs(goal - good) > 1:
        good, goal = (trial, goal) if holds(trial) else (good, trial)
        trial = (good + goal) // 2
    return good
