"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...errors import Error
from ..operators import activations
from ..operators.recurrent import over_time, stack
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


def _affine(x: Scalar, alpha: float, beta: float) -> Scalar:
    return alpha * x + beta


def _scaled_tanh(x: Scalar, alpha: float, beta: float) -> Scalar:
    return alpha * (beta * x).apply("tanh")


_OPTIONAL: dict[str, tuple[Callable[..., Scalar], tuple[float, ...]]] = {
    "affine": (_affine, (1, 0)),
    "elu": (activations.elu, (1,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "scaledtanh": (_scaled_tanh, (1, 1)),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "thresholdedrelu": (activations.thresholded_relu, (1,)),
}
"""Each with its default alpha and beta, as far as it has them."""


def _activations(b: Builder, node: Node, names: Sequence[str]) -> Iterator[Activation]:
    """Each takes the next alpha and the next beta of the node, if it needs them."""
    usual: dict[str, Activation] = {
        "relu": b.relu,
        "sigmoid": b.sigmoid,
        "tanh": lambda x: x.apply("tanh"),
    }
    given = [iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")]
    for name in map(str.lower, names):
        if name in usual:
            yield usual[name]
        elif name in _OPTIONAL:
            function, defaults = _OPTIONAL[name]
            settings = dict(zip(("alpha", "beta"), map(next, given, defaults)))
            yield partial(b.map, partial(function, **settings))
        else:
            raise Error(f"{name!r} is not an activation")


def _run(cell: _Cell, x: Tensor, state: list[Tensor], backwards: bool) -> list[Tensor]:
    """All hidden values, then the last state. ``x`` is ordered time, batch, features."""
    b, node = cell.b, cell.node
    given, weights = x @ b.transpose(cell.own(1), (1, 0)), b.transpose(cell.own(2), (1, 0))
    bias = b.full(weights.shape[1:], 0, x.dtype)
    if node.optional(3) is not None:
        input_bias, bias = cell.gates(cell.own(3), 2)
        given = given + input_bias

    def step(row: Tensor, old: Sequence[Tensor]) -> Sequence[Tensor]:
        return _KINDS[node.kind][0](cell, row, weights, bias, old)

    return over_time(b, step, given, state, backwards, node.optional(4))


@converts(*_KINDS)
def recurrent(b: Builder, node: Node) -> Sequence[Tensor]:
    def swapped(x: Tensor) -> Tensor:
        """Between the order of the node and the one with the batch second."""
        return b.transpose(x, (1, 0, 2)) if node.get("layout") else x

    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    if node.get("direction") not in ways:
        raise Error(f"{node.get('direction')!r} is not a direction")
    x, (_, defaults, states) = swapped(node[0]), _KINDS[node.kind]
    functions = list(_activations(b, node, node.get("activations") or defaults * 2))
    runs: list[list[Tensor]] = []
    for direction, backwards in enumerate(ways[node.get("direction")]):
        chosen = functions[direction * len(defaults) :][: len(defaults)]
        cell = _Cell(b, node, direction, chosen)
        state = [
            b.full((x.shape[1], node[2].shape[2]), 0, x.dtype)
            if node.optional(position) is None
            else b.gather(swapped(node[position]), b.constant(direction))
            for position in range(5, 5 + states)
        ]
        runs.append(_run(cell, x, state, backwards))
    hidden, *last = zip(*runs)
    y = stack(b, hidden, 1)
    y = b.transpose(y, (2, 0, 1, 3)) if node.get("layout") else y
    return y, *(swapped(stack(b, parts, 0)) for parts in last)
