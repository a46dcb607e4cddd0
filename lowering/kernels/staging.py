"""Brings tiles of an operand into local memory, for the GPU schedules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xdsl.ir import BlockArgument, SSAValue

from ...dialects import nn
from ...runtime.expr import Dim, Dims
from .body import Body
from .pointers import Pointer
from .values import Value, below

Source = Callable[[Dim, Dim, Dim], tuple[Dims, list[Dim]]]
"""For a step, a row and a column of the tile: the operand's index, and when it is not padding."""


@dataclass
class Stager:
    """Each lane moves a few vectors of the tile, in three phases that other work can stand between.

    Where it can, it copies asynchronously, and then applies any prologue in local memory.
    Otherwise vectors wait in registers between ``start`` and ``deposit``.
    """

    body: Body
    value: SSAValue
    rows: int
    columns: int
    width: int
    source: Source
    memory: Pointer
    place: Callable[[Dim, Dim, Dim], Dim]
    """For a step, a row and a column: the address in ``memory``."""
    fill: int = 0
    """What padding counts as."""

    def __post_init__(self) -> None:
        k = self.body.k
        self._vectors = self.rows * self.columns // self.width
        self._count = math.ceil(self._vectors / k.lanes)
        self._copied = self._copyable_argument()
        self._by_rows = self._copied is None and self._is_gathered()
        self._held = k.private(self.memory.element.dtype, self._count, self.width)
        self._early: dict[BlockArgument, Pointer] = {}

    @property
    def is_async(self) -> bool:
        return self._copied is not None

    def start(self, step: Dim, part: int = 0, parts: int = 1) -> None:
        k = self.body.k
        # Loads into registers all go first, since they are needed at the end of the step.
        parts = parts if self.is_async else 1
        first, end = (min(-(-self._count * n // parts), self._count) for n in (part, part + 1))
        for turn, row, column in self._each_vector(range(first, end)):
            index, conditions = self.source(step, row, column)
            if self._copied is None:
                self._held[turn] = self.body.read_or(self.fill, self.value, index, conditions)
            else:
                source = self.body.inputs[self._copied.index]
                to = self.place(step, row, column)
                with (k.when if self.fill else k.masked)(*conditions):
                    source.pointer.copy_to(self.memory, to, source.address(index))
                with k.unless(*conditions if self.fill else ()):
                    self.memory[to] = self.fill

    def deposit(self, step: Dim) -> None:
        if self._copied is None:
            for turn, row, column in self._each_vector():
                self.memory[self.place(step, row, column)] = self._held[turn]

    def anticipate(self, step: Dim) -> None:
        """Fetch the constants that ``settle`` will need, so that it does not wait for them."""
        if self._transforms:
            index, conditions = self.source(step, *self._vector(0))
            with self.body.k.masked(*conditions):
                self.body.preload(index, self.value)

    def look_ahead(self) -> None:
        """From now on, ``fetch_others`` comes before each ``settle``."""
        for argument in self._arguments() if self._transforms else ():
            if argument is not self._copied and not self.body.group.is_constant(argument):
                dtype = self.body.inputs[argument.index].pointer.element.dtype
                self._early[argument] = self.body.k.private(dtype, self._count, self.width)

    def fetch_others(self, step: Dim) -> None:
        """Load the prologue's other activations, a step before ``settle`` needs them."""
        for turn, row, column in self._each_vector() if self._early else ():
            index, conditions = self.source(step, row, column)
            with self.body.k.masked(*conditions):
                for argument, held in self._early.items():
                    held[turn] = self.body.stored(argument, index)

    @property
    def _transforms(self) -> bool:
        return self._copied is not None and self.body.direct(self.value) is None

    def settle(self, step: Dim) -> None:
        """Once this lane's copies have arrived, and before the barrier that publishes them."""
        if self._copied is not None and self.body.direct(self.value) is None:
            for turn, row, column in self._each_vector():
                at = self.place(step, row, column)
                known = {x: held[turn] for x, held in self._early.items()}
                known[self._copied] = self.memory[at]
                raw: dict[SSAValue, Value] = {
                    x: value.to(nn.info(x).dtype.compute) for x, value in known.items()
                }
                self.memory[at] = self.body.read_or(
                    self.fill, self.value, *self.source(step, row, column), raw
                )

    def _each_vector(self, turns: range | None = None) -> Iterator[tuple[Dim, Dim, Dim]]:
        k = self.body.k
        turns = range(self._count) if turns is None else turns
        if not turns:
            return
        with k.unrolled(len(turns)) as offset:
            turn = turns.start + offset
            with k.when(below(turn * k.lanes + k.lane, self._vectors)):
                yield turn, *self._vector(turn)

    def _vector(self, turn: Dim) -> tuple[Dim, Dim]:
        k, in_row = self.body.k, self.columns // self.width
        number = turn * k.lanes + k.lane
        if self._by_rows:
            return number % self.rows, number // self.rows * self.width + k.vector(self.width)
        return number // in_row, number % in_row * self.width + k.vector(self.width)

    def _sample(self) -> tuple[Dims, list[Dim]]:
        """The source of any one vector."""
        k = self.body.k
        step, row, piece = (k.placeholder(name) for name in ("step", "row", "piece"))
        column = piece % (self.columns // self.width) * self.width + k.vector(self.width)
        return self.source(step, row, column)

    def _arguments(self) -> list[BlockArgument]:
        """Those that the operand is computed from."""
        group = self.body.group
        assert group.anchor is not None
        prologue = group.prologues[list(group.anchor.operands).index(self.value)]
        return [argument for argument in group.arguments if argument in prologue]

    def _stored(self) -> list[BlockArgument]:
        """Those of them that it is computed from element for element."""
        return [x for x in self._arguments() if nn.info(x).shape == nn.info(self.value).shape]

    def _is_gathered(self) -> bool:
        """Whether the operand is read an element at a time. Neighbouring lanes then take
        neighbouring rows, which is where its neighbours in memory are likely to be."""
        k, (index, conditions) = self.body.k, self._sample()
        sources = [self.body.inputs[argument.index] for argument in self._stored()]
        with k.masked(*conditions):
            places = [(source.pointer, source.address(index)) for source in sources]
            return not any(x.is_one_access(at) or x.piece(at) > 1 for x, at in places)

    def _copyable_argument(self) -> BlockArgument | None:
        k, (index, conditions) = self.body.k, self._sample()
        if k.target.sm < 80 or self.width * self.memory.element.bytes != 16:
            return None
        for argument in self._stored():
            source = self.body.inputs[argument.index]
            with k.masked(*conditions):
                piece = source.pointer.piece(source.address(index))
            # Padding that is not zero is stored by whole vectors.
            if (
                piece >= (self.width if self.fill else 2)
                and source.pointer.element == self.memory.element
            ):
                return argument
        return None
