"""Kernels in which every result element is computed by itself: elementwise work, copies and the
general op. Elements are taken in the order of the result's layout, a vector at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.layout import Layout
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .generator import GPU_LANES, Generator, Job, access_width, require_short_axes, widest_vector
from .values import Value, at_lane, below

_CPU_TILE_WORK = 1 << 15
"""Element operations that are worth a work-group of their own."""
_MOST_TURNS, _GPU_TURNS_WORK = 8, 48
_HEAVY_WORK = 16
_CPU_BLOCK = 8
_SHARING_ROWS = 4
"""So many rows share the work of finding where their columns come from."""
_CPU_SPAN, _ACROSS_SPAN = 512, 8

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
    strip_axis: int | None = None,
    overlaps: bool = False,
    most_turns: int = 1,
) -> None:
    """A kernel that visits each index of ``tensor``. A strip lies along ``strip_axis``, or
    else ``across``, or else the last axis.

    With ``flat``, vectors may run across the ends of rows. ``across`` is an axis along which an
    operand lies: it is taken next after a short span, while the operand's lines are cached.
    With ``overlaps``, visiting an index twice does no harm, so that a row's last vector may overlap
    the one before it and need no mask. A GPU's lane visits up to ``most_turns`` strips at once, so
    that their loads overlap.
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
    across = across if across in outer else None
    last = next(axis for axis in (strip_axis, across, len(shape) - 1) if axis is not None)
    extents = [expr.ceil_div(shape[dim], strip) if dim == last else shape[dim] for dim in outer]
    vectors = expr.ceil_div(length, width)
    span = vectors if expr.upper(vectors) <= _CPU_SPAN else _CPU_SPAN // 4
    share = math.ceil(_CPU_TILE_WORK / max(expr.upper(span) * width * strip * work, 1))
    if across is not None:
        span = expr.minimum(vectors, _ACROSS_SPAN) if isinstance(vectors, int) else _ACROSS_SPAN
        share = math.ceil(_CPU_TILE_WORK / (expr.upper(span) * width * strip * work))
    # On a GPU, neighbouring lanes take the vectors of a span.
    side_by_side = _ACROSS_SPAN if target.is_gpu and across is not None else 1
    if target.is_gpu:
        span, share = side_by_side, GPU_LANES // side_by_side
    spans = 1 if span == vectors else expr.ceil_div(vectors, span)
    overlaps &= not target.is_gpu and spans == 1 and tensor.physical.is_order
    overlaps &= isinstance(length, int) and length > width and length % width != 0
    items = expr.product(extents) * spans
    share = share if target.is_gpu else max(min(share, expr.upper(items)), 1)
    rounds = math.ceil(expr.upper(items) / share / target.units) if target.is_gpu else 1
    turns = max(math.ceil(rounds / max(math.ceil(rounds / most_turns), 1)), 1)
    body = job.kernel(GPU_LANES if target.is_gpu else 1, expr.ceil_div(items, share * turns))
    k = body.k
    counts = dict[int | None, Dim](zip(outer, extents)) | {None: spans}
    order = sorted(counts, key=lambda dim: across is not None and dim == across)

    def strip_at(item: Dim, vector: Dim, *exists: Dim) -> Iterator[tuple[Dims, list[Dim]]]:
        index = dict(zip(order, expr.delinearise(item, [counts[dim] for dim in order])))
        first = (index[None] * span + vector + k.lane % side_by_side) * width
        along = (k.at_most(first, length - width) if overlaps else first) + k.vector(width)
        index |= zip(inner, expr.delinearise(along, [shape[dim] for dim in inner]))
        for offset in range(strip):
            conditions = [*exists, below(along, length)]
            at = tuple(index[dim] for dim in range(len(shape)))
            if strip > 1:
                at = (*at[:last], at[last] * strip + offset, *at[last + 1 :])
                conditions.append(below(at[last], shape[last]))
            yield at, conditions

    with k.loop(1 if target.is_gpu else share) as step:
        item = k.tile * share * turns + step + k.lane // side_by_side
        with k.when(below(item, items)):
            own = k.assume_below(item, items)
            with k.loop(1 if target.is_gpu else span) as vector:
                strips = list(strip_at(own, vector))
                for later in (item + turn * share for turn in range(1, turns)):
                    strips += strip_at(later, vector, below(later, items))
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
        shape, side = group.output.shape, access_width(job.target, group.output)
        side = side if job.target.is_gpu else _CPU_BLOCK
        # Blocks leave a GPU few lanes, which hurts a small tensor more than scattered loads do.
        plenty = not job.target.is_gpu or group.output.elements >= job.target.units << 12
        extents = [0 if axis is None else expr.upper(shape[axis]) for axis in (own, across)]
        if across is not None and min(extents) >= side > 1 and plenty:
            turn = partial(_finish_block, across=across)
            return sweep(job, group.output, turn, work=work, strip=side, width=side, across=across)
        rows = [axis for axis in group.output.physical.order if axis != own][-1:]
        if (
            rows
            and not job.target.is_gpu
            and _computes_positions(op, own)
            and expr.lower(shape[rows[0]]) >= 4 * _SHARING_ROWS
        ):
            return sweep(
                job, group.output, visit, work=work, strip=_SHARING_ROWS, strip_axis=rows[0]
            )
        short = own is None or expr.upper(shape[own]) < job.target.lanes
        flat = op is None and (across is None or short or job.target.is_gpu)
        steps = list(op.body.block.ops) if isinstance(op, nn.GenerateOp) else []
        fitting = min(_GPU_TURNS_WORK // max(work + len(steps), 1), _MOST_TURNS)
        turns = 1 if any(step.regions for step in steps) else max(fitting, 1)
        across = None if flat else across
        # Heavy arithmetic is one long chain, so two of a CPU's vectors go through it side by side.
        heavy = op is None and across is None and work > _HEAVY_WORK and not job.target.is_gpu
        width = min(2 * job.target.lanes, 16) if heavy else None
        sweep(
            job,
            group.output,
            visit,
            work=work,
            flat=flat,
            width=width,
            across=across,
            most_turns=turns,
        )


def _computes_positions(op: nn.TensorOp | None, axis: int | None) -> bool:
    """Whether it is a short body that works out where to read along an axis, as padding does."""
    if not isinstance(op, nn.GenerateOp) or axis is None or len(op.inputs) != 1:
        return False
    is_straight = not any(inner.regions for inner in op.body.block.ops)
    return is_straight and len(op.loads) <= 4 and op.operand_axis(0, axis) is None


def _finish_block(body: Body, strip: list[tuple[Dims, list[Dim]]], across: int) -> None:
    """Operands that lie ``across`` are read along it, and turned in registers."""
    k, (first, _), shape, side = body.k, strip[0], body.group.output.shape, len(strip)
    whole = k.for_all_lanes(strip[-1][1]) or [-1]
    with k.when(*whole):
        given: list[dict[SSAValue, Value]] = [{} for _ in strip]
        for argument in body.group.arguments:
            tensor = nn.info(argument)
            if tensor.shape == shape and tensor.physical.innermost(shape) == across:
                corners = ([at_lane(n, lane) for n in first] for lane in range(side))
                along = (
                    [n + k.vector(side) * (axis == across) for axis, n in enumerate(at)]
                    for at in corners
                )
                for known, vector in zip(
                    given, _transposed([body.read(argument, at) for at in along])
                ):
                    known[argument] = vector
        body.finish_all([(index, [], None) for index, _ in strip], given)
    count = expr.minimum(side, shape[across] - first[across])
    with k.unless(*whole), k.loop(count, unroll=1) as offset, k.masked(*strip[0][1]):
        body.finish([n + offset * (axis == across) for axis, n in enumerate(first)], None)


def _transposed(rows: list[Value]) -> list[Value]:
    """Swaps ever smaller blocks of elements between pairs of rows."""
    k, side = rows[0].builder, len(rows)
    for size in (side >> shift for shift in range(1, side.bit_length())):
        rows = [
            k.pack([rows[i ^ (i ^ j) & size][j ^ (i ^ j) & size] for j in range(side)])
            for i in range(side)
        ]
    return rows


def clear_halos(job: Job) -> None:
    """A kernel that zeroes each result that has a halo, before its elements are written."""
    for position, result in enumerate(map(nn.info, job.group.results)):
        if result.physical.halo:

            def clear(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
                ((index, conditions),) = strip
                with body.k.masked(*conditions):
                    body.outputs[position].pointer[index[0]] = 0

            sweep(job, result.with_shape((result.physical.size(result.shape),)), clear)
