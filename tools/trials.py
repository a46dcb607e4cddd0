"""One launch of a program by itself, on noise, under any of its schedules."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping

import numpy as np
import pyopencl as cl
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import buf
from ..dialects.nn.base import concrete
from ..lowering import tuned
from ..lowering.for_device import plan_for
from ..lowering.kernels.generator import Choice
from ..lowering.pipeline import lower_module
from ..runtime.dtypes import Array, raw_bytes
from ..runtime.executable import Executable
from ..runtime.plan import ALIGNMENT, Plan

_CHAINED_COPIES = 8
_NOISE_PERIOD = 65521
"""A prime, so that rows do not repeat."""
_RUNS = 5


class Timer:
    """Microseconds for an executable whose ports are bound: the median of a few warm runs."""

    def launch(self, executable: Executable) -> float:
        """The last launch, by the device's clock. Any before it only clear halos."""
        events = [executable.enqueue() for _ in range(1 + _RUNS)]
        executable.queue.finish()
        return statistics.median(e.profile.end - e.profile.start for e in events[1:] if e) / 1e3

    def model(self, executable: Executable) -> float:
        """All launches and the gaps between them, by the host's clock."""
        times: list[float] = []
        for _ in range(1 + _RUNS):
            start = time.perf_counter()
            executable.enqueue()
            executable.queue.finish()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:]) * 1e6


class Trial:
    """A launch that runs in a chain is tried as a chain of copies, each waiting for the last."""

    def __init__(
        self,
        module: ModuleOp,
        launch: buf.LaunchOp,
        chained: bool,
        queue: cl.CommandQueue,
        sizes: Mapping[str, int],
        threads: int | None = None,
    ) -> None:
        self._threads = threads
        self._module, self._launch, self._queue, self.sizes = module, launch, queue, sizes
        self._copies = _CHAINED_COPIES if chained else 1
        self._roots = list(dict.fromkeys(buf.Place.of(x).root for x in launch.operands))
        self._ports = [root for root in self._roots if not isinstance(root, buf.ConstantOp)]
        self._written = list(dict.fromkeys(buf.Place.of(x).root for x in launch.written))
        self._noise = {root: self._draw(root, seed) for seed, root in enumerate(self._ports)}
        self._buffers = {
            root: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(x.nbytes, ALIGNMENT))
            for root, x in self._noise.items()
        }
        self._fill(self._ports)

    def plan(self, choice: Choice | None) -> Plan:
        """Without a choice, the launch keeps its schedule."""
        values: dict[SSAValue, SSAValue] = {}
        ops: list[Operation] = []
        for number, root in enumerate(self._roots):
            port = buf.InputOp.make((), root.result_types, key=str(number))
            ops.append(port if root in self._noise else root.clone())
            values[root.result] = ops[-1].results[0]
        for memory in self._launch.operands:
            if memory not in values:
                place = buf.Place.of(memory)
                base = values[place.root.result]
                ops.append(buf.ViewOp.make([base], [memory.type], index=place.index))
                values[memory] = ops[-1].results[0]
        copies = [self._launch.clone(dict(values)) for _ in range(self._copies)]
        if choice:
            tuned.reschedule(copies, choice)
        body = Region(Block([*ops, *copies]))
        program = buf.ProgramOp.make(regions=[body], arena_bytes=0, peak_live_bytes=0)
        module = ModuleOp([program], dict(self._module.attributes))
        lower_module(module, "kernel")
        return plan_for(module, self._queue.device, self._threads)

    def load(self, plan: Plan) -> Executable:
        executable = Executable(plan, self._queue)
        executable.bind([(self._buffers[root], 0) for root in self._ports], self.sizes)
        return executable

    def results(self, executable: Executable) -> list[Array]:
        """All of the memory that a run writes to, so that a stray write shows too."""
        self._fill(self._written)
        executable.enqueue()
        arrays = [np.empty_like(self._noise[root]) for root in self._written]
        for root, array in zip(self._written, arrays):
            if array.size:
                cl.enqueue_copy(self._queue, raw_bytes(array), self._buffers[root])
        return arrays

    def _draw(self, root: buf.RootOp, seed: int) -> Array:
        tensor = buf.held(root.result)
        noise = np.random.default_rng(seed).standard_normal(_NOISE_PERIOD)
        values = (noise if tensor.dtype.is_float else noise > -1).astype(tensor.dtype.numpy)
        packed = tensor.physical.pack(np.resize(values, concrete(tensor.shape, self.sizes)))
        return packed.reshape(-1)

    def _fill(self, roots: list[buf.RootOp]) -> None:
        for root in roots:
            if self._noise[root].size:
                cl.enqueue_copy(self._queue, self._buffers[root], raw_bytes(self._noise[root]))
