"""The builder's random numbers, which kernels compute from counters.

A draw hashes its seed, the number of the run and the steps of the loops around it into a key. Its
elements are the SplitMix64 sequence from that key, of which any place can be computed directly. So
the numbers do not depend on the device, the layout or the schedule.

The state ``random.runs`` counts the runs. Draws without a seed take theirs from the state
``random.seed``, which starts from the system's entropy.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import secrets
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..errors import Error
from ..runtime.dtypes import DType, dtype_of, f64, i32, u64
from ..runtime.expr import Dim
from .builder import Tensor, TypeLike, as_dims
from .control import ControlBuilder
from .scalar import Scalar, ScalarBuilder

_GAMMA = 0x9E3779B97F4A7C15
_MOST_DRAWS = 2
"""For one element."""

Draw = Callable[[DType], Scalar]
"""Gives another number from 0 up to, but not including, 1."""


class RandomBuilder(ControlBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[str, Tensor] = {}
        self._unseeded = itertools.count()

    def uniform(
        self,
        shape: Iterable[Dim],
        low: float = 0,
        high: float = 1,
        dtype: TypeLike = "f32",
        seed: float | None = None,
    ) -> Tensor:
        """New numbers on each run, from ``low`` up to, but not including, ``high``."""
        kind = _float_type(dtype)
        if not low <= high:
            raise Error(f"there are no numbers from {low} to {high}")
        last = float(np.nextafter(*np.array([high, low], kind.numpy)))

        def body(draw: Draw, *_: object) -> Scalar:
            share = draw(kind.compute)
            return (low * (1 - share) + high * share).min(last).max(low)

        return self.random(shape, kind, body, seed=seed)

    def normal(
        self,
        shape: Iterable[Dim],
        mean: float = 0,
        deviation: float = 1,
        dtype: TypeLike = "f32",
        seed: float | None = None,
    ) -> Tensor:
        """New numbers on each run, by Box and Muller's transform."""
        kind = _float_type(dtype)

        def body(draw: Draw, *_: object) -> Scalar:
            radius = (-2 * (1 - draw(kind.compute)).apply("log")).apply("sqrt")
            return mean + deviation * radius * (draw(kind.compute) * math.tau).apply("cos")

        return self.random(shape, kind, body, seed=seed)

    def random(
        self,
        shape: Iterable[Dim],
        dtype: TypeLike,
        body: Callable[..., Scalar],
        operands: Sequence[Tensor] = (),
        seed: float | None = None,
    ) -> Tensor:
        """As ``generate``, for ``body(draw, s, *index)``, which may draw twice, outside loops."""
        dims = as_dims(shape)

        def element(s: ScalarBuilder, *index: Scalar) -> Scalar:
            place, turns = s.constant(0, u64), iter(range(1, _MOST_DRAWS + 1))
            for position, extent in zip(index, dims):
                place = place * s.size(extent, u64) + position.to(u64)

            def draw(kind: DType) -> Scalar:
                counter = place * _MOST_DRAWS + next(turns)
                bits = _mix(s.load(len(operands), []) + counter * _GAMMA)
                digits, whole = (53, u64) if kind is f64 else (24, i32)
                return (bits >> 64 - digits).to(whole).to(kind.compute) * 2.0**-digits

            return body(draw, s, *index)

        return self.generate(dims, dtype, element, [*operands, self._key(seed)], "random")

    def _key(self, seed: float | None) -> Tensor:
        identity = next(self._unseeded) if seed is None else float(seed)
        start = int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:8])
        sources = [self._source("random.runs", 0, counts=True)]
        if seed is None:
            sources.append(self._source("random.seed", secrets.randbits(64), counts=False))

        def body(s: ScalarBuilder) -> Scalar:
            key = s.constant(start, u64)
            steps = [s.size(step, u64) for step in self._steps]
            for part in (*(s.load(i, []) for i in range(len(sources))), *steps):
                key = _mix(key + (part + 1) * _GAMMA)
            return key

        return self.generate((), u64, body, sources, "random")

    def _source(self, name: str, initial: int, counts: bool) -> Tensor:
        if name not in self._sources:
            inner, self._block = self._block, self._entry
            self._sources[name] = state = self.state(name, np.uint64(initial))
            if counts:
                self.assign(state, state + 1)
            self._block = inner
        return self._sources[name]


def _mix(x: Scalar) -> Scalar:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def _float_type(dtype: TypeLike) -> DType:
    if not (kind := dtype_of(dtype)).is_float:
        raise Error(f"random numbers must be floats, and not {kind}")
    return kind
