"""A plan on a device: its memory and kernel objects, and the replay of its launches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from ..errors import Error
from . import expr
from .devices import Resident, residents
from .dtypes import Array
from .plan import ALIGNMENT, Constant, Launch, Node, Plan, Region
from .programs import build_all

Binding = tuple[cl.Buffer, int]
"""A buffer, and a byte offset into it."""


@dataclass
class _Step:
    launch: Launch
    kernel: cl.Kernel
    group: tuple[int]
    items: tuple[int] = (0,)


class Executable:
    """Not for two threads at a time. Only inputs, outputs and sizes are bound anew for a run."""

    def __init__(self, plan: Plan, queue: cl.CommandQueue) -> None:
        self.plan, self.queue = plan, queue
        self._context = queue.context
        self._constants = [self._resident(constant) for constant in plan.constants]
        self._memory: dict[Region, list[cl.Buffer]] = {
            "constant": [resident.buffer for resident in self._constants],
            "state": [self._upload(initial) for initial in plan.state.values()],
            "arena": [self.allocate(plan.arena_bytes)],
            "faults": [self._upload(np.zeros(len(plan.checked), np.int32))],
        }
        programs = build_all(self._context, queue.device, plan.programs)
        homes = {name: program for program in programs for name in program.kernel_names.split(";")}
        self._steps: list[list[_Step]] = []
        self._varying: list[tuple[cl.Kernel, int, int, int]] = []
        for node in plan.nodes:
            self._steps.append(
                [self._prepare(launch, homes[launch.kernel]) for launch in node.launches]
            )
        self._sizes: Mapping[str, int] | None = None
        self._bound: list[Binding | None] = [None] * (len(plan.inputs) + len(plan.outputs))
        self._replay: list[tuple[cl.Kernel, tuple[int], tuple[int]]] = []

    def allocate(self, size: int) -> cl.Buffer:
        if size > (most := self.queue.device.max_mem_alloc_size):
            raise Error(
                f"the model needs a buffer of {size:,} bytes, and the device allows {most:,}"
            )
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, ALIGNMENT))

    def memory(self, region: Region, number: int = 0) -> cl.Buffer:
        """The buffer of a region that the executable owns."""
        return self._memory[region][number]

    def bind(self, ports: Sequence[Binding], sizes: Mapping[str, int]) -> None:
        """Set the inputs followed by the outputs, and the value of each symbol."""
        for kernel, position, port, offset in self._varying:
            buffer, start = ports[port]
            before = self._bound[port]
            if before is None or before[0] is not buffer:
                kernel.set_arg(position, buffer)
            if before is None or before[1] != start:
                kernel.set_arg(position + 1, struct.pack("q", start + offset))
        self._bound = list(ports)
        if sizes == self._sizes:
            return
        steps = [step for steps in self._steps for step in steps]
        for step in steps:
            launch = step.launch
            step.items = (max(expr.evaluate(launch.tiles, sizes), 0) * launch.lanes,)
            for position, size in enumerate(launch.sizes, 2 * len(launch.pointers)):
                step.kernel.set_arg(position, struct.pack("i", expr.evaluate(size, sizes)))
        self._replay = [(step.kernel, step.items, step.group) for step in steps if step.items[0]]
        self._sizes = dict(sizes)

    def unbind(self) -> None:
        """Let go of the caller's buffers."""
        self._bound = [None] * len(self._bound)

    def enqueue(self) -> cl.Event | None:
        """All launches. Gives the event of the last."""
        queue, launch, event = self.queue, cl.enqueue_nd_range_kernel, None
        for kernel, items, group in self._replay:
            event = launch(queue, kernel, items, group)
        return event

    def enqueue_by_node(
        self, queue: cl.CommandQueue, after: Callable[[Node, list[cl.Event]], None]
    ) -> None:
        for node, steps in zip(self.plan.nodes, self._steps):
            busy = (step for step in steps if step.items[0])
            after(
                node, [cl.enqueue_nd_range_kernel(queue, s.kernel, s.items, s.group) for s in busy]
            )

    def raise_faults(self) -> None:
        """Waits for the run, if the model checks indices."""
        if not self.plan.checked:
            return
        words = np.empty(len(self.plan.checked), np.int32)
        cl.enqueue_copy(self.queue, words, self.memory("faults"))
        if words.any():
            cl.enqueue_copy(self.queue, self.memory("faults"), np.zeros_like(words))
            raise Error(f"{self.plan.checked[int(words.argmax())]}: an index is out of range")

    def _upload(self, array: Array) -> cl.Buffer:
        buffer = self.allocate(array.nbytes)
        if array.nbytes:
            cl.enqueue_copy(self.queue, buffer, raw_bytes(array))
        return buffer

    def _resident(self, constant: Constant) -> Resident:
        key = self._context, constant.key
        if (resident := residents.get(key)) is None:
            residents[key] = resident = Resident(self._upload(constant.pack()))
        return resident

    def _prepare(self, launch: Launch, program: cl.Program) -> _Step:
        kernel = cl.Kernel(program, launch.kernel)
        for slot, pointer in enumerate(launch.pointers):
            if pointer.region in ("input", "output"):
                port = pointer.number + len(self.plan.inputs) * (pointer.region == "output")
                self._varying.append((kernel, 2 * slot, port, pointer.offset))
            else:
                kernel.set_arg(2 * slot, self.memory(pointer.region, pointer.number))
                kernel.set_arg(2 * slot + 1, struct.pack("q", pointer.offset))
        return _Step(launch, kernel, (launch.lanes,))


def raw_bytes(array: Array) -> Array:
    """The same memory if it is dense. Not every element type has the buffer protocol."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
