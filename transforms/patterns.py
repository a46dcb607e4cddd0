"""Questions that the graph passes ask about values, and the small ops that they build."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.scalar import ScalarBuilder
from ..runtime import dtypes
from ..runtime.dtypes import Array, DType
from .rewriting import insert_before

OpT = TypeVar("OpT", bound=Operation)
Argument: TypeAlias = SSAValue | float
"""What a map applies its function to: an operand, or a number in its body."""

_COMMUTATIVE = ("add", "mul", "and")


def ops_of(graph: nn.GraphOp, kind: type[OpT]) -> Iterator[OpT]:
    """The ops of one kind that the graph holds now, less those that are erased on the way."""
    for op in list(graph.body.block.ops):
        if isinstance(op, kind) and op.parent is not None:
            yield op


def producer(value: Argument, kind: type[OpT]) -> OpT | None:
    owner = value.owner if isinstance(value, SSAValue) else None
    return owner if isinstance(owner, kind) else None


def sole_user(value: SSAValue) -> Operation | None:
    """The only op that reads a value, however many times it does."""
    user = value.first_use.operation if value.first_use else None
    return user if all(use.operation is user for use in value.uses) else None


def private(value: Argument, kind: type[OpT]) -> OpT | None:
    """The producer of a value that has one user and no fixed layout."""
    if isinstance(value, SSAValue) and sole_user(value) and nn.info(value).layout is None:
        return producer(value, kind)
    return None


def readers(value: SSAValue) -> Iterator[Operation]:
    """The ops that use a value, directly or through views."""
    pending = [value]
    while pending:
        for use in pending.pop().uses:
            if isinstance(use.operation, nn.ViewOp):
                pending.append(use.operation.value)
            else:
                yield use.operation


def constant_array(value: Argument) -> Array | None:
    """The elements of a number, or of a constant that is used in the type that it is held in."""
    if not isinstance(value, SSAValue):
        return np.array(value)
    op = producer(value, nn.ConstantOp)
    return op.array if op and op.data.data.dtype is op.info.dtype else None


def number(value: Argument) -> float | None:
    """The one number that all elements of a constant equal."""
    array = constant_array(value)
    if array is None or array.size == 0:
        return None
    first = array.flat[0]
    return float(first) if first == array.flat[-1] and np.all(array == first) else None


def is_narrow(value: SSAValue) -> bool:
    """Whether it holds numbers of at most 8 bits."""
    dtype = nn.info(value).dtype
    return dtype.size == 1 and dtype is not dtypes.boolean


def unpacks_weights(op: Operation | None) -> bool:
    """Whether an op is a map that widens a narrow constant, or a view of one, to floats."""
    if not isinstance(op, nn.MapOp) or not op.info.dtype.is_float or is_narrow(op.value):
        return False
    value = op.inputs[0]
    whole = is_narrow(value) and nn.info(value).shape == op.info.shape
    while view := producer(value, nn.ViewOp):
        value = view.input
    return whole and producer(value, nn.ConstantOp) is not None


def calls(op: nn.MapOp | None, function: str) -> Iterator[Sequence[Argument]]:
    """The arguments of a map that is one call of ``function``, in each equivalent order."""
    call = op.as_call() if op else None
    if call and call[0] == function:
        yield call[1]
        if function in _COMMUTATIVE:
            yield call[1][::-1]


def with_constant(op: nn.MapOp | None, function: str) -> tuple[SSAValue, Array] | None:
    """``x`` and ``c`` of a float map ``function(x, c)`` that keeps the type and shape of ``x``."""
    for x, other in calls(op, function):
        array = constant_array(other)
        if op and array is not None and isinstance(x, SSAValue):
            source = nn.info(x)
            if source.dtype.is_float and source.with_layout(None) == op.info:
                return x, array.reshape((1,) * (source.rank - array.ndim) + array.shape)
    return None


def as_scale(op: nn.MapOp | None) -> tuple[SSAValue, Array] | None:
    """``x`` and the factor, of a map that multiplies or divides by a constant."""
    if quotient := with_constant(op, "div"):
        with np.errstate(all="ignore"):
            return quotient[0], np.asarray(1 / quotient[1].astype(np.float64))
    return with_constant(op, "mul")


def as_shift(op: nn.MapOp | None) -> tuple[SSAValue, Array] | None:
    """``x`` and the addend, of a map that adds or subtracts a constant."""
    if difference := with_constant(op, "sub"):
        return difference[0], np.asarray(-difference[1])
    return with_constant(op, "add")


def on_tensor_cores(operands: Sequence[SSAValue], module: ModuleOp) -> bool:
    """Whether the target has matrix instructions, and these are bytes or floats of 16 bits."""
    stored = {nn.info(x).dtype for x in operands}
    lowered = nn.module_precision(module) and all(x.compute is dtypes.f32 for x in stored)
    narrow = bool(lowered) or stored in ({dtypes.f16}, {dtypes.bf16})
    narrow |= stored <= {dtypes.i8, dtypes.u8}
    return narrow and nn.module_target(module).sm >= 80


def new_constant(array: Array, before: Operation) -> SSAValue:
    op = nn.ConstantOp.of(array)
    insert_before(before, op)
    return op.value


def new_map(function: str, arguments: Sequence[Argument], dtype: DType) -> nn.MapOp:
    """A map of one float function, whose numbers and result have type ``dtype``."""
    operands = [x for x in arguments if isinstance(x, SSAValue)]
    scalars = ScalarBuilder([nn.info(x).dtype for x in operands])
    elements = iter(scalars.arguments)
    values = [
        next(elements) if isinstance(x, SSAValue) else scalars.constant(x, dtype) for x in arguments
    ]
    body = scalars.finish(scalars.apply(function, *values))
    return nn.MapOp.infer(operands, dtype=dtype, regions=[body])
