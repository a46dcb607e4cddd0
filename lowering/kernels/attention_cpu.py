"""Attention on CPU vectors."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import approximations
from .attention import Attention, Heads, finite, has_fixed_heads
from .generator import Job, widest_vector
from .multipliers import plain_multiplier, register_tile
from .values import Value, below

_FLOATS = plain_multiplier(dtypes.f32)
_KEYS = 240
"""Of one turn."""


class VectorAttention(Attention):
    name = "vector-attention"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return not target.is_gpu and has_fixed_heads(group.anchor, 256, 1)

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        return None, 1

    def generate(self, job: Job) -> None:
        _, queries, _, depth, width = self.sizes(job.group)
        lanes = widest_vector(math.gcd(depth, width), min(job.target.lanes, 16), dividing=True)
        if 2 * queries <= lanes:
            self._by_query(Heads(job, 1, 1), lanes)
        else:
            self._by_block(job, queries)

    def _by_query(self, heads: Heads, lanes: int) -> None:
        """Too few queries for a vector, as in decoding, so that vectors run along the heads."""
        body, k, op, f32 = heads.body, heads.body.k, heads.op, dtypes.f32
        vector, query = k.vector(lanes), heads.first_query
        own, scores = k.private(f32, heads.depth // lanes, lanes), k.private(f32, _KEYS)
        with k.unrolled(heads.depth // lanes) as part:
            own[part] = body.read(op.query, heads.index(op.query, query, part * lanes + vector))
        weighted, totals = k.filled(0, f32, heads.width // lanes, lanes), k.filled(0, f32, 1, lanes)
        peak = k.filled(-math.inf, f32)
        with k.loop(expr.ceil_div(heads.keys, _KEYS), unroll=1) as turn:
            first, before = turn * _KEYS, peak[0]
            count = expr.minimum(heads.keys - first, _KEYS)
            with k.loop(count, unroll=1) as key:
                sums = k.filled(0, f32, 1, lanes)
                with k.unrolled(heads.depth // lanes) as part:
                    index = heads.index(op.key, first + key, part * lanes + vector)
                    sums[0] = own[part].fma(body.read(op.key, index), sums[0])
                scores[key] = score = heads.score(sums[0].folded("add"), query, first + key)
                peak[0] = k.apply("larger", score, peak[0])
            shift = finite(peak[0])
            rescale = approximations.exp(before - shift, bounded=True)
            totals[0] = totals[0] * rescale
            with k.loop(expr.ceil_div(count, lanes), unroll=1) as piece:
                at = piece * lanes + vector
                powers = approximations.exp(scores[at] - shift, bounded=True)
                scores[at] = weights = k.holds(below(at, count)).select(powers, 0)
                totals[0] = totals[0] + weights
            with k.unrolled(heads.width // lanes) as part:
                weighted[part] = weighted[part] * rescale
            with k.loop(count, unroll=1) as key, k.unrolled(heads.width // lanes) as part:
                index = heads.index(op.values, first + key, part * lanes + vector)
                weighted[part] = body.read(op.values, index).fma(scores[key], weighted[part])
        with k.unrolled(heads.width // lanes) as part:
            heads.finish(query, part * lanes + vector, weighted[part], totals[0].folded("add"))

    def _by_block(self, job: Job, queries: int) -> None:
        """Vector lanes are queries, so the softmax needs no sums across lanes."""
        lanes = widest_vector(queries, min(job.target.lanes, 16))
        vectors = 2 if queries > lanes else 1
        rows, block = (6 if job.target.registers < 32 else 12), lanes * vectors
        heads = Heads(job, 1, block)
        body, k, op, f32 = heads.body, heads.body.k, heads.op, dtypes.f32
        shape, vector = (rows, vectors, lanes), k.vector(lanes)

        transposed = k.private(f32, heads.depth * block)
        with k.loop(block) as query, k.loop(heads.depth) as d:
            existing = k.at_most(heads.first_query + query, heads.queries - 1)
            transposed[d * block + query] = body.read(op.query, heads.index(op.query, existing, d))
        scores = k.private(f32, _KEYS * vectors, lanes)
        strips = math.ceil(heads.width / rows)
        weighted = k.private(f32, strips * rows * block)
        with k.loop(strips * rows * vectors) as position:
            weighted[position * lanes + vector] = 0
        peaks, rescale = k.filled(-math.inf, f32, vectors, lanes), k.private(f32, vectors, lanes)
        totals = k.private(f32, block)
        with k.loop(vectors) as v:
            totals[v * lanes + vector] = 0

        with k.loop(expr.ceil_div(heads.keys, _KEYS)) as turn:
            first = turn * _KEYS
            count = expr.minimum(heads.keys - first, _KEYS)
            keys = _elements(heads, op.key, heads.depth, first, count)
            with k.loop(expr.ceil_div(count, rows)) as strip:

                def key_element(row: int, depth: Dims) -> Value:
                    return keys(k.at_most(first + strip * rows + row, heads.keys - 1), depth[0])

                def query_vector(depth: Dims, v: int) -> Value:
                    return transposed[depth[0] * block + v * lanes + vector]

                sums = register_tile(k, _FLOATS, shape, (heads.depth,), key_element, query_vector)
                with k.unrolled(rows * vectors) as position:
                    scores[strip * rows * vectors + position] = sums[position]
            with k.loop(vectors) as v:
                before = peaks[v]
                peak = k.private(f32, 1, lanes)
                peak[0] = before
                with k.loop(count) as key:
                    query = heads.first_query + v * lanes + vector
                    score = heads.score(scores[key * vectors + v], query, first + key)
                    scores[key * vectors + v] = score
                    peak[0] = k.apply("larger", score, peak[0])
                peaks[v] = peak[0]
                shift = finite(peak[0])
                rescale[v] = approximations.exp(before - shift, bounded=True)
                total = k.private(f32, 1, lanes)
                total[0] = totals[v * lanes + vector] * rescale[v]
                with k.loop(count) as key:
                    weight = approximations.exp(scores[key * vectors + v] - shift, bounded=True)
                    scores[key * vectors + v] = weight
                    total[0] = total[0] + weight
                totals[v * lanes + vector] = total[0]
            values = _elements(heads, op.values, heads.width, first, count)
            with k.loop(strips) as strip:

                def value_element(row: int, key: Dims) -> Value:
                    return values(first + key[0], k.at_most(strip * rows + row, heads.width - 1))

                def weight_vector(key: Dims, v: int) -> Value:
                    return scores[key[0] * vectors + v]

                sums = register_tile(k, _FLOATS, shape, (count,), value_element, weight_vector)
                with k.unrolled(rows * vectors) as position:
                    at = (strip * rows * vectors + position) * lanes + vector
                    weighted[at] = weighted[at].fma(rescale[position % vectors], sums[position])

        width = widest_vector(heads.width, 8, dividing=True)
        with k.loop(block) as query, k.loop(heads.width // width) as piece:
            column = piece * width + k.vector(width)
            heads.finish(
                heads.first_query + query, column, weighted[column * block + query], totals[query]
            )


def _elements(
    heads: Heads, operand: SSAValue, columns: int, first: Dim, count: Dim
) -> Callable[[Dim, Dim], Value]:
    """Reads a turn's keys or values by key and column. Those of 16 bits are widened beforehand,
    as vectors."""
    body, k = heads.body, heads.body.k

    def read(key: Dim, column: Dim) -> Value:
        return body.read(operand, heads.index(operand, key, column))

    if nn.info(operand).dtype is dtypes.f32:
        return read
    copy, width = k.private(dtypes.f32, _KEYS * columns), widest_vector(columns, 8, dividing=True)
    with k.loop(count, unroll=1) as key, k.loop(columns // width) as piece:
        column = piece * width + k.vector(width)
        copy[key * columns + column] = read(first + key, column)
    return lambda key, column: copy[(key - first) * columns + column]
