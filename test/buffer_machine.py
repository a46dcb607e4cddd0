"""Runs a planned buf program in NumPy, on real addresses in one arena that starts as NaN.

Any read of stale or unwritten memory so shows in the results, with no kernels involved.
"""

from __future__ import annotations

import numpy as np
from clathe.dialects import buf, nn
from clathe.tools.host_memory import HostMemory, dirty, ops_of


class BufferMachine:
    def __init__(self, program):
        self._program, self._state = program, {}

    def run(self, inputs):
        self._memory = memory = HostMemory(self._program, inputs)
        memory.roots.update(self._state)
        self._state = {op: memory.root(op) for op in ops_of(self._program, buf.StateOp)}
        arena = dirty(self._program.arena_bytes.data)
        for op in ops_of(self._program, buf.AllocOp):
            own = memory.root(op)
            memory.roots[op] = arena[op.offset.data :][: own.nbytes].view(own.dtype)
        for launch in ops_of(self._program, buf.LaunchOp):
            self._launch(launch)
        return self._contents(buf.OutputOp)

    @property
    def state(self):
        return self._contents(buf.StateOp)

    def _contents(self, kind):
        return {op.key.data: self._memory.read(op.result) for op in ops_of(self._program, kind)}

    def _launch(self, launch):
        """Only what is read pointwise is read before any result is touched."""
        group, memory = nn.Group(launch.body), self._memory
        assert all((memory.locate(value)[1] >= 0).all() for value in launch.operands)
        for value in launch.written:
            if buf.held(value).physical.halo or isinstance(group.anchor, nn.ScatterOp):
                memory.locate(value)[0][:] = 0
        early = [memory.read(value) for value in launch.reads]
        for value in launch.written:
            dtype = buf.held(value).dtype
            memory.write(value, dirty(dtype.size).view(dtype.numpy)[0])
        operands = [
            early[n] if self._is_stored_over(launch, group, n) else memory.read(value)
            for n, value in enumerate(launch.reads)
        ]
        for value, result in zip(launch.written, memory.results(launch, operands)):
            memory.write(value, result)

    def _is_stored_over(self, launch, group, operand):
        def bytes_of(value):
            memory, addresses = self._memory.locate(value)
            return memory.ctypes.data + addresses * memory.itemsize

        return group.reads_pointwise(operand) and any(
            np.array_equal(bytes_of(launch.reads[operand]), bytes_of(x)) for x in launch.written
        )
