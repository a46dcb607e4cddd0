"""Sequences of tensors, which exist only while a model is imported.

One whose items are known is a list of them. Any other is one tensor with the items along a new
first axis. If these differ in an extent, they are padded, and a second tensor holds their shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, TypeVar

from ...dialects import nn
from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim
from .reductions import running_total

T = TypeVar("T")


@dataclass(frozen=True)
class Listed:
    items: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Stacked:
    data: Tensor
    ragged: tuple[int, ...] = ()
    """The axes of an item in which it may be shorter than ``data``."""
    shapes: Tensor | None = None


@dataclass(frozen=True)
class Absent:
    """An optional that holds nothing. One that holds a value is that value."""


Items: TypeAlias = Listed | Stacked
Value: TypeAlias = Tensor | Items | Absent


@dataclass(frozen=True)
class _Form:
    """What the items of sequences have in common. An extent that they do not share is None."""

    dtype: DType
    shape: tuple[Dim | None, ...]

    @property
    def ragged(self) -> tuple[int, ...]:
        return tuple(axis for axis, extent in enumerate(self.shape) if extent is None)


def _forms(b: Builder, sequence: Items) -> Iterator[_Form]:
    if isinstance(sequence, Listed):
        tensors, ragged = [(x.dtype, x.shape) for x in sequence.items], ()
    else:
        tensors, ragged = [(sequence.data.dtype, sequence.data.shape[1:])], sequence.ragged
    for dtype, shape in tensors:
        shared = (None if axis in ragged or b.is_late(n) else n for axis, n in enumerate(shape))
        yield _Form(dtype, tuple(shared))


def _merged(first: _Form, second: _Form) -> _Form:
    if first.dtype is not second.dtype:
        raise Error(f"a sequence cannot hold both {first.dtype} and {second.dtype}")
    if len(first.shape) != len(second.shape):
        raise UnsupportedError("the items of a sequence that a run builds must have one rank")
    return _Form(
        first.dtype, tuple(a if a == b else None for a, b in zip(first.shape, second.shape))
    )


def _stacked(b: Builder, parts: Sequence[Items], form: _Form | None = None) -> Stacked:
    """The items of all parts, one after the other."""
    forms = [each for part in parts for each in _forms(b, part)]
    if form is None and not forms:
        raise Error("the sequence is empty")
    form = form or reduce(_merged, forms)
    stacks: list[Stacked] = []
    for part in parts:
        is_stack = isinstance(part, Stacked)
        stacks += [part] if is_stack else [Stacked(b.reshape(x, (1, *x.shape))) for x in part.items]
    if not stacks:
        stacks = [Stacked(b.full([0, *(n or 0 for n in form.shape)], 0, form.dtype))]
    widest = [reduce(expr.maximum, ns) for ns in zip(*(x.data.shape[1:] for x in stacks))]
    padded: list[Tensor] = []
    shapes: list[Tensor] = []
    for stack in stacks:
        count, *shape = stack.data.shape
        room = [0, *(most - n for most, n in zip(widest, shape))]
        padded.append(b.pad(stack.data, [0] * len(room), room))
        if form.ragged:
            alike = b.broadcast(b.dimensions(shape), (count, len(shape)))
            shapes.append(alike if stack.shapes is None else stack.shapes)
    return Stacked(b.concat(padded, 0), form.ragged, b.concat(shapes, 0) if shapes else None)


def _picked(b: Builder, stack: Stacked, positions: Tensor) -> Stacked:
    shapes = None if stack.shapes is None else b.gather(stack.shapes, positions)
    return Stacked(b.gather(stack.data, positions), stack.ragged, shapes)


def _cropped(b: Builder, x: Tensor, axis: int, extent: Tensor) -> Tensor:
    (size,) = b.measure(extent, range(max(expr.upper(x.shape[axis]), 1) + 1))
    return b.slice(x, axis, 0, size)


def _place(b: Builder, sequence: Listed, position: Tensor, room: int = 0) -> int | None:
    """A position from the front, if it is known. It may be ``room`` past the last item."""
    known, count = b.known(position), len(sequence.items)
    if known is None or not isinstance(place := known.item(), int):
        return None
    if not -count <= place < count + room:
        raise Error(f"position {place} is outside a sequence of {count}")
    return place + count if place < 0 else place


def _checked(b: Builder, position: Tensor, count: Dim, room: int = 0) -> Tensor:
    """As ``_place``, when the model runs."""
    position = b.reshape(b.convert(position, "i64"), ())
    place = (position < 0).select(position + b.reshape(b.dimensions([count]), ()), position)
    beyond = b.reshape(b.dimensions([count + room]), ())
    return b.gather(b.arange(count + room), (place < 0).select(beyond, place))


def length(sequence: Items) -> Dim:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.data.shape[0]


def item(b: Builder, sequence: Items, position: Tensor) -> Tensor:
    if isinstance(sequence, Listed) and (place := _place(b, sequence, position)) is not None:
        return b.copy(sequence.items[place])
    stack = sequence if isinstance(sequence, Stacked) else _stacked(b, [sequence])
    one = _picked(b, stack, b.reshape(position, ()))
    x = one.data
    for axis in one.ragged:
        assert one.shapes is not None
        x = _cropped(b, x, axis, b.row(one.shapes, axis))
    return x


def inserted(b: Builder, sequence: Items, x: Tensor, position: Tensor | None) -> Items:
    if isinstance(sequence, Listed):
        place = len(sequence.items) if position is None else _place(b, sequence, position, 1)
        if place is not None:
            return Listed((*sequence.items[:place], x, *sequence.items[place:]))
    stack, count = _stacked(b, [sequence, Listed((x,))]), length(sequence)
    if position is None:
        return stack
    order, at = b.arange(count + 1), _checked(b, position, count, 1)
    return _picked(b, stack, order.eq(at).select(-1, (order < at).select(order, order - 1)))


def erased(b: Builder, sequence: Items, position: Tensor) -> Items:
    if isinstance(sequence, Listed) and (place := _place(b, sequence, position)) is not None:
        return Listed(sequence.items[:place] + sequence.items[place + 1 :])
    count = length(sequence)
    order, at = b.arange(expr.maximum(count - 1, 0)), _checked(b, position, count)
    return _picked(b, _stacked(b, [sequence]), (order < at).select(order, order + 1))


def joined(b: Builder, sequence: Items, axis: int, new_axis: bool) -> Tensor:
    if isinstance(sequence, Listed):
        if not sequence.items:
            raise Error("the sequence is empty")
        axis = positive_axis(axis, sequence.items[0].rank + new_axis)
        shapes = ((*x.shape[:axis], *[1] * new_axis, *x.shape[axis:]) for x in sequence.items)
        return b.concat(list(map(b.reshape, sequence.items, shapes)), axis)
    data, axis = sequence.data, positive_axis(axis, sequence.data.rank - 1 + new_axis)
    kept: Tensor | None = None
    for ragged in sequence.ragged:
        assert sequence.shapes is not None
        extents = b.row(sequence.shapes, ragged, 1)
        if ragged == axis and not new_axis:
            kept = b.reshape(b.arange(data.shape[axis + 1]) < b.along(extents, 0, 2), [-1])
            continue
        # The items must agree in this extent.
        least, most = (b.reduce(extents, kind).max(0) for kind in ("min", "max"))
        data = _cropped(b, data, ragged + 1, (least < most).select(-1, most))
    data = b.transpose(data, [*range(1, axis + 1), 0, *range(axis + 1, data.rank)])
    if new_axis:
        return data
    shape = data.shape
    data = b.reshape(data, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
    return data if kept is None else b.compress(data, kept, axis)


def chunks(b: Builder, x: Tensor, axis: int, size: int, keep_axis: bool) -> Items:
    """Pieces of ``size`` along an axis, of which the last may be shorter."""
    extent, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    count = expr.ceil_div(extent, size)
    missing = count * size - extent
    if isinstance(count, int) and isinstance(missing, int) and missing:
        return Listed(tuple(b.split(x, [*[size] * (count - 1), size - missing], axis)))
    x = b.pad(x, [0] * x.rank, [missing if dim == axis else 0 for dim in range(x.rank)])
    x = b.reshape(x, (*before, count, *[size] * keep_axis, *after))
    left = b.dimensions([extent]) - b.along(b.arange(count), 0, 2) * size
    return _ragged(b, x, axis, None if missing == 0 else left.min(size))


def pieces(b: Builder, x: Tensor, axis: int, sizes: Tensor) -> Items:
    """Pieces along an axis, whose number only a run can tell."""
    before, after, op = x.shape[:axis], x.shape[axis + 1 :], sizes.value.owner
    same = b.known(Tensor(b, op.input)) if isinstance(op, nn.BroadcastOp) else None
    if same is not None and same.size == 1 and isinstance(size := same.item(), int) and size > 0:
        return chunks(b, b.fit(x, (*before, sizes.shape[0] * size, *after)), axis, size, True)
    sizes = b.convert(sizes, "i64")
    fits = range(max(expr.upper(x.shape[axis]), 1) + 1)
    total, widest, least = (b.reduce(sizes, kind) for kind in ("sum", "max", "min"))
    total, widest = b.measure(b.concat([(least < 0).select(-1, total), widest.max(0)], 0), fits)
    ends, column = running_total(b, sizes, "CumSum", 0, False, False), b.along(sizes, 0, 2)
    places = (b.along(ends, 0, 2) - column + b.arange(widest)).min(b.dimensions([total - 1]))
    x = b.gather(b.fit(x, (*before, total, *after)), places, axis)
    return _ragged(b, x, axis, column)


def _ragged(b: Builder, x: Tensor, axis: int, extents: Tensor | None) -> Stacked:
    """The items lie along ``axis``, and a column holds their ``extents`` in the axis after it."""
    x = b.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)])
    if extents is None:
        return Stacked(x)
    along = b.arange(x.rank - 1).eq(axis)
    return Stacked(x, (axis,), along.select(extents, b.dimensions(x.shape[1:])))


class _Reformed(Exception):
    """A sequence does not fit the form that it was to be passed in."""


class Crossing:
    """Passes values into or out of a branch or a loop, which take only tensors."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._is_sequence: list[bool] | None = None
        self._forms: dict[int, _Form] = {}

    def settled(self, build: Callable[[], T]) -> T:
        """Build anew until each sequence has a form that holds all that is passed in its place."""
        while True:
            try:
                return build()
            except _Reformed:
                continue

    def tensors(self, values: Sequence[Value]) -> list[Tensor]:
        kinds, before = [not isinstance(x, Tensor) for x in values], dict(self._forms)
        if self._is_sequence not in (None, kinds):
            raise Error("the values that it passes on differ in number or kind")
        self._is_sequence, tensors = kinds, list[Tensor]()
        for place, value in enumerate(values):
            if isinstance(value, Absent):
                raise UnsupportedError("only a run could tell whether an optional holds a value")
            if isinstance(value, Tensor):
                tensors.append(value)
                continue
            for form in _forms(self._b, value):
                self._forms[place] = _merged(self._forms.get(place, form), form)
            if place in self._forms:
                stack = _stacked(self._b, [value], self._forms[place])
                tensors += [stack.data] if stack.shapes is None else [stack.data, stack.shapes]
        if self._forms != before:
            raise _Reformed
        return tensors

    def values(self, tensors: Sequence[Tensor]) -> list[Value]:
        """The reverse of ``tensors``. Any more tensors follow as they are."""
        rest, values = iter(tensors), list[Value]()
        for place, is_sequence in enumerate(self._is_sequence or ()):
            if form := self._forms.get(place):
                values.append(Stacked(next(rest), form.ragged, next(rest) if form.ragged else None))
            else:
                values.append(Listed() if is_sequence else next(rest))
        return [*values, *rest]
