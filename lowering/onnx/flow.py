"""If, Loop and Scan, and the operators whose results have a size that depends on data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ...dialects.builder import Tensor, positive_axis
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import expr
from ...runtime.expr import Dim
from ..operators.sequences import Crossing, Value
from .node import Node, as_tensor, converts, converts_values


@converts_values("If")
def branch(b: Builder, node: Node) -> Sequence[Value]:
    graphs, crossing = (node.get("then_branch"), node.get("else_branch")), Crossing(b)

    def side(number: int) -> list[Tensor]:
        return crossing.tensors(node.inline(graphs[number], ()))

    if (known := b.known(node[0])) is not None:
        results = node.inline(graphs[not known.item()], ())
    else:
        try:
            build = partial(b.branch, node[0], partial(side, 0), partial(side, 1))
            results = crossing.values(crossing.settled(build))
        except Error:
            if not b.is_data(node[0]):
                # Once the condition is known, only one branch has to fit the shapes.
                node.known(0)
            raise
    return [b.copy(x) if isinstance(x, Tensor) else x for x in results]


@converts_values("Loop")
def loop(b: Builder, node: Node) -> Sequence[Value]:
    graph, crossing = node.get("body"), Crossing(b)
    initial = [node[place] if x is None else x for place, x in enumerate(node.values[2:], 2)]

    def body(step: Dim, *carried: Tensor) -> Iteration:
        ranks = (len(value.type.tensor_type.shape.dim) for value in graph.input)
        counters = map(b.with_rank, (b.reshape(b.dimensions([step]), ()), b.constant(True)), ranks)
        proceed, *made = node.inline(graph, [*counters, *crossing.values(carried)])
        rows = list(map(as_tensor, made[len(initial) :]))
        return Iteration(crossing.tensors(made[: len(initial)]), rows, as_tensor(proceed))

    def build() -> list[Tensor]:
        count, condition = node.optional(0), node.optional(1)
        return b.loop(body, crossing.tensors(initial), count=count, condition=condition)

    return crossing.values(crossing.settled(build))


def _scanned(
    b: Builder,
    node: Node,
    operands: Sequence[Tensor],
    axes: Sequence[int],
    backwards: Sequence[int],
    length: Dim | None = None,
) -> list[Tensor]:
    """``operands`` are the state, and then the sequences, of which ``length`` steps are taken."""
    state, sequences = operands[: -len(axes)], operands[-len(axes) :]
    axes = [positive_axis(axis, x.rank) for axis, x in zip(axes, sequences, strict=True)]
    whole = sequences[0].shape[axes[0]]
    sequences = [
        b.fit(x, (*x.shape[:axis], whole, *x.shape[axis + 1 :])) for x, axis in zip(sequences, axes)
    ]
    count = whole if length is None else length

    def body(step: Dim, *carried: Tensor) -> Iteration:
        rows = [
            b.row(x, count - 1 - step if backward else step, axis)
            for x, axis, backward in zip(sequences, axes, backwards, strict=True)
        ]
        made = list(map(as_tensor, node.inline(node.get("body"), [*carried, *rows])))
        return Iteration(made[: len(carried)], made[len(carried) :])

    return b.loop(body, state, count=count)


def _scan_batches(b: Builder, node: Node, zeros: Sequence[int]) -> Sequence[Tensor]:
    """Opset 8 scans each entry of a batch by itself, and each may have its own length."""
    operands = [node[position] for position in range(1, len(node.inputs))]
    (batch, longest, *_), states = operands[-1].shape, len(operands) - len(zeros)
    operands = [b.fit(x, (batch, *x.shape[1:])) for x in operands]
    lengths = None if node.optional(0) is None else b.fit(node[0], [batch])

    def body(entry: Dim) -> Iteration:
        length = longest
        if lengths is not None:
            (wanted,) = b.measure(b.row(lengths, entry), range(max(expr.upper(longest), 1) + 1))
            length = expr.minimum(wanted, longest)
        rows = [b.row(x, entry) for x in operands]
        made = _scanned(b, node, rows, zeros, node.get("directions", zeros), length)
        padded = (
            b.pad(x, [0] * x.rank, [longest - x.shape[0], *[0] * (x.rank - 1)])
            for x in made[states:]
        )
        return Iteration((), [*made[:states], *padded])

    return b.loop(body, count=batch)


@converts("Scan")
def scan(b: Builder, node: Node) -> Sequence[Tensor]:
    zeros = [0] * node.get("num_scan_inputs")
    if not 0 < len(zeros) <= len(node.operands):
        raise Error(f"it cannot scan {len(zeros)} of its inputs")
    if node.opset < 9:
        return _scan_batches(b, node, zeros)
    axes, backwards = node.get("scan_input_axes", zeros), node.get("scan_input_directions", zeros)
    results, states = (
        _scanned(b, node, node.operands, axes, backwards),
        len(node.inputs) - len(axes),
    )
    for place, backward in enumerate(node.get("scan_output_directions", ()), states):
        results[place] = b.flip(results[place], 0) if backward else results[place]
    for place, axis in enumerate(node.get("scan_output_axes", ()), states):
        order = list(range(1, results[place].rank))
        order.insert(positive_axis(axis, results[place].rank), 0)
        results[place] = b.transpose(results[place], order)
    return results


@converts("NonZero")
def nonzero(b: Builder, node: Node) -> Tensor:
    return b.nonzero(node[0])


@converts("Compress")
def compress(b: Builder, node: Node) -> Tensor:
    x = b.reshape(node[0], [-1]) if node.get("axis") is None else node[0]
    return b.compress(x, node[1], node.get("axis", 0))


@converts("Unique")
def unique(b: Builder, node: Node) -> Sequence[Tensor]:
    found = b.unique(node[0], node.get("axis"), bool(node.get("sorted")))
    return found.values, found.first, found.inverse, found.counts


@converts("NonMaxSuppression")
def non_max_suppression(b: Builder, node: Node) -> Tensor:
    most, overlap = (0 if (x := node.optional(position)) is None else x for position in (2, 3))
    centred = bool(node.get("center_point_box"))
    return b.non_max_suppression(node[0], node[1], most, overlap, node.optional(4), centred)
