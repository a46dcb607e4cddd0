"""Checks that a program's memory is used safely, knowing nothing of how it was planned.

What a launch touches of a root is described by a box around the root's indices, once with all
symbols at their upper bounds and once at their lower. A box may hold more than is touched, so a
fault is only reported where boxes are exact, or where a count or a single element proves it.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dims
from . import buf, nn
from .buf import Place, held
from .layout import index_variables
from .nn.flow import late_symbols
from .plain_op import require

Sizes = Mapping[str, int]
Places = Mapping[SSAValue, Place]


def verify_program(program: buf.ProgramOp) -> None:
    ops = list(program.body.block.ops)
    for op in ops:
        known = isinstance(op, buf.RootOp | buf.ViewOp | buf.LaunchOp)
        require(known, f"{op.name} cannot stand in a program")
    launches = [op for op in ops if isinstance(op, buf.LaunchOp)]
    views = [op for op in ops if isinstance(op, buf.ViewOp)]
    require(len({op.label.data for op in launches}) == len(launches), "a label is repeated")
    places: Places = {value: Place.of(value) for op in ops for value in op.results}
    for launch in launches:
        _check_targets(launch, places)

    # A slice need not fit at each end of a symbol's range: the model cannot run at such sizes.
    samples = _samples(places)
    outside = [[view for view in views if _leaves_base(view, sizes)] for sizes in samples]
    # Nor at either, if the host checks its place before each call.
    module = program.parent_op()
    host = nn.host_of(module) if isinstance(module, ModuleOp) else None
    late = {var.name for var in late_symbols(host)} if host else set[str]()
    for view in (x for x in outside[0] if late.isdisjoint(_names_in(x))):
        message = f"a view of {held(view.result)} leaves its base, {held(view.base)}"
        require(view not in outside[-1], message)
    for sizes, faults in zip(samples, outside):
        if not faults:
            _check_contents(ops, launches, places, sizes)

    uses: dict[Operation, list[int]] = {}
    for step, launch in enumerate(launches):
        for operand in launch.operands:
            uses.setdefault(places[operand].root, []).append(step)
    allocs = [op for op in ops if isinstance(op, buf.AllocOp)]
    _check_takeovers([op for op in allocs if op.overwrites], launches, places, uses)
    _check_arena(program, allocs, launches, uses)


def _name(launch: buf.LaunchOp) -> str:
    return f"launch {launch.label.data!r}"


def _fills_first(launch: buf.LaunchOp, result: SSAValue) -> bool:
    scatters = any(isinstance(op, nn.ScatterOp) for op in launch.body.block.ops)
    return scatters or bool(held(result).physical.halo)


def _check_targets(launch: buf.LaunchOp, places: Places) -> None:
    for result in launch.written:
        root = places[result].root
        writable = not isinstance(root, buf.InputOp | buf.ConstantOp)
        require(writable, f"{_name(launch)} writes to a {root.name}")
        require(
            result is root.result or not _fills_first(launch, root.result),
            f"{_name(launch)} must write a whole root, as it scatters or has a halo to fill",
        )
        require(
            not isinstance(root, buf.StateOp) or _is_pointwise(launch, root, result, places),
            f"{_name(launch)} writes state that it does not read pointwise",
        )


def _is_pointwise(launch: buf.LaunchOp, old: Operation, result: SSAValue, places: Places) -> bool:
    """Whether the launch reads ``old`` only at the address where it is storing ``result``."""
    reads = [(n, places[x]) for n, x in enumerate(launch.reads) if places[x].root is old]
    return all(
        nn.Group(launch.body).reads_pointwise(position)
        and place.address == places[result].address
        and not _fills_first(launch, result)
        for position, place in reads
    )


def _samples(places: Places) -> list[Sizes]:
    symbols = {
        var
        for value, place in places.items()
        for dim in (*held(value).shape, *place.index)
        for var in expr.variables(dim)
        if not var.name.startswith("$")
    }
    upper = {var.name: var.hi for var in symbols}
    return [upper, {var.name: var.lo for var in symbols}] if symbols else [upper]


def _shape_at(value: SSAValue, sizes: Sizes) -> tuple[int, ...]:
    return tuple(max(expr.evaluate(dim, sizes), 0) for dim in held(value).shape)


@dataclass(frozen=True)
class _Access:
    """The indices that all elements of a tensor with this shape map to."""

    shape: tuple[int, ...]
    index: Dims

    @staticmethod
    def of(value: SSAValue, index: Dims, sizes: Sizes) -> _Access:
        shape = _shape_at(value, sizes)
        tight = {f"${axis}": var for axis, var in enumerate(index_variables(shape))}
        return _Access(shape, tuple(expr.substitute(entry, {**sizes, **tight}) for entry in index))

    @property
    def box(self) -> Array:
        """The first and the last position along each axis, as two rows."""
        return np.array([expr.bounds(entry) for entry in self.index], np.int64).reshape(-1, 2).T

    def certain_boxes(self) -> list[Array]:
        """Boxes that are touched in full: the whole one if it is, and otherwise two corners."""
        moving = [entry - expr.lower(entry) for entry in self.index if not isinstance(entry, int)]
        axes = {expr.as_variable(e) or expr.as_variable(expr.upper(e) - e) for e in moving}
        if len(axes - {None}) == len(moving):
            return [self.box]
        first = {f"${axis}": 0 for axis in range(len(self.shape))}
        last = {f"${axis}": extent - 1 for axis, extent in enumerate(self.shape)}
        corners = ([expr.evaluate(entry, at) for entry in self.index] for at in (first, last))
        return [np.array([corner, corner], np.int64) for corner in corners]


def _names_in(view: buf.ViewOp) -> set[str]:
    return {var.name for entry in view.index.data for var in expr.variables(entry)}


def _leaves_base(view: buf.ViewOp, sizes: Sizes) -> bool:
    used = _names_in(view)
    own = {f"${axis}" for axis in range(held(view.result).rank)}
    require(used <= own.union(sizes), "a view's index names an axis that the view does not have")
    access = _Access.of(view.result, view.index.data, sizes)
    return 0 not in access.shape and any(
        (box[0] < 0).any() or (box[1] >= _shape_at(view.base, sizes)).any()
        for box in access.certain_boxes()
    )


def _volume(box: Array) -> int:
    return math.prod(last - first + 1 for first, last in zip(*box.tolist()))


class _Contents:
    """What has been written of one root."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.missing = math.prod(shape)
        self._boxes = np.empty((0, 2, len(shape)), np.int64)
        self._exact = np.empty(0, np.bool_)

    def _shared(self, box: Array) -> Array:
        """How many elements each written box has in common with this one."""
        sides = np.minimum(self._boxes[:, 1], box[1]) - np.maximum(self._boxes[:, 0], box[0]) + 1
        return np.prod(np.maximum(sides, 0), axis=1)

    def holds(self, access: _Access) -> bool:
        return 0 in access.shape or all(
            self._shared(box).sum() >= _volume(box) for box in access.certain_boxes()
        )

    def add(self, access: _Access) -> bool:
        """Record a write. False if it repeats an element."""
        count, box = math.prod(access.shape), access.box
        if not count:
            return True
        exact = count == _volume(box)
        certain = [box] if exact else access.certain_boxes()
        repeats = any(self._shared(part)[self._exact].any() for part in certain)
        self.missing -= count
        self._boxes, self._exact = (
            np.concatenate((self._boxes, [box])),
            np.append(self._exact, exact),
        )
        return not repeats and count <= _volume(box) and self.missing >= 0


def _check_contents(
    ops: Sequence[Operation], launches: Sequence[buf.LaunchOp], places: Places, sizes: Sizes
) -> None:
    contents = {
        op: _Contents(_shape_at(op.result, sizes))
        for op in ops
        if isinstance(op, buf.AllocOp | buf.OutputOp | buf.StateOp)
    }
    for launch in launches:
        if 0 in _shape_at(launch.written[0], sizes):
            continue
        for position, value in enumerate(launch.reads):
            place = places[value]
            if isinstance(place.root, buf.AllocOp | buf.OutputOp) and contents[place.root].missing:
                require(
                    contents[place.root].holds(_Access.of(value, place.index, sizes)),
                    f"{_name(launch)} reads operand {position} before it is written",
                )
        for value in launch.written:
            place = places[value]
            assert isinstance(place.root, buf.AllocOp | buf.OutputOp | buf.StateOp)
            fresh = contents[place.root].add(_Access.of(value, place.index, sizes))
            require(fresh, f"{_name(launch)} writes an element for the second time")
    for root, written in contents.items():
        if isinstance(root, buf.OutputOp):
            require(not written.missing, f"output {root.key.data!r} is not written in full")


def _check_takeovers(
    heirs: Sequence[buf.AllocOp],
    launches: Sequence[buf.LaunchOp],
    places: Places,
    uses: Mapping[Operation, Sequence[int]],
) -> None:
    taken = [value for heir in heirs for value in heir.overwrites]
    require(len(set(taken)) == len(taken) == len(heirs), "allocations take over one for one")
    for heir, value in zip(heirs, taken):
        old = places[value].root
        require(
            isinstance(value.owner, buf.AllocOp) and old in uses and heir in uses,
            "only an allocation in use can take over, or be taken over",
        )
        step = uses[heir][0]
        launch, before, after = launches[step], held(value), held(heir.result)
        subject = f"{_name(launch)} overwrites an allocation"
        require(uses[old][-1] <= step, f"{subject} that is used later")
        same = (before.bytes, before.dtype.size) == (after.bytes, after.dtype.size)
        require(same, f"{subject} of another size")
        for result in launch.written:
            root = places[result].root
            require(
                root is not old
                and (root is not heir or _is_pointwise(launch, old, result, places)),
                f"{subject} that it does not read pointwise",
            )


def _check_arena(
    program: buf.ProgramOp,
    allocs: Sequence[buf.AllocOp],
    launches: Sequence[buf.LaunchOp],
    uses: Mapping[Operation, Sequence[int]],
) -> None:
    if program.arena_bytes is None:
        require(not any(op.offset for op in allocs), "offsets need the program's arena_bytes")
        return
    spans: dict[object, tuple[int, int]] = {}
    events: list[tuple[int, bool, int]] = []
    for number, op in enumerate(allocs):
        require(op.offset, "an allocation has no offset")
        start = op.offset.data if op.offset else 0
        end = start + held(op.result).bytes
        require(start % buf.ALIGNMENT == 0, f"offset {start} is not aligned to {buf.ALIGNMENT}")
        require(start >= 0 and end <= program.arena_bytes.data, f"offset {start} leaves the arena")
        if op in uses and end > start:
            spans[op] = start, end
            events += [(uses[op][0], False, number), (uses[op][-1], True, number)]

    # The live spans, in order. A span that is taken over stays, and changes its owner.
    live: list[tuple[int, int]] = []
    owners: dict[tuple[int, int], object] = {}
    for step, ends, number in sorted(events):
        op = allocs[number]
        span = spans[op]
        place = bisect_left(live, span)
        if ends:
            if owners.get(span) is op:
                del live[place], owners[span]
        elif op.overwrites and owners.get(span) is op.overwrites[0].owner:
            owners[span] = op
        else:
            for start, end in live[max(place - 1, 0) : place + 1]:
                require(
                    end <= span[0] or span[1] <= start,
                    f"the allocations at offsets {start} and {span[0]} overlap, "
                    f"and both are live in {_name(launches[step])}",
                )
            live.insert(place, span)
            owners[span] = op
