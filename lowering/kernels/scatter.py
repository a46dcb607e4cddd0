"""Scatter: one kernel copies the data, and a second one writes the updates.

Only updates on one line along the axis can meet. So a lane takes a whole line, in order, and
results repeat bit for bit. Where order cannot matter, each update has a lane of its own: if the
indices are distinct, and on a GPU for the greatest of integers, which an atomic instruction keeps.
"""

from __future__ import annotations

from ...dialects import nn, ocl
from ...runtime import dtypes
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from .body import Body
from .generator import Generator, Job, require_short_axes
from .pointwise import finish_strip, sweep


class Scatter(Generator):
    name = "scatter"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.ScatterOp)

    def generate(self, job: Job) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.ScatterOp)
        require_short_axes(op)
        axis, updates = op.axis.data, nn.info(op.updates)
        atomic = job.target.is_gpu and op.function == "max" and op.info.dtype is dtypes.i32
        count = 1 if op.distinct or atomic else updates.shape[axis]

        def copy(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
            finish_strip(body, strip, lambda index: body.read(op.data, index))

        def update(body: Body, strip: list[tuple[Dims, list[Dim]]]) -> None:
            ((index, conditions),), k = strip, body.k
            with k.when(*conditions), k.loop(count) as step:
                _write(body, op, _along(index, axis, index[axis] + step), atomic)

        lines = updates.shape if count == 1 else _along(updates.shape, axis, 1)
        sweep(job, job.group.output, copy, flat=True)
        work = max(updates.elements // max(updates.with_shape(lines).elements, 1), 1)
        sweep(job, nn.TensorInfo(updates.dtype, lines, updates.layout), update, work=work, width=1)


def _along(index: Dims, axis: int, position: Dim) -> Dims:
    return (*index[:axis], position, *index[axis + 1 :])


def _write(body: Body, op: nn.ScatterOp, index: Dims, atomic: bool) -> None:
    k, axis = body.k, op.axis.data
    chosen, extent = body.read(op.indices, index), op.info.shape[axis]
    chosen = chosen if chosen.dtype.size >= 4 else chosen.to(dtypes.i32)
    chosen = (chosen < 0).select(chosen + k.index_value(extent).to(chosen.dtype), chosen)
    position = body.checked_index(chosen, extent, checked=True)
    with k.when(extent - 1), k.given(chosen.eq(k.index_value(position).to(chosen.dtype))):
        at, value = _along(index, axis, position), body.read(op.updates, index)
        if atomic:
            for output in body.outputs:
                k.emit(ocl.AtomicMaxOp, [output.pointer.ssa, value.ssa], [output.address(at)])
        else:
            widest = max(body.outputs, key=lambda output: output.info.dtype.size)
            body.finish(at, k.apply(op.function, widest[at], value) if op.function else value)
