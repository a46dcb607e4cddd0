"""One HTML file that shows a report, and needs no network.

Graphviz places the boxes and routes the edges, from sizes alone. Names reach the page only as JSON
data, which its script shows as text.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from importlib import import_module, resources
from string import Template
from typing import Any

_BOX = 250, 46
_POINTS_PER_INCH = 72
_MOST_EDGES = 4
"""Into one node. Beyond that, as where a concat grows, those that others imply are not drawn."""
_LAYOUT_EFFORT = 4000


def as_page(report: Mapping[str, Any]) -> str:
    folder = resources.files(__name__.rpartition(".")[0])
    data = json.dumps({**report, "drawing": _draw(_predecessors(report))})
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        # With no "<" left, nothing in the data can end its element.
        data=data.replace("<", "\\u003c"),
    )


def _predecessors(report: Mapping[str, Any]) -> list[list[int]]:
    """For each box, those that it reads. The boxes are the nodes, the inputs, then the outputs."""
    nodes: list[dict[str, Any]] = report["nodes"]
    numbers = {node["name"]: number for number, node in enumerate(nodes)}
    drawn: list[list[int]] = []
    ancestors: list[int] = []
    """Sets of nodes, as bits."""

    def thinned(names: Sequence[str]) -> tuple[list[int], int]:
        reads, implied = [numbers[name] for name in names], 0
        for other in reads:
            implied |= ancestors[other]
        kept = [n for n in reads if len(reads) <= _MOST_EDGES or not implied >> n & 1]
        return kept, implied | sum(1 << other for other in reads)

    for node in nodes:
        kept, above = thinned(node["after"])
        drawn.append(kept)
        ancestors.append(above)
    for port in report["inputs"]:
        for name in port["nodes"]:
            drawn[numbers[name]].append(len(drawn))
        drawn.append([])
    return drawn + [thinned(port["nodes"])[0] for port in report["outputs"]]


def _draw(predecessors: Sequence[Sequence[int]]) -> dict[str, Any]:
    """The centre of each box and the curve of each edge, with y running down."""
    graph = import_module("pygraphviz").AGraph(directed=True, ranksep=0.3, nodesep=0.3)
    effort = max(_LAYOUT_EFFORT / max(len(predecessors), 1), 1)
    graph.graph_attr.update(nslimit=effort, mclimit=min(effort / 10, 1))
    width, height = (side / _POINTS_PER_INCH for side in _BOX)
    graph.node_attr.update(shape="box", label="", fixedsize="true", width=width, height=height)
    graph.edge_attr.update(arrowhead="none")
    graph.add_nodes_from(range(len(predecessors)))
    edges = [(tail, head) for head, tails in enumerate(predecessors) for tail in tails]
    graph.add_edges_from(edges)
    graph.layout("dot")
    *_, right, top = map(float, graph.graph_attr["bb"].split(","))

    def points(text: str) -> list[tuple[float, float]]:
        pairs = (point.split(",") for point in text.split())
        return [(round(float(x), 1), round(top - float(y), 1)) for x, y in pairs]

    return {
        "size": (right, top),
        "box": _BOX,
        "centres": [points(graph.get_node(n).attr["pos"])[0] for n in range(len(predecessors))],
        "edges": [(*edge, points(graph.get_edge(*edge).attr["pos"])) for edge in edges],
    }
