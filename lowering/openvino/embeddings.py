"""Sums over bags of rows of a table.

Bags of differing lengths lie one after the other. Their rows get a running total that starts anew
with each bag, so the last row of a bag holds its sum, and the work does not grow with their number.
"""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...runtime.expr import Dim
from ..operators.indexing import search_sorted
from ..operators.reductions import running_total
from .node import Node, converts


def _rows(b: Builder, node: Node, weights: int) -> Tensor:
    table, indices = node[0], node[1]
    rows = b.gather(table, indices)
    if node.optional(weights) is None:
        return rows
    return rows * b.reshape(node[weights], indices.shape + (1,) * (table.rank - 1))


def _averages(node: Node) -> bool:
    return node.choice("reduction", ("sum", "mean"), "sum") == "mean"


@converts("EmbeddingBagPackedSum", "EmbeddingBagPacked")
def packed_bags(b: Builder, node: Node) -> Tensor:
    return b.reduce(_rows(b, node, 2), "mean" if _averages(node) else "sum", [1], keep=False)


def _bags(b: Builder, node: Node, owners: Tensor, count: Dim, default: int) -> Tensor:
    """``owners`` gives the bag of each index, in order. The weights follow the default index."""
    table, numbers = node[0], b.arange(count, owners.dtype)
    starts, ends = (search_sorted(b, owners, numbers, right) for right in (False, True))
    totals = running_total(b, _rows(b, node, default + 1), "CumSum", 0, False, False, owners)
    spare = b.constant(-1) if node.optional(default) is None else b.reshape(node[default], ())

    def body(s: ScalarBuilder, bag: Scalar, *inner: Scalar) -> Scalar:
        start, end, row = s.load(0, [bag]), s.load(1, [bag]), s.load(4, [])
        total = s.load(2, [end - 1, *inner])
        total = total / (end - start).to(total.dtype) if _averages(node) else total
        filler = (row >= 0).select(s.load(3, [row.max(0), *inner], checked=True), 0)
        return (end > start).select(total, filler)

    operands = [starts, ends, totals, table, spare]
    return b.generate((count, *table.shape[1:]), table.dtype, body, operands, "bags")


@converts("EmbeddingBagOffsetsSum", "EmbeddingBagOffsets")
def bags_by_offset(b: Builder, node: Node) -> Tensor:
    (length,), offsets = node[1].shape, node[2]
    owners = search_sorted(b, offsets, b.arange(length, offsets.dtype), right=True) - 1
    return _bags(b, node, owners, offsets.shape[0], 3)


@converts("EmbeddingSegmentsSum")
def bags_by_segment(b: Builder, node: Node) -> Tensor:
    return _bags(b, node, node[2], node.dims(3)[0], 4)
