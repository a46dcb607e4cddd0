"""Stores f32 results and weights in 16 bits. Kernels still compute in f32, so no cast is added.

One walk in order decides the results of each group, and views and concats follow. These stay f32:

- inputs, outputs and state, and whatever an output or a new state is a view or a concat of;
- what is computed from a finite constant beyond the range of f16, such as a mask of -1e9, up to
  an op whose result is bounded: a softmax, a norm, or an attention that takes it as its bias;
- what maps and ``nn.generate`` compute from no activation, such as masks and positions;
- the results of a reduction, unless only contractions read them, and those of a scatter that
  combines its updates;
- on a CPU, the filters of a depthwise convolution, which would be widened at each use.

A contraction gets the attribute ``nn.precision``, which lets its kernel round the operands to 16
bits, unless one of them may be beyond the range. An attention, whose GPU kernel always rounds, then
takes bf16, which has the range of f32.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import nn
from ..dialects.algebra import constant_of
from ..dialects.attributes import BlobAttr, TextAttr
from ..dialects.nn.windows import is_depthwise
from ..dialects.weights import Blob
from ..errors import Error
from ..runtime.dtypes import BY_NAME, Array, DType, bf16, f16, f32
from .patterns import ops_of, producer, readers
from .rewriting import GraphPass, erase, insert_before, is_dead
from .rounding import balanced_bf16

_SMALLEST_TABLE = 1 << 14


@dataclass(frozen=True)
class LowerPrecision(GraphPass):
    name = "lower-precision"
    precision: str | None = None
    """``f16`` or ``bf16``. Left out, it is the module's."""

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        precision = self.precision or nn.module_precision(module)
        if precision in ("f16", "bf16"):
            _Narrowing(graph, BY_NAME[precision], nn.module_target(module).is_gpu).run()
        elif precision is not None:
            raise Error(f"unknown precision {precision!r}; choose f16 or bf16")


class _Narrowing:
    def __init__(self, graph: nn.GraphOp, narrow: DType, on_gpu: bool) -> None:
        self._graph, self._narrow, self._on_gpu = graph, narrow, on_gpu
        # bf16 could hold more, but beside such a value its 8 bits keep nothing of a small one.
        self._limit = f16.limits[1]
        self._external = _external_values(graph)
        self._supplied: set[SSAValue] = set(graph.body.block.args)
        """The inputs and the state, and views and concats of them."""
        self._large: set[SSAValue] = set()
        """Values that may be beyond the range."""
        self._narrowed: set[SSAValue] = set()
        self._converted: dict[tuple[SSAValue, DType], SSAValue] = {}

    def run(self) -> None:
        for op in ops_of(self._graph, Operation):
            if isinstance(op, nn.StateOp):
                self._supplied.add(op.result)
            elif isinstance(op, nn.FusedOp):
                self._visit_group(op)
            elif isinstance(op, nn.TensorOp):
                self._track_range(op)
                if isinstance(op, nn.ViewOp | nn.ReorderOp | nn.ConcatOp):
                    self._visit_movement(op)
        for original, _ in reversed(self._converted):
            op = producer(original, nn.TensorOp)
            if op and op.parent and is_dead(op):
                erase(op)

    def _visit_movement(self, op: nn.TensorOp) -> None:
        if op.info.dtype is not f32:
            return
        if self._narrowed.isdisjoint(op.operands):
            if not self._supplied.isdisjoint(op.operands):
                self._supplied.add(op.value)
            return
        self._store_narrow(op.value)
        if isinstance(op, nn.ConcatOp):
            op.operands = [self._convert(part, op.info.dtype, op) for part in op.inputs]

    def _visit_group(self, op: nn.FusedOp) -> None:
        group = nn.Group(op.body)
        anchor = group.anchor
        for weights in _weights(anchor, self._on_gpu):
            if isinstance(weights, BlockArgument):
                value = op.operands[weights.index]
                if _constant_chain(value) and self._fits(value):
                    if isinstance(anchor, nn.ConvOp) and weights is anchor.weights:
                        self._round_in_balance(value)
                    op.operands[weights.index] = self._convert(value, self._narrow, op)
        for argument, operand in zip(group.arguments, op.operands):
            argument = nn.retype(argument, nn.info(operand))
            if operand in self._large:
                self._large.add(argument)
        for inner in group.ops:
            self._track_range(inner)
        rounds = anchor and anchor.info.dtype.compute is f32 and anchor.value not in self._large
        if rounds and isinstance(anchor, nn.ConvOp | nn.MatmulOp | nn.AttentionOp):
            anchor.attributes["nn.precision"] = TextAttr(self._narrow.name)
        elif isinstance(anchor, nn.AttentionOp) and anchor.info.dtype.compute is f32:
            anchor.attributes["nn.precision"] = TextAttr("bf16")
        derived = anchor is None or isinstance(anchor, nn.GenerateOp)
        wanted = not derived or any(map(self._is_activation, op.operands))
        for position, result in enumerate(op.results):
            inner = group.results[position]
            if inner in self._large:
                self._large.add(result)
            if isinstance(anchor, nn.ScatterOp) and anchor.combine:
                continue
            summed = isinstance(anchor, nn.ReduceOp | nn.ScanOp)
            if not wanted or (summed and not all(map(_is_contraction, readers(result)))):
                continue
            if group.results.count(inner) == 1 and self._store_narrow(result):
                nn.retype(inner, nn.info(op.results[position]))

    def _round_in_balance(self, value: SSAValue) -> None:
        """f16 is fine enough to do without, and keeps its weights mapped from their file."""
        op = producer(value, nn.ConstantOp)
        if op and op.array.size and self._narrow is bf16 and (value, bf16) not in self._converted:
            twin = op.clone()
            twin.data = BlobAttr(Blob(balanced_bf16(op.array)))
            Rewriter.insert_op(twin, InsertPoint.after(op))
            self._converted[value, bf16] = nn.retype(twin.value, op.info.with_dtype(bf16))

    def _is_activation(self, value: SSAValue) -> bool:
        dtype = nn.info(value).dtype
        return dtype.compute is f32 and (dtype is not f32 or value in self._supplied)

    def _fits(self, value: SSAValue) -> bool:
        return nn.info(value).dtype is f32 and value not in self._large

    def _store_narrow(self, value: SSAValue) -> bool:
        if not self._fits(value) or value in self._external:
            return False
        self._narrowed.add(nn.retype(value, nn.info(value).with_dtype(self._narrow)))
        return True

    def _track_range(self, op: nn.TensorOp) -> None:
        if not op.info.dtype.is_float or isinstance(op, nn.SoftmaxOp | nn.NormOp):
            return
        if isinstance(op, nn.ConstantOp):
            large = _exceeds(op.array, self._limit)
        else:
            operands = op.operands[:3] if isinstance(op, nn.AttentionOp) else op.operands
            large = not self._large.isdisjoint(operands) or any(map(self._is_large, op.walk()))
        if large:
            self._large.add(op.value)

    def _is_large(self, scalar: Operation) -> bool:
        """Whether an op is a number beyond the range, other than a divisor or an idle bound."""
        value = constant_of(scalar)
        if not isinstance(value, float) or not self._limit < abs(value) < math.inf:
            return False
        idle = arith.MinimumfOp if value > 0 else arith.MaximumfOp
        return not all(
            isinstance(use.operation, idle)
            or (isinstance(use.operation, arith.DivfOp) and use.index == 1)
            for use in scalar.results[0].uses
        )

    def _convert(self, value: SSAValue, dtype: DType, user: Operation) -> SSAValue:
        """A constant, or a view of one, is repeated in the new type. Anything else is copied."""
        if nn.info(value).dtype is dtype:
            return value
        if (value, dtype) not in self._converted:
            chain = _constant_chain(value)
            if not chain:
                copy = nn.ReorderOp.infer([value], dtype=dtype)
                insert_before(user, copy)
                self._converted[value, dtype] = copy.value
            for op in chain:
                if (op.value, dtype) not in self._converted:
                    twin = op.clone({x: self._converted[x, dtype] for x in op.operands})
                    Rewriter.insert_op(twin, InsertPoint.after(op))
                    retyped = nn.retype(twin.value, op.info.with_dtype(dtype))
                    self._converted[op.value, dtype] = retyped
        return self._converted[value, dtype]


def _external_values(graph: nn.GraphOp) -> set[SSAValue]:
    """The values that lie in the memory of an output or a state."""
    values: set[SSAValue] = set()
    for op in reversed(graph.body.block.ops):
        passes = isinstance(op, nn.ViewOp | nn.ConcatOp) and op.value in values
        if passes or isinstance(op, nn.OutputOp | nn.AssignOp):
            values.update(op.operands)
    return values


def _constant_chain(value: SSAValue) -> list[nn.TensorOp]:
    """The constant and the views that lead to a value; empty if it is anything else."""
    views: list[nn.TensorOp] = []
    while (view := producer(value, nn.ViewOp)) and not isinstance(view, nn.PinOp):
        views.append(view)
        value = view.input
    constant = producer(value, nn.ConstantOp)
    return [constant, *reversed(views)] if constant else []


def _weights(anchor: nn.TensorOp | None, on_gpu: bool) -> list[SSAValue]:
    """The operands that are worth storing in 16 bits if they are constant."""
    if is_depthwise(anchor) and not on_gpu:
        return []
    if isinstance(anchor, nn.GenerateOp):
        # Later operands may hold coordinates.
        return [x for x in anchor.inputs[:1] if nn.info(x).elements >= _SMALLEST_TABLE]
    return list(anchor.operands) if isinstance(anchor, nn.ConvOp | nn.MatmulOp) else []


def _is_contraction(op: Operation) -> bool:
    anchor = nn.Group(op.body).anchor if isinstance(op, nn.FusedOp) else None
    return isinstance(anchor, nn.ConvOp | nn.MatmulOp)


def _exceeds(array: Array, limit: float) -> bool:
    if array.size == 0 or (-limit <= array.min() and array.max() <= limit):
        return False
    return bool(np.any(np.isfinite(array) & (np.abs(array) > limit)))
