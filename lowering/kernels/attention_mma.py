"""Attention on tensor cores."""

from __future__ import annotations

import math
from functools import reduce
from operator import add, mul

from xdsl.ir import SSAValue

from ...dialects import nn, ocl
from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import f32
from ...runtime.expr import Dim
from ...runtime.target import Target
from . import approximations
from .attention import Attention, Heads, finite, has_fixed_heads, rounded_up
from .generator import GPU_LANES, Choice, Job
from .pointers import Pointer
from .primitives import load_matrix, mma
from .product import tensor_core_type
from .staging import Stager
from .values import Value, below


class MatrixAttention(Attention):
    """``mma.sync``: each warp takes 16 queries, and its scores never leave its registers.

    Where there are too few queries to fill the device, warps also share out the keys, in slices.
    """

    name = "mma-attention"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return has_fixed_heads(group.anchor, 256, 1) and tensor_core_type(group, target) is not None

    def precision(self, group: nn.Group, target: Target) -> str:
        return str(tensor_core_type(group, target))

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        heads, queries, keys, *sizes = self.sizes(group)
        depth, width = (rounded_up(n, 16) for n in sizes)

        def cost(option: tuple[int, int, int]) -> float:
            warps, slices, span = option
            turns, tiles = (
                math.ceil(keys / (span * slices)),
                heads * math.ceil(queries / (16 * warps)),
            )
            staged = (
                16 * warps * (depth + 8) + min(turns, 2) * span * slices * (depth + width + 16)
            ) * 2
            merged = 32 * warps * slices * (2 * width + 16) * (slices > 1)
            if max(staged, merged) > target.local_bytes or span > max(176 - width, 32):
                return math.inf
            chained = tiles <= target.units and warps * slices * 32 == GPU_LANES
            rounds = math.ceil(tiles / target.units) * max(warps * slices, 6)
            return rounds * (turns * (span + 24) + 16 * slices) * (1 if chained else 1.5)

        shares = [(warps, 1) for warps in range(4, 9)] + [(4, 2), (2, 4), (1, 8)]
        options = [(*share, span) for share in shares for span in range(16, 129, 16)]
        ranked = sorted((o for o in options if cost(o) < math.inf), key=cost) or options[:1]
        return [Choice(self.name, dict(zip(("warps", "slices", "keys"), o))) for o in ranked]

    def generate(self, job: Job) -> None:
        MatrixKernel(job).build()


class MatrixKernel:
    """A lane holds two rows of each fragment, ``lower`` 0 and 1, and two columns of every eight."""

    def __init__(self, job: Job) -> None:
        dtype = tensor_core_type(job.group, job.target)
        assert dtype is not None
        self._dtype = dtype
        warps, self._slices, self._span = map(job.setting, ("warps", "slices", "keys"))
        if self._span % 16 or self._span > 128 or warps * self._slices > 16:
            raise Error("a schedule of attention needs keys in 16s up to 128, and at most 16 warps")
        self._heads = heads = Heads(job, 32 * warps * self._slices, 16 * warps, multiple=16)
        self._k = k = heads.body.k
        self._warp, self._slice, self._lane = (
            k.lane // 32 % warps,
            k.lane // 32 // warps,
            k.lane % 32,
        )
        self._block = self._span * self._slices
        self._turns = expr.ceil_div(heads.keys, self._block)
        self._stages = stages = min(max(expr.upper(self._turns), 1), 2)
        self._queries = self._staged(heads.op.query, 16 * warps, heads.first_query, 1)
        self._keys = self._staged(heads.op.key, self._block, 0, stages)
        self._values = self._staged(heads.op.values, self._block, 0, stages)
        # Without a bias, scaling keeps the order of the scores, and can wait for the exponent.
        self._scales_late = heads.op.bias is None and heads.op.scale.data > 0
        self._factor = approximations.LOG2_E * (heads.op.scale.data if self._scales_late else 1)
        self._weighted = k.filled(0, f32, heads.width // 2)
        self._peaks, self._totals = k.filled(-math.inf, f32, 2), k.filled(0, f32, 2)

    def build(self) -> None:
        k, heads = self._k, self._heads
        self._fetch(0, self._queries, self._keys, self._values)
        with k.loop(self._turns, unroll=1) as turn:
            k.emit(ocl.CopyWaitOp, pending=0)
            with k.when(-turn):
                self._queries.settle(0)
            self._keys.settle(turn)
            self._values.settle(turn)
            scores = self._scores(turn)
            with k.unrolled(2) as lower:
                self._weigh(turn, scores, lower)
            self._add_values(turn, scores)
        with k.unrolled(2) as lower:
            self._totals[lower] = self._across_row("add", self._totals[lower])
        if self._slices > 1:
            return self._finish_slices()
        with k.unrolled(2) as lower, k.unrolled(heads.width // 8) as j:
            self._finish(lower, j, self._pair(self._weighted, j, lower), self._totals[lower])

    def _staged(self, value: SSAValue, rows: int, first: Dim, stages: int) -> Stager:
        return self._heads.staged(value, self._dtype, rows, first, stages)

    def _fetch(self, turn: Dim, *stagers: Stager) -> None:
        with self._k.when(below(turn, self._turns)):
            for stager in stagers:
                stager.start(turn)
            for stager in stagers:
                stager.deposit(turn)
        self._k.emit(ocl.CopyCommitOp)

    def _across_row(self, function: str, x: Value) -> Value:
        k = self._k
        for bit in (1, 2):
            x = k.apply(function, x, k.pure(ocl.ShuffleOp, [x.ssa], f32, 1, share=False, xor=bit))
        return x

    def _pair(self, sums: Pointer, fragment: Dim, lower: Dim) -> Value:
        return self._k.pack([sums[fragment * 4 + lower * 2 + i] for i in range(2)])

    def _query(self, lower: Dim) -> Dim:
        return self._heads.first_query + self._warp * 16 + lower * 8 + self._lane // 4

    def _first_key(self, turn: Dim) -> Dim:
        return turn * self._block + self._slice * self._span + self._lane % 4 * 2

    def _scaled(self, product: Value, turn: Dim, fragment: Dim, lower: Dim) -> Value:
        keys = self._first_key(turn) + fragment * 8 + self._k.vector(2)
        return self._heads.score(product, self._query(lower), keys)

    def _scores(self, turn: Dim) -> Pointer:
        """Once this lane's copies have arrived. Also starts those of the next turn."""
        k, lane, queries, keys = self._k, self._lane, self._queries, self._keys
        k.barrier()
        self._fetch(turn + 1, keys, self._values)
        scores = k.filled(0, f32, self._span // 2)
        with k.unrolled(self._heads.depth // 16) as part:
            at = queries.place(0, self._warp * 16 + lane % 16, part * 16 + lane // 16 * 8)
            left = load_matrix(queries.memory, at)
            with k.unrolled(self._span // 16) as j:
                row = self._slice * self._span + j * 16 + lane // 16 * 8 + lane % 8
                pair = load_matrix(
                    keys.memory, keys.place(turn, row, part * 16 + lane // 8 % 2 * 8)
                )
                for half, right in enumerate(pair.halves()):
                    mma(scores, (j * 2 + half) * 4, left, right)
        return scores

    def _weigh(self, turn: Dim, scores: Pointer, lower: Dim) -> None:
        """Turn one row's scores into weights, and bring its sums so far to the same scale."""
        k, heads, peaks, totals = self._k, self._heads, self._peaks, self._totals
        first, before = self._first_key(turn), peaks[lower]
        late, factor = self._scales_late, self._factor
        with k.unrolled(self._span // 8 * (not late)) as j:
            score = self._scaled(self._pair(scores, j, lower), turn, j, lower)
            for i in range(2):
                scores[j * 4 + lower * 2 + i] = score[i]
        with k.unless(heads.keys - (turn + 1) * self._block), k.unrolled(self._span // 4) as j:
            at, exists = (
                j // 2 * 4 + lower * 2 + j % 2,
                below(first + j // 2 * 8 + j % 2, heads.keys),
            )
            scores[at] = k.holds(exists).select(scores[at], -math.inf)
        with k.unrolled(self._span // 4) as j:
            peaks[lower] = k.apply("larger", peaks[lower], scores[j // 2 * 4 + lower * 2 + j % 2])
        peaks[lower] = self._across_row("larger", peaks[lower])
        shift = finite(peaks[lower])
        rescale = ((before - shift) * factor).apply("exp2")
        totals[lower] = totals[lower] * rescale
        with k.unrolled(self._span // 4) as j:
            at = j // 2 * 4 + lower * 2 + j % 2
            scores[at] = ((scores[at] - shift) * factor).apply("exp2")
            totals[lower] = totals[lower] + scores[at]
        with k.unrolled(heads.width // 4 * (self._turns != 1)) as j:
            at = j // 2 * 4 + lower * 2 + j % 2
            self._weighted[at] = self._weighted[at] * rescale

    def _add_values(self, turn: Dim, weights: Pointer) -> None:
        k, lane, values = self._k, self._lane, self._values
        with k.unrolled(self._span // 16) as part:
            left = k.pack([weights[part * 8 + i] for i in range(8)]).to(self._dtype)
            row = self._slice * self._span + part * 16 + lane % 16
            with k.unrolled(self._heads.width // 16) as j:
                pair = load_matrix(
                    values.memory, values.place(turn, row, j * 16 + lane // 16 * 8), True
                )
                for half, right in enumerate(pair.halves()):
                    mma(self._weighted, (j * 2 + half) * 4, left, right)

    def _finish(self, lower: Dim, fragment: Dim, weighted: Value, total: Value) -> None:
        column = fragment * 8 + self._lane % 4 * 2 + self._k.vector(2)
        self._heads.finish(self._query(lower), column, weighted, total)

    def _finish_slices(self) -> None:
        """Each slice merges and finishes its share of the columns."""
        k, slices, fragments = self._k, self._slices, self._heads.width // 8
        lanes = k.lanes // slices
        k.barrier()
        k.reuse_local()
        statistics, shared = k.local(f32, 2 * k.lanes, 2), k.local(f32, fragments * 2 * k.lanes, 2)
        with k.unrolled(2) as lower:
            statistics[lower * k.lanes + k.lane] = k.pack([self._peaks[lower], self._totals[lower]])
            with k.unrolled(fragments) as j:
                shared[(j * 2 + lower) * k.lanes + k.lane] = self._pair(self._weighted, j, lower)
        k.barrier()
        with k.unrolled(2) as lower:
            peers = [k.lane % lanes + other * lanes for other in range(slices)]
            parts = [statistics[lower * k.lanes + peer] for peer in peers]
            peak = finite(reduce(lambda a, b: k.apply("larger", a, b), (part[0] for part in parts)))
            factors = [((part[0] - peak) * self._factor).apply("exp2") for part in parts]
            total = reduce(add, (part[1] * factor for part, factor in zip(parts, factors)))
            with k.unrolled(math.ceil(fragments / slices)) as turn:
                j = turn * slices + self._slice
                with k.when(below(j, fragments)):
                    pieces = (shared[(j * 2 + lower) * k.lanes + peer] for peer in peers)
                    self._finish(lower, j, reduce(add, map(mul, pieces, factors)), total)
