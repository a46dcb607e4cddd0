"""Runs a planned buf program in NumPy, on real addresses in one arena that starts as NaN.

Any read of stale or unwritten memory so shows in the results, with no kernels involved.
"""

from __future__ import annotations

import operator

import numpy as np
from clathe.dialects import buf, nn
from clathe.dialects.interpreter import evaluate, port
from clathe.dialects.nn.base import concrete
from clathe.runtime import expr
from clathe.runtime.signature import bind_inputs

_OPERATIONS = {"//": operator.floordiv, "%": operator.mod, "min": np.minimum, "max": np.maximum}


def _evaluate(value, variables):
    """An index expression, on arrays."""
    total = 0
    for monomial, term in expr.terms_of(value).items():
        for atom in monomial:
            if isinstance(atom, expr.Var):
                term = term * variables[atom.name]
            else:
                sides = (_evaluate(side, variables) for side in (atom.left, atom.right))
                term = term * _OPERATIONS[atom.kind](*sides)
        total = total + term
    return total


def _dirty(size):
    return np.full(size, 0xFF, np.uint8)


def _packed(kind, array):
    return kind.physical.pack(array.astype(kind.dtype.numpy)).flatten()


class BufferMachine:
    def __init__(self, program):
        self._program, self._ops = program, list(program.body.block.ops)
        self._memory = {
            op: _packed(buf.held(op.result), op.initial.data.array) for op in self._of(buf.StateOp)
        }

    def _of(self, kind):
        return [op for op in self._ops if isinstance(op, kind)]

    def run(self, inputs):
        ports = [port(op.key.data, buf.held(op.result)) for op in self._of(buf.InputOp)]
        arrays, self._sizes = bind_inputs(ports, inputs)
        self._memory.update(zip(self._of(buf.InputOp), (array.flatten() for array in arrays)))
        arena = _dirty(self._program.arena_bytes.data)
        for op in self._of((buf.ConstantOp, buf.OutputOp, buf.AllocOp)):
            kind = buf.held(op.result)
            size = expr.evaluate(kind.physical.size(kind.shape), self._sizes) * kind.dtype.size
            if isinstance(op, buf.ConstantOp):
                self._memory[op] = _packed(kind, op.data.data.array)
            else:
                data = arena[op.offset.data :] if isinstance(op, buf.AllocOp) else _dirty(size)
                self._memory[op] = data[:size].view(kind.dtype.numpy)
        for launch in self._of(buf.LaunchOp):
            self._launch(launch)
        return {op.key.data: self._read(op.result) for op in self._of(buf.OutputOp)}

    @property
    def state(self):
        return {op.key.data: self._read(op.result) for op in self._of(buf.StateOp)}

    def _locate(self, value):
        place, shape = buf.Place.of(value), concrete(buf.held(value).shape, self._sizes)
        index = {f"${axis}": i for axis, i in enumerate(np.indices(shape, sparse=True))}
        addresses = np.broadcast_to(_evaluate(place.address, index | self._sizes), shape)
        assert (addresses >= 0).all()
        return self._memory[place.root], addresses

    def _read(self, value):
        """The logical tensor."""
        memory, addresses = self._locate(value)
        return np.asarray(memory[addresses])

    def _launch(self, launch):
        """Only what is read pointwise is read before any result is touched."""
        group = nn.Group(launch.body)
        targets = [self._locate(value) for value in launch.written]
        for value, (memory, _) in zip(launch.written, targets):
            if buf.held(value).physical.halo or isinstance(group.anchor, nn.ScatterOp):
                memory[:] = 0
        early = [self._read(value) for value in launch.reads]
        for memory, addresses in targets:
            memory[addresses] = _dirty(memory.itemsize).view(memory.dtype)[0]
        values = {
            argument: early[n] if self._is_stored_over(launch, group, n) else self._read(value)
            for n, (argument, value) in enumerate(zip(group.arguments, launch.reads))
        }
        for op in group.ops:
            values[op.value] = evaluate(op, [values[x] for x in op.operands], self._sizes)
        for (memory, addresses), result in zip(targets, group.results):
            memory[addresses] = values[result]

    def _is_stored_over(self, launch, group, operand):
        def bytes_of(value):
            memory, addresses = self._locate(value)
            return memory.ctypes.data + addresses * memory.itemsize

        return group.reads_pointwise(operand) and any(
            np.array_equal(bytes_of(launch.reads[operand]), bytes_of(x)) for x in launch.written
        )
