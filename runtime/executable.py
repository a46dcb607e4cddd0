"""A plan on a device: its memory and kernel objects, and the replay of its launches."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyopencl as cl

from ..errors import Error
from . import expr
from .devices import Resident, residents
from .dtypes import Array, raw_bytes
from .expr import Dim
from .faults import Faults
from .launcher import OFFSET, SIZE, Setter, integer_setter, quiet_launch
from .plan import ALIGNMENT, Constant, Launch, Node, Plan, Region
from .programs import build_all

Binding = tuple[cl.Buffer, int]
"""A buffer, and a byte offset into it."""
Meanwhile = Callable[[Plan], None]
"""Is called once the weights are on the device, while the driver may still be building."""


@dataclass
class _Step:
    launch: Launch
    kernel: cl.Kernel
    set_sizes: Sequence[Setter]
    items: int = 0
    quiet: Callable[[], int] = int
    """Enqueues it without an event, and gives OpenCL's status."""

    def enqueue(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.kernel, (self.items,), (self.launch.lanes,))


def _step(launch: Launch, kernel: cl.Kernel) -> _Step:
    positions = range(2 * len(launch.pointers), 2 * len(launch.pointers) + len(launch.sizes))
    return _Step(launch, kernel, [integer_setter(kernel, at, SIZE) for at in positions])


@dataclass
class _Uses:
    """Of one size, with the value that they have now."""

    tiles: list[_Step] = field(default_factory=list[_Step])
    arguments: list[Setter] = field(default_factory=list[Setter])
    value: int | None = None

    def set(self, value: int, queue: cl.CommandQueue) -> None:
        self.value = None
        for step in self.tiles:
            step.items = max(value, 0) * step.launch.lanes
            step.quiet = quiet_launch(queue, step.kernel, step.items, step.launch.lanes)
        for set_size in self.arguments:
            set_size(value)
        self.value = value


class Launches:
    """Launches with their arguments set. Only inputs, outputs and sizes are bound anew."""

    def __init__(self, owner: Executable, launches: Sequence[Launch]) -> None:
        self.steps = [_step(launch, owner.kernel(launch.kernel)) for launch in launches]
        self._varying: list[tuple[cl.Kernel, int, Setter, int, int]] = []
        self._sizes: Mapping[str, int] | None = None
        self._bound: Sequence[Binding] = ()
        self._queue = owner.queue
        self._busy: list[_Step] = []
        self._quiet: list[Callable[[], int]] = []
        self._uses = defaultdict[Dim, _Uses](_Uses)
        for step in self.steps:
            self._uses[step.launch.tiles].tiles.append(step)
            for size, set_size in zip(step.launch.sizes, step.set_sizes):
                self._uses[size].arguments.append(set_size)
            for slot, pointer in enumerate(step.launch.pointers):
                set_offset = integer_setter(step.kernel, 2 * slot + 1, OFFSET)
                if pointer.region in ("input", "output"):
                    port = pointer.number + len(owner.plan.inputs) * (pointer.region == "output")
                    self._varying.append((step.kernel, 2 * slot, set_offset, port, pointer.offset))
                else:
                    step.kernel.set_arg(2 * slot, owner.memory(pointer.region, pointer.number))
                    set_offset(pointer.offset)

    def bind(self, ports: Sequence[Binding], sizes: Mapping[str, int]) -> None:
        before = self._bound
        for kernel, position, set_offset, port, offset in self._varying:
            buffer, start = ports[port]
            if not before or before[port][0] is not buffer:
                kernel.set_arg(position, buffer)
            if not before or before[port][1] != start:
                set_offset(start + offset)
        self._bound = ports
        if sizes == self._sizes:
            return
        self._sizes = None
        for size, uses in self._uses.items():
            if (value := expr.evaluate(size, sizes)) != uses.value:
                uses.set(value, self._queue)
        self._sizes = dict(sizes)
        self._busy = [step for step in self.steps if step.items]
        self._quiet = [step.quiet for step in self._busy[:-1]]

    def enqueue(self, queue: cl.CommandQueue) -> list[cl.Event]:
        return [step.enqueue(queue) for step in self._busy]

    def replay(self) -> cl.Event | None:
        """As ``enqueue`` on the owner's queue, with an event only for the last launch."""
        for step, launch in zip(self._busy, self._quiet):
            if launch():
                # For pyopencl to raise the error.
                step.enqueue(self._queue)
        return self._busy[-1].enqueue(self._queue) if self._busy else None


def require_buffer(size: int, device: cl.Device) -> None:
    if size > (most := device.max_mem_alloc_size):
        raise Error(f"the model needs a buffer of {size:,} bytes, and the device allows {most:,}")


def _require_room(plan: Plan, device: cl.Device) -> None:
    """Before anything is packed or built. Drivers fail late, or take the host's memory."""
    ports = (*plan.inputs, *plan.outputs)
    sizes = [
        plan.arena_bytes,
        *{constant.key: constant.size for constant in plan.constants}.values(),
        *(initial.nbytes for initial in plan.state.values()),
        *(math.prod(map(expr.lower, port.shape)) * port.type.size for port in ports),
    ]
    require_buffer(max(sizes), device)
    if (total := sum(sizes)) > (most := device.global_mem_size):
        raise Error(f"the model needs {total:,} bytes of memory, and the device has {most:,}")


class Executable:
    """What one run in flight needs. Not for two threads at a time; see ``sibling``."""

    def __init__(
        self, plan: Plan, queue: cl.CommandQueue, meanwhile: Meanwhile | None = None
    ) -> None:
        self.plan, self.queue = plan, queue
        self._context = queue.context
        _require_room(plan, queue.device)
        self._constants: list[Resident] = []
        self._memory: dict[Region, list[cl.Buffer]] = {}

        def upload() -> None:
            self._constants = [self._resident(constant) for constant in plan.constants]
            self._memory["constant"] = [resident.buffer for resident in self._constants]
            self._memory["state"] = [self._upload(initial) for initial in plan.state.values()]
            if meanwhile:
                meanwhile(plan)

        programs = build_all(self._context, queue.device, plan.programs, meanwhile=upload)
        self._programs = {name: each for each in programs for name in each.kernel_names.split(";")}
        self._equip()

    def sibling(self, queue: cl.CommandQueue) -> Self:
        """One for another thread, with the same programs, weights and state."""
        other = copy.copy(self)
        other.queue = queue
        other._equip()
        return other

    def with_state_of(self, holder: Executable) -> Self:
        """The same, but reading and writing the state of another variant of its model."""
        mine, held = ({n: list(x.shape) for n, x in e.plan.state.items()} for e in (self, holder))
        if mine != held:
            raise Error(
                f"the state has the shapes {held}, and these inputs need {mine}; "
                "compile the model again for them"
            )
        other = copy.copy(self)
        other._memory = {**self._memory, "state": holder._memory["state"]}
        other._equip()
        return other

    def _equip(self) -> None:
        """Makes all that a run changes, other than state."""
        plan = self.plan
        self._faults = Faults(self.queue, plan.checked)
        self._memory = {
            **self._memory,
            "arena": [self.allocate(plan.arena_bytes)],
            "faults": [self._faults.buffer],
            "counters": [self._upload(np.zeros(plan.counter_bytes, np.uint8))],
        }
        self._whole = Launches(self, plan.launches)
        self._by_node: list[Launches] = []
        self._bound: tuple[Sequence[Binding], Mapping[str, int]] = (), {}

    def kernel(self, name: str) -> cl.Kernel:
        return cl.Kernel(self._programs[name], name)

    def allocate(self, size: int) -> cl.Buffer:
        require_buffer(size, self.queue.device)
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, ALIGNMENT))

    def memory(self, region: Region, number: int = 0) -> cl.Buffer:
        """The buffer of a region that the executable owns."""
        return self._memory[region][number]

    def bind(self, ports: Sequence[Binding], sizes: Mapping[str, int]) -> None:
        """Set the inputs followed by the outputs, and the value of each symbol."""
        self._bound = ports, sizes
        self._whole.bind(ports, sizes)

    def enqueue(self) -> cl.Event | None:
        """All launches. Gives the event of the last."""
        return self._whole.replay()

    def enqueue_by_node(
        self, queue: cl.CommandQueue, after: Callable[[Node, list[cl.Event]], None]
    ) -> None:
        self._by_node = self._by_node or [Launches(self, n.launches) for n in self.plan.nodes]
        for node, sequence in zip(self.plan.nodes, self._by_node):
            sequence.bind(*self._bound)
            after(node, sequence.enqueue(queue))

    def raise_faults(self) -> None:
        """Waits for the run, if the model checks indices."""
        self._faults.raise_any()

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
