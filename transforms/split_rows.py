"""Cuts long rows into runs, so that each fits in a work-group and all units of a device have work.

- A reduction of few rows reduces each run, and then the results.
- A scan of few rows reduces each run, scans the results, and starts each run from one of them.
- A softmax or a norm of few rows is spelled out with reductions.
- A sort sorts each run. If few of each are kept it sorts those again, and else it merges pairs.

On a CPU the cuts depend on the shapes alone, so sums have one order on any number of cores.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..dialects.builder import Tensor
from ..dialects.plain_op import add_origin, origin
from ..runtime import dtypes, expr
from ..runtime.expr import Dims
from ..runtime.sizes import longest
from ..runtime.target import Target
from .building import Rebuilder
from .patterns import ops_of, producer
from .rewriting import GraphPass

_CPU_TILES = 64
_SHORTEST_RUN = 64
_LEAST_RUNS = 4
_LEAST_RUNS_TO_SPELL_OUT = 16
_WHOLE_SLICE = 1024
"""Slices of so many elements make runs by themselves."""
_FARTHEST_CONVOLUTION = 12
_LARGE_IMAGE = 1 << 20
_SECTOR = 16
"""So many neighbouring elements are read without waste."""


@dataclass(frozen=True)
class SplitRows(GraphPass):
    name = "split-rows"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.AxesOp):
            b = Rebuilder()
            target = nn.module_target(module)
            result = _Splitter(b, target, target.is_gpu and _spans_channels_last(op)).rewrite(op)
            if result is not None:
                for step in b.waiting():
                    add_origin(step, origin(op))
                b.substitute(op, result)


def longest_sorted_run(target: Target, keep: int) -> int:
    """The most elements of which one work-group can find the least ``keep``, in order."""
    if target.is_gpu:
        # An entry and its padding take less than 9 bytes.
        return min(_power_within(target.local_bytes // 9), 4096)
    return 1 << 16 if keep <= 2048 else 1 << 13


def _power_within(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _spans_channels_last(op: nn.AxesOp) -> bool:
    """Whether each row is a few channels of a large image from a convolution. Those will lie last
    in memory, so that a row is scattered, and its neighbours are read with it."""
    source, value = nn.info(op.input), op.input
    if isinstance(op, nn.SortOp | nn.ScanOp) or source.rank - 1 not in op.axes.data:
        return False
    for _ in range(_FARTHEST_CONVOLUTION):
        maker = producer(value, nn.TensorOp)
        if isinstance(maker, nn.WindowOp):
            pixels = expr.upper(expr.product(maker.info.shape[2:]))
            length = expr.upper(expr.product(source.shape[axis] for axis in op.axes.data))
            return source.elements >= _LARGE_IMAGE and pixels <= length < _SECTOR * pixels
        if not isinstance(maker, nn.MapOp | nn.ReshapeOp | nn.ConcatOp):
            break
        value = max(maker.operands, key=lambda x: nn.info(x).elements, default=value)
    return False


class _Splitter:
    def __init__(self, b: Rebuilder, target: Target, channels_last: bool) -> None:
        self._b, self._target, self._channels_last = b, target, channels_last
        self._tiles = 2 * target.units if target.is_gpu else _CPU_TILES
        self._tile_elements = 1 << 13 if target.is_gpu else 1 << 14

    def rewrite(self, op: nn.AxesOp) -> Tensor | None:
        b, axes = self._b, op.axes.data
        x = b.of(op.input)
        if isinstance(op, nn.RunsOp) and (op.run or len(op.operands) > 1):
            return None
        if isinstance(op, nn.SortOp) and op.most_kept > 1:
            fits = op.sorted or op.longest_run <= longest_sorted_run(self._target, op.most_kept)
            return None if fits else self._sort(x, op.axis, op.keep.data if op.keep else None)
        if self._cut(x.shape, axes, isinstance(op, nn.ScanOp)) is None:
            return None
        match op:
            case nn.SortOp():
                result = self._least(x, op.axis)
            case nn.ReduceOp():
                result = self._reduce(x, op.kind.data, axes)
            case nn.ScanOp():
                result = self._scan(x, op, bool(op.exclusive))
            case _ if not self._is_worth_spelling_out(x.shape, axes):
                return None
            case nn.NormOp():
                result = self._norm(x, op)
            case _:
                peak = self._reduce(x, "max", axes)
                powers = [(b.convert(x, peak.dtype) - peak).apply("exp") for _ in range(2)]
                result = powers[0] / self._reduce(powers[1], "sum", axes)
        return b.convert(result, op.info.dtype)

    def _columns(self, shape: Dims, axes: tuple[int, ...], scans: bool = False) -> int:
        """The neighbouring rows that a tile takes together."""
        inner = expr.upper(expr.product(shape[axes[-1] + 1 :]))
        most = 1024 if not self._target.is_gpu else 256 if scans else 32
        return most if self._channels_last else max(min(inner, most), 1)

    def _cut(
        self, shape: Dims, axes: tuple[int, ...], scans: bool = False
    ) -> tuple[tuple[int, ...], int | None] | None:
        """The axes of a first step and the run along the first of them, if that is worth it."""
        if not axes:
            return None
        columns = self._columns(shape, axes, scans)
        rows = expr.product(n for axis, n in enumerate(shape) if axis not in axes)
        wanted = max(self._tile_elements // columns, _SHORTEST_RUN)
        length = expr.upper(expr.product(shape[axis] for axis in axes))
        if expr.lower(rows) >= self._tiles * columns or length < _LEAST_RUNS * wanted:
            return None
        inner, first = 1, len(axes) - 1
        while first and inner * expr.upper(shape[axes[first]]) <= wanted:
            inner, first = inner * expr.upper(shape[axes[first]]), first - 1
        if inner >= _WHOLE_SLICE:
            return axes[first + 1 :], None
        return axes[first:], _power_within(wanted // inner)

    def _is_worth_spelling_out(self, shape: Dims, axes: tuple[int, ...]) -> bool:
        """That takes five launches, and three passes over memory."""
        columns = self._columns(shape, axes)
        rows = expr.upper(expr.product(n for axis, n in enumerate(shape) if axis not in axes))
        length = expr.upper(expr.product(shape[axis] for axis in axes))
        # A GPU runs the five in one launch, and a row has only one of its many units.
        ease = 2 if self._target.is_gpu else 1
        long = length * columns >= _LEAST_RUNS_TO_SPELL_OUT * self._tile_elements
        return long and 8 * rows < ease * self._tiles * columns

    def _reduce(self, x: Tensor, kind: str, axes: tuple[int, ...]) -> Tensor:
        b, wide = self._b, x.dtype.compute
        if (cut := self._cut(x.shape, axes)) is None:
            return b.emit(nn.ReduceOp, [x], dtype=wide, kind=kind, axes=axes)
        step = "sum" if kind == "mean" else kind
        parts = b.emit(nn.ReduceOp, [x], dtype=wide, kind=step, axes=cut[0], run=cut[1])
        total = self._reduce(parts, step, axes)
        if kind != "mean":
            return total
        count = b.dimensions([expr.product(x.shape[axis] for axis in axes)])
        return total / b.cast(count, wide)

    def _norm(self, x: Tensor, op: nn.NormOp) -> Tensor:
        axes = op.axes.data
        mean = self._reduce(x, "mean", axes) if op.centre.data else 0
        # Each use has a map of its own, so that none is stored.
        wide = [self._b.convert(x, x.dtype.compute) - mean for _ in range(2)]
        variance = self._reduce(wide[0] * wide[0], "mean", axes)
        return wide[1] * (1 / (variance + op.epsilon.data).apply("sqrt"))

    def _scan(self, x: Tensor, op: nn.ScanOp, exclusive: bool) -> Tensor:
        b, operands = self._b, [x]
        options: dict[str, Any] = {"kind": op.kind.data, "axes": op.axes.data}
        options["dtype"] = x.dtype.compute
        if cut := self._cut(x.shape, op.axes.data, scans=True):
            options["run"] = cut[1]
            operands.append(self._scan(b.emit(nn.ReduceOp, [x], **options), op, True))
        reverse = 1 if op.reverse else None
        return b.emit(
            nn.ScanOp, operands, exclusive=int(exclusive) or None, reverse=reverse, **options
        )

    def _least(self, x: Tensor, axis: int) -> Tensor:
        cut = self._cut(x.shape, (axis,))
        least = self._sorted(x, axis, keep=1, run=cut[1] if cut else None)
        return self._last_step(self._least(least, axis), x, axis, 1) if cut else least

    def _sort(self, x: Tensor, axis: int, keep: int | None) -> Tensor:
        source, most = x, keep or longest(x.shape[axis])
        run, done = longest_sorted_run(self._target, most), None
        while longest(x.shape[axis]) > run:
            x = self._sorted(x, axis, keep=most if most < run else None, run=run, sorted=done)
            if done or 4 * most > run:
                done = min(run, most)
                run = 2 * done
        return self._last_step(self._sorted(x, axis, keep=keep, sorted=done), source, axis, keep)

    def _last_step(self, result: Tensor, source: Tensor, axis: int, keep: int | None) -> Tensor:
        """The same extent, written as it was before the cuts."""
        extent = source.shape[axis] if keep is None else expr.minimum(source.shape[axis], keep)
        if result.shape[axis] == extent:
            return result
        return self._b.slice(result, axis, 0, extent)

    def _sorted(self, x: Tensor, axis: int, **options: int | None) -> Tensor:
        return self._b.emit(nn.SortOp, [x], dtype=dtypes.i64, axes=(axis,), **options)
