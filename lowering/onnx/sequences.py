"""Sequences and optionals between the nodes of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime.expr import Dim
from ..operators import sequences
from ..operators.sequences import Absent, Crossing, Items, Listed, Stacked, Value
from .node import Node, as_tensor, converts_values


def _items(value: Value | None) -> Items:
    if not isinstance(value, Listed | Stacked):
        raise Error("it needs a sequence")
    return value


@converts_values("SequenceEmpty", "SequenceConstruct")
def construct(b: Builder, node: Node) -> Sequence[Value]:
    return [Listed(tuple(b.copy(as_tensor(x)) for x in node.values))]


@converts_values("SequenceLength")
def length(b: Builder, node: Node) -> Sequence[Value]:
    return [b.reshape(b.dimensions([sequences.length(_items(node.values[0]))]), ())]


@converts_values("SequenceAt")
def item(b: Builder, node: Node) -> Sequence[Value]:
    return [sequences.item(b, _items(node.values[0]), node[1])]


@converts_values("SequenceInsert")
def insert(b: Builder, node: Node) -> Sequence[Value]:
    return [sequences.inserted(b, _items(node.values[0]), b.copy(node[1]), node.optional(2))]


@converts_values("SequenceErase")
def erase(b: Builder, node: Node) -> Sequence[Value]:
    position = b.constant(-1, "i64") if node.optional(1) is None else node[1]
    return [sequences.erased(b, _items(node.values[0]), position)]


@converts_values("ConcatFromSequence")
def concat(b: Builder, node: Node) -> Sequence[Value]:
    new_axis = bool(node.get("new_axis"))
    return [sequences.joined(b, _items(node.values[0]), node.get("axis"), new_axis)]


@converts_values("SplitToSequence")
def split(b: Builder, node: Node) -> Sequence[Value]:
    x, axis, sizes = node[0], node.axis(), node.optional(1)
    if sizes is None:
        return [sequences.chunks(b, x, axis, 1, bool(node.get("keepdims")))]
    if sizes.rank:
        if not isinstance(sizes.shape[0], int):
            return [sequences.pieces(b, x, axis, sizes)]
        return [Listed(tuple(b.split(x, node.dims(1), axis)))]
    if (size := node.known(1).item()) < 1:
        raise Error(f"it cannot split into pieces of {size}")
    # The standard ignores keepdims here, but PyTorch's unbind counts on it, as ONNX Runtime allows.
    return [sequences.chunks(b, x, axis, size, size > 1 or bool(node.get("keepdims")))]


@converts_values("SequenceMap")
def each(b: Builder, node: Node) -> Sequence[Value]:
    graph, crossing = node.get("body"), Crossing(b)
    count, empty = sequences.length(_items(node.values[0])), [Listed()] * len(graph.output)

    def appended(step: Dim, so_far: Sequence[Value]) -> list[Value]:
        position = b.dimensions([step])
        given = [
            sequences.item(b, x, position) if isinstance(x, Listed | Stacked) else as_tensor(x)
            for x in node.values
        ]
        pairs = zip(so_far, node.inline(graph, given))
        return [sequences.inserted(b, _items(old), as_tensor(new), None) for old, new in pairs]

    def body(step: Dim, *carried: Tensor) -> Iteration:
        return Iteration(crossing.tensors(appended(step, crossing.values(carried))))

    return crossing.values(
        crossing.settled(lambda: b.loop(body, crossing.tensors(empty), count=count))
    )


@converts_values("Optional", "Identity")
def optional(b: Builder, node: Node) -> Sequence[Value]:
    return [next((x for x in node.values if x is not None), Absent())]


@converts_values("OptionalHasElement")
def has_element(b: Builder, node: Node) -> Sequence[Value]:
    return [b.copy(b.constant(not all(x is None or x == Absent() for x in node.values)))]


@converts_values("OptionalGetElement")
def get_element(b: Builder, node: Node) -> Sequence[Value]:
    if (value := node.values[0]) is None or isinstance(value, Absent):
        raise Error("the optional holds nothing")
    return [value]
