"""Inputs for a command that was given none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..runtime import dtypes, expr
from ..runtime.dtypes import Array
from ..runtime.signature import Port


def random_inputs(module: ModuleOp, ports: Sequence[Port], seed: int) -> dict[str, Array]:
    """Values that a model can take whatever the input stands for, at the largest shapes."""
    generator = np.random.default_rng(seed)
    arguments = {
        name: argument
        for graph in nn.networks(module)
        for name, argument in zip(graph.inputs.data, graph.body.block.args)
    }

    def draw(port: Port) -> Array:
        shape = tuple(map(expr.upper, port.shape))
        if port.type.is_float:
            return generator.standard_normal(shape)
        tables = list(_table_sizes(arguments[port.name])) if port.name in arguments else []
        if tables:
            return generator.integers(0, max(min(*tables, int(port.type.limits[1])), 1), shape)
        if port.type is dtypes.u8:
            return generator.integers(0, 256, shape)
        # A mask that hides nothing, and also a valid length, divisor or index.
        return np.ones(shape)

    return {port.name: np.asarray(draw(port)).astype(port.dtype) for port in ports}


def _table_sizes(value: SSAValue) -> Iterator[int]:
    """The extent of each axis that a gather indexes with the value."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, nn.ViewOp):
            yield from _table_sizes(op.value)
        elif isinstance(op, nn.GenerateOp) and op.kind_name == "gather" and use.index == 1:
            rows, indices = nn.info(op.inputs[0]).shape, nn.info(value).shape
            for axis, extent in enumerate(rows):
                if (*rows[:axis], *indices, *rows[axis + 1 :]) == op.info.shape:
                    yield expr.lower(extent)
