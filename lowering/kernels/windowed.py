"""Pooling, and convolution of each channel by itself.

A strip of neighbouring positions is taken together, so that the builder shares the loads that they
have in common.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...dialects import nn
from ...dialects.layout import Layout
from ...dialects.nn.reductions import identity_of
from ...dialects.nn.windows import is_depthwise, rounded_quotient
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .generator import GPU_LANES, Generator, Job, access_width, widest_vector
from .pointwise import finish_strip, sweep
from .values import Value, at_lane, inside

_UNROLLED_TAPS, _GPU_UNROLLED_TAPS = 25, 49
_PAGE_BYTES = 4096
_MOST_SUMS = 56
"""Of one lane on a GPU."""


class Windowed(Generator):
    """Pooling, and convolution of each channel by itself."""

    name = "windowed"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.PoolOp) or is_depthwise(group.anchor)

    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return [Layout.with_innermost(group.output.rank, 1)]

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        weights = Layout.with_innermost(result.rank, 0)
        return [result, weights][: len(group.prologues)]

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        axis = self.result_axis(group, placement)
        return (axis, 2) if operand == 0 else (0 if axis == 1 else None, 1)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        assert isinstance(group.anchor, nn.WindowOp)
        # Lanes along a spatial axis each meet the border by themselves.
        slowdown = 1 if self.result_axis(group, placement) == 1 else 5
        if slowdown > 1 and not target.is_gpu and group.anchor.strides.data[-1] == 1:
            slowdown = min(1.5 + 2 * target.lanes / max(expr.upper(group.output.shape[-1]), 1), 5)
        taps = math.prod(group.anchor.taps)
        return slowdown * taps * group.output.elements / (target.gflops * 150)

    def generate(self, job: Job) -> None:
        op, output = job.group.anchor, job.group.output
        assert isinstance(op, nn.WindowOp)
        taps = math.prod(op.taps)
        strip, width = 1, None
        if output.physical.innermost(output.shape) == 1 and op.taps[-1] <= _UNROLLED_TAPS:
            if job.target.is_gpu:
                strip, width = _share_of_a_lane(op, output, job.target)
            elif op.strides.data[-1] < op.taps[-1]:
                most, line = 8 if op.taps[-1] > 4 else 4, expr.upper(output.shape[-1])
                strip = min(range(most, 0, -1), key=lambda n: -(-line // n) * (n + 1))

        def visit(body: Body, indices: list[tuple[Dims, list[Dim]]]) -> None:
            def finish() -> None:
                totals = _totals(body, op, indices)
                finish_strip(body, indices, lambda index: _result(body, op, index, totals[index]))

            if job.target.is_gpu:
                return finish()
            _fetch_ahead(body, op, [index for index, _ in indices])
            first, last = indices[0], indices[-1]
            interior = [
                *op.positions(first[0][2:], [0] * len(op.taps)),
                *inside_input(op, op.positions(last[0][2:], [n - 1 for n in op.taps]))[1::2],
                *last[1],
            ]
            interior = body.k.for_all_lanes(interior) or [-1]
            with body.k.when(*interior):
                finish()
            with body.k.unless(*interior):
                finish()

        # A result may take the place of what is read at its index.
        repeatable = not any(map(job.group.reads_pointwise, range(len(job.group.arguments))))
        sweep(job, output, visit, work=taps, strip=strip, overlaps=repeatable, width=width)


def _share_of_a_lane(op: nn.WindowOp, output: nn.TensorInfo, target: Target) -> tuple[int, int]:
    """The positions and the channels that take a GPU least time, by a fit to H100 timings."""
    line, taps, size = max(expr.upper(output.shape[-1]), 1), math.prod(op.taps), output.dtype.size
    stride, weights = op.strides.data[-1], taps * isinstance(op, nn.ConvOp)

    def nanoseconds(share: tuple[int, int]) -> float:
        strip, width = share
        lanes = output.elements / line / width * math.ceil(line / strip)
        reads = range(0, op.taps[-1] * op.tap_steps[-1], op.tap_steps[-1])
        columns = len({slot * stride + tap for slot in range(strip) for tap in reads})
        loads = taps // op.taps[-1] * columns + weights
        each = 160 + loads * (4.2 + width * size) + strip * width * (0.9 * taps + 22)
        return math.ceil(lanes / GPU_LANES / target.units) * each

    widest = widest_vector(output.shape[1], access_width(target, output), dividing=True)
    widths = [n for n in (8, 4, 2) if n < widest and n * size >= 4]
    shares = itertools.product(range(1, 15), [widest, *widths])
    return min((share for share in shares if math.prod(share) <= _MOST_SUMS), key=nanoseconds)


def _fetch_ahead(body: Body, op: nn.WindowOp, strip: list[Dims]) -> None:
    """A page beyond the pixels that each window is the first to read."""
    source = body.direct(op.operands[0])
    if source and source.is_streamed and source.info.physical.innermost(source.info.shape) == 1:
        newest = (range(n)[-min(stride, 2) :] for n, stride in zip(op.taps, op.strides.data))
        for index, tap in itertools.product(strip, itertools.product(*newest)):
            address = at_lane(source.address((*index[:2], *op.positions(index[2:], tap))), 0)
            source.pointer.prefetch(address + _PAGE_BYTES // source.info.dtype.size)


def inside_input(op: nn.WindowOp, positions: Sequence[Dim]) -> list[Dim]:
    extents = nn.info(op.operands[0]).shape[2:]
    return [c for position, n in zip(positions, extents) for c in inside(position, n)]


def _totals(body: Body, op: nn.WindowOp, strip: list[tuple[Dims, list[Dim]]]) -> dict[Dims, Value]:
    k, pool = body.k, op if isinstance(op, nn.PoolOp) else None
    kind, dtype = (pool.function, pool.total_type) if pool else ("conv", op.info.dtype.compute)
    fill = identity_of("max" if kind == "max" else "add", dtype)
    padding = op.padding_value if isinstance(op, nn.ConvOp) else fill

    def add_tap(total: Value, index: Dims, tap: Sequence[Dim]) -> Value:
        positions = op.positions(index[2:], tap)
        x = body.read_or(
            padding, op.operands[0], (*index[:2], *positions), inside_input(op, positions)
        ).to(dtype)
        if isinstance(op, nn.ConvOp):
            weight = body.read(op.weights, (index[1], 0, *tap)).to(dtype)
            if op.multiplies_bytes and k.target.dot:
                # A pair whose second weight is zero is multiplied faster than an i32.
                return total.dot("pairs", x, weight & 0xFFFF)
            return x.fma(weight, total)
        return total.max(x) if kind == "max" else x.fma(x, total) if kind == "l2" else total + x

    # As many of the last axes as stay small are unrolled.
    looped = next(n for n in range(len(op.taps) + 1) if math.prod(op.taps[n:]) <= _UNROLLED_TAPS)
    running = k.filled(fill, dtype, len(strip), k.width_of(*strip[0][0]))
    whole = k.target.is_gpu and math.prod(op.taps) <= _GPU_UNROLLED_TAPS
    with k.loops(op.taps[:looped], 0 if whole else None) as outer:
        # In the order of the input, so that each element is loaded and used up at once.
        steps = itertools.product(np.ndindex(*op.taps[looped:]), range(len(strip)))
        stride, step = op.strides.data[-1], op.tap_steps[-1]
        totals = [running[slot] for slot in range(len(strip))]
        for inner, slot in sorted(
            steps, key=lambda s: (s[0][:-1], s[1] * stride + sum(s[0][-1:]) * step)
        ):
            with k.masked(*strip[slot][1]):
                totals[slot] = add_tap(totals[slot], strip[slot][0], (*outer, *inner))
        for slot, total in enumerate(totals):
            running[slot] = total
    return {index: running[slot] for slot, (index, _) in enumerate(strip)}


def _result(body: Body, op: nn.WindowOp, index: Dims, total: Value) -> Value:
    if not isinstance(op, nn.PoolOp) or op.function == "max":
        return total
    k, dtype = body.k, op.total_type
    count: Dim = 1
    starts = op.positions(index[2:], [0] * len(op.taps))
    for axis, (start, taps, step) in enumerate(zip(starts, op.taps, op.tap_steps)):
        lo, hi = 0, nn.info(op.operands[0]).shape[2 + axis]
        if op.counts_padding:
            lo, hi = -op.before.data[axis], hi + op.after.data[axis]
        skipped = expr.maximum(expr.ceil_div(lo - start, step), 0)
        count *= expr.maximum(expr.minimum(expr.ceil_div(hi - start, step), taps) - skipped, 0)
    divisor = k.index_value(count).to(dtype)
    if not dtype.is_float:
        return rounded_quotient(total, divisor).to(op.info.dtype)
    mean = total * (1 / divisor) if body.stores_halves else total / divisor
    return mean.apply("sqrt") if op.function == "l2" else mean
