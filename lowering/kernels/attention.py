"""Attention in one kernel, with no score matrix in memory.

A tile is a block of queries of one head. It passes over the keys a block at a time, and keeps for
each query the greatest score so far, the sum of the weights, and the weighted values, rescaling the
last two whenever the first grows.
"""

from __future__ import annotations

import math
from abc import ABC

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.layout import Layout
from ...dialects.nn.base import broadcast_index
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import approximations
from .body import Body
from .generator import Generator, Job
from .primitives import SwizzledTile
from .staging import Stager
from .values import Value, below


class Attention(Generator, ABC):
    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return [Layout.plain(group.output.rank)]

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        return [Layout.plain(result.rank)] * len(group.prologues)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        op = group.anchor
        assert isinstance(op, nn.AttentionOp)
        keys, rate = expr.upper(nn.info(op.key).shape[-2]), 1500 if target.is_gpu else 600
        return 4 * group.output.elements * keys / (target.gflops * rate)

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return group.output.rank - 1

    def schedule(self, group: nn.Group, target: Target) -> dict[str, int]:
        choices = self.alternatives(group, target)
        return choices[0].schedule if choices else {}

    @staticmethod
    def sizes(group: nn.Group) -> tuple[int, int, int, int, int]:
        """Heads, queries, keys, depth and width at their bounds, and at least 1."""
        op = group.anchor
        assert isinstance(op, nn.AttentionOp)
        *heads, queries, width = (max(expr.upper(n), 1) for n in op.info.shape)
        keys, depth = (max(expr.upper(n), 1) for n in nn.info(op.key).shape[-2:])
        return math.prod(heads), queries, keys, depth, width


class Heads:
    """The sizes of an attention, and the head and first query of this tile."""

    def __init__(self, job: Job, lanes: int, block: int, multiple: int = 1) -> None:
        """Zeros fill a head up to a ``multiple`` of elements."""
        op = job.group.anchor
        assert isinstance(op, nn.AttentionOp)
        self.op, (*heads, self.queries, width) = op, op.info.shape
        self.keys, depth = nn.info(op.key).shape[-2:]
        self._multiple = multiple
        self.depth, self.width = (rounded_up(expr.upper(n), multiple) for n in (depth, width))
        counts = (*heads, expr.ceil_div(self.queries, block))
        self.body: Body = job.kernel(lanes, expr.product(counts))
        *self.head, position = expr.delinearise(self.body.k.tile, counts)
        self.first_query = position * block

    def index(self, value: SSAValue, row: Dim, column: Dim) -> Dims:
        return broadcast_index((*self.head, row, column), nn.info(value).shape)

    def staged(
        self,
        value: SSAValue,
        dtype: DType,
        block: int,
        first: Dim = 0,
        stages: int = 1,
        tile: SwizzledTile | None = None,
    ) -> Stager:
        """Brings an operand's rows into local memory, a block in each turn. Unless they are in a
        swizzled ``tile``, a spare piece in each row spreads the rows over the banks."""
        *_, rows, extent = nn.info(value).shape
        columns, piece = rounded_up(expr.upper(extent), self._multiple), 16 // dtype.size

        def source(turn: Dim, row: Dim, column: Dim) -> tuple[Dims, list[Dim]]:
            position = first + turn * block + row
            exists = [below(position, rows), below(column, extent)]
            return (*self.index(value, 0, 0)[:-2], position, column), exists

        def place(turn: Dim, row: Dim, column: Dim) -> Dim:
            if tile:
                return tile.place(turn % stages, row, column)
            return (turn % stages * block + row) * pitch + column

        pitch = tile.columns if tile else columns + piece
        memory = self.body.k.local(dtype, stages * block * pitch)
        return Stager(self.body, value, block, columns, piece, source, memory, place)

    def bias(self, query: Dim, key: Dim) -> Value:
        assert self.op.bias is not None
        index, shape = self.index(self.op.bias, query, key), nn.info(self.op.bias).shape
        with self.body.k.masked(*map(below, index[-2:], shape[-2:])):
            return self.body.read(self.op.bias, index)

    def score(self, product: Value, query: Dim, key: Dim) -> Value:
        if self.op.bias is None:
            return product * self.op.scale.data
        return product.fma(self.op.scale.data, self.bias(query, key))

    def finish(self, query: Dim, column: Dim, weighted: Value, total: Value) -> None:
        result = weighted * approximations.divide(1, total)
        result = (total > 0).select(result, 0) if self.op.guarded else result
        result = self.body.k.holds(self.keys - 1).select(result, 0)
        with self.body.k.masked(below(query, self.queries), below(column, self.op.info.shape[-1])):
            self.body.finish((*self.head, query, column), result)


def rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def finite(peak: Value) -> Value:
    """While all scores are -inf, their weights must come out as zeros and not as NaN."""
    return peak.eq(-math.inf).select(0, peak)


def has_fixed_heads(op: object, most: int, multiple: int) -> bool:
    if not isinstance(op, nn.AttentionOp) or op.info.dtype.compute is not dtypes.f32:
        return False
    sizes = (nn.info(op.key).shape[-1], op.info.shape[-1])
    return all(isinstance(n, int) and 0 < n <= most and n % multiple == 0 for n in sizes)
