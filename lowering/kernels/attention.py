"""Attention in one kernel, with no score matrix in memory.

A tile is a block of queries of one head. It passes over the keys a block at a time, and keeps for
each query the greatest score so far, the sum of the weights, and the weighted values, rescaling the
last two whenever the first grows.
"""

from __future__ import annotations

import math
from abc import ABC

from xdsl.ir import SSAValue

from ...dialects import nn, ocl
from ...dialects.layout import Layout
from ...dialects.nn.base import broadcast_index
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from . import approximations
from .body import Body
from .builder import Pointer, Value, below
from .contraction_cpu import register_tile
from .generator import GPU_LANES, Generator, Job, widest_vector
from .primitives import load_matrix, mma
from .product import tensor_core_type
from .staging import Stager


class _Attention(Generator, ABC):
    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return [Layout.plain(group.output.rank)]

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        return [Layout.plain(result.rank)] * len(group.prologues)

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return group.output.rank - 1


class _Heads:
    """The sizes of an attention, and the head and first query of this tile."""

    def __init__(self, job: Job, lanes: int, block: int) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.AttentionOp)
        self.op, (*heads, self.queries, width) = op, op.info.shape
        self.keys, depth = nn.info(op.key).shape[-2:]
        self.depth, self.width = expr.upper(depth), expr.upper(width)
        counts = (*heads, expr.ceil_div(self.queries, block))
        self.body: Body = job.kernel(lanes, expr.product(counts))
        *self.head, position = expr.delinearise(self.body.k.tile, counts)
        self.first_query = position * block

    def index(self, value: SSAValue, row: Dim, column: Dim) -> Dims:
        return broadcast_index((*self.head, row, column), nn.info(value).shape)

    def score(self, product: Value, query: Dim, key: Dim) -> Value:
        """Under masks for ``query`` and ``key``."""
        if self.op.bias is None:
            return product * self.op.scale.data
        bias = self.body.read(self.op.bias, self.index(self.op.bias, query, key))
        return product.fma(self.op.scale.data, bias)

    def finish(self, query: Dim, column: Dim, weighted: Value, total: Value) -> None:
        result = weighted * (1 / total)
        result = (total > 0).select(result, 0) if self.op.guarded else result
        with self.body.k.masked(below(query, self.queries), below(column, self.width)):
            self.body.finish((*self.head, query, column), result)


def _finite(peak: Value) -> Value:
    """While all scores are -inf, their weights must come out as zeros and not as NaN."""
    return peak.eq(-math.inf).select(0, peak)


def _has_fixed_heads(op: object, most: int, multiple: int) -> bool:
    if not isinstance(op, nn.AttentionOp) or op.info.dtype.compute is not dtypes.f32:
        return False
    sizes = (nn.info(op.key).shape[-1], op.info.shape[-1])
    return all(isinstance(n, int) and 0 < n <= most and n % multiple == 0 for n in sizes)


class VectorAttention(_Attention):
    """Vector lanes are queries, so the softmax needs no sums across lanes."""

    name = "vector-attention"
    _KEYS = 240

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return not target.is_gpu and _has_fixed_heads(group.anchor, 256, 1)

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        return None, 1

    def generate(self, job: Job) -> None:
        assert job.group.anchor is not None
        queries = expr.upper(job.group.anchor.info.shape[-2])
        lanes = widest_vector(queries, min(job.target.lanes, 16))
        vectors = 2 if queries > lanes else 1
        rows, block = (6 if job.target.registers < 32 else 12), lanes * vectors
        heads = _Heads(job, 1, block)
        body, k, op, f32 = heads.body, heads.body.k, heads.op, dtypes.f32
        shape, vector = (rows, vectors, lanes), k.vector(lanes)

        transposed = k.private(f32, heads.depth * block)
        with k.loop(block) as query, k.loop(heads.depth) as d:
            existing = k.at_most(heads.first_query + query, heads.queries - 1)
            transposed[d * block + query] = body.read(op.query, heads.index(op.query, existing, d))
        scores = k.private(f32, self._KEYS * vectors, lanes)
        strips = math.ceil(heads.width / rows)
        weighted = k.private(f32, strips * rows * block)
        with k.loop(strips * rows * vectors) as position:
            weighted[position * lanes + vector] = 0
        peaks, rescale = k.filled(-math.inf, f32, vectors, lanes), k.private(f32, vectors, lanes)
        totals = k.private(f32, block)
        with k.loop(vectors) as v:
            totals[v * lanes + vector] = 0

        with k.loop(expr.ceil_div(heads.keys, self._KEYS)) as turn:
            first = turn * self._KEYS
            count = expr.minimum(heads.keys - first, self._KEYS)
            with k.loop(expr.ceil_div(count, rows)) as strip:

                def key_element(row: int, depth: Dims) -> Value:
                    key = k.at_most(first + strip * rows + row, heads.keys - 1)
                    return body.read(op.key, heads.index(op.key, key, depth[0]))

                def query_vector(depth: Dims, v: int) -> Value:
                    return transposed[depth[0] * block + v * lanes + vector]

                sums = register_tile(k, f32, shape, (heads.depth,), key_element, query_vector)
                with k.unrolled(rows * vectors) as position:
                    scores[strip * rows * vectors + position] = sums[position]
            with k.loop(vectors) as v:
                before = peaks[v]
                peak = k.private(f32, 1, lanes)
                peak[0] = before
                with k.loop(count) as key:
                    query = heads.first_query + v * lanes + vector
                    per_query = op.bias is not None and nn.info(op.bias).shape[-2] != 1
                    with k.masked(below(query, heads.queries) if per_query else 0):
                        score = heads.score(scores[key * vectors + v], query, first + key)
                    scores[key * vectors + v] = score
                    peak[0] = k.apply("larger", score, peak[0])
                peaks[v] = peak[0]
                shift = _finite(peak[0])
                rescale[v] = approximations.exp(before - shift)
                total = k.private(f32, 1, lanes)
                total[0] = totals[v * lanes + vector] * rescale[v]
                with k.loop(count) as key:
                    weight = approximations.exp(scores[key * vectors + v] - shift)
                    scores[key * vectors + v] = weight
                    total[0] = total[0] + weight
                totals[v * lanes + vector] = total[0]
            with k.loop(strips) as strip:

                def value_element(row: int, key: Dims) -> Value:
                    column = k.at_most(strip * rows + row, heads.width - 1)
                    return body.read(op.values, heads.index(op.values, first + key[0], column))

                def weight_vector(key: Dims, v: int) -> Value:
                    return scores[key[0] * vectors + v]

                sums = register_tile(k, f32, shape, (count,), value_element, weight_vector)
                with k.unrolled(rows * vectors) as position:
                    at = (strip * rows * vectors + position) * lanes + vector
                    weighted[at] = weighted[at].fma(rescale[position % vectors], sums[position])

        width = widest_vector(heads.width, 8, dividing=True)
        with k.loop(block) as query, k.loop(heads.width // width) as piece:
            column = piece * width + k.vector(width)
            heads.finish(
                heads.first_query + query, column, weighted[column * block + query], totals[query]
            )


class MatrixAttention(_Attention):
    """``mma.sync``: each warp takes 16 queries, and its scores never leave its registers."""

    name = "mma-attention"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return (
            _has_fixed_heads(group.anchor, 128, 16) and tensor_core_type(group, target) is not None
        )

    def precision(self, group: nn.Group, target: Target) -> str:
        return str(tensor_core_type(group, target))

    def generate(self, job: Job) -> None:
        dtype, block, f32 = tensor_core_type(job.group, job.target), 64, dtypes.f32
        assert dtype is not None
        heads = _Heads(job, GPU_LANES, block)
        body, k, op = heads.body, heads.body.k, heads.op
        warp, lane = k.lane // 32, k.lane % 32
        turns = expr.ceil_div(heads.keys, block)

        def staged(value: SSAValue, first: Dim, stages: int) -> Stager:
            *_, rows, extent = nn.info(value).shape
            columns = expr.upper(extent)

            def source(turn: Dim, row: Dim, column: Dim) -> tuple[Dims, list[Dim]]:
                position = first + turn * block + row
                return (*heads.index(value, 0, 0)[:-2], position, column), [below(position, rows)]

            def place(turn: Dim, row: Dim, column: Dim) -> Dim:
                # A spare piece in each row spreads the rows over the banks.
                return (turn % stages * block + row) * (columns + 8) + column

            memory = k.local(dtype, stages * block * (columns + 8))
            return Stager(body, value, block, columns, 8, source, memory, place)

        queries = staged(op.query, heads.first_query, 1)
        keys, values = staged(op.key, 0, 2), staged(op.values, 0, 2)

        def fetch(turn: Dim, *stagers: Stager) -> None:
            with k.when(below(turn, turns)):
                for stager in stagers:
                    stager.start(turn)
                    stager.deposit(turn)
            k.emit(ocl.CopyCommitOp)

        def across_row(function: str, x: Value) -> Value:
            for bit in (1, 2):
                x = k.apply(
                    function, x, k.pure(ocl.ShuffleOp, [x.ssa], f32, 1, share=False, xor=bit)
                )
            return x

        def pair(sums: Pointer, fragment: Dim, lower: Dim) -> Value:
            return k.pack([sums[fragment * 4 + lower * 2 + i] for i in range(2)])

        fetch(0, queries, keys, values)
        weighted = k.filled(0, f32, heads.width // 2)
        peaks, totals = k.filled(-math.inf, f32, 2), k.filled(0, f32, 2)
        with k.loop(turns, unroll=1) as turn:
            k.emit(ocl.CopyWaitOp, pending=0)
            with k.when(-turn):
                queries.settle(0)
            keys.settle(turn)
            values.settle(turn)
            k.barrier()
            fetch(turn + 1, keys, values)
            scores = k.filled(0, f32, block // 2)
            with k.unrolled(heads.depth // 16) as part:
                at = queries.place(0, warp * 16 + lane % 16, part * 16 + lane // 16 * 8)
                left = load_matrix(queries.memory, at)
                with k.unrolled(block // 16) as j:
                    at = keys.place(
                        turn, j * 16 + lane // 16 * 8 + lane % 8, part * 16 + lane // 8 % 2 * 8
                    )
                    for half, right in enumerate(load_matrix(keys.memory, at).halves()):
                        mma(scores, (j * 2 + half) * 4, left, right)
            with k.unrolled(2) as lower:
                query = heads.first_query + warp * 16 + lower * 8 + lane // 4
                before = peaks[lower]
                with k.unrolled(block // 8) as j:
                    key = turn * block + j * 8 + lane % 4 * 2 + k.vector(2)
                    with k.masked(below(query, heads.queries), below(key, heads.keys)):
                        score = heads.score(pair(scores, j, lower), query, key)
                    score = k.holds(below(key, heads.keys)).select(score, -math.inf)
                    for i in range(2):
                        scores[j * 4 + lower * 2 + i] = score[i]
                        peaks[lower] = k.apply("larger", peaks[lower], score[i])
                peaks[lower] = across_row("larger", peaks[lower])
                shift = _finite(peaks[lower])
                rescale = ((before - shift) * approximations.LOG2_E).apply("exp2")
                totals[lower] = totals[lower] * rescale
                with k.unrolled(block // 4) as j:
                    at = j // 2 * 4 + lower * 2 + j % 2
                    scores[at] = ((scores[at] - shift) * approximations.LOG2_E).apply("exp2")
                    totals[lower] = totals[lower] + scores[at]
                with k.unrolled(heads.width // 4) as j:
                    at = j // 2 * 4 + lower * 2 + j % 2
                    weighted[at] = weighted[at] * rescale
            with k.unrolled(block // 16) as part:
                left = k.pack([scores[part * 8 + i] for i in range(8)]).to(dtype)
                with k.unrolled(heads.width // 16) as j:
                    at = values.place(turn, part * 16 + lane % 16, j * 16 + lane // 16 * 8)
                    for half, right in enumerate(load_matrix(values.memory, at, True).halves()):
                        mma(weighted, (j * 2 + half) * 4, left, right)
        with k.unrolled(2) as lower:
            query = heads.first_query + warp * 16 + lower * 8 + lane // 4
            total = across_row("add", totals[lower])
            with k.unrolled(heads.width // 8) as j:
                heads.finish(
                    query, j * 8 + lane % 4 * 2 + k.vector(2), pair(weighted, j, lower), total
                )
