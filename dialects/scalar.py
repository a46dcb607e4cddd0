"""Builds the scalar regions of ``nn.map`` and ``nn.generate`` from Python functions.

A region holds ``arith`` and ``math`` ops on compute types, so 16-bit floats appear as f32, plus the
few scalar ops defined here. A type that is only stored occurs between two casts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.dtypes import DType
from ..runtime.expr import Dim
from .attributes import DimAttr, IntAttr
from .functions import COMPARISONS, FUNCTIONS
from .operators import Operators
from .plain_op import PlainOp, require

INDEX = dtypes.i32
_FLOAT_TYPES: dict[DType, builtin.AnyFloat] = {
    dtypes.f16: builtin.f16,
    dtypes.bf16: builtin.bf16,
    dtypes.f32: builtin.f32,
    dtypes.f64: builtin.f64,
    dtypes.f8e4m3fn: builtin.Float8E4M3FNType(),
    dtypes.f8e4m3fnuz: builtin.Float8E4M3FNUZType(),
    dtypes.f8e5m2: builtin.Float8E5M2Type(),
    dtypes.f8e5m2fnuz: builtin.Float8E5M2FNUZType(),
    dtypes.f8e8m0: builtin.Float8E8M0FNUType(),
    dtypes.f6e2m3: builtin.Float6E2M3FNType(),
    dtypes.f6e3m2: builtin.Float6E3M2FNType(),
    dtypes.f4e2m1: builtin.Float4E2M1FNType(),
}


def scalar_type(dtype: DType) -> builtin.AnyFloat | builtin.IntegerType:
    return _FLOAT_TYPES[dtype] if dtype.is_float else builtin.IntegerType(dtype.bits)


def scalar_dtype(kind: Attribute) -> DType:
    """The element type of a scalar. ``arith`` has no signs, so integers come out signed."""
    if isa(kind, builtin.IntegerType) and kind.bitwidth in (1, 2, 4, 8, 16, 32, 64):
        return dtypes.integer(kind.bitwidth)
    for dtype, known in _FLOAT_TYPES.items():
        if known == kind:
            return dtype
    raise VerifyException(f"{kind} is not a scalar type that a region can compute with")


@irdl_op_definition
class YieldOp(PlainOp):
    """Ends a region and gives its results."""

    name = "nn.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class SizeOp(PlainOp):
    """A dimension as a scalar: ``%0 = nn.size value=seq<1:128> : i32``."""

    name = "nn.size"
    value = prop_def(DimAttr)
    result = result_def(builtin.IntegerType)
    traits = traits_def(Pure())


@irdl_op_definition
class LoadOp(PlainOp):
    """An element of an operand of the enclosing ``nn.generate``: ``nn.load %i, %j tensor=0 : f32``.

    Indices are clamped to the tensor. With ``checked=1``, one outside it is also an error.
    """

    name = "nn.load"
    indices = var_operand_def(builtin.IntegerType)
    tensor = prop_def(IntAttr)
    checked = opt_prop_def(IntAttr)
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class RepeatOp(PlainOp):
    """Runs its body ``count`` times, on the step number and the values that it last yielded.

    With ``limited=1`` the first of those is an i32, and it stops once the step has reached that.
    """

    name = "nn.repeat"
    initial = var_operand_def()
    count = prop_def(DimAttr)
    limited = opt_prop_def(IntAttr)
    final = var_result_def()
    body = region_def("single_block")
    traits = traits_def(Pure())

    def verify_(self) -> None:
        carried, last = tuple(self.operand_types), self.body.block.last_op
        require(
            self.body.block.arg_types == (scalar_type(INDEX), *carried)
            and tuple(self.result_types) == carried
            and last is not None
            and tuple(last.operand_types) == carried,
            "the body takes the step and the carried values, and yields the carried values",
        )
        require(not self.limited or carried[:1] == (scalar_type(INDEX),), "the limit must be i32")


@dataclass(frozen=True, eq=False)
class Scalar(Operators):
    builder: ScalarBuilder
    value: SSAValue
    dtype: DType

    def call(self, function: str, *arguments: Any) -> Scalar:
        return self.builder.apply(function, *arguments)

    def to(self, dtype: DType) -> Scalar:
        return self.builder.convert(self, dtype)

    def __mod__(self, other: Scalar | int) -> Scalar:
        """For integers, with the sign of the left side."""
        return self.call("rem", self, other)


class ScalarBuilder:
    def __init__(self, arguments: Sequence[DType], tensors: Sequence[DType] = ()) -> None:
        self._tensors = tensors
        self._block = Block()
        self.arguments = self._add_arguments(arguments)

    def finish(self, *results: Scalar) -> Region:
        self._block.add_op(YieldOp.make(result.value for result in results))
        return Region(self._block)

    def constant(self, value: float, dtype: DType) -> Scalar:
        kind = scalar_type(dtype.compute)
        if isinstance(kind, builtin.IntegerType):
            signed = dtypes.integer(dtype.compute.bits).numpy
            bits = int(np.array(value).astype(dtype.numpy).astype(signed))
            return self._add(arith.ConstantOp(builtin.IntegerAttr(bits, kind)), dtype.compute)
        with np.errstate(over="ignore"):
            rounded = float(np.array(value, dtype.compute.numpy))
        return self._add(arith.ConstantOp(builtin.FloatAttr(rounded, kind)), dtype.compute)

    def size(self, value: Dim, dtype: DType = INDEX) -> Scalar:
        if isinstance(value, int):
            return self.constant(value, dtype)
        if dtype is INDEX or max(-value.lo, value.hi) < 2**31 or expr.as_variable(value):
            return self._add(SizeOp.make((), [scalar_type(INDEX)], value=value), INDEX).to(dtype)
        # An index cannot hold it, so it is put together from parts that one can.
        total = self.constant(0, dtypes.i64)
        for monomial, coefficient in value.terms.items():
            term = self.constant(coefficient, dtypes.i64)
            for atom in monomial:
                term = term * self._wide_atom(atom)
            total = total + term
        return total.to(dtype)

    def _wide_atom(self, atom: expr.Atom) -> Scalar:
        if isinstance(atom, expr.Var):
            return self.size(expr.of(atom), dtypes.i64)
        function = {"//": "div", "%": "rem", "^": "xor"}.get(atom.kind, atom.kind)
        left, right = self.size(atom.left, dtypes.i64), self.size(atom.right, dtypes.i64)
        return left.call(function, left, right)

    def scalar(self, value: object, dtype: DType) -> Scalar:
        """A scalar as it is, and a number as a constant of this type."""
        if isinstance(value, Scalar):
            return value
        if not isinstance(value, int | float | np.integer | np.floating):
            raise Error(f"expected a scalar or a number, not {type(value).__name__}")
        return self.constant(cast(float, value), dtype)

    def load(self, tensor: int, indices: Sequence[Scalar | int], checked: bool = False) -> Scalar:
        if not 0 <= tensor < len(self._tensors):
            raise Error(f"there is no operand {tensor} to load; they count from 0")
        dtype = self._tensors[tensor].compute
        values = [self.scalar(index, INDEX).value for index in indices]
        op = LoadOp.make(
            values, [scalar_type(dtype)], tensor=tensor, checked=1 if checked else None
        )
        return self._add(op, dtype)

    def repeat(
        self,
        count: Dim,
        initial: Sequence[Scalar],
        body: Callable[..., Sequence[Scalar]],
        limit: Scalar | None = None,
    ) -> list[Scalar]:
        """Loop: ``body(step, *carried)`` gives the next carried values. ``limit`` ends it early."""
        limits = [] if limit is None else [limit]
        initial, extra = [*limits, *initial], len(limits)
        outer, self._block = self._block, Block()
        step, *carried = self._add_arguments([INDEX, *(s.dtype for s in initial)])
        region = self.finish(*carried[:extra], *body(step, *carried[extra:]))
        self._block = outer
        values = [scalar.value for scalar in initial]
        types = [value.type for value in values]
        op = RepeatOp.make(values, types, [region], count=count, limited=extra or None)
        outer.add_op(op)
        return [Scalar(self, result, s.dtype) for result, s in zip(op.results, initial)][extra:]

    def total(self, count: Dim, dtype: DType, term: Callable[[Scalar], Scalar]) -> Scalar:
        """The sum of ``term(step)`` over ``count`` steps."""

        def body(step: Scalar, so_far: Scalar) -> list[Scalar]:
            return [so_far + term(step)]

        return self.repeat(count, [self.constant(0, dtype)], body)[0]

    def apply(self, function: str, *arguments: Scalar | float) -> Scalar:
        if function not in FUNCTIONS:
            raise Error(f"there is no function {function!r}; use one of {', '.join(FUNCTIONS)}")
        if len(arguments) != (arity := FUNCTIONS[function].arity):
            raise Error(f"{function} takes {arity} operand(s), not {len(arguments)}")
        data = arguments[function == "select" :]
        dtype = next((a.dtype for a in data if isinstance(a, Scalar)), dtypes.f32)
        if any(isinstance(a, Scalar) and a.dtype is not dtype for a in data):
            kinds = " and ".join(str(a.dtype) for a in data if isinstance(a, Scalar))
            raise UnsupportedError(f"{function} cannot combine {kinds}; cast one of them")
        scalars = [a if isinstance(a, Scalar) else self.constant(a, dtype) for a in arguments]
        values = [scalar.value for scalar in scalars]
        if function == "select":
            return self._add(arith.SelectOp(*values), dtype)
        if function in COMPARISONS:
            floating, signed, unsigned = COMPARISONS[function]
            if dtype.is_float:
                return self._add(arith.CmpfOp(values[0], values[1], floating), dtypes.boolean)
            predicate = signed if dtype.kind == "signed" else unsigned
            return self._add(arith.CmpiOp(values[0], values[1], predicate), dtypes.boolean)
        if not dtype.is_float:
            if function in ("floor", "ceil", "round", "trunc"):
                return scalars[0]
            if function == "neg":
                return 0 - scalars[0]
            if function == "abs":
                return scalars[0].max(-scalars[0]) if dtype.kind == "signed" else scalars[0]
        kind: Callable[..., Operation] | None = FUNCTIONS[function].op_for(dtype.kind)
        if kind is None:
            raise UnsupportedError(f"{function} is not defined for {dtype}")
        return self._add(kind(*values), dtype)

    def convert(self, scalar: Scalar, dtype: DType) -> Scalar:
        source = scalar.dtype
        if source is dtype:
            return scalar
        if dtype is dtypes.boolean:
            return scalar.ne(0)
        if dtype.compute is not dtype:
            return self._stored(scalar, dtype).to(dtype.compute)
        if source.is_float and dtype.is_float:
            kind = arith.ExtFOp if dtype.bits > source.bits else arith.TruncFOp
        elif source.is_float:
            kind = arith.FPToSIOp if dtype.kind == "signed" else arith.FPToUIOp
        elif dtype.is_float:
            kind = arith.SIToFPOp if source.kind == "signed" else arith.UIToFPOp
        elif dtype.bits == source.bits:
            return Scalar(self, scalar.value, dtype)
        elif dtype.bits < source.bits:
            kind = arith.TruncIOp
        else:
            kind = arith.ExtSIOp if source.kind == "signed" else arith.ExtUIOp
        return self._cast(kind, scalar, dtype)

    def bitcast(self, scalar: Scalar, source: DType, dtype: DType) -> Scalar:
        """The bits that ``scalar`` has as a ``source``, read as ``dtype``."""
        stored = self._stored(scalar, source)
        if scalar_type(source) != scalar_type(dtype):
            stored = self._cast(arith.BitcastOp, stored, dtype)
        return Scalar(self, stored.value, dtype).to(dtype.compute)

    def _stored(self, scalar: Scalar, dtype: DType) -> Scalar:
        if dtype.compute is dtype:
            return scalar.to(dtype)
        if dtype.is_float:
            wide = self._to_odd(scalar) if scalar.dtype is dtypes.f64 else scalar.to(dtypes.f32)
            return self._cast(arith.TruncFOp, wide, dtype)
        if scalar.dtype.is_float:
            # ONNX leaves a float beyond the range undefined, and ml_dtypes gives zero.
            least, greatest = dtype.limits
            scalar = ((scalar > least - 1) & (scalar < greatest + 1)).select(scalar, 0)
        return self._cast(arith.TruncIOp, scalar.to(dtype.compute), dtype)

    def _to_odd(self, x: Scalar) -> Scalar:
        """An f64 as an f32 whose last bit tells if it is inexact, so it can be rounded again."""
        near = x.to(dtypes.f32)
        back, bits = near.to(dtypes.f64), self.bitcast(near, dtypes.f32, dtypes.u32)
        odd = self.bitcast((abs(back) > abs(x)).select(bits - 1, bits) | 1, dtypes.u32, dtypes.f32)
        return ((back < x) | (back > x)).select(odd, near)

    def _cast(self, kind: Callable[..., Operation], scalar: Scalar, dtype: DType) -> Scalar:
        return self._add(kind(scalar.value, scalar_type(dtype)), dtype)

    def _add(self, op: Operation, dtype: DType) -> Scalar:
        self._block.add_op(op)
        return Scalar(self, op.results[0], dtype)

    def _add_arguments(self, kinds: Sequence[DType]) -> list[Scalar]:
        return [
            Scalar(self, self._block.insert_arg(scalar_type(kind.compute), position), kind.compute)
            for position, kind in enumerate(kinds)
        ]


def within(position: Scalar, extent: Dim) -> Scalar:
    return (position >= 0) & (position < position.builder.size(extent, position.dtype))
