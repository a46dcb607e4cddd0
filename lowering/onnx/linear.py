"""Matrix products."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from .node import Node, converts


@converts("MatMul")
def matmul(b: Builder, node: Node) -> Tensor:
    return node[0] @ node[1]


@converts("Gemm")
def gemm(b: Builder, node: Node) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * factor

    left, right = (
        b.transpose(x, (1, 0)) if node.get(flag) else x
        for x, flag in ((node[0], "transA"), (node[1], "transB"))
    )
    product = scaled(left @ right, node.get("alpha"))
    if node.optional(2) is None or node.get("beta") == 0:
        return product
    return product + scaled(node[2], node.get("beta"))
