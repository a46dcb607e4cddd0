"""Checks the size of an ONNX model as it will be once its functions are inlined."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from ...dialects import limits
from .importer import Library


def require_within_limits(nodes: Iterable[onnx.NodeProto], library: Library) -> None:
    """Each function is measured once, so calls that multiply take no time."""
    known: dict[int, tuple[int, int]] = {}

    def measure(body: Iterable[onnx.NodeProto], level: int) -> tuple[int, int]:
        """The number of nodes, and the levels below this one."""
        limits.NESTING.check(level)
        count = depth = 0
        for node in body:
            inner = [measure(a.g.node, level + 1) for a in node.attribute if a.HasField("g")]
            if function := library.function(node):
                if id(function) not in known:
                    # The importer refuses a function that calls itself.
                    known[id(function)] = 0, 0
                    known[id(function)] = measure(function.node, level + 1)
                inner.append(known[id(function)])
            count += 1 + sum(nodes for nodes, _ in inner)
            depth = max([depth, *(below + 1 for _, below in inner)])
        return count, depth

    count, depth = measure(nodes, 0)
    limits.NODES.check(count)
    limits.NESTING.check(depth)
