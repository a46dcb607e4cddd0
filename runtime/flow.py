"""Runs a plan with control flow.

The host walks the plan's steps, enqueues each piece that it comes to, and waits only to read a size
or a condition. A tensor that passes between pieces is never changed once it is written, and lies in
a pooled buffer of its actual size. The queue is in order, so a buffer may go back to the pool as
soon as the last launch that reads it is enqueued.

A steady loop is not walked. Its rows are written where they are stacked, a carried value is read
where the step before wrote it, and all steps are enqueued without a look at any of them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..errors import Error
from . import expr
from .device_arrays import is_on_device
from .dtypes import Array, raw_bytes
from .executable import Binding, Executable, Launches, require_buffer
from .expr import Dims
from .plan import ALIGNMENT, Flow, Piece
from .repeats import RepeatedLaunches, Track, can_repeat
from .request import Request, Watcher
from .signature import bind_sizes
from .sizes import define, match_shapes
from .steps import Body, Call, Fit, If, Loop, Measure, Slot

_STEPS_AHEAD = 256
"""Even. A loop waits for the device this often, to keep the queue short and to notice a fault."""
_LARGEST_ROUNDED = 1 << 28


class _Tensor(NamedTuple):
    place: Binding
    shape: tuple[int, ...]
    size: int
    """In bytes."""


class FlowRequest(Request):
    def __init__(self, executable: Executable, flow: Flow) -> None:
        super().__init__(executable)
        self._flow, self._device = flow, executable.queue.device
        self._pieces = [RepeatedLaunches(executable, piece.launches) for piece in flow.pieces]
        self._by_node: dict[int, Launches] = {}
        self._can_repeat: dict[tuple[int, str], bool] = {}
        self._slots: dict[int, _Tensor] = {}

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
        plan = self._plan
        arrays = [self._input(port, inputs[port.name]) for port in plan.inputs]
        self._sizes = bind_sizes(plan.inputs, [array.shape for array in arrays])
        places = [self._binding(slot, array, out) for slot, array in enumerate(arrays)]
        uploads = self._upload(arrays, places, range(len(arrays)))
        states = [(self.executable.memory("state", n), 0) for n in range(len(plan.state))]
        tensors = zip((*places, *states), (*arrays, *plan.state.values()))
        try:
            made = self._walk(self._flow.body, [_Tensor(p, x.shape, x.nbytes) for p, x in tensors])
        finally:
            self._slots.clear()
            uploads.clear()
            # A bad index explains whatever went wrong after it.
            self.executable.raise_faults()
        outputs = made[: len(plan.outputs)]
        self._output_shapes = [tensor.shape for tensor in outputs]
        results = self._results(out, any(map(is_on_device, arrays)))
        if out:
            self._require_separate([*arrays, *results])
        for slot, (result, tensor) in enumerate(zip(results, outputs), len(arrays)):
            if is_on_device(result) and tensor.size:
                result.add_event(self._copy(tensor, self._binding(slot, result, out)))
            elif tensor.size:
                self._read(tensor, result)
        self._assign(states, made[len(outputs) :])
        return {port.name: result for port, result in zip(plan.outputs, results)}

    def _assign(self, states: Sequence[Binding], values: Sequence[_Tensor]) -> None:
        changes = [(state, new) for state, new in zip(states, values) if new.place is not state]
        for position, (state, new) in enumerate(changes):
            if new.size and any(new.place is other for other in states):
                aside = new._replace(place=self._allocate(new.size))
                self._copy(new, aside.place)
                changes[position] = state, aside
        for state, new in changes:
            if new.size:
                self._copy(new, state)

    def _walk(self, body: Body, arguments: Sequence[_Tensor]) -> list[_Tensor]:
        slots = self._slots
        slots.update(zip((slot.number for slot in body.arguments), arguments))
        for step, spent in zip(body.steps, body.spent):
            if isinstance(step, Measure):
                values = self._read(slots[step.input.number], np.empty(len(step.free), np.int64))
                for symbol, value in zip(step.free, values.tolist()):
                    define(self._sizes, symbol, value, step.label)
            else:
                made = self._call(step) if isinstance(step, Call) else self._choose(step)
                slots.update(zip((slot.number for slot in step.results), made))
            for number in spent:
                del slots[number]
        return [slots[slot.number] for slot in body.results]

    def _call(self, step: Call) -> list[_Tensor]:
        piece = self._flow.pieces[step.piece]
        if min(self._shape(step.requires), default=0) < 0:
            raise Error(f"{step.label}: a size or a position that data decides is out of range")
        sizes = self._sizes_of(piece)
        results = [self._new(self._shape(slot.shape), slot) for slot in step.results]
        places = [self._slots[slot.number].place for slot in step.inputs]
        places += [tensor.place for tensor in results]
        places += [self._allocate(size) for size in self._shape(piece.scratch)]
        if self._watch:
            self._enqueue_by_node(piece, places, sizes, *self._watch)
        else:
            self._pieces[step.piece].bind(places, sizes)
            self._pieces[step.piece].replay()
        return results

    def _enqueue_by_node(
        self,
        piece: Piece,
        places: Sequence[Binding],
        sizes: Mapping[str, int],
        queue: cl.CommandQueue,
        after: Watcher,
    ) -> None:
        self._queue.finish()
        for number in piece.nodes:
            node = self._plan.nodes[number]
            if number not in self._by_node:
                self._by_node[number] = Launches(self.executable, node.launches)
            self._by_node[number].bind(places, sizes)
            after(node, self._by_node[number].enqueue(queue))
        queue.finish()

    def _choose(self, step: Fit | If | Loop) -> list[_Tensor]:
        if isinstance(step, Fit):
            results = [self._slots[step.input.number]]
        elif isinstance(step, If):
            taken = self._holds(self._slots[step.condition.number])
            results = self._walk(step.then if taken else step.otherwise, ())
        else:
            results = self._loop(step)
        self._match(step, step.results, results)
        return results

    def _loop(self, loop: Loop) -> list[_Tensor]:
        arguments, operands = loop.body.arguments, [self._slots[x.number] for x in loop.inputs]
        carried, conditions = operands[: len(arguments)], operands[len(arguments) :]
        limit = None if loop.count is None else max(expr.evaluate(loop.count, self._sizes), 0)
        if limit and (call := self._steady_call(loop, limit)):
            return self._steady_loop(loop, call, carried, limit)
        stacked = loop.results[len(arguments) :]
        stacks: list[_Tensor] = []
        """Each has the shape of one row, and the size of all that it has room for."""
        steps = 0
        for steps in count():
            if steps == limit or not all(map(self._holds, conditions)):
                break
            define(self._sizes, loop.step, steps, loop.label)
            self._match(loop, arguments, carried)
            made = self._walk(loop.body, carried)
            carried, conditions = made[: len(arguments)], made[len(loop.results) :]
            rows = made[len(arguments) : len(loop.results)]
            stacks = stacks or [row._replace(size=0) for row in rows]
            room = limit if limit and loop.steps is None else 2 * steps + 1
            stacks = [self._stack(*pair, steps, room, loop.label) for pair in zip(stacks, rows)]
            if (steps + 1) % _STEPS_AHEAD == 0:
                self._catch_up()
        if loop.steps is not None:
            define(self._sizes, loop.steps, steps, loop.label)
        if not steps:
            shapes = (tuple(0 if n in loop.free else n for n in slot.shape) for slot in stacked)
            return [*carried, *map(self._new, map(self._shape, shapes), stacked)]
        filled = zip(stacks, stacked)
        return [*carried, *(_tensor(x.place, (steps, *x.shape), slot) for x, slot in filled)]

    def _steady_call(self, loop: Loop, steps: int) -> Call | None:
        """The loop's body, if none of its steps needs the host, not even to be refused."""
        call, step = loop.body.steps[0] if loop.steady else None, expr.as_variable(loop.step)
        if not isinstance(call, Call) or not step or self._watch or steps - 1 > step.hi:
            return None
        every = {**self._sizes, step.name: expr.symbol(step.name, 0, steps - 1)}
        safe = all(expr.lower(expr.substitute(margin, every)) >= 0 for margin in call.requires)
        if (key := (call.piece, step.name)) not in self._can_repeat:
            self._can_repeat[key] = can_repeat(self._flow.pieces[call.piece], loop.step)
        if not safe or not self._can_repeat[key]:
            return None
        sizes = [self._bytes(slot) for slot in call.results]
        small = all(max(n, (_aligned(n) - n) * steps) <= _LARGEST_ROUNDED for n in sizes)
        return call if small else None

    def _steady_loop(
        self, loop: Loop, call: Call, initial: Sequence[_Tensor], steps: int
    ) -> list[_Tensor]:
        body, piece = loop.body, self._flow.pieces[call.piece]
        define(self._sizes, loop.step, 0, loop.label)
        self._match(loop, body.arguments, initial)
        carried, rows = body.results[: len(initial)], body.results[len(initial) :]
        tracks = {old.number: Track(first.place) for old, first in zip(body.arguments, initial)}
        for slot in call.results:
            # Place 0 is for the initial value, if the result is carried.
            stride = _aligned(self._bytes(slot))
            buffer, _ = self._allocate(stride * (steps + 1 if slot in rows else 2))
            before = Track((buffer, 0), stride, -1 if slot in rows else 1)
            tracks[slot.number] = Track(
                before.at(1), stride if slot in rows else -stride, before.mask
            )
            for old, new, first in zip(body.arguments, carried, initial):
                if new == slot:
                    tracks[old.number] = before
                    if first.size:
                        self._copy(first, before.start)
        numbers = (slot.number for slot in (*call.inputs, *call.results))
        ports = [tracks.get(number) or Track(self._slots[number].place) for number in numbers]
        ports += [Track(self._allocate(size)) for size in self._shape(piece.scratch)]
        for start in range(0, steps, _STEPS_AHEAD):
            if start:
                self._catch_up()
            define(self._sizes, loop.step, start, loop.label)
            turns = range(start, min(start + _STEPS_AHEAD, steps))
            self._pieces[call.piece].repeat(ports, self._sizes_of(piece), loop.step, turns)
        if loop.steps is not None:
            define(self._sizes, loop.steps, steps, loop.label)
        ends = (tracks[slot.number].at(steps - 1) for slot in carried)
        last = [first._replace(place=end) for first, end in zip(initial, ends)]
        return [*last, *(self._closed_up(tracks[row.number], row, steps) for row in rows)]

    def _closed_up(self, track: Track, row: Slot, steps: int) -> _Tensor:
        """The rows of a track, without the gaps that keep each of them aligned."""
        size, (source, start) = self._bytes(row), track.start
        place = track.start if size == track.stride else self._allocate(steps * size)
        if size != track.stride:
            cl.enqueue_copy(
                self._queue,
                place[0],
                source,
                src_origin=(0, start // track.stride),
                dst_origin=(0, 0),
                region=(size, steps),
                src_pitches=(track.stride,),
                dst_pitches=(size,),
            )
        return _tensor(place, (steps, *self._shape(row.shape)), row)

    def _catch_up(self) -> None:
        self._queue.finish()
        self.executable.raise_faults()

    def _stack(self, stack: _Tensor, row: _Tensor, position: int, room: int, label: str) -> _Tensor:
        if row.shape != stack.shape:
            raise Error(f"{label}: the shape of a stacked value changes between steps")
        if stack.size < (position + 1) * row.size:
            old = stack
            stack = _Tensor(self._allocate(room * row.size), row.shape, room * row.size)
            if position:
                self._copy(old, stack.place)
        if row.size:
            self._copy(row, (stack.place[0], position * row.size))
        return stack

    def _match(
        self, step: Fit | If | Loop, slots: Sequence[Slot], tensors: Sequence[_Tensor]
    ) -> None:
        declared, actual = [slot.shape for slot in slots], [tensor.shape for tensor in tensors]
        match_shapes(self._sizes, declared, actual, step.free, step.label)

    def _shape(self, dims: Dims) -> tuple[int, ...]:
        return tuple([n if isinstance(n, int) else expr.evaluate(n, self._sizes) for n in dims])

    def _sizes_of(self, piece: Piece) -> dict[str, int]:
        return {name: self._sizes[name] for name in piece.symbols}

    def _bytes(self, slot: Slot) -> int:
        return _size(self._shape(slot.shape), slot)

    def _new(self, shape: tuple[int, ...], slot: Slot) -> _Tensor:
        size = _size(shape, slot)
        return _Tensor(self._allocate(size), shape, size)

    def _allocate(self, size: int) -> Binding:
        """In few different sizes, or the pool would keep a buffer for each step of a growth."""
        require_buffer(size, self._device)
        rounded = 1 << (max(size, ALIGNMENT) - 1).bit_length()
        buffer: Any = self._arrays.pool.allocate(rounded if rounded <= _LARGEST_ROUNDED else size)
        return buffer, 0

    def _holds(self, condition: _Tensor) -> bool:
        return bool(self._read(condition, np.empty(1, np.uint8))[0])

    def _read(self, tensor: _Tensor, array: Array) -> Array:
        cl.enqueue_copy(self._queue, raw_bytes(array), tensor.place[0], src_offset=tensor.place[1])
        return array

    def _copy(self, tensor: _Tensor, to: Binding) -> cl.Event:
        source, start = tensor.place
        return cl.enqueue_copy(
            self._queue, to[0], source, byte_count=tensor.size, src_offset=start, dst_offset=to[1]
        )


def _tensor(place: Binding, shape: tuple[int, ...], slot: Slot) -> _Tensor:
    return _Tensor(place, shape, _size(shape, slot))


def _size(shape: tuple[int, ...], slot: Slot) -> int:
    if min(shape, default=0) < 0:
        raise Error(f"the inputs are too small: {list(slot.shape)} would be {list(shape)}")
    return math.prod(shape) * slot.element_bytes


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def new_request(executable: Executable) -> Request:
    flow = executable.plan.flow
    return FlowRequest(executable, flow) if flow else Request(executable)
