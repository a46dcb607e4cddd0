"""One run: the caller's arrays in, an executable's launches, and arrays out."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from ..errors import Error
from .borrowing import LEAST_BYTES, Borrowed
from .device_arrays import DeviceArrays, is_on_device
from .dtypes import raw_bytes
from .executable import Binding, Executable
from .foresight import Foresight, Prepared, weakly
from .plan import Node
from .signature import Port, Signature, as_array, require_large_enough
from .uploads import Uploader

Watcher: TypeAlias = Callable[[Node, list[cl.Event]], None]
_NOTHING: Mapping[int, Binding] = {}
_MOST_SPARE_BYTES = 256 << 20
"""Of the results that are made a run ahead. With more, the host's time hardly counts."""


def _is_writable(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.flags.c_contiguous and value.flags.writeable


class Request:
    """Owns the buffers that host arrays pass through, which grow to the largest run so far."""

    def __init__(self, executable: Executable) -> None:
        self.executable, self._queue = executable, executable.queue
        self._plan = executable.plan
        self._ports = (*self._plan.inputs, *self._plan.outputs)
        """An array's slot is its position here."""
        self._staging: dict[int, cl.Buffer] = {}
        self._arrays, self._signature = DeviceArrays(self._queue), Signature(self._plan.inputs)
        self._returned = Signature(self._plan.outputs)
        self._is_cpu = bool(self._queue.device.type & cl.device_type.CPU)
        self._shapes: list[tuple[int, ...]] | None = None
        self._sizes: dict[str, int] = {}
        self._output_shapes: list[tuple[int, ...]] = []
        self._uploader = Uploader(self._queue)
        self._foresight, self._prepared = Foresight(), None
        self._borrows = False
        self._watch: tuple[cl.CommandQueue, Watcher] | None = None

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
        """``inputs`` has exactly the model's names."""
        plan, queue = self._plan, self._queue
        given = [inputs[port.name] for port in plan.inputs]
        prepared, self._prepared = self._prepared, None
        if prepared and not out and not self._watch:
            done = self._resume(prepared, given)
            if done is not None:
                return done
        on_device = any(map(is_on_device, given))
        arrays = list(map(self._input, plan.inputs, given))
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            self._resize(shapes)
        if self._borrows and not on_device and not out:
            borrowed = Borrowed(queue)
            results, in_place = self._lend(arrays, borrowed), borrowed.bindings
        else:
            borrowed, results, in_place = None, self._results(out, on_device), _NOTHING
        try:
            bindings = [
                in_place[slot] if slot in in_place else self._binding(slot, array, out)
                for slot, array in enumerate((*arrays, *results))
            ]
            if out:
                self._require_separate([*arrays, *results])
            copied = (slot for slot in range(len(arrays)) if slot not in in_place)
            # Held until the launches are enqueued, since dropping one waits for its copy.
            _uploads = self._upload(arrays, bindings, copied)
            self.executable.bind(bindings, self._sizes)
            last = self._enqueue_watched(*self._watch) if self._watch else self.executable.enqueue()
            if on_device and not out:
                self._prepare(arrays, results, bindings)
            return self._finish(results, bindings, last, in_place)
        finally:
            if borrowed:
                borrowed.give_back()

    def trace(
        self, inputs: Mapping[str, Any], after: Watcher, queue: cl.CommandQueue
    ) -> dict[str, Any]:
        """Run a node at a time on ``queue``, and call ``after`` as each has been enqueued."""
        self._watch = queue, after
        try:
            return self.run(inputs, {})
        finally:
            self._watch = None

    @staticmethod
    def _input(port: Port, given: Any) -> Any:
        return given if is_on_device(given) else as_array(port, given)

    def _prepare(
        self, arrays: Sequence[Any], results: Sequence[Any], bindings: Sequence[Binding]
    ) -> None:
        """Binds what the next run is likely to need, while the device is busy with this one."""
        inputs, shapes = self._foresight.following(arrays, results)
        if sum(result.nbytes for result in results) > _MOST_SPARE_BYTES:
            return
        with suppress(Error, cl.Error):
            if shapes != self._shapes:
                self._resize(shapes)
            following = [
                bindings[slot] if x is None else self._binding(slot, x, ())
                for slot, x in enumerate(inputs)
            ]
            repeats = all(map(operator.is_, inputs, arrays))
            self._prepare_results(list(map(weakly, inputs)), following, repeats)

    def _prepare_results(
        self, inputs: Sequence[Callable[[], Any]], bindings: Sequence[Binding], repeats: bool
    ) -> None:
        spares = self._results({}, on_device=True)
        places = (self._binding(slot, x, ()) for slot, x in enumerate(spares, len(inputs)))
        following = [*bindings[: len(inputs)], *places]
        self.executable.bind(following, self._sizes)
        self._prepared = Prepared(inputs, spares, following, repeats)

    def _resume(self, prepared: Prepared, given: Sequence[Any]) -> dict[str, Any] | None:
        """Runs what was prepared, if the inputs have the shapes that it was prepared for."""
        arrays, bindings, _uploads = given, prepared.bindings, None
        if slots := prepared.unexpected(given, self._queue):
            arrays, bindings = list(given), list(bindings)
            for slot in slots:
                arrays[slot] = array = self._input(self._ports[slot], given[slot])
                if not self._shapes or array.shape != self._shapes[slot]:
                    return None
                bindings[slot] = self._binding(slot, array, ())
            if not any(map(is_on_device, arrays)):
                return None
            _uploads = self._upload(arrays, bindings, slots)
            self.executable.bind(bindings, self._sizes)
        last = self.executable.enqueue()
        if prepared.repeats and not slots:
            self._prepare_results(prepared.inputs, bindings, repeats=True)
        else:
            self._prepare(arrays, prepared.results, bindings)
        return self._finish(prepared.results, bindings, last)

    def _enqueue_watched(self, queue: cl.CommandQueue, after: Watcher) -> None:
        self._queue.finish()
        self.executable.enqueue_by_node(queue, after)
        queue.finish()

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        plan = self._plan
        sizes = self._signature.bind(shapes)
        require_large_enough(plan.shrinking, sizes)
        self._output_shapes = self._returned.shapes_at(sizes)
        self._shapes, self._sizes = shapes, sizes
        extents = zip(self._ports, (*shapes, *self._output_shapes))
        sizes_in_bytes = (math.prod(shape) * port.type.size for port, shape in extents)
        self._borrows = self._is_cpu and any(size >= LEAST_BYTES for size in sizes_in_bytes)

    def _lend(self, arrays: Sequence[Any], borrowed: Borrowed) -> list[Any]:
        """Offers the inputs to be read where they are, and gives results to be written so."""
        for slot, array in enumerate(arrays):
            borrowed.offer_input(slot, array, not self._plan.aligned_inputs)
        outputs = enumerate(zip(self._plan.outputs, self._output_shapes), len(arrays))
        return [borrowed.new_output(slot, shape, port.dtype) for slot, (port, shape) in outputs]

    def _upload(
        self, arrays: Sequence[Any], bindings: Sequence[Binding], slots: Iterable[int]
    ) -> list[cl.Event]:
        uploads: list[cl.Event] = []
        for slot in slots:
            if not is_on_device(array := arrays[slot]) and array.size:
                uploads += self._uploader.upload(slot, bindings[slot][0], raw_bytes(array))
        return uploads

    def _finish(
        self,
        results: Sequence[Any],
        bindings: Sequence[Binding],
        last: cl.Event | None,
        in_place: Container[int] = (),
    ) -> dict[str, Any]:
        plan, queue = self._plan, self._queue
        for slot, result in enumerate(results, len(plan.inputs)):
            if not is_on_device(result):
                if result.size and slot not in in_place:
                    cl.enqueue_copy(queue, raw_bytes(result), bindings[slot][0])
            elif last is not None:
                result.add_event(last)
        self.executable.raise_faults()
        return {port.name: result for port, result in zip(plan.outputs, results)}

    def _results(self, out: Mapping[str, Any], on_device: bool) -> list[Any]:
        ports = self._plan.outputs
        if out and (unknown := set(out) - {port.name for port in ports}):
            raise Error(f"out names {sorted(unknown)}, but the outputs are {list(ports)}")
        results: list[Any] = []
        for port, shape in zip(ports, self._output_shapes):
            if port.name in out:
                result = out[port.name]
                dense = is_on_device(result) or _is_writable(result)
                if not dense or (result.shape, result.dtype) != (shape, port.dtype):
                    raise Error(
                        f"out[{port.name!r}] must be a dense, writable array of "
                        f"{port.type}{list(shape)}"
                    )
            elif on_device:
                result = self._arrays.new(shape, port.dtype)
            else:
                result = np.empty(shape, port.dtype)
            results.append(result)
        return results

    def _binding(self, slot: int, array: Any, out: Container[str]) -> Binding:
        """Inputs, and the outputs that ``out`` names, are the caller's and so are checked."""
        port = self._ports[slot]
        if not is_on_device(array) or not array.size:
            size = math.prod(array.shape) * port.type.size
            if slot not in self._staging or self._staging[slot].size < size:
                self._staging[slot] = self.executable.allocate(size)
            return self._staging[slot], 0
        if slot < len(self._plan.inputs) or port.name in out:
            self._arrays.admit(port, array)
        return array.base_data, array.offset

    def _require_separate(self, arrays: Sequence[Any]) -> None:
        """Host inputs are copied before anything is written, so an output may be one of them."""
        ports, inputs = self._ports, len(self._plan.inputs)
        spans = list(map(_span, arrays))
        for written in range(inputs, len(arrays)):
            memory, start, end = spans[written]
            for other in range(0 if is_on_device(arrays[written]) else inputs, written):
                other_memory, other_start, other_end = spans[other]
                if memory == other_memory and max(start, other_start) < min(end, other_end):
                    raise Error(f"output {ports[written].name!r} overlaps {ports[other].name!r}")


def _span(array: Any) -> tuple[object, int, int]:
    """The memory that a dense array lies in, and its first and last bytes there."""
    if not is_on_device(array):
        memory, start = "host", array.ctypes.data
    elif not isinstance(data := array.base_data, cl.MemoryObjectHolder):
        memory, start = "shared", (data.svm_ptr + array.offset if array.size else 0)
    else:
        whole: Any = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or data
        memory, start = whole.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset
    return memory, start, start + array.nbytes
