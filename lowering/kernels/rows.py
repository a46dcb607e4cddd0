"""Reductions, softmax and norms: kernels that pass over each row a few times.

Vectors lie along the input's innermost axis. If that axis is reduced, a vector holds part of one
row; otherwise it holds one element each of neighbouring rows. On a GPU, a team of lanes shares a
row. On a CPU, a strip of neighbouring vectors advances together, so that memory is read in order.
The order of sums does not depend on which CPU the kernel is for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ...dialects import nn, ocl
from ...dialects.nn.reductions import REDUCTIONS, identity_of
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from . import approximations
from .generator import GPU_LANES, Job, access_width, widest_vector
from .lines import CPU_TILE_ELEMENTS, AlongAxes, entry, stored_input
from .values import Value, below

_CPU_WIDTH = 16
_CPU_STRIP = 64
_CPU_KEPT = 1 << 16
"""Up to so many elements, a softmax keeps its powers between passes."""
_STEPS_IN_REGISTERS = 8
_BATCH = 4


class Rows(AlongAxes):
    name = "rows"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        op = group.anchor
        if isinstance(op, nn.SortOp):
            return op.most_kept == 1
        return isinstance(op, nn.ReduceOp | nn.SoftmaxOp | nn.NormOp)

    def generate(self, job: Job) -> None:
        _RowKernel(job).build()


class _RowKernel:
    def __init__(self, job: Job) -> None:
        op, target = job.group.anchor, job.target
        assert isinstance(op, nn.AxesOp)
        self._op, self._dtype = op, op.info.dtype.compute
        source = stored_input(job.group)
        self._run = op.run.data if isinstance(op, nn.RunsOp) and op.run else None
        self._shape, order = source.shape, source.physical.order
        axis = source.physical.innermost(source.shape)
        self._across = axis is not None and axis not in op.axes.data
        order = sorted(order, key=lambda dim: dim == axis)
        self._reduced = [dim for dim in order if dim in op.axes.data]
        self._kept = [dim for dim in order if dim not in op.axes.data]
        self._box = list(self._shape)
        """The extents of what one row spans."""
        counts = list(self._shape)
        if self._run:
            cut = op.axes.data[0]
            self._box[cut], counts[cut] = self._run, expr.ceil_div(counts[cut], self._run)
            self._kept.insert(len(self._kept) - self._across, cut)
        self._length = expr.product(self._box[dim] for dim in self._reduced)
        most = access_width(target, source) if target.is_gpu else _CPU_WIDTH
        extent = self._length if axis is None or not self._across else self._shape[axis]
        self._width = widest_vector(extent, most, dividing=target.is_gpu)
        self._extents = [counts[dim] for dim in self._kept]
        self._strip = 1
        if self._across and not target.is_gpu:
            vectors = max(expr.upper(expr.ceil_div(extent, self._width)), 1)
            self._strip = math.ceil(vectors / math.ceil(vectors / _CPU_STRIP))
        span = self._strip * self._width
        if self._across:
            self._extents[-1] = expr.ceil_div(extent, span)
        self._rows = expr.product(self._extents)
        pieces = expr.ceil_div(self._length, 1 if self._across else self._width)
        self._team = _team_size(target, expr.upper(self._rows), expr.upper(pieces), self._across)
        self._steps = expr.ceil_div(pieces, self._team)
        if target.is_gpu:
            self._share = GPU_LANES // self._team
        else:
            self._share = math.ceil(CPU_TILE_ELEMENTS / max(expr.upper(pieces) * span, 1))
        lanes = GPU_LANES if target.is_gpu else 1
        self._body = job.kernel(lanes, expr.ceil_div(self._rows, self._share))
        self._k = self._body.k
        self._member: Dim = 0
        self._slot: Dim = 0
        self._step: Dim = 0
        self._row: dict[int, Dim] = {}
        self._held: list[Value] = []

    def build(self) -> None:
        k = self._k
        if k.target.is_gpu:
            split = (k.lane // self._share, k.lane % self._share)
            self._member, row = (
                split if self._across else (k.lane % self._team, k.lane // self._team)
            )
            self._process(k.tile * self._share + row)
        else:
            with (
                k.loop(self._share) as step,
                k.when(below(k.tile * self._share + step, self._rows)),
            ):
                self._process(k.assume_below(k.tile * self._share + step, self._rows))

    def _process(self, row: Dim) -> None:
        k, op = self._k, self._op
        self._row = dict(zip(self._kept, expr.delinearise(row, self._extents)))
        with k.masked(below(row, self._rows)):
            few = isinstance(self._steps, int) and self._steps <= _STEPS_IN_REGISTERS
            if k.target.is_gpu and few:
                self._hold(expr.upper(self._steps))
            count = k.index_value(self._length)
            if isinstance(op, nn.RunsOp):
                kind = op.kind.data if isinstance(op, nn.ReduceOp) else "min"
                total = self._fold(REDUCTIONS[kind], lambda x: x)
                with self._each_vector(), k.when(-self._member):
                    index = [self._row.get(dim, 0) for dim in range(len(self._shape))]
                    result = total() / count.to(self._dtype) if kind == "mean" else total()
                    # An empty row has no least entry.
                    with k.masked(*[self._length - 1] * isinstance(op, nn.SortOp)):
                        self._body.finish(index, result)
            elif isinstance(op, nn.NormOp):
                self._normalise(op, 1 / count.to(self._dtype))
            else:
                self._softmax()

    def _softmax(self) -> None:
        k, vectors = self._k, expr.upper(self._steps) * self._strip
        peak = self._fold("larger", lambda x: x)
        keeps = not k.target.is_gpu and vectors * self._width <= _CPU_KEPT
        kept = k.private(self._dtype, vectors, self._width) if keeps else None

        def power(x: Value) -> Value:
            result = approximations.exp(x - peak(), bounded=True)
            if kept:
                kept[self._step * self._strip + self._slot] = result
            return result

        powers = self._fold("add", power)
        scale = self._per_row(lambda: approximations.divide(1, powers()))
        if kept:
            return self._write(lambda _: kept[self._step * self._strip + self._slot] * scale())
        self._write(lambda x: power(x) * scale())

    def _hold(self, steps: int) -> None:
        with self._each_vector():
            self._held = [self._read(step) for step in range(steps)]
            if not isinstance(self._op, nn.RunsOp) and steps <= _STEPS_IN_REGISTERS // 2:
                for index, present in map(self._position, range(steps)):
                    with self._k.masked(*present):
                        self._body.preload(index)

    def _normalise(self, op: nn.NormOp, share: Value) -> None:
        def centred(x: Value) -> Value:
            return x if total is None else x - total() * share

        if op.centre.data and self._k.target.is_gpu and not self._held:
            total, squares = self._moments(share)
        else:
            total = self._fold("add", lambda x: x) if op.centre.data else None
            squares = self._fold("add", lambda x: centred(x) * centred(x))
        scale = self._per_row(
            lambda: approximations.divide(1, (squares() * share + op.epsilon.data).apply("sqrt"))
        )
        self._write(lambda x: centred(x) * scale())

    def _moments(self, share: Value) -> tuple[Callable[[], Value], Callable[[], Value]]:
        """The sum, and that of the squares about the mean, in one pass. Each lane takes its few
        elements relative to the first, so that little cancels."""
        k, pivot = self._k, self._k.private(self._dtype, 1, self._width)
        count, sums, squares = (k.filled(0, self._dtype, 1, self._width) for _ in range(3))
        with self._each_vector():
            pivot[0] = self._read(0)

        def add(x: Value) -> None:
            present = self._is_present()
            away = present.select(x - pivot[0], 0)
            count[0] = count[0] + present.to(self._dtype)
            sums[0], squares[0] = sums[0] + away, away.fma(away, squares[0])

        self._each_step(add)
        moved = approximations.divide(sums[0], count[0].max(1))
        mean, own = pivot[0] + moved, (squares[0] - moved * sums[0]).max(0)
        total = self._fold_lanes("add", mean * count[0])
        away = mean - total() * share
        return total, self._fold_lanes("add", (away * count[0]).fma(away, own))

    @contextmanager
    def _each_vector(self) -> Generator[None]:
        """Of the strip. Inside, the row stands for the rows of one vector."""
        if not self._across:
            yield
            return
        k, strip, axis = self._k, self._row, self._kept[-1]
        with k.loop(self._strip) as self._slot:
            place = (strip[axis] * self._strip + self._slot) * self._width + k.vector(self._width)
            self._row = strip | {axis: place}
            with k.masked(below(place, self._shape[axis])):
                yield
        self._row = strip

    def _per_row(self, compute: Callable[[], Value]) -> Callable[[], Value]:
        """Computes a value once for each vector of the strip."""
        if self._strip == 1:
            value = compute()
            return lambda: value
        values = self._k.private(self._dtype, self._strip, self._width)
        with self._each_vector():
            values[self._slot] = compute()
        return lambda: values[self._slot]

    def _position(self, step: Dim) -> tuple[Dims, list[Dim]]:
        """The index of this lane's piece at a step, and the conditions that it is in the row."""
        along = step * self._team + self._member
        if not self._across:
            along = along * self._width + self._k.vector(self._width)
        extents = [self._box[dim] for dim in self._reduced]
        index = self._row | dict(zip(self._reduced, expr.delinearise(along, extents)))
        present = [below(along, self._length)]
        if self._run:
            cut = self._op.axes.data[0]
            start = self._row[cut] * self._run
            index[cut] += start
            if self._shape[cut] % self._run != 0:
                # The first form is linear in the lanes of a vector.
                left = (self._shape[cut] - start) * expr.product(extents[1:])
                outermost = cut == self._reduced[0]
                present += [
                    below(along, left) if outermost else below(index[cut], self._shape[cut])
                ]
        return tuple(index[dim] for dim in range(len(self._shape))), present

    def _read(self, step: Dim) -> Value:
        index, present = self._position(step)
        with self._k.masked(*present):
            element = self._body.read(self._op.input, index)
        return entry(element, index[self._op.axis]) if isinstance(self._op, nn.SortOp) else element

    def _each_step(self, action: Callable[[Value], None]) -> None:
        k = self._k
        if self._held:
            with self._each_vector():
                for step, value in enumerate(self._held):
                    self._step = step
                    action(value)
            return
        # A last step that is not full stands apart, so that the others need no mask.
        peeled = (
            isinstance(self._steps, int) and self._length % self._width != 0 and self._steps > 0
        )
        unroll = 8 if k.target.is_gpu else None
        with k.loop(self._steps - peeled, unroll) as self._step, self._each_vector():
            action(self._read(self._step))
        if peeled:
            self._step = self._steps - 1
            with self._each_vector():
                action(self._read(self._step))

    def _is_present(self) -> Value:
        return self._k.holds(*self._position(self._step)[1])

    def _fold(self, function: str, term: Callable[[Value], Value]) -> Callable[[], Value]:
        k = self._k
        neutral = identity_of("max" if function == "larger" else function, self._dtype)
        running = k.filled(neutral, self._dtype, self._strip, self._width)

        def add(x: Value) -> None:
            counted = self._is_present().select(term(x), neutral)
            running[self._slot] = k.apply(function, running[self._slot], counted)

        self._each_step(add)
        if self._strip > 1:
            return lambda: running[self._slot]
        return self._fold_lanes(function, running[0])

    def _fold_lanes(self, function: str, total: Value) -> Callable[[], Value]:
        total = total if self._across else total.folded(function)
        return self._per_row(lambda: self._fold_team(function, total))

    def _fold_team(self, function: str, total: Value) -> Value:
        k, left = self._k, self._team
        if k.target.sm and not self._across and self._dtype is dtypes.f32:
            for bit in range(min(left, 32).bit_length() - 1):
                other = k.pure(ocl.ShuffleOp, [total.ssa], dtypes.f32, 1, share=False, xor=1 << bit)
                total = k.apply(function, total, other)
            left //= min(left, 32)
        stride = self._share if self._across else self._team // left
        while left > 1:
            count = min(left, 8)
            slots = k.local(self._dtype, GPU_LANES, total.width)
            slots[k.lane] = total
            k.barrier()
            first = k.lane - k.lane // stride % count * stride
            total = slots[first]
            for member in range(1, count):
                total = k.apply(function, total, slots[first + member * stride])
            left, stride = left // count, stride * count
        return total

    def _write(self, result: Callable[[Value], Value]) -> None:
        pending: list[tuple[Dim, list[Value]]] = []

        def flush() -> None:
            for step, values in pending:
                index, present = self._position(step)
                with self._k.masked(*present):
                    self._body.write(index, values)
            pending.clear()

        def compute(x: Value) -> None:
            index, present = self._position(self._step)
            with self._k.masked(*present):
                pending.append((self._step, self._body.results(index, result(x))))
            if not self._k.target.is_gpu:
                flush()

        if self._k.target.is_gpu and not self._held:
            # Loads cannot pass stores, so a batch of them goes first, and they overlap.
            with self._k.loop(expr.ceil_div(self._steps, _BATCH), 1) as batch, self._each_vector():
                for offset in range(_BATCH):
                    self._step = batch * _BATCH + offset
                    compute(self._read(self._step))
                return flush()
        self._each_step(compute)
        if pending:
            with self._each_vector():
                flush()


def _team_size(target: Target, rows: int, pieces: int, across: bool) -> int:
    if not target.is_gpu:
        return 1
    # One tile for each unit lets the node share a launch with its neighbours.
    fitting = widest_vector(target.units * GPU_LANES // max(rows, 1), 32)
    if target.sm and not across and 8 <= fitting <= pieces <= fitting * _STEPS_IN_REGISTERS:
        return fitting
    team, filling = 1, target.units * GPU_LANES * (4 if across else 1)
    # Along a row, neighbouring lanes should read neighbouring memory.
    while team < GPU_LANES and (team < pieces if across else team * 2 <= pieces):
        if rows * team >= filling and (across or team >= 32 or team * 4 >= pieces):
            break
        # Across rows, a larger team costs more in adding up than it saves in loading.
        if across and 2 * rows * team > target.units * GPU_LANES and pieces <= 32 * team:
            break
        team *= 2
    return team if across or team <= 32 or pieces > 32 * _STEPS_IN_REGISTERS else 32
