"""What sorts and scans share: numbering the runs of all lines, and reading their elements."""

from __future__ import annotations

import math
from collections.abc import Generator as Yields
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.layout import Layout
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .generator import Generator, Job
from .values import Value, below

CPU_TILE_ELEMENTS = 1 << 12
_SECTOR_BYTES = 32


class AlongAxes(Generator):
    """Follows the layout of the anchor's first operand."""

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        return [result for _ in group.prologues]

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        source = _source(group)
        return None if source is None else placement[source].innermost(nn.info(source).shape), 1

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        """On a GPU, each element that is stored apart from its neighbours moves a whole sector."""
        axis, shape = self.result_axis(group, placement), group.output.shape
        own = placement[group.results[0]].innermost(shape)
        apart = target.is_gpu and axis is not None and shape[axis] != 1 and own != axis
        scattered = apart * group.output.elements * _SECTOR_BYTES / (target.gbps * 1e3)
        return super().arithmetic_time(group, target, placement) + scattered

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        return self.operand_access(group, placement, 0)[0]


def _source(group: nn.Group) -> SSAValue | None:
    assert group.anchor is not None
    shape = nn.info(group.anchor.operands[0]).shape
    whole = (v for v in group.arguments if v in group.prologues[0] and nn.info(v).shape == shape)
    return next(whole, None)


def stored_input(group: nn.Group) -> nn.TensorInfo:
    """The tensor in memory that the anchor's first operand is, or is computed from."""
    assert group.anchor is not None
    source = _source(group)
    return nn.info(group.anchor.operands[0] if source is None else source)


def entry(element: Value, position: Dim) -> Value:
    """What ``nn.sort`` makes of an element of its operand."""
    if element.dtype is dtypes.i64:
        return element
    place = element.builder.index_value(position).to(dtypes.u32)
    return element.to(dtypes.i64) << 32 | place.to(dtypes.i64)


@dataclass(frozen=True)
class Run:
    line: Dims
    """An index, with the number of the run in the place of the axis."""
    axis: int
    start: Dim
    length: Dim

    def at(self, position: Dim) -> Dims:
        return (*self.line[: self.axis], position, *self.line[self.axis + 1 :])


class Lines:
    def __init__(self, job: Job) -> None:
        op, source = job.group.anchor, stored_input(job.group)
        assert isinstance(op, nn.RunsOp)
        self._job, self._op, self.shape = job, op, source.shape
        inner = source.physical.innermost(source.shape)
        self.across = None if inner == op.axis else inner
        """The innermost axis, unless lines lie along it."""
        self.order = sorted(source.physical.order, key=lambda dim: dim == inner)
        self.extents = [op.run_count if dim == op.axis else self.shape[dim] for dim in self.order]

    @property
    def count(self) -> Dim:
        return expr.product(self.extents)

    def run(self, number: Dim) -> Run:
        op, index = self._op, dict(zip(self.order, expr.delinearise(number, self.extents)))
        line, length = tuple(index[dim] for dim in range(len(index))), self.shape[op.axis]
        if not op.run:
            return Run(line, op.axis, 0, length)
        start, whole = line[op.axis] * op.run.data, length % op.run.data == 0
        length = op.run.data if whole else expr.minimum(length - start, op.run.data)
        return Run(line, op.axis, start, length)

    @contextmanager
    def on_cpu(self, elements: int) -> Yields[tuple[Body, Run]]:
        """A kernel whose tiles take runs of so many elements, one after the other."""
        share = math.ceil(CPU_TILE_ELEMENTS / max(elements, 1))
        body = self._job.kernel(1, expr.ceil_div(self.count, share))
        k = body.k
        with k.loop(share) as step, k.when(below(k.tile * share + step, self.count)):
            yield body, self.run(k.assume_below(k.tile * share + step, self.count))
