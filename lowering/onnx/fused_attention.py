"""The attention operators of the domain com.microsoft."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim
from .attention import join_heads, scaled_query, split_heads
from .foreign import declared
from .node import Node

_COMMON: dict[str, Any] = {
    "num_heads": "INT!",
    "scale": "FLOAT",
    "mask_filter_value": -10000.0,
    "unidirectional": 0,
}


@declared(
    "Attention",
    range(2, 8),
    qkv_hidden_sizes="INTS",
    do_rotary=0,
    rotary_embedding_dim="INT",
    past_present_share_buffer=0,
    **_COMMON,
)
def projected_attention(b: Builder, node: Node) -> Sequence[Tensor | None]:
    for option in ("do_rotary", "past_present_share_buffer"):
        if node.get(option):
            raise UnsupportedError(f"{option} is not supported")
    projected = node[0] @ node[1]
    projected = projected if node.optional(2) is None else projected + node[2]
    sizes = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    query, key, values = (
        split_heads(b, part, node.get("num_heads")) for part in b.split(projected, sizes, -1)
    )
    if (past := node.optional(4)) is not None:
        key, values = (b.concat([b.row(past, i), x], 2) for i, x in enumerate((key, values)))
    y = _attend(b, node, (query, key, values), node.optional(3), node.optional(5))
    return y, b.concat([b.with_rank(x, 5) for x in (key, values)], 0) if node.wants(1) else None


@declared("MultiHeadAttention", range(1, 11), **_COMMON)
def multi_head_attention(b: Builder, node: Node) -> Sequence[Tensor]:
    if node.optional(8) is not None or node.optional(9) is not None:
        raise UnsupportedError("a cache that is written in place is not supported")
    parts: list[Tensor] = []
    for x in (x for x in node.inputs[:3] if x is not None):
        # With rank 5, it packs several of them: batch, tokens, heads, which one, features.
        packed = (b.row(x, i, 3) for i in range(expr.upper(x.shape[3]) if x.rank == 5 else 0))
        parts += [b.transpose(part, (0, 2, 1, 3)) for part in packed] or [x]
    if len(parts) != 3:
        raise Error("it needs queries, keys and values")
    query, key, values = parts = [split_heads(b, x, node.get("num_heads")) for x in parts]
    if (bias := node.optional(3)) is not None:
        widths = [x.shape[1] * x.shape[3] for x in parts]
        shifts = [b.reshape(x, (node.get("num_heads"), 1, -1)) for x in b.split(bias, widths, 0)]
        query += shifts[0]
        # Keys and values that come by head are a cache, and have their bias already.
        if node.optional(1) is None or node[1].rank != 4:
            key, values = key + shifts[1], values + shifts[2]
    if node.optional(6) is not None:
        key, values = b.concat([node[6], key], 2), b.concat([node[7], values], 2)
    past = 0 if node.optional(6) is None else node[6].shape[2]
    y = _attend(b, node, (query, key, values), node.optional(4), node.optional(5), past)
    return y, key, values


def _attend(
    b: Builder,
    node: Node,
    operands: tuple[Tensor, Tensor, Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Dim | None = None,
) -> Tensor:
    query, key, values = operands
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    terms, zero = [] if bias is None else [bias], b.constant(0, query.dtype)
    if mask is not None:
        terms.append(_allowed(b, mask, batch, keys).select(zero, node.get("mask_filter_value")))
    if node.get("unidirectional"):
        first = b.dimensions([keys - queries if past is None else past])
        seen = b.arange(keys) <= b.along(b.arange(queries), 0, 2) + first
        terms.append(seen.select(zero, -math.inf))
    query, scale = scaled_query(b, query, node.get("scale") or None)
    total = reduce(Tensor.__add__, terms) if terms else None
    return join_heads(b, b.attention(query, key, values, total, scale=scale))


def _allowed(b: Builder, mask: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """A mask holds a flag for each key, or else the end of each sequence and perhaps its start."""
    if mask.rank in (2, 3):
        queries = mask.shape[1] if mask.rank == 3 else 1
        return b.reshape(mask > 0, (mask.shape[0], 1, queries, mask.shape[-1]))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise UnsupportedError(f"a mask of {list(mask.shape)} is not supported")
    places = b.arange(keys, mask.dtype)
    allowed = places < b.along(b.slice(mask, 0, 0, batch), 0, 4)
    if mask.shape == (batch,):
        return allowed
    return allowed & (places >= b.along(b.slice(mask, 0, batch, batch), 0, 4))
