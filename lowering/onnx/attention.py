"""Attention. RotaryEmbedding and the other transformer operators come from their definitions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import dtypes
from ...runtime.expr import Dim
from .node import Node, converts


def split_heads(b: Builder, x: Tensor, count: int | None) -> Tensor:
    """Ordered batch, heads, tokens, features."""
    if x.rank == 4:
        return x
    if x.rank != 3 or not count:
        raise Error("inputs must have rank 4, or rank 3 and a number of heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def join_heads(b: Builder, x: Tensor) -> Tensor:
    batch, heads, tokens, features = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, tokens, heads * features))


def scaled_query(b: Builder, query: Tensor, scale: float | None) -> tuple[Tensor, float]:
    """The queries and the scale of their scores. A default that varies goes into the queries."""
    features = query.shape[-1]
    if scale is not None:
        return query, scale
    if isinstance(features, int):
        return query, features**-0.5
    root = b.cast(b.dimensions([features]), query.dtype.compute).apply("sqrt")
    return b.convert(b.convert(query, root.dtype) / root, query.dtype), 1.0


def _shared(b: Builder, x: Tensor, heads: Dim) -> Tensor:
    """Each head of keys or values, repeated for the heads of queries that use it."""
    batch, own, *rest = x.shape
    if own in (1, heads):
        return x
    groups = b.broadcast(b.reshape(x, (batch, own, 1, *rest)), (batch, own, heads // own, *rest))
    return b.reshape(groups, (batch, heads, *rest))


def _bias(b: Builder, node: Node, queries: Dim, keys: Dim) -> Tensor | None:
    """What the masks add to the scores."""
    key, query = b.arange(keys), b.along(b.arange(queries), 0, 2)
    allowed: list[Tensor] = []
    if node.optional(4) is not None:
        query = query + b.dimensions([node[4].shape[2]])
    elif node.optional(6) is not None:
        valid = b.along(node[6], 0, 4)
        query = query + (valid - b.dimensions([queries]))
        allowed.append(key < valid)
    if node.get("is_causal"):
        allowed.append(key <= query)
    if (left := node.get("left_window_size", -1)) >= 0:
        allowed.append(query - key <= left)
    if (right := node.get("right_window_size", -1)) >= 0:
        allowed.append(key - query <= right)
    bias = None
    if (mask := node.optional(3)) is not None:
        is_flag = mask.dtype is dtypes.boolean
        mask = mask if is_flag else b.convert(mask, node[0].dtype)
        if mask.rank and (missing := keys - mask.shape[-1]) != 0:
            ends = [*[0] * (mask.rank - 1), missing]
            mask = b.pad(mask, [0] * mask.rank, ends, value=False if is_flag else -math.inf)
        if is_flag:
            allowed.append(mask)
        else:
            bias = mask
    if not allowed:
        return bias
    kept = b.constant(0, node[0].dtype) if bias is None else bias
    return reduce(Tensor.__and__, allowed).select(kept, -math.inf)


@converts("Attention")
def attention(b: Builder, node: Node) -> Sequence[Tensor | None]:
    query = split_heads(b, node[0], node.get("q_num_heads"))
    key, values = (split_heads(b, node[position], node.get("kv_num_heads")) for position in (1, 2))
    if node.optional(4) is not None:
        key, values = b.concat([node[4], key], 2), b.concat([node[5], values], 2)
    present = key, values
    _, heads, queries, _ = query.shape
    key, values = _shared(b, key, heads), _shared(b, values, heads)
    (query, scale), cap = scaled_query(b, query, node.get("scale")), node.get("softcap")
    bias, shown = _bias(b, node, queries, key.shape[2]), None
    if cap > 0 or node.wants(3) or values.dtype.compute is not query.dtype.compute:
        wide = query.dtype.compute
        raw = b.convert(query, wide) @ b.transpose(key, (0, 1, 3, 2)) * scale
        capped = (raw / cap).apply("tanh") * cap if cap > 0 else raw
        masked = capped if bias is None else capped + bias
        weights = b.softmax(masked)
        weights = weights.ne(weights).select(0, weights)
        y = b.convert(weights @ b.convert(values, wide), query.dtype)
        stages = raw, capped, masked, weights
        shown = b.convert(stages[node.get("qk_matmul_output_mode")], query.dtype)
    else:
        y = b.attention(query, key, values, bias, scale=scale, guarded=bias is not None)
    if node[0].rank == 3:
        y = join_heads(b, y)
    return y, *present, shown
