"""Discrete Fourier transforms. A complex tensor has its two parts along a last axis."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ..operators.fourier import dft
from .node import Node, converts


@converts("DFT", "IDFT", "RDFT", "IRDFT")
def transform(b: Builder, node: Node) -> Tensor:
    x = b.reshape(node[0], (*node[0].shape, 1)) if node.kind == "RDFT" else node[0]
    axes = [positive_axis(axis, x.rank - 1) for axis in node.listed(1)]
    sizes = [-1] * len(axes) if node.optional(2) is None else node.dims(2)
    inverse, passes = node.kind.startswith("I"), list(zip(axes, sizes, strict=True))
    # The last axis is real on one side, so it comes first on the way there and last coming back.
    for axis, size in passes if inverse else reversed(passes):
        onesided = "R" in node.kind and axis == axes[-1]
        x = dft(b, x, axis, None if size == -1 else size, inverse, onesided)
    return b.reshape(x, x.shape[:-1]) if node.kind == "IRDFT" else x
