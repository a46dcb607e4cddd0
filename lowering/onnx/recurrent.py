"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar
from ...errors import Error
from ..operators import activations
from ..operators.recurrent import Activation, Cell, gates, stack, usual_activations
from .node import Node, converts

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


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
    usual = usual_activations(b)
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


def _cell(b: Builder, node: Node, direction: int, functions: Sequence[Activation]) -> Cell:
    def own(position: int) -> Tensor:
        return b.gather(node[position], b.constant(direction))

    biases = (None, None) if node.optional(3) is None else gates(b, own(3), 2)
    return Cell(
        node.kind,
        (own(1), own(2)),
        (biases[0], biases[1]),
        functions,
        node.get("clip"),
        peepholes=None if node.optional(7) is None else own(7),
        couples=bool(node.get("input_forget")),
        linear_before_reset=bool(node.get("linear_before_reset")),
    )


@converts(*_DEFAULTS)
def recurrent(b: Builder, node: Node) -> Sequence[Tensor]:
    def swapped(x: Tensor) -> Tensor:
        """Between the order of the node and the one with the batch second."""
        return b.transpose(x, (1, 0, 2)) if node.get("layout") else x

    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    if node.get("direction") not in ways:
        raise Error(f"{node.get('direction')!r} is not a direction")
    x, defaults = swapped(node[0]), _DEFAULTS[node.kind]
    functions = list(_activations(b, node, node.get("activations") or defaults * 2))
    runs: list[list[Tensor]] = []
    for direction, backwards in enumerate(ways[node.get("direction")]):
        chosen = functions[direction * len(defaults) :][: len(defaults)]
        cell = _cell(b, node, direction, chosen)
        state = [
            b.full((x.shape[1], node[2].shape[2]), 0, x.dtype)
            if node.optional(position) is None
            else b.gather(swapped(node[position]), b.constant(direction))
            for position in ((5, 6) if node.kind == "LSTM" else (5,))
        ]
        runs.append(cell.run(b, x, state, backwards, node.optional(4)))
    hidden, *last = zip(*runs)
    y = stack(b, hidden, 1)
    y = b.transpose(y, (2, 0, 1, 3)) if node.get("layout") else y
    return y, *(swapped(stack(b, parts, 0)) for parts in last)
