"""If, Loop and TensorIterator. A port map joins a layer's ports to the layers of its body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from xml.etree.ElementTree import Element

from ...dialects.builder import Tensor, positive_axis
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from .network import integer_of
from .node import Node, converts
from .tensors import element_type


@dataclass(frozen=True)
class _Entry:
    """A line of a port map."""

    element: Element

    def __getitem__(self, name: str) -> int:
        return integer_of(self.element, name)

    @property
    def layer(self) -> int:
        return self["internal_layer_id"]

    @property
    def is_sliced(self) -> bool:
        return "axis" in self.element.attrib

    @property
    def stride(self) -> int:
        return integer_of(self.element, "stride", 1)


def _entries(node: Node, path: str) -> list[_Entry]:
    """Those that stand for a port of the layer, in the order of the ports."""
    entries = map(_Entry, node.layer.element.iterfind(path))
    ordered = sorted(entries, key=lambda entry: entry["external_port_id"])
    return [entry for entry in ordered if entry["external_port_id"] >= 0]


def _special(node: Node, purpose: str) -> list[int]:
    found = node.layer.element.iterfind(f"port_map/*[@purpose='{purpose}']")
    return [_Entry(element).layer for element in found]


@converts("If")
def branch(b: Builder, node: Node) -> Sequence[Tensor]:
    def side(name: str) -> list[Tensor]:
        inputs = _entries(node, f"{name}_port_map/input")
        results = node.inline(
            f"{name}_body", {e.layer: node[e["external_port_id"]] for e in inputs}
        )
        return [results[entry.layer] for entry in _entries(node, f"{name}_port_map/output")]

    return list(map(b.copy, b.branch(node[0], partial(side, "then"), partial(side, "else"))))


def _parts(b: Builder, x: Tensor, entry: _Entry) -> tuple[Dim, Callable[[Dim], Tensor]]:
    """How many parts a sliced input has, and the one of each step. Both bounds are included."""
    axis, size = positive_axis(entry["axis"], x.rank), integer_of(entry.element, "part_size", 1)
    bounds = integer_of(entry.element, "start", 0), integer_of(entry.element, "end", -1)
    start, end = (n + x.shape[axis] if n < 0 else n for n in bounds)
    if size < 1 or abs(entry.stride) != size:
        raise UnsupportedError(f"parts of {size} cannot be taken {entry.stride} apart")
    # Like OpenVINO, takes the bounds in either order and the direction from the stride.
    low, high = (start, end) if expr.upper(end - start) > 0 else (end, start)
    high = expr.minimum(high, x.shape[axis] - 1)
    count = expr.maximum(high - low + 1, 0) // size
    first = low if entry.stride > 0 else high + 1 - size
    return count, lambda step: b.slice(x, axis, first + step * entry.stride, size)


def _joined(b: Builder, rows: Tensor, entry: _Entry) -> Tensor:
    """What the steps gave for an output: all of it along an axis, or the last."""
    steps, *shape = rows.shape
    if not entry.is_sliced:
        return b.gather(rows, b.constant(-1))
    axis = positive_axis(entry["axis"], len(shape))
    rows = b.flip(rows, 0) if entry.stride < 0 else rows
    moved = b.transpose(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.rank)))
    return b.reshape(moved, (*shape[:axis], steps * shape[axis], *shape[axis + 1 :]))


def _trip_count(b: Builder, node: Node, counts: Sequence[Dim]) -> Dim | Tensor | None:
    """The least of ``counts`` and a Loop's own count, where that is not negative."""
    fewest = reduce(expr.minimum, counts) if counts else None
    if node.kind == "TensorIterator":
        if fewest is None:
            raise Error("it slices none of its inputs, so nothing gives its number of steps")
        return fewest
    if (known := b.known(node[0])) is not None and expr.upper(known.item()) < 0:
        return fewest
    given = b.convert(node[0], dtypes.i64)
    if known is None or expr.lower(known.item()) < 0:
        given = (given < 0).select(dtypes.i64.limits[1], given)
    if fewest is None:
        return given
    # Measured, so that a step is known to lie inside what it slices.
    (count,) = b.measure(given.min(b.dimensions([fewest])), range(max(expr.upper(fewest), 1) + 1))
    return count


@converts("Loop", "TensorIterator")
def loop(b: Builder, node: Node) -> Sequence[Tensor]:
    inputs, outputs = _entries(node, "port_map/input"), _entries(node, "port_map/output")
    given = {entry.layer: node[entry["external_port_id"]] for entry in inputs}
    sliced = {e.layer: _parts(b, given[e.layer], e) for e in inputs if e.is_sliced}
    edges = map(_Entry, node.layer.element.iterfind("back_edges/edge"))
    sources = {edge["to-layer"]: edge["from-layer"] for edge in edges}
    counters = _special(node, "current_iteration")
    sources = {target: source for target, source in sources.items() if target in given}
    stacked = [e for e in outputs if e.is_sliced or e.layer not in sources.values()]

    def body(step: Dim, *carried: Tensor) -> Iteration:
        arguments = given | {layer: part(step) for layer, (_, part) in sliced.items()}
        arguments |= dict(zip(sources, carried))
        for counter in counters:
            (port,) = node.layer.bodies["body"].layers[counter].outputs
            number = b.reshape(b.dimensions([step]), [1] * len(port.dims))
            arguments[counter] = b.convert(number, element_type(port.precision))
        results = node.inline("body", arguments)
        proceed = next((results[layer] for layer in _special(node, "execution_condition")), None)
        rows = [results[entry.layer] for entry in stacked]
        return Iteration([results[layer] for layer in sources.values()], rows, proceed)

    count = _trip_count(b, node, [count for count, _ in sliced.values()])
    condition = node[1] if node.kind == "Loop" else None
    made = b.loop(body, [given[layer] for layer in sources], count=count, condition=condition)
    last, rows = dict(zip(sources.values(), made)), dict(zip(stacked, made[len(sources) :]))
    return [_joined(b, rows[e], e) if e in rows else b.copy(last[e.layer]) for e in outputs]
