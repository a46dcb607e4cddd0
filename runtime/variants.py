"""The programs of one model, each compiled for some of its inputs, and the choice among them.

A run takes the oldest variant that fits, so that the same inputs keep giving the same bits when
wider variants are added later.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

import pyopencl.array as cl_array

from .dtypes import Array
from .signature import Port, Signature, as_array

KEPT_VARIANTS = 32
Shapes: TypeAlias = tuple[tuple[int, ...], ...]
T = TypeVar("T")
U = TypeVar("U")


class Demand:
    """What the inputs of one run ask of a variant."""

    def __init__(self, ports: Sequence[Port], inputs: Mapping[str, Any]) -> None:
        self._ports = {port.name: port for port in ports}
        self._inputs = inputs
        self._values: dict[str, Array] = {}

    @cached_property
    def shapes(self) -> Shapes:
        given = ((name, self._inputs[name]) for name in self._ports)
        return tuple((x if hasattr(x, "shape") else self.value(name)).shape for name, x in given)

    def value(self, name: str) -> Array:
        """An input on the host. Reading one that is on the device waits for it."""
        if name not in self._values:
            given: Any = self._inputs[name]
            on_host = given.get() if isinstance(given, cl_array.Array) else given
            self._values[name] = as_array(self._ports[name], on_host)
        return self._values[name]


@dataclass(frozen=True, eq=False)
class Variant(Generic[T]):
    inputs: Sequence[Port]
    """With the sizes that it takes."""
    values: Mapping[str, Array]
    """The inputs whose values decide a shape, as it was compiled for them."""
    program: T

    def running(self, program: U) -> Variant[U]:
        """The variant for the same inputs, with its program in another form."""
        return Variant(self.inputs, self.values, program)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.inputs)

    def assumes(self, demand: Demand) -> bool:
        return all(demand.value(n).tobytes() == x.tobytes() for n, x in self.values.items())


class Variants(Generic[T]):
    """Safe for threads. Runs of existing variants go on while another is being compiled."""

    def __init__(
        self,
        inputs: Sequence[Port],
        compile: Callable[[Demand], Variant[T]],
        known: Iterable[Variant[T]] = (),
    ) -> None:
        """``compile`` is called, by one thread at a time, for inputs that no variant fits."""
        self._inputs, self._compile = inputs, compile
        self._last_used = dict.fromkeys(known, 0)
        self._clock = 0
        self._taking: tuple[Shapes, list[Variant[T]]] | None = None
        self._lock, self._compiling = threading.Lock(), threading.Lock()
        self.compilations = 0

    def pick(self, inputs: Mapping[str, Any]) -> T:
        """The program for these inputs, which have exactly the model's names."""
        demand = Demand(self._inputs, inputs)
        if (found := self._find(demand)) is None:
            with self._compiling:
                found = self._find(demand) or self._add(self._compile(demand))
        return found.program

    def all(self) -> list[Variant[T]]:
        """Oldest first, as ``known`` takes them."""
        with self._lock:
            return list(self._last_used)

    def _find(self, demand: Demand) -> Variant[T] | None:
        shapes = demand.shapes
        with self._lock:
            if self._taking is None or self._taking[0] != shapes:
                self._taking = (
                    shapes,
                    [each for each in self._last_used if each.signature.takes(shapes)],
                )
            found = next((each for each in self._taking[1] if each.assumes(demand)), None)
            if found:
                self._touch(found)
            return found

    def _add(self, variant: Variant[T]) -> Variant[T]:
        with self._lock:
            self.compilations += 1
            self._taking = None
            self._touch(variant)
            if len(self._last_used) > KEPT_VARIANTS:
                del self._last_used[min(self._last_used, key=self._last_used.__getitem__)]
        return variant

    def _touch(self, variant: Variant[T]) -> None:
        self._clock += 1
        self._last_used[variant] = self._clock
