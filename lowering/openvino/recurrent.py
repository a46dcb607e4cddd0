"""RNN, GRU and LSTM, as single steps and over sequences."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ..operators.recurrent import Cell, gates, stack, usual_activations
from .node import Node, converts

_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_ORDERS = ("fico", "icof", "ifco", "ifoc", "iofc")
_WAYS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _cell(b: Builder, node: Node, kind: str, parameters: Sequence[Tensor]) -> Cell:
    """``parameters`` are W and R, and then B and P as far as the layer has them."""
    weights, recurrence, bias, peepholes = [*parameters, None, None][:4]
    if weights is None or recurrence is None:
        raise Error("its weights are missing")
    known, names = usual_activations(b), node.texts("activations", []) or _DEFAULTS[kind]
    if unknown := [name for name in names if name.lower() not in known]:
        raise UnsupportedError(f"the activation {unknown[0]!r} is not supported")
    linear, late = node.flag("linear_before_reset", False), None
    if linear and bias is not None:
        # A fourth part is added to the hidden value's share of the last gate.
        *early, last = gates(b, bias, 4)
        bias, late = b.concat(early, 0), b.pad(last, [2 * last.shape[0]], [0])
    return Cell(
        kind,
        (weights, recurrence),
        (bias, late),
        [known[name.lower()] for name in names],
        node.number("clip", 0) or None,
        node.choice("weights_format", _ORDERS, "fico"),
        peepholes,
        node.flag("input_forget", False),
        linear,
    )


@converts(*(f"{kind}Cell" for kind in _DEFAULTS))
def step(b: Builder, node: Node) -> Sequence[Tensor]:
    kind = node.kind.removesuffix("Cell")
    end = 3 if kind == "LSTM" else 2
    cell = _cell(b, node, kind, node.operands[end:])
    return cell.run(b, b.with_rank(node[0], 3), node.operands[1:end], False, None)[1:]


@converts(*(f"{kind}Sequence" for kind in _DEFAULTS))
def sequence(b: Builder, node: Node) -> Sequence[Tensor]:
    kind, x = node.kind.removesuffix("Sequence"), b.transpose(node[0], (1, 0, 2))
    end = 3 if kind == "LSTM" else 2
    known = b.known(node[end])
    is_whole = known is not None and all(n == x.shape[0] for n in known.ravel().tolist())
    runs: list[list[Tensor]] = []
    for direction, backwards in enumerate(_WAYS[node.choice("direction", _WAYS)]):
        own = b.constant(direction)
        cell = _cell(b, node, kind, [b.gather(part, own) for part in node.operands[end + 1 :]])
        state = [b.gather(part, own, 1) for part in node.operands[1:end]]
        runs.append(cell.run(b, x, state, backwards, None if is_whole else node[end]))
    hidden, *last = zip(*runs)
    return b.transpose(stack(b, hidden, 0), (2, 0, 1, 3)), *(stack(b, parts, 1) for parts in last)
