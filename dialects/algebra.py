"""Evaluates a scalar region over any kind of value: NumPy arrays here, kernel values elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from ..runtime import dtypes, expr
from ..runtime.dtypes import Array, DType
from ..runtime.expr import Dim
from .functions import COMPARISONS, FUNCTIONS
from .scalar import INDEX, LoadOp, RepeatOp, SizeOp, YieldOp, scalar_dtype

V = TypeVar("V")


class Algebra(Protocol[V]):
    def dtype(self, value: V, /) -> DType: ...
    def constant(self, value: float, dtype: DType, /) -> V: ...
    def apply(self, function: str, /, *arguments: V) -> V: ...
    def convert(self, value: V, dtype: DType, /) -> V: ...
    def bitcast(self, value: V, dtype: DType, /) -> V: ...
    def size(self, value: Dim, /) -> V: ...
    def load(self, tensor: int, indices: Sequence[V], checked: bool, /) -> V: ...
    def repeat(
        self, count: Dim, initial: list[V], body: Callable[[list[V]], list[V]], limit: V | None, /
    ) -> list[V]:
        """Steps from the greatest element of ``limit`` on change nothing, and may be left out."""
        ...


# For each op, its function, and whether it reads integers as signed (None if it is all the same).
_DECODED: dict[type[Operation], tuple[str, bool | None]] = {
    kind: (name, signed if function.unsigned else None)
    for name, function in FUNCTIONS.items()
    for kind, signed in (
        (function.floating, None),
        (function.signed, True),
        (function.unsigned, False),
    )
    if kind is not None
}
_DECODED[arith.SelectOp] = "select", None
_PREDICATES = {
    predicate: (name, None if predicates[1] == predicates[2] else signed)
    for name, predicates in COMPARISONS.items()
    for predicate, signed in zip(predicates, (None, True, False))
}
_MIRRORED = {"ogt": "olt", "oge": "ole", "sgt": "slt", "sge": "sle", "ugt": "ult", "uge": "ule"}
# For each cast, whether its operand and its result are signed.
_CASTS: dict[type[Operation], tuple[bool | None, bool | None]] = {
    arith.BitcastOp: (None, None),
    arith.ExtFOp: (None, None),
    arith.TruncFOp: (None, None),
    arith.TruncIOp: (None, None),
    arith.ExtSIOp: (True, None),
    arith.ExtUIOp: (False, None),
    arith.SIToFPOp: (True, None),
    arith.UIToFPOp: (False, None),
    arith.FPToSIOp: (None, True),
    arith.FPToUIOp: (None, False),
}


def decode(op: Operation) -> tuple[str, Sequence[SSAValue], bool | None] | None:
    """The function that an op applies, its arguments, and whether it reads them as signed."""
    if known := _DECODED.get(type(op)):
        return known[0], op.operands, known[1]
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        floating = isinstance(op, arith.CmpfOp)
        names = arith.CMPF_COMPARISON_OPERATIONS if floating else arith.CMPI_COMPARISON_OPERATIONS
        predicate = names[op.predicate.value.data]
        operands = list(op.operands)[:: -1 if predicate in _MIRRORED else 1]
        predicate = _MIRRORED.get(predicate, predicate)
        if predicate not in _PREDICATES or (floating and predicate in ("ult", "ule")):
            return None
        name, signed = _PREDICATES[predicate]
        return name, operands, signed
    return None


def constant_of(op: Operation) -> float | None:
    if isinstance(op, arith.ConstantOp):
        number: Any = op.value
        if isinstance(op.value, builtin.IntegerAttr | builtin.FloatAttr):
            return number.value.data
    return None


def verify_region(region: Region, general: bool) -> None:
    """Check that only known ops occur. Loads and loops are for the ``general`` op alone."""
    for op in region.walk():
        known = isinstance(
            op, (YieldOp, SizeOp, LoadOp, RepeatOp) if general else (YieldOp, SizeOp)
        )
        if not (known or type(op) in _CASTS or constant_of(op) is not None or decode(op)):
            raise VerifyException(f"{op.name} cannot be used in this scalar region")
        for result in op.results:
            scalar_dtype(result.type)


def region_cost(region: Region) -> int:
    """The work for one element, in additions."""
    cost = 0
    for op in region.block.ops:
        if isinstance(op, RepeatOp):
            cost += expr.upper(op.count.data) * region_cost(op.body)
        elif decoded := decode(op):
            cost += FUNCTIONS[decoded[0]].cost
        else:
            cost += isinstance(op, LoadOp)
    return cost


def run_region(
    region: Region,
    arguments: Sequence[V],
    algebra: Algebra[V],
    outer: Mapping[SSAValue, V] | None = None,
) -> list[V]:
    values: dict[SSAValue, V] = {**(outer or {}), **dict(zip(region.block.args, arguments))}

    def signed_as(value: V, signed: bool | None) -> V:
        dtype = algebra.dtype(value)
        if signed is None or dtype.is_float:
            return value
        return algebra.convert(value, dtypes.integer(dtype.bits, signed))

    for op in region.block.ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, YieldOp):
            return operands
        if isinstance(op, RepeatOp):
            body, kinds = op.body, [algebra.dtype(value) for value in operands]
            limit = signed_as(operands[0], True) if op.limited else None

            def step(carried: list[V]) -> list[V]:
                results = run_region(body, carried, algebra, values)
                results = [algebra.convert(value, kind) for value, kind in zip(results, kinds)]
                if limit is None:
                    return results
                runs = algebra.apply("lt", carried[0], limit)
                return [algebra.apply("select", runs, *pair) for pair in zip(results, carried[1:])]

            values.update(zip(op.results, algebra.repeat(op.count.data, operands, step, limit)))
            continue
        dtype = scalar_dtype(op.results[0].type)
        if (number := constant_of(op)) is not None:
            result = algebra.constant(number, dtype)
        elif isinstance(op, SizeOp):
            result = algebra.convert(algebra.size(op.value.data), dtype)
        elif isinstance(op, LoadOp):
            result = algebra.load(op.tensor.data, operands, op.checked is not None)
        elif isinstance(op, arith.BitcastOp):
            result = algebra.bitcast(operands[0], dtype)
        elif decoded := decode(op):
            function, inputs, signed = decoded
            first = int(function == "select")
            data = [signed_as(values[operand], signed) for operand in inputs]
            common = algebra.dtype(data[first])
            data[first:] = [algebra.convert(value, common) for value in data[first:]]
            result = algebra.apply(function, *data)
        else:
            source_signed, result_signed = _CASTS[type(op)]
            if result_signed is not None:
                dtype = dtypes.integer(dtype.bits, result_signed)
            result = algebra.convert(signed_as(operands[0], source_signed), dtype)
        values[op.results[0]] = result
    raise VerifyException("a scalar region must end in nn.yield")


class UndecidedError(Exception):
    """A result depends on the value that a symbol takes."""


_ON_DIMENSIONS: dict[str, Callable[..., Any]] = {"max": expr.maximum, "min": expr.minimum}


class NumpyAlgebra:
    """Computes on whole arrays. An array of objects holds dimensions, and counts as i64."""

    def __init__(self, tensors: Sequence[Array], sizes: Mapping[str, int]) -> None:
        self._tensors, self._sizes = tensors, sizes

    def dtype(self, value: Array) -> DType:
        return dtypes.i64 if value.dtype == object else dtypes.dtype_of(value.dtype)

    def constant(self, value: float, dtype: DType) -> Array:
        return np.array(value).astype(dtype.numpy)

    def apply(self, function: str, *arguments: Array) -> Array:
        if all(argument.dtype != object for argument in arguments):
            with np.errstate(all="ignore"):
                return np.asarray(FUNCTIONS[function].numpy(*arguments))
        elements = [a.astype(object) for a in np.broadcast_arrays(*arguments)]
        results = [_on_dimensions(function, *row) for row in zip(*(a.flat for a in elements))]
        packed = dimension_array(results, elements[0].shape)
        return packed.astype(bool) if function in COMPARISONS else packed

    def convert(self, value: Array, dtype: DType) -> Array:
        if value.dtype == object:
            if dtype.is_float or dtype.bits < 32:
                raise UndecidedError
            return value
        if value.dtype != dtype.numpy and self.dtype(value).is_small:
            # NumPy has no casts between two of these.
            value = value.astype(self.dtype(value).compute.numpy)
        with np.errstate(all="ignore"):
            return value.astype(dtype.numpy, copy=False)

    def bitcast(self, value: Array, dtype: DType) -> Array:
        if value.dtype == object:
            raise UndecidedError
        return value.view(dtype.numpy)

    def size(self, value: Dim) -> Array:
        return self.convert(dimension_array([expr.substitute(value, self._sizes)], ()), INDEX)

    def load(self, tensor: int, indices: Sequence[Array], checked: bool) -> Array:
        source = self._tensors[tensor]
        if any(index.dtype == object for index in indices):
            raise UndecidedError
        clamped = [np.clip(i, 0, extent - 1) for i, extent in zip(indices, source.shape)]
        if checked and any(np.any(i != c) for i, c in zip(indices, clamped)):
            raise Error("an index is out of range")
        if source.size == 0:
            return np.zeros((), self.dtype(source).compute.numpy)
        loaded = np.asarray(source[tuple(clamped)], source.dtype)
        return self.convert(loaded, self.dtype(source).compute)

    def repeat(
        self,
        count: Dim,
        initial: list[Array],
        body: Callable[[list[Array]], list[Array]],
        limit: Array | None,
    ) -> list[Array]:
        steps = expr.substitute(count, self._sizes)
        if not isinstance(steps, int):
            raise UndecidedError
        for step in range(steps if limit is None else min(steps, limit.max(initial=0))):
            initial = body([self.constant(step, INDEX), *initial])
        return initial


def dimension_array(values: Sequence[Dim], shape: tuple[int, ...]) -> Array:
    """Integers as i64 if all are constant, and as objects otherwise."""
    constant = all(isinstance(value, int) for value in values)
    return np.array(values, np.int64 if constant else object).reshape(shape)


def _on_dimensions(function: str, *arguments: Any) -> Dim:
    if function == "select":
        return arguments[1] if arguments[0] else arguments[2]
    if function in ("add", "sub", "mul"):
        return FUNCTIONS[function].numpy(*(np.array(a, object) for a in arguments))
    if function in _ON_DIMENSIONS:
        return _ON_DIMENSIONS[function](*arguments)
    a, b = arguments[0], arguments[-1]
    if function in ("div", "rem") and expr.lower(a) >= 0 and expr.lower(b) > 0:
        return a // b if function == "div" else a % b
    if function in COMPARISONS:
        lo, hi = expr.bounds(a - b)
        outcomes = {FUNCTIONS[function].numpy(d, 0) for d in (lo, hi, min(max(lo, 0), hi))}
        if len(outcomes) == 1:
            return int(outcomes.pop())
    raise UndecidedError
