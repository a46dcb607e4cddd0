"""Attention on Hopper's tensor cores.

Four warps multiply 64 queries at once, and so read each key and value from local memory once
between them. The fragments are those of ``mma.sync``, so the rest is as in ``attention_mma``.
"""

from __future__ import annotations

import math

from xdsl.ir import SSAValue

from ...dialects import nn, ocl
from ...errors import Error
from ...runtime import expr
from ...runtime.dtypes import f32
from ...runtime.expr import Dim
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .attention import rounded_up
from .attention_mma import MatrixAttention, MatrixKernel
from .generator import Choice, Job
from .pointers import Pointer
from .primitives import SwizzledTile, group_sync
from .staging import Stager
from .values import Value

_LINE = 64
"""The elements in a swizzled row."""


class GroupAttention(MatrixAttention):
    name = "wgmma-attention"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return target.sm == 90 and super().accepts(group, target)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        """``mma.sync`` is better at spreading a small attention over the device."""
        heads, queries, keys, _, _ = self.sizes(group)
        large = (
            keys > 128 and queries >= 48 and heads * math.ceil(queries / 64) > 0.75 * target.units
        )
        return super().arithmetic_time(group, target, placement) * (0.4 if large else 2)

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        heads, queries, keys, *sizes = self.sizes(group)
        biased, (depth, width) = len(group.prologues) > 3, (rounded_up(n, _LINE) for n in sizes)
        each_key = sum(rounded_up(n, 16) for n in sizes) / 2

        def nanoseconds(option: tuple[int, int]) -> float:
            """By a fit to H100 timings."""
            fours, span = option
            turns = math.ceil(keys / span)
            each = math.ceil(heads * math.ceil(queries / (64 * fours)) / target.units)
            registers = 28 + (span * (1 + biased) + sizes[1]) / 2
            staged = 2 * (64 * fours * depth + min(turns, 2) * span * (depth + width))
            if staged > target.local_bytes or registers > 200:
                return math.inf
            fitting = min(512 // (registers * fours), 1.09 * target.local_bytes // staged)
            turn = 39 + span * (1 + each_key * (0.06 + 0.02 / fours) + 2 * biased)
            return (each * fours + 0.4 * math.ceil(each / fitting)) * (105 + turns * turn)

        options = [(fours, span) for fours in (1, 2) for span in range(32, 129, 16)]
        ranked = sorted((o for o in options if nanoseconds(o) < math.inf), key=nanoseconds)
        return [
            Choice(self.name, {"warps": 4 * fours, "slices": 1, "keys": span})
            for fours, span in ranked or options[:1]
        ]

    def generate(self, job: Job) -> None:
        if job.setting("warps") % 4 or job.setting("slices") > 1:
            raise Error(f"a schedule of {self.name} needs warps in fours, and one slice")
        _Kernel(job).build()


class _Kernel(MatrixKernel):
    def _tile(self, value: SSAValue, rows: int) -> SwizzledTile:
        return SwizzledTile(rows, rounded_up(expr.upper(nn.info(value).shape[-1]), _LINE), 8)

    def _staged(self, value: SSAValue, rows: int, first: Dim, stages: int) -> Stager:
        return self._heads.staged(value, self._dtype, rows, first, stages, self._tile(value, rows))

    def _start(self, stager: Stager, turn: Dim, row: Dim, column: Dim) -> Dim:
        tile = self._tile(stager.value, stager.rows)
        return tile.place(turn % self._stages, row, column, swizzled=False)

    def _scores(self, turn: Dim) -> Pointer:
        k, heads, queries, keys = self._k, self._heads, self._queries, self._keys
        scores = k.private(f32, self._span // 2)
        group_sync(scores, "publish")
        k.barrier()
        group_sync(scores, "begin")
        for depth in range(0, heads.depth, 16):
            left = self._start(queries, 0, self._warp // 4 * 64, depth)
            operands = [scores.ssa, queries.memory.ssa, keys.memory.ssa]
            starts, fresh = [0, left, self._start(keys, turn, 0, depth)], None if depth else 1
            k.emit(ocl.GroupMmaOp, operands, starts, columns=self._span, fresh=fresh)
        group_sync(scores, "commit")
        self._biases = k.private(f32, self._span // 4, 2)
        if heads.op.bias is not None:
            with k.unrolled(2) as lower, k.unrolled(self._span // 8) as j:
                pair = self._first_key(turn) + j * 8 + k.vector(2)
                self._biases[j * 2 + lower] = heads.bias(self._query(lower), pair)
        self._fetch(turn + 1, keys, self._values)
        group_sync(scores, "wait", 0)
        return scores

    def _scaled(self, product: Value, turn: Dim, fragment: Dim, lower: Dim) -> Value:
        if self._heads.op.bias is None:
            return super()._scaled(product, turn, fragment, lower)
        return product.fma(self._heads.op.scale.data, self._biases[fragment * 2 + lower])

    def _add_values(self, turn: Dim, weights: Pointer) -> None:
        k, sums, values, width = self._k, self._weighted, self._values, self._heads.width
        lefts = [
            k.pack([weights[first + i] for i in range(8)]).to(self._dtype)
            for first in range(0, self._span // 2, 8)
        ]
        group_sync(sums, "begin")
        for part, left in enumerate(lefts):
            for column in range(0, width, _LINE):
                starts = [column // 2, self._start(values, turn, part * 16, column)]
                operands = [sums.ssa, left.ssa, values.memory.ssa]
                k.emit(ocl.GroupMmaHeldOp, operands, starts, columns=min(width - column, _LINE))
        group_sync(sums, "commit")
        group_sync(sums, "wait", 0)
