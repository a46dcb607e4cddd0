"""A compiled model as plain data: all that the runtime needs to run it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .dtypes import Array
from .expr import Dim, Dims
from .signature import Port
from .steps import Body

Region: TypeAlias = Literal["input", "output", "constant", "state", "arena", "faults", "counters"]
ALIGNMENT = 64
"""Kernels count on every region starting at a multiple of this many bytes."""
LATE_PTX = "//@"
"""Marks PTX that NVIDIA's OpenCL compiler would refuse, since it targets sm_90 and not sm_90a.
Such lines pass through it as comments, and its output is then built again without the marks."""
ALONE = f"{LATE_PTX} alone in its unit"
"""In a source, lets that second build spend registers on early loads instead of on more groups."""
EARLY_EXIT = "exit; // until the second build"
"""Spares the first of those builds from making machine code, which takes half of its time."""


@dataclass(frozen=True)
class Address:
    region: Region
    number: int
    """Which input, output, constant or state."""
    offset: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    lanes: int
    tiles: Dim
    pointers: tuple[Address, ...]
    sizes: Dims
    repeats: Dim | None = None
    """For a chain that can run many turns of a loop, the loop's step. Its last sizes are then the
    number of turns, and a stride and a mask for each pointer to an input."""


@dataclass(frozen=True)
class Node:
    report: Mapping[str, Any]
    launches: tuple[Launch, ...]
    """What runs this node by itself."""


@dataclass(frozen=True)
class Constant:
    key: Hashable
    """Equal for equal bytes, so that models can share a copy on the device."""
    pack: Callable[[], Array]
    size: int
    """In bytes."""


@dataclass(frozen=True)
class Piece:
    """A straight part of a model. To its launches, the inputs, results and scratch memory of a call
    are all inputs, in this order."""

    launches: tuple[Launch, ...]
    nodes: range
    symbols: tuple[str, ...]
    scratch: Dims
    """Sizes in bytes."""


@dataclass(frozen=True)
class Flow:
    body: Body
    """Takes the inputs and the state, and gives the outputs and the new state."""
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Plan:
    programs: Sequence[str]
    """OpenCL C, in pieces that can be built side by side."""
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    constants: Sequence[Constant]
    state: Mapping[str, Array]
    nodes: Sequence[Node]
    launches: Sequence[Launch]
    """What runs all nodes. One launch may cover many."""
    arena_bytes: int
    counter_bytes: int
    """Memory that launches find as zeros, and leave so."""
    checked: Sequence[str]
    """For each word of the faults region, the node that sets it."""
    summary: Mapping[str, Any]
    """The rest of the report."""
    cores: int | None = None
    """The most cores that a launch takes, if that is limited."""
    flow: Flow | None = None
    """Where the model has control flow, what runs in the place of ``launches``."""
    shrinking: Sequence[tuple[str, Dim]] = ()
    """Nodes with a size that small inputs make negative, as when a window does not fit in them."""
    aligned_inputs: bool = True
    """Whether kernels count on ``ALIGNMENT`` for the inputs too."""
