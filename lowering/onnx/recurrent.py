"""RNN, GRU and LSTM, unrolled over a sequence whose length is known at compile time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from .node import Node, converts

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step gets the input's share of the gates, and the state."""

    b: Builder
    node: Node
    direction: int
    activations: Sequence[Activation]

    def own(self, position: int) -> Tensor:
        """This direction's part of an input."""
        return self.b.gather(self.node[position], self.b.constant(self.direction))

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return self.b.split(x, [x.shape[-1] // count] * count, -1)

    def activate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else x.max(-limit).min(limit))

    def rnn(self, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]):
        return [self.activate(0, given + state[0] @ weights + bias)]

    def gru(self, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]):
        (hidden,) = state
        inputs, matrices, biases = (self.gates(x, 3) for x in (given, weights, bias))
        update, reset = (
            self.activate(0, inputs[gate] + hidden @ matrices[gate] + biases[gate])
            for gate in (0, 1)
        )
        if self.node.get("linear_before_reset"):
            recalled = reset * (hidden @ matrices[2] + biases[2])
        else:
            recalled = (reset * hidden) @ matrices[2] + biases[2]
        return [(1 - update) * self.activate(1, inputs[2] + recalled) + update * hidden]

    def lstm(self, given: Tensor, weights: Tensor, bias: Tensor, state: Sequence[Tensor]):
        hidden, cell = state
        enter, leave, keep, new = self.gates(given + hidden @ weights + bias, 4)
        peepholes = [] if self.node.optional(7) is None else self.gates(self.own(7), 3)
        if peepholes:
            enter, keep = enter + peepholes[0] * cell, keep + peepholes[2] * cell
        enter = self.activate(0, enter)
        keep = 1 - enter if self.node.get("input_forget") else self.activate(0, keep)
        cell = keep * cell + enter * self.activate(1, new)
        leave = self.activate(0, leave + peepholes[1] * cell if peepholes else leave)
        return [leave * self.activations[2](cell), cell]


_KINDS = {
    "RNN": (_Cell.rnn, ["Tanh"], 1),
    "GRU": (_Cell.gru, ["Sigmoid", "Tanh"], 1),
    "LSTM": (_Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], 2),
}
"""The step, the default activations, and how many tensors the state has."""


def _activation(b: Builder, name: str) -> Activation:
    known: dict[str, Activation] = {
        "relu": b.relu,
        "sigmoid": b.sigmoid,
        "tanh": lambda x: x.apply("tanh"),
    }
    if name.lower() not in known:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    return known[name.lower()]


def _unroll(cell: _Cell, x: Tensor, state: list[Tensor], backwards: bool) -> list[Tensor]:
    """All hidden values, then the last state. ``x`` is ordered time, batch, features."""
    b, node, steps = cell.b, cell.node, x.shape[0]
    if not isinstance(steps, int) or steps == 0:
        raise UnsupportedError(f"the sequence needs a fixed, positive length, not {steps}")
    given, weights = x @ b.transpose(cell.own(1), (1, 0)), b.transpose(cell.own(2), (1, 0))
    bias = b.full(weights.shape[1:], 0, x.dtype)
    if node.optional(3) is not None:
        input_bias, bias = cell.gates(cell.own(3), 2)
        given = given + input_bias
    hidden: dict[int, Tensor] = {}
    for step in range(steps)[:: -1 if backwards else 1]:
        new = _KINDS[node.kind][0](cell, b.gather(given, b.constant(step)), weights, bias, state)
        hidden[step] = new[0]
        if node.optional(4) is not None:
            live = b.along(node[4], 0, 2) > step
            hidden[step] = live.select(new[0], 0)
            new = [live.select(fresh, old) for fresh, old in zip(new, state)]
        state = new
    return [_stack(b, [hidden[step] for step in range(steps)], 0), *state]


def _stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


@converts(*_KINDS)
def recurrent(b: Builder, node: Node) -> Sequence[Tensor]:
    def swapped(x: Tensor) -> Tensor:
        """Between the order of the node and the one with the batch second."""
        return b.transpose(x, (1, 0, 2)) if node.get("layout") else x

    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    if node.get("direction") not in ways:
        raise Error(f"{node.get('direction')!r} is not a direction")
    x, (_, defaults, states) = swapped(node[0]), _KINDS[node.kind]
    names = node.get("activations") or defaults * 2
    runs: list[list[Tensor]] = []
    for direction, backwards in enumerate(ways[node.get("direction")]):
        chosen = names[direction * len(defaults) :][: len(defaults)]
        cell = _Cell(b, node, direction, [_activation(b, name) for name in chosen])
        state = [
            b.full((x.shape[1], node[2].shape[2]), 0, x.dtype)
            if node.optional(position) is None
            else b.gather(swapped(node[position]), b.constant(direction))
            for position in range(5, 5 + states)
        ]
        runs.append(_unroll(cell, x, state, backwards))
    hidden, *last = zip(*runs)
    y = _stack(b, hidden, 1)
    y = b.transpose(y, (2, 0, 1, 3)) if node.get("layout") else y
    return y, *(swapped(_stack(b, parts, 0)) for parts in last)
