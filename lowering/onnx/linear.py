"""Matrix products."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import UnsupportedError
from ..operators.determinant import determinant
from ..operators.einsum import einsum
from ..operators.shapes import swap_last
from .node import Node, converts


@converts("MatMul")
def matmul(b: Builder, node: Node) -> Tensor:
    return node[0] @ node[1]


@converts("Gemm")
def gemm(b: Builder, node: Node) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if not (x.dtype.is_float or factor.is_integer()):
            raise UnsupportedError(f"scaling {x.dtype} by {factor} is not supported")
        return x if factor == 1 else x * factor

    left, right = (
        swap_last(b, x) if node.get(flag) else x
        for x, flag in ((node[0], "transA"), (node[1], "transB"))
    )
    product = scaled(left @ right, node.get("alpha"))
    if node.optional(2) is None or node.get("beta") == 0:
        return product
    return product + scaled(node[2], node.get("beta"))


@converts("Einsum")
def einstein_sum(b: Builder, node: Node) -> Tensor:
    return einsum(b, node.get("equation"), node.operands)


@converts("Det")
def det(b: Builder, node: Node) -> Tensor:
    return determinant(b, node[0])
