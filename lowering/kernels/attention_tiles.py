"""Attention in f32 on any GPU, as two products in register tiles.

Eight lanes share a few queries. Each takes every eighth key for the scores, and runs of four
columns for the values. The weights pass from the first product to the second through local memory.
The values arrive during the first product, and the next keys during the second.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce

from ...dialects import nn, ocl
from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import f32
from ...runtime.expr import Dim
from ...runtime.target import Target
from . import approximations
from .attention import Attention, Heads, finite, has_fixed_heads
from .generator import GPU_LANES, Choice, Job
from .pointers import Pointer
from .product import tensor_core_type
from .staging import Stager
from .values import Value, below

_ACROSS = 8
_SETTINGS = {"lanes": (128, GPU_LANES), "rows": (1, 2, 4, 8), "keys": (16, 32, 64)}
"""``rows`` are the queries of a lane, and ``keys`` those of a turn."""


class TiledAttention(Attention):
    name = "tiled-attention"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        on_tensor_cores = tensor_core_type(group, target)
        return target.is_gpu and has_fixed_heads(group.anchor, 128, 4) and not on_tensor_cores

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        heads, queries, keys, depth, width = self.sizes(group)
        columns = math.ceil(width / (4 * _ACROSS)) * 4

        def cost(option: tuple[int, ...]) -> float:
            lanes, rows, span = option
            block, own = lanes // _ACROSS * rows, span // _ACROSS
            staged = 4 * (block * (depth + span + 8 + _ACROSS) + span * (depth + width + 8))
            registers = rows * (own + columns + 8) + 40
            if staged > target.local_bytes or registers > 2 * target.registers:
                return math.inf
            each = math.ceil(heads * math.ceil(queries / block) / target.units)
            fitting = min(target.local_bytes * 1.12 // staged, (1 << 16) // (registers * lanes))
            warps = max(min(each, fitting), 1) * lanes / 32
            loads = depth * (rows + own) + span * (rows + columns)
            turn = rows * (own * (depth + 16) + span * columns + 30) + loads + 250
            chained = each == 1 and lanes == GPU_LANES
            time = each * lanes / 128 * math.ceil(keys / span) * turn * (1 + 1.5 / warps)
            return time + 4000 * (not chained)

        options = list(itertools.product(*_SETTINGS.values()))
        ranked = sorted((o for o in options if cost(o) < math.inf), key=cost) or options[:1]
        return [Choice(self.name, dict(zip(_SETTINGS, option))) for option in ranked]

    def generate(self, job: Job) -> None:
        _Kernel(job).build()


class _Kernel:
    def __init__(self, job: Job) -> None:
        if any(job.setting(name) not in allowed for name, allowed in _SETTINGS.items()):
            raise Error(f"a schedule of attention needs settings among {_SETTINGS}")
        lanes, self._rows, self._span = map(job.setting, _SETTINGS)
        self._downs, self._own = lanes // _ACROSS, self._span // _ACROSS
        block = self._downs * self._rows
        self._heads = heads = Heads(job, lanes, block)
        self._k = k = heads.body.k
        self._across, self._runs = k.lane % _ACROSS, math.ceil(heads.width / (4 * _ACROSS))
        self._turns = expr.ceil_div(heads.keys, self._span)
        self._queries = heads.staged(heads.op.query, f32, block, heads.first_query)
        self._keys = heads.staged(heads.op.key, f32, self._span)
        self._values = heads.staged(heads.op.values, f32, self._span)
        self._weights = k.local(f32, block * (self._span + 4))
        self._shared = k.local(f32, block * _ACROSS)
        self._weighted = k.filled(0, f32, self._rows * self._runs * 4)
        self._peaks = k.filled(-math.inf, f32, self._rows)
        self._totals = k.filled(0, f32, self._rows)

    def build(self) -> None:
        k, queries, keys, values = self._k, self._queries, self._keys, self._values
        for stager in (queries, keys):
            self._during(0, stager, lambda: None)
        with k.loop(self._turns, unroll=1) as turn:
            k.emit(ocl.CopyWaitOp, pending=0)
            with k.when(-turn):
                queries.settle(0)
            keys.settle(turn)
            k.barrier()
            scores = k.filled(0, f32, self._rows * self._own)
            self._during(turn, values, partial(self._score, turn, scores))
            k.barrier()
            self._during(turn + 1, keys, partial(self._add_values, turn, scores))
        with k.unrolled(self._rows) as i:
            self._shared[self._row(i) * _ACROSS + self._across] = self._totals[i]
        k.barrier()
        with k.unrolled(self._rows) as i:
            total, query = self._of_all("add", i), self._heads.first_query + self._row(i)
            with k.unrolled(self._runs) as run:
                sums = k.pack([self._weighted[(i * self._runs + run) * 4 + c] for c in range(4)])
                self._heads.finish(query, self._column(run) + k.vector(4), sums, total)

    def _during(self, turn: Dim, stager: Stager, work: Callable[[], None]) -> None:
        """Fetches a turn's tile while doing other work."""
        k = self._k
        with k.when(below(turn, self._turns)):
            stager.start(turn)
        k.emit(ocl.CopyCommitOp)
        work()
        with k.when(below(turn, self._turns)):
            stager.deposit(turn)

    def _row(self, i: Dim) -> Dim:
        return i * self._downs + self._k.lane // _ACROSS

    def _column(self, run: Dim) -> Dim:
        return (run * _ACROSS + self._across) * 4

    def _of_all(self, function: str, i: Dim) -> Value:
        """Folds what the lanes of a row have shared."""
        k, first = self._k, self._row(i) * _ACROSS
        quads = k.apply(function, *(self._shared[first + n + k.vector(4)] for n in (0, 4)))
        return reduce(partial(k.apply, function), (quads[lane] for lane in range(4)))

    def _four_of_each_row(self, address: Callable[[Dim], Dim], memory: Pointer) -> Pointer:
        k = self._k
        quads = k.private(f32, self._rows, 4)
        with k.unrolled(self._rows) as i:
            quads[i] = memory[address(self._row(i)) + k.vector(4)]
        return quads

    def _score(self, turn: Dim, scores: Pointer) -> None:
        k, heads, queries, keys, own = self._k, self._heads, self._queries, self._keys, self._own
        with k.loop(heads.depth // 4, unroll=4) as part:
            left = self._four_of_each_row(lambda r: queries.place(0, r, part * 4), queries.memory)
            with k.unrolled(own) as j:
                at = keys.place(0, j * _ACROSS + self._across, part * 4 + k.vector(4))
                right = keys.memory[at]
                for depth in range(4):
                    with k.unrolled(self._rows) as i:
                        scores[i * own + j] = left[i][depth].fma(right[depth], scores[i * own + j])
        with k.unrolled(self._rows) as i:
            peak = k.private(f32)
            peak[0] = self._peaks[i]
            with k.unrolled(own) as j:
                key = turn * self._span + j * _ACROSS + self._across
                score = heads.score(scores[i * own + j], heads.first_query + self._row(i), key)
                scores[i * own + j] = k.holds(below(key, heads.keys)).select(score, -math.inf)
                peak[0] = k.apply("larger", scores[i * own + j], peak[0])
            self._shared[self._row(i) * _ACROSS + self._across] = peak[0]

    def _weigh(self, scores: Pointer, i: Dim) -> None:
        """Turn one row's scores into weights, and bring its sums so far to the same scale."""
        k, before, totals = self._k, self._peaks[i], self._totals
        self._peaks[i] = peak = self._of_all("larger", i)
        rescale = approximations.exp(before - finite(peak))
        totals[i] = totals[i] * rescale
        with k.unrolled(self._own) as j:
            weight = approximations.exp(scores[i * self._own + j] - finite(peak))
            totals[i] = totals[i] + weight
            self._weights[self._row(i) * (self._span + 4) + j * _ACROSS + self._across] = weight
        with k.unrolled(self._runs * 4) as j:
            at = i * self._runs * 4 + j
            self._weighted[at] = self._weighted[at] * rescale

    def _add_values(self, turn: Dim, scores: Pointer) -> None:
        k, values, sums = self._k, self._values, self._weighted
        with k.unrolled(self._rows) as i:
            self._weigh(scores, i)
        k.emit(ocl.CopyWaitOp, pending=1)
        values.settle(turn)
        k.barrier()
        with k.loop(self._span // 4, unroll=4) as part:
            left = self._four_of_each_row(lambda r: r * (self._span + 4) + part * 4, self._weights)
            for key in range(4):
                with k.unrolled(self._runs) as run:
                    column = k.at_most(self._column(run) // 4, self._heads.width // 4 - 1) * 4
                    right = values.memory[values.place(0, part * 4 + key, column + k.vector(4))]
                    with k.unrolled(self._rows) as i:
                        for c in range(4):
                            at = (i * self._runs + run) * 4 + c
                            sums[at] = left[i][key].fma(right[c], sums[at])
