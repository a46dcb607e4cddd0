"""The memory of a buf program as NumPy arrays, read and written at the addresses of its views."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Operation, SSAValue

from ..dialects import buf, nn
from ..dialects.interpreter import evaluate, port
from ..dialects.layout import index_variables
from ..dialects.nn.base import concrete
from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.signature import bind_inputs

Op = TypeVar("Op", bound=Operation)
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": np.floor_divide,
    "%": np.mod,
    "^": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
}


def ops_of(program: buf.ProgramOp, kind: type[Op]) -> list[Op]:
    return [op for op in program.body.block.ops if isinstance(op, kind)]


def dirty(size: int) -> Array:
    """Bytes that read as NaN in every float type."""
    return np.full(size, 0xFF, np.uint8)


class HostMemory:
    """For one run. Each root has an array of its own, and what is not given starts dirty."""

    def __init__(
        self,
        program: buf.ProgramOp,
        inputs: Mapping[str, object],
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """``sizes`` are for a piece of a model, whose inputs need not tell them."""
        passed = ops_of(program, buf.InputOp)
        ports = [port(op.key.data, buf.held(op.result)) for op in passed]
        self.sizes: Mapping[str, int]
        if sizes is None:
            arrays, self.sizes = bind_inputs(ports, inputs)
        else:
            arrays, self.sizes = [np.asarray(inputs[each.name]) for each in ports], sizes
        self.roots: dict[buf.RootOp, Array] = {op: x.flatten() for op, x in zip(passed, arrays)}

    def root(self, op: buf.RootOp) -> Array:
        if op not in self.roots:
            kind = buf.held(op.result)
            if isinstance(op, buf.ConstantOp | buf.StateOp):
                blob = op.data.data if isinstance(op, buf.ConstantOp) else op.initial.data
                with np.errstate(over="ignore"):
                    logical = blob.array.astype(kind.dtype.numpy)
                self.roots[op] = kind.physical.pack(logical).flatten()
            else:
                size = expr.evaluate(kind.physical.size(kind.shape), self.sizes)
                self.roots[op] = dirty(size * kind.dtype.size).view(kind.dtype.numpy)
        return self.roots[op]

    def locate(self, value: SSAValue) -> tuple[Array, Array]:
        """The array of the value's root, and the position in it of each element."""
        place, dims = buf.Place.of(value), buf.held(value).shape
        shape = concrete(dims, self.sizes)
        axes = zip(map(expr.as_variable, index_variables(dims)), np.indices(shape, sparse=True))
        variables = {var.name: positions for var, positions in axes if var}
        addresses = np.broadcast_to(_on_arrays(place.address, {**variables, **self.sizes}), shape)
        return self.root(place.root), addresses

    def read(self, value: SSAValue) -> Array:
        """The logical tensor."""
        memory, addresses = self.locate(value)
        return np.asarray(memory[addresses])

    def write(self, value: SSAValue, array: Array) -> None:
        memory, addresses = self.locate(value)
        memory[addresses] = array

    def results(self, launch: buf.LaunchOp, operands: Sequence[Array]) -> list[Array]:
        """What a launch means, by the reference interpreter."""
        group = nn.Group(launch.body)
        values: dict[SSAValue, Array] = dict(zip(group.arguments, operands))
        for op in group.ops:
            values[op.value] = evaluate(op, [values[x] for x in op.operands], self.sizes)
        return [values[result] for result in group.results]


def _on_arrays(value: expr.Dim, variables: Mapping[str, Any]) -> Any:
    total: Any = 0
    for monomial, coefficient in expr.terms_of(value).items():
        term: Any = coefficient
        for atom in monomial:
            if isinstance(atom, expr.Var):
                term = term * variables[atom.name]
            else:
                sides = (_on_arrays(side, variables) for side in (atom.left, atom.right))
                term = term * _OPERATIONS[atom.kind](*sides)
        total = total + term
    return total
