"""Binary convolution by exclusive or and popcount.

A work item takes one position and a run of output channels. For each tap it packs 32 input channels
into a word, and counts the bits in which that differs from the word of each output channel. Equal
bits add 1 and the others -1. Padding reads as all -1, and its taps are weighted to give the fill.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from ...dialects import nn
from ...dialects.layout import Layout
from ...dialects.nn.binary import WORD_BITS
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .generator import Generator, Job, widest_vector
from .pointwise import sweep
from .values import Value, below
from .windowed import inside_input

_BYTES_AT_ONCE = 8


class BinaryConv(Generator):
    name = "popcount"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.BinaryConvOp)

    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return [Layout.with_innermost(group.output.rank, 1)]

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        channels_last = Layout.ordered((*range(2, result.rank), 1, 0))
        return [Layout.with_innermost(result.rank, 1), channels_last]

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return 1

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        assert isinstance(group.anchor, nn.BinaryConvOp)
        return (1, math.prod(group.anchor.taps)) if operand == 0 else (0, 1)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        assert isinstance(group.anchor, nn.BinaryConvOp)
        words = expr.upper(expr.product(nn.info(group.anchor.weights).shape[1:]))
        return words * group.output.elements / (target.gflops * 60)

    def generate(self, job: Job) -> None:
        op, target = job.group.anchor, job.target
        assert isinstance(op, nn.BinaryConvOp)
        (batch, outputs, *space), channels = op.info.shape, expr.upper(nn.info(op.input).shape[1])
        width = widest_vector(outputs, 4 if target.is_gpu else min(target.lanes, 16))
        runs = max(math.ceil(expr.upper(outputs) / width / (16 if target.is_gpu else 32)), 1)
        vectors = max(math.ceil(expr.upper(outputs) / width / runs), 1)
        words = math.ceil(channels / WORD_BITS)

        def visit(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
            (((run, image, *pixel), conditions),), k = strip, body.k

            def output(vector: Dim) -> Dim:
                return (run * vectors + vector) * width + k.vector(width)

            with k.when(*conditions):
                sums = k.filled(0, dtypes.f32, vectors, width)
                with k.loops((*op.taps, words)) as (*tap, word):
                    at = op.positions(pixel, tap)
                    factor = k.holds(*inside_input(op, at)).select(1, -op.fill.data)
                    bits = _packed(body, op, image, word, at)
                    spare, last = -channels % WORD_BITS, k.holds(word - (words - 1))
                    count = last.select(WORD_BITS - spare, WORD_BITS) if spare else WORD_BITS
                    with k.loop(vectors) as vector, k.masked(below(output(vector), outputs)):
                        differing = bits ^ body.read(op.weights, (output(vector), word, *tap))
                        if spare:
                            used = k.constant(2 ** (WORD_BITS - spare) - 1, dtypes.u32)
                            differing = last.select(differing & used, differing)
                        misses = differing.apply("popcount").to(dtypes.i32).to(dtypes.f32)
                        sums[vector] = misses.fma(-2, count).fma(factor, sums[vector])
                with k.loop(vectors) as vector, k.masked(below(output(vector), outputs)):
                    body.finish((image, output(vector), *pixel), sums[vector])

        items = nn.TensorInfo(op.info.dtype, (runs, batch, *space))
        sweep(job, items, visit, work=math.prod(op.taps) * words * vectors * width, width=1)


def _packed(body: Body, op: nn.BinaryConvOp, image: Dim, word: Dim, at: Sequence[Dim]) -> Value:
    k, channels = body.k, nn.info(op.input).shape[1]
    parts: list[Value] = []
    for first in range(0, min(WORD_BITS, expr.upper(channels)) or 1, _BYTES_AT_ONCE):
        channel = word * WORD_BITS + first + k.vector(_BYTES_AT_ONCE)
        conditions = [*inside_input(op, at), below(channel, channels)]
        places = [k.constant(1 << first + lane, dtypes.u32) for lane in range(_BYTES_AT_ONCE)]
        flags = body.read_or(0, op.input, (image, channel, *at), conditions)
        parts.append(flags.select(k.pack(places), 0))
    return reduce(Value.__or__, parts).folded("or")
