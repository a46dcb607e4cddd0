"""Ops that put the elements of each line along one axis in order, or total them as they go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def

from ...runtime import dtypes, expr
from ...runtime.dtypes import Array
from ...runtime.expr import Dim, Dims
from ..attributes import IntAttr, TensorType, TextAttr, info
from ..functions import FUNCTIONS
from ..plain_op import require
from .base import Sizes
from .reductions import REDUCTIONS, RunsOp, identity_of


@irdl_op_definition
class SortOp(RunsOp):
    """Sorts entries, least first, and gives the first ``keep`` of each run, or all.

        %entries = nn.sort %keys keep=5 axes=[1] : !nn.tensor<i64[8, 5]>

    An entry is an i64: a key in the high half, and a position in the low half. An operand of i32
    holds keys, which take their positions along the axis. One of i64 holds entries, and those of
    equal keys must be in order. ``sorted=n`` promises that the first n of a run are sorted, and
    the others too.
    """

    name = "nn.sort"
    keep = opt_prop_def(IntAttr)
    sorted = opt_prop_def(IntAttr)
    KEEPS_DTYPE: ClassVar[bool] = False

    @property
    def most_kept(self) -> int:
        """Of one run."""
        return min(self.keep.data, self.longest_run) if self.keep else self.longest_run

    def infer_shape(self) -> Dims:
        shape = self.operand_shape()
        require(len(self.axes.data) == 1, "it sorts along one axis")
        require(info(self.input).dtype in (dtypes.i32, dtypes.i64), "it sorts i32 or i64")
        require(self.info.dtype is dtypes.i64, "the result must be i64")
        require(all(n.data > 0 for n in (self.keep, self.sorted) if n), "counts must be positive")
        extent: Dim = shape[self.axis]
        if self.keep and self.run:
            keep, run = min(self.keep.data, self.run.data), self.run.data
            extent = extent // run * keep + expr.minimum(extent % run, keep)
        elif self.keep:
            extent = expr.minimum(extent, self.keep.data)
        return (*shape[: self.axis], extent, *shape[self.axis + 1 :])

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        x = operands[0].astype(np.int64)
        if info(self.input).dtype is dtypes.i32:
            x = x << 32 | np.indices(x.shape, sparse=True)[self.axis]
        kept = (*[slice(None)] * self.axis, slice(self.most_kept))
        return np.concatenate([np.sort(run, self.axis)[kept] for run in self.runs(x)], self.axis)


@irdl_op_definition
class ScanOp(RunsOp):
    """The running ``sum`` or ``prod`` of each run, from the end with ``reverse=1``.

        %y = nn.scan %x kind="sum" exclusive=1 axes=[1] : !nn.tensor<f32[8, 100]>

    With ``exclusive=1`` an element's total leaves itself out. ``starts`` has, for each run, the
    total that it starts from.
    """

    name = "nn.scan"
    input = operand_def(TensorType)
    starts = opt_operand_def(TensorType)
    kind = prop_def(TextAttr)
    exclusive = opt_prop_def(IntAttr)
    reverse = opt_prop_def(IntAttr)

    def infer_shape(self) -> Dims:
        shape = self.operand_shape()
        require(len(self.axes.data) == 1, "it scans along one axis")
        require(self.kind.data in ("sum", "prod"), f"unknown scan {self.kind.data!r}")
        require(self.info.dtype is not dtypes.boolean, "cannot scan bool")
        if self.starts is not None:
            wanted = (*shape[: self.axis], self.run_count, *shape[self.axis + 1 :])
            require(info(self.starts).shape == wanted, f"the starts must be {list(wanted)}")
            require(info(self.starts).dtype.compute is self.info.dtype.compute, "the types differ")
        return shape

    def evaluate(self, operands: Sequence[Array], sizes: Sizes) -> Array:
        function, axis = REDUCTIONS[self.kind.data], self.axis
        x, step = self.widened(operands[0]), -1 if self.reverse else 1
        results: list[Array] = []
        for number, run in enumerate(self.runs(x) if x.size else ()):
            line = np.moveaxis(run, axis, 0)[::step]
            start = np.full_like(line[:1], identity_of(function, self.info.dtype))
            if self.starts is not None:
                start[0] = operands[1].take(number, axis)
            combine = FUNCTIONS[function].numpy
            assert isinstance(combine, np.ufunc)
            with np.errstate(all="ignore"):
                totals = combine.accumulate(np.concatenate([start, line]))
            totals = totals[:-1] if self.exclusive else totals[1:]
            results.append(np.moveaxis(totals[::step], 0, axis))
        return np.concatenate(results or [x], axis)
