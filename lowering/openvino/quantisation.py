"""FakeQuantize."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.quantisation import fake_quantise
from ...errors import Error
from .node import Node, converts


@converts("FakeQuantize")
def fake_quantize(b: Builder, node: Node) -> Tensor:
    if (levels := node.integer("levels")) < 2:
        raise Error(f"levels must be at least 2, not {levels}")
    return fake_quantise(node[0], (node[1], node[2]), (node[3], node[4]), levels)
