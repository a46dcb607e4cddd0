"""The part of a plan that the host runs: a tree of steps around straight pieces.

Each step is the op of the nn dialect that has its name, as plain data.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from .expr import Dim, Dims


@dataclass(frozen=True)
class Slot:
    """A place for a dense tensor on the device."""

    number: int
    shape: Dims
    element_bytes: int


@dataclass(frozen=True)
class Call:
    label: str
    piece: int
    requires: Dims
    inputs: tuple[Slot, ...]
    results: tuple[Slot, ...]


@dataclass(frozen=True)
class Measure:
    label: str
    free: Dims
    input: Slot


@dataclass(frozen=True)
class Fit:
    label: str
    free: Dims
    input: Slot
    results: tuple[Slot, ...]


@dataclass(frozen=True)
class If:
    label: str
    free: Dims
    condition: Slot
    then: Body
    otherwise: Body
    results: tuple[Slot, ...]


@dataclass(frozen=True)
class Loop:
    label: str
    free: Dims
    inputs: tuple[Slot, ...]
    count: Dim | None
    step: Dim
    steps: Dim | None
    body: Body
    results: tuple[Slot, ...]
    steady: bool
    """Whether the body is one call whose shapes never change, and no condition ends the loop."""


Step: TypeAlias = Call | Measure | Fit | If | Loop


@dataclass(frozen=True)
class Body:
    arguments: tuple[Slot, ...]
    steps: tuple[Step, ...]
    spent: tuple[tuple[int, ...], ...]
    """For each step, the numbers of the slots that nothing reads after it."""
    results: tuple[Slot, ...]
