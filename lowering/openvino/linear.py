"""Matrix products and attention."""

from __future__ import annotations

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...runtime import dtypes
from ..operators.einsum import einsum
from ..operators.shapes import diagonals, swap_last
from .node import Node, converts


@converts("MatMul")
def matmul(b: Builder, node: Node) -> Tensor:
    left, right = (
        swap_last(b, x) if node.flag(flag, False) else x
        for x, flag in ((node[0], "transpose_a"), (node[1], "transpose_b"))
    )
    return left @ right


@converts("Einsum")
def einstein_sum(b: Builder, node: Node) -> Tensor:
    return einsum(b, node.text("equation"), node.operands)


def _bias(b: Builder, node: Node) -> Tensor | None:
    query, key, mask = node[0], node[1], node.optional(3)
    if node.flag("causal", False):
        mask = diagonals(b, query.shape[-2], key.shape[-2]) <= 0
    if mask is None or (mask.rank == 0 and (known := b.known(mask)) is not None and not known):
        return None
    return (
        mask.select(b.constant(0, query.dtype), -np.inf) if mask.dtype is dtypes.boolean else mask
    )


@converts("ScaledDotProductAttention")
def attention(b: Builder, node: Node) -> Tensor:
    rank = max(x.rank for x in node.operands)
    query, key, values = (b.with_rank(node[position], rank) for position in range(3))
    bias, features = _bias(b, node), query.shape[-1]
    if node.optional(4) is not None:
        factor = b.reshape(node[4], ())
    else:
        factor = 1 / b.cast(b.dimensions([features]), query.dtype.compute).apply("sqrt")
    if (scale := b.known(factor)) is None:
        query = query * b.convert(factor, query.dtype)
    if (sink := node.optional(5)) is not None:
        # A sink is one more key, whose score is given and whose value is zero.
        rows = sink.shape[:-2] if bias is None else (bias + sink).shape[:-2]
        rows = (*rows, query.shape[-2])
        bias = b.broadcast(
            b.constant(0, query.dtype) if bias is None else bias, (*rows, key.shape[-2])
        )
        bias = b.concat([bias, b.broadcast(sink, (*rows, 1))], -1)
        ends = [0] * (rank - 2) + [1, 0]
        key, values = (b.pad(x, [0] * rank, ends) for x in (key, values))
    return b.attention(query, key, values, bias, scale=1 if scale is None else scale.item())
