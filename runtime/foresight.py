"""Guesses the inputs of the next run, so that it can be prepared while the device is busy.

An input that was the same array twice will be so again. One that was a result of the run before, as
a decoder's cache is, will be that result of this run. Of any other only the shape is guessed: it
changes as it did last time.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from .device_arrays import is_on_device
from .executable import Binding


@dataclass(frozen=True)
class Prepared:
    inputs: Sequence[Callable[[], Any]]
    """Each gives the array that is expected, if there is one and it is still alive."""
    results: Sequence[Any]
    bindings: Sequence[Binding]
    repeats: bool
    """Whether the inputs are those of the run before, and so likely those of the run after."""

    def unexpected(self, given: Sequence[Any], queue: cl.CommandQueue) -> list[int]:
        """The inputs that have yet to be checked and bound."""
        return [
            slot
            for slot, (x, expected) in enumerate(zip(given, self.inputs))
            if x is not expected() or x is None or (x.queue is not queue and x.events)
        ]


class Foresight:
    """Keeps no array alive."""

    def __init__(self) -> None:
        self._arrays: list[Callable[[], Any]] = []
        """The inputs and the results of the last run."""
        self._shapes: list[tuple[int, ...]] = []

    def following(
        self, inputs: Sequence[Any], results: Sequence[Any]
    ) -> tuple[list[Any], list[tuple[int, ...]]]:
        """For each input after this run, the array or None, and the shape."""
        now, shapes = [*inputs, *results], [x.shape for x in inputs]
        weak = list(map(weakly, now))
        before = enumerate(self._arrays or weak[: len(inputs)])
        places = {id(x): slot for slot, known in before if (x := known()) is not None}
        arrays = [now[places[id(x)]] if id(x) in places else None for x in inputs]
        arrays = [x if is_on_device(x) else None for x in arrays]
        following = [
            tuple(2 * n - m for n, m in zip(shape, earlier)) if x is None else x.shape
            for x, shape, earlier in zip(arrays, shapes, self._shapes or shapes)
        ]
        self._arrays, self._shapes = weak, shapes
        return arrays, following


def weakly(array: Any) -> Callable[[], Any]:
    return weakref.ref(array) if is_on_device(array) else type(None)
