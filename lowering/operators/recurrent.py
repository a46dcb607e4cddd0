"""Runs the cell of a recurrent layer over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...runtime.expr import Dim

_LONGEST_UNROLLED = 8
"""A longer sequence is a loop, so that the time to compile does not grow with it."""


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def over_time(
    b: Builder,
    cell: Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]],
    given: Tensor,
    state: Sequence[Tensor],
    backwards: bool,
    lengths: Tensor | None,
) -> list[Tensor]:
    """All hidden values, and then the last state, whose first tensor is the hidden one.

    ``given`` is the input's share of the gates, ordered time, batch, gates. ``cell`` gets one time
    of it and the state. Past its entry in ``lengths``, a sequence keeps its state and gives zeros.
    """
    count = given.shape[0]

    def body(step: Dim, *old: Tensor) -> Iteration:
        time = count - 1 - step if backwards else step
        new = cell(b.row(given, time), old)
        if lengths is None:
            return Iteration(new, new[:1])
        live = b.along(lengths, 0, 2) > b.convert(b.dimensions([time]), lengths.dtype)
        return Iteration(list(map(live.select, new, old)), [live.select(new[0], 0)])

    if isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED:
        rows: list[Tensor] = []
        for step in range(count):
            made = body(step, *state)
            state, rows = made.carried, [*made.rows, *rows] if backwards else [*rows, *made.rows]
        return [stack(b, rows, 0), *state]
    *state, hidden = b.loop(body, state, count=count)
    return [b.slice(hidden, 0, count - 1, count, -1) if backwards else hidden, *state]
