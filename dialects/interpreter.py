"""The NumPy reference for nn graphs, and constant evaluation. Compiled models never run on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ..errors import Error
from ..runtime.dtypes import Array
from ..runtime.signature import Port, bind_inputs
from ..runtime.sizes import define, match_shapes
from . import limits, nn
from .algebra import UndecidedError, dimension_array
from .nn.base import Sizes, concrete
from .nn.flow import read_by
from .plain_op import origin


def evaluate(op: nn.TensorOp, operands: Sequence[Array], sizes: Sizes) -> Array:
    """The op's result in its own element type."""
    try:
        result = np.asarray(op.evaluate(operands, sizes))
    except Error as error:
        raise Error(f"{', '.join(origin(op)) or op.name}: {error}") from None
    if result.dtype == object:
        result = dimension_array(result.ravel().tolist(), result.shape)
        if result.dtype == object:
            return result
    with np.errstate(all="ignore"):
        return result.astype(op.info.dtype.numpy, copy=False)


def fold(op: Operation, operands: Sequence[Array]) -> Array | None:
    """The op's result if the operands decide it. Arrays of objects hold dimensions."""
    symbolic = any(operand.dtype == object for operand in operands)
    on_dimensions = (nn.ViewOp, nn.ReorderOp, nn.ConcatOp, nn.MapOp, nn.GenerateOp, nn.ReduceOp)
    if not isinstance(op, nn.TensorOp) or (symbolic and not isinstance(op, on_dimensions)):
        return None
    if symbolic and isinstance(op, nn.ReduceOp) and op.kind.data == "mean":
        return None
    try:
        op.shape_at({})
        return evaluate(op, operands, {}) if fold_size(op, operands) <= limits.FOLDED.most else None
    except UndecidedError:
        return None


def fold_size(op: nn.TensorOp, operands: Sequence[Array]) -> int:
    """The elements that folding works through, or 0 if about as many are stored behind it."""
    if isinstance(op, nn.ConstantOp | nn.BroadcastOp):
        return 0
    size = max([op.info.elements, *(array.size for array in operands)])
    stored = sum(math.prod(n for n, step in zip(x.shape, x.strides) if step) for x in operands)
    return size if size > 2 * stored else 0


def port(name: str, value: nn.TensorInfo) -> Port:
    """An input or output as the caller sees it: in its physical shape."""
    return Port(name, value.dtype, value.physical.physical_shape(value.shape))


class Interpreter:
    """Runs a graph as ``Model.run`` does, and keeps its state between runs."""

    def __init__(self, graph: nn.NetworkOp) -> None:
        self._graph = graph
        self.state: dict[str, Array] = {}

    def run(
        self,
        inputs: Mapping[str, object],
        observe: Callable[[SSAValue, Array], None] | None = None,
    ) -> dict[str, Array]:
        """``observe`` is called with each value of the graph as it is computed."""
        block, output = self._graph.body.block, self._graph.output
        types = [nn.info(argument) for argument in block.args]
        ports = [port(name, kind) for name, kind in zip(self._graph.inputs.data, types)]
        arrays, sizes = bind_inputs(ports, inputs)
        logical = [
            array if kind.layout is None else kind.layout.unpack(array, concrete(kind.shape, sizes))
            for array, kind in zip(arrays, types)
        ]
        assigned: dict[str, Array] = {}
        results = self._run_block(block, logical, sizes, assigned, observe)
        self.state.update(assigned)
        return {
            name: np.array(declared.physical.pack(result))
            for name, declared, result in zip(output.names.data, output.declared, results)
        }

    def _run_block(
        self,
        block: Block,
        arguments: Sequence[Array],
        sizes: dict[str, int],
        assigned: dict[str, Array],
        observe: Callable[[SSAValue, Array], None] | None = None,
        outer: Mapping[SSAValue, Array] = {},
    ) -> list[Array]:
        values: dict[SSAValue, Array] = {**outer, **dict(zip(block.args, arguments))}
        last_user = {operand: op for op in block.ops for operand in read_by(op)}
        operands: list[Array] = []
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            results: list[Array] = []
            if isinstance(op, nn.TensorOp):
                results = [evaluate(op, operands, sizes)]
            elif isinstance(op, nn.FusedOp):
                results = self._run_block(op.body.block, operands, sizes, assigned)
            elif isinstance(op, nn.CallOp):
                results = self.call(op, operands, sizes)
            elif isinstance(op, nn.FlowOp):

                def run(region: Region, given: Sequence[Array]) -> list[Array]:
                    return self._run_block(region.block, given, sizes, assigned, None, values)

                results = _flow(op, operands, sizes, run)
            elif isinstance(op, nn.StateOp):
                results = [self.state.get(op.key.data, op.initial.data.array)]
            elif isinstance(op, nn.AssignOp):
                assigned[op.key.data] = operands[0].copy()
            for value, result in zip(op.results, results):
                values[value] = result
                if observe:
                    observe(value, result)
            for operand in set(read_by(op)):
                if last_user[operand] is op:
                    values.pop(operand, None)
        return operands

    def call(self, op: nn.CallOp, operands: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        return self._run_block(self.piece(op).body.block, operands, sizes, {})

    def piece(self, op: nn.CallOp) -> nn.GraphOp:
        module = self._graph.parent_op()
        pieces = nn.graphs(module) if isinstance(module, ModuleOp) else []
        if not 0 <= op.piece.data < len(pieces):
            raise Error(f"invalid module: there is no piece {op.piece.data} to call")
        return pieces[op.piece.data]


def _flow(
    op: nn.FlowOp,
    operands: list[Array],
    sizes: dict[str, int],
    run: Callable[[Region, Sequence[Array]], list[Array]],
) -> list[Array]:
    def matched(values: Sequence[SSAValue], arrays: list[Array]) -> list[Array]:
        declared = [nn.info(value).shape for value in values]
        match_shapes(sizes, declared, [array.shape for array in arrays], op.free, op.label)
        return arrays

    if isinstance(op, nn.MeasureOp):
        for symbol, value in zip(op.free, operands[0].tolist()):
            define(sizes, symbol, value, op.label)
        return []
    if isinstance(op, nn.IfOp):
        return matched(op.results, run(op.then if operands[0] else op.otherwise, ()))
    if not isinstance(op, nn.LoopOp):
        return matched(op.results, operands)
    arguments, ends = op.body.block.args, (len(op.body.block.args), len(op.results))
    carried, conditions = operands[: ends[0]], operands[ends[0] :]
    count = concrete((op.count.data,), sizes)[0] if op.count else math.inf
    rows: list[list[Array]] = []
    while len(rows) < count and all(conditions):
        define(sizes, op.step.data, len(rows), op.label)
        made = run(op.body, matched(arguments, carried))
        carried, conditions = made[: ends[0]], made[ends[1] :]
        rows.append(made[ends[0] : ends[1]])
        if [row.shape for row in rows[-1]] != [row.shape for row in rows[0]]:
            raise Error(f"{op.label}: the shape of a stacked value changes between steps")
    if op.steps:
        define(sizes, op.steps.data, len(rows), op.label)
    stacks = [np.stack(column) for column in zip(*rows)] or [
        np.empty(concrete(tuple(0 if n in op.free else n for n in x.shape), sizes), x.dtype.numpy)
        for x in map(nn.info, op.results[ends[0] :])
    ]
    return matched(op.results, [*carried, *stacks])
