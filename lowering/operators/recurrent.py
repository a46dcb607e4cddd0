"""The cells of recurrent layers, and their run over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...runtime.expr import Dim

Activation = Callable[[Tensor], Tensor]

_LONGEST_UNROLLED = 8
"""A longer sequence is a loop, so that the time to compile does not grow with it."""


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def gates(b: Builder, x: Tensor, count: int) -> list[Tensor]:
    return b.split(x, [x.shape[-1] // count] * count, -1)


def usual_activations(b: Builder) -> dict[str, Activation]:
    return {"relu": b.relu, "sigmoid": b.sigmoid, "tanh": lambda x: x.apply("tanh")}


@dataclass(frozen=True)
class Cell:
    """One direction of an RNN, GRU or LSTM. Each pair is for the input, then the hidden value."""

    kind: str
    weights: tuple[Tensor, Tensor]
    """With the gates one after the other along the first axis."""
    biases: tuple[Tensor | None, Tensor | None]
    activations: Sequence[Activation]
    clip: float | None = None
    order: str = "iofc"
    """Of an LSTM's input, output, forget and cell gates."""
    peepholes: Tensor | None = None
    """For the input, output and forget gates."""
    couples: bool = False
    """Whether an LSTM forgets as much as it lets in."""
    linear_before_reset: bool = False

    def run(
        self,
        b: Builder,
        x: Tensor,
        state: Sequence[Tensor],
        backwards: bool,
        lengths: Tensor | None,
    ) -> list[Tensor]:
        """All hidden values, then the last state. ``x`` is ordered time, batch, features."""
        first, weights = (b.transpose(matrix, (1, 0)) for matrix in self.weights)
        given = x @ first if self.biases[0] is None else x @ first + self.biases[0]
        bias = b.full(weights.shape[1:], 0, x.dtype) if self.biases[1] is None else self.biases[1]
        step = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}[self.kind]
        return over_time(
            b, lambda row, old: step(b, row, weights, bias, old), given, state, backwards, lengths
        )

    def _activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.max(-self.clip).min(self.clip))

    def _rnn(
        self, b: Builder, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]
    ):
        return [self._activate(0, given + state[0] @ weights + bias)]

    def _gru(
        self, b: Builder, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]
    ):
        (hidden,) = state
        size = hidden.shape[-1]
        inputs, matrices, biases = (
            b.split(x, [2 * size, size], -1) for x in (given, weights, bias)
        )
        if self.linear_before_reset:
            products = gates(b, hidden @ weights, 3)
            parts = zip(gates(b, given, 3)[:2], products, gates(b, bias, 3))
            update, reset = (self._activate(0, x + product + own) for x, product, own in parts)
            recalled = reset * (products[2] + biases[1])
        else:
            both = self._activate(0, inputs[0] + hidden @ matrices[0] + biases[0])
            update, reset = gates(b, both, 2)
            recalled = (reset * hidden) @ matrices[1] + biases[1]
        return [(1 - update) * self._activate(1, inputs[1] + recalled) + update * hidden]

    def _lstm(
        self, b: Builder, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]
    ):
        hidden, cell = state
        named = dict(zip(self.order, gates(b, given + hidden @ weights + bias, 4)))
        enter, leave, keep, new = (named[letter] for letter in "iofc")
        peepholes = [] if self.peepholes is None else gates(b, self.peepholes, 3)
        if peepholes:
            enter, keep = enter + peepholes[0] * cell, keep + peepholes[2] * cell
        else:
            # Before the cell, so that both results come from one map.
            leave = self._activate(0, leave)
        enter = self._activate(0, enter)
        keep = 1 - enter if self.couples else self._activate(0, keep)
        cell = keep * cell + enter * self._activate(1, new)
        if peepholes:
            leave = self._activate(0, leave + peepholes[1] * cell)
        return [leave * self.activations[2](cell), cell]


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
    return [b.flip(hidden, 0) if backwards else hidden, *state]
