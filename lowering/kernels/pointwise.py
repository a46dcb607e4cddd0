"""Kernels in which every result element is computed by itself: elementwise work, copies, the
general op, pooling and depthwise convolution.

Elements are taken in the order of the result's layout, a vector at a time. Windowed ops take a
strip of neighbouring positions together, so that the builder shares the loads they have in common.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...dialects import nn
from ...dialects.layout import Layout
from ...dialects.nn.reductions import identity_of
from ...dialects.nn.windows import rounded_quotient
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .builder import Value, below, inside
from .generator import GPU_LANES, Generator, Job, access_width, require_short_axes, widest_vector

_CPU_TILE_WORK = 1 << 15
"""Element operations that are worth a work-group of their own."""
_CPU_SPAN, _ACROSS_SPAN = 512, 8
_UNROLLED_TAPS = 25

Visit = Callable[[Body, list[tuple[Dims, list[Dim]]]], None]
"""Handles a strip of indices, each with the conditions under which it exists."""


def sweep(
    job: Job,
    tensor: nn.TensorInfo,
    visit: Visit,
    *,
    work: int = 1,
    strip: int = 1,
    flat: bool = False,
    width: int | None = None,
    across: int | None = None,
) -> None:
    """A kernel that visits each index of ``tensor``. A strip lies along the last axis.

    With ``flat``, vectors may run across the ends of rows. ``across`` is an axis along which an
    operand lies: a CPU takes it next after a short span, while the operand's lines are cached.
    """
    target, shape = job.target, tensor.shape
    width = width or access_width(target, tensor)
    axis = tensor.physical.innermost(shape)
    inner = [] if axis is None else [axis]
    if flat and axis is not None and tensor.physical.is_order and shape[axis] % width != 0:
        inner = list(tensor.physical.order)
    outer = [dim for dim in tensor.physical.order if dim not in inner]
    length = expr.product(shape[dim] for dim in inner)
    width = widest_vector(length, width, dividing=target.is_gpu and len(inner) == 1)
    last = len(shape) - 1
    extents = [expr.ceil_div(shape[dim], strip) if dim == last else shape[dim] for dim in outer]
    vectors = expr.ceil_div(length, width)
    if target.is_gpu:
        span, share = 1, GPU_LANES
    else:
        span = vectors if expr.upper(vectors) <= _CPU_SPAN else _CPU_SPAN // 4
        share = math.ceil(_CPU_TILE_WORK / max(expr.upper(span) * width * strip * work, 1))
    across = across if across in outer and not target.is_gpu else None
    if across is not None:
        span = expr.minimum(vectors, _ACROSS_SPAN) if isinstance(vectors, int) else _ACROSS_SPAN
        share = math.ceil(_CPU_TILE_WORK / (expr.upper(span) * width * strip * work))
    spans = 1 if span == vectors else expr.ceil_div(vectors, span)
    items = expr.product(extents) * spans
    share = share if target.is_gpu else max(min(share, expr.upper(items)), 1)
    body = job.kernel(share if target.is_gpu else 1, expr.ceil_div(items, share))
    k = body.k
    with k.loop(1 if target.is_gpu else share) as step:
        item = k.tile * share + step + k.lane
        with k.when(below(item, items)):
            counts = dict[int | None, Dim](zip(outer, extents)) | {None: spans}
            order = sorted(counts, key=lambda dim: across is not None and dim == across)
            turn = k.assume_below(item, items)
            place = dict(zip(order, expr.delinearise(turn, [counts[dim] for dim in order])))
            positions, part = [place[dim] for dim in outer], place[None]
            with k.loop(span) as vector:
                along = (part * span + vector) * width + k.vector(width)
                index = dict(zip(outer, positions))
                index |= zip(inner, expr.delinearise(along, [shape[dim] for dim in inner]))
                strips: list[tuple[Dims, list[Dim]]] = []
                for offset in range(strip):
                    conditions = [below(along, length)]
                    at = tuple(index[dim] for dim in range(len(shape)))
                    if strip > 1:
                        at = (*at[:-1], at[-1] * strip + offset)
                        conditions.append(below(at[-1], shape[-1]))
                    strips.append((at, conditions))
                visit(body, strips)


def each_index(
    job: Job, shape: Sequence[Dim], visit: Callable[[Body, Dims], None], work: Dim = 1
) -> None:
    """A kernel that visits each index of ``shape`` in a lane of its own, with no vectors. A visit
    takes about ``work`` operations."""

    def visit_one(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
        ((index, conditions),) = strip
        with body.k.when(*conditions):
            visit(body, index)

    items = nn.TensorInfo(job.group.output.dtype, tuple(shape))
    sweep(job, items, visit_one, work=expr.upper(work), width=1)


def finish_strip(
    body: Body, strip: list[tuple[Dims, list[Dim]]], element: Callable[[Dims], Value | None]
) -> None:
    elements: list[tuple[Dims, list[Dim], Value | None]] = []
    for index, conditions in strip:
        with body.k.masked(*conditions):
            elements.append((index, conditions, element(index)))
    body.finish_all(elements)


class Pointwise(Generator):
    name = "pointwise"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return group.anchor is None or isinstance(group.anchor, nn.GenerateOp)

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        layouts = super().operand_layouts(group, target, result)
        axis = result.innermost(group.output.shape)
        if isinstance(group.anchor, nn.GenerateOp) and axis is not None:
            for operand, layout in enumerate(layouts):
                along = group.anchor.operand_axis(operand, axis)
                if along is not None and layout.rank != result.rank:
                    layouts[operand] = Layout.with_innermost(layout.rank, along)
        return layouts

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        op, axis = group.anchor, self.result_axis(group, placement)
        assert isinstance(op, nn.GenerateOp)
        along = None if axis is None else op.operand_axis(operand, axis)
        size = nn.info(op.inputs[operand]).elements
        passes = group.output.elements / max(size, 1)
        # An index that is computed for each lane costs a load for each lane.
        return along, passes if along is not None else min(passes, 1) * 4

    def generate(self, job: Job) -> None:
        group, op = job.group, job.group.anchor
        if op is not None:
            require_short_axes(op)

        def visit(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
            def element(index: Dims) -> Value | None:
                return body.generated(op, index) if isinstance(op, nn.GenerateOp) else None

            finish_strip(body, strip, element)

        work = len(group.arguments) + group.arithmetic(group.epilogue)
        tensors = (nn.info(x) for x in group.arguments if op is None)
        axes = [t.physical.innermost(t.shape) for t in tensors if t.shape == group.output.shape]
        own = group.output.physical.innermost(group.output.shape)
        across = next((axis for axis in axes if axis != own), None)
        short = own is None or expr.upper(group.output.shape[own]) < job.target.lanes
        flat = op is None and (across is None or short or job.target.is_gpu)
        sweep(job, group.output, visit, work=work, flat=flat, across=across)


def is_depthwise(op: object) -> bool:
    if not isinstance(op, nn.ConvOp) or op.spread:
        return False
    return op.group_count == nn.info(op.input).shape[1] == op.info.shape[1] != 1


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
        taps = math.prod(group.anchor.taps)
        return slowdown * taps * group.output.elements / (target.gflops * 150)

    def generate(self, job: Job) -> None:
        op, output = job.group.anchor, job.group.output
        assert isinstance(op, nn.WindowOp)
        taps = math.prod(op.taps)
        strip = 1
        along_channels = output.physical.innermost(output.shape) == 1
        if along_channels and taps <= _UNROLLED_TAPS and op.strides.data[-1] < op.taps[-1]:
            spare = output.elements // (8 * job.target.units * 4 * GPU_LANES)
            most = min(spare, 4) if job.target.is_gpu else 4
            width = expr.upper(output.shape[-1])
            strip = min(range(max(most, 1), 0, -1), key=lambda n: -(-width // n) * (n + 1))

        def visit(body: Body, indices: list[tuple[Dims, list[Dim]]]) -> None:
            def finish() -> None:
                finish_strip(body, indices, lambda index: _window_element(body, op, index))

            if job.target.is_gpu:
                return finish()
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

        sweep(job, output, visit, work=taps, strip=strip)


def inside_input(op: nn.WindowOp, positions: Sequence[Dim]) -> list[Dim]:
    extents = nn.info(op.operands[0]).shape[2:]
    return [c for position, n in zip(positions, extents) for c in inside(position, n)]


def _window_element(body: Body, op: nn.WindowOp, index: Dims) -> Value:
    k, pool = body.k, op if isinstance(op, nn.PoolOp) else None
    kind, dtype = (pool.function, pool.total_type) if pool else ("conv", op.info.dtype.compute)
    fill = identity_of("max" if kind == "max" else "add", dtype)
    padding = op.padding_value if isinstance(op, nn.ConvOp) else fill

    def add_tap(total: Value, tap: Sequence[Dim]) -> Value:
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

    total = k.constant(fill, dtype)
    if math.prod(op.taps) <= _UNROLLED_TAPS:
        for tap in np.ndindex(*op.taps):
            total = add_tap(total, tap)
    else:
        running = k.filled(fill, dtype, 1, k.width_of(*index))
        with k.loops(op.taps) as tap:
            running[0] = add_tap(running[0], tap)
        total = running[0]
    if kind in ("conv", "max"):
        return total
    count: Dim = 1
    starts = op.positions(index[2:], [0] * len(op.taps))
    for axis, (start, taps, step) in enumerate(zip(starts, op.taps, op.tap_steps)):
        lo, hi = 0, nn.info(op.operands[0]).shape[2 + axis]
        if pool and pool.counts_padding:
            lo, hi = -op.before.data[axis], hi + op.after.data[axis]
        skipped = expr.maximum(expr.ceil_div(lo - start, step), 0)
        count *= expr.maximum(expr.minimum(expr.ceil_div(hi - start, step), taps) - skipped, 0)
    divisor = k.index_value(count).to(dtype)
    if not dtype.is_float:
        return rounded_quotient(total, divisor).to(op.info.dtype)
    return (total / divisor).apply("sqrt") if kind == "l2" else total / divisor


def clear_halos(job: Job) -> None:
    """A kernel that zeroes each result that has a halo, before its elements are written."""
    for position, result in enumerate(map(nn.info, job.group.results)):
        if result.physical.halo:

            def clear(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
                ((index, conditions),) = strip
                with body.k.masked(*conditions):
                    body.outputs[position].pointer[index[0]] = 0

            sweep(job, result.with_shape((result.physical.size(result.shape),)), clear)
