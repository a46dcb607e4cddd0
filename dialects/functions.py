"""The scalar functions: their ``arith`` or ``math`` ops for each kind of type, and meaning."""

from __future__ import annotations

import math as pymath
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import Operation

from ..runtime.dtypes import Array, Kind


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Any]
    floating: type[Operation] | None = None
    signed: type[Operation] | None = None
    unsigned: type[Operation] | None = None
    """Left out where it is the same as ``signed``."""
    cost: int = 1
    """Roughly, in additions."""

    @cached_property
    def arity(self) -> int:
        function = self.numpy
        return function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount

    def op_for(self, kind: Kind) -> type[Operation] | None:
        if kind == "float":
            return self.floating
        return self.signed if kind == "signed" else self.unsigned or self.signed


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    return (a - _remainder(a, b)) // np.where(b == 0, 1, b).astype(b.dtype)


def _remainder(a: Array, b: Array) -> Array:
    return np.fmod(a, np.where(b == 0, 1, b).astype(b.dtype))


def _select(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


def _erf(x: Array) -> Array:
    values = np.fromiter(map(pymath.erf, x.ravel().tolist()), x.dtype, x.size)
    return values.reshape(x.shape)


FUNCTIONS = {
    "add": Function(np.add, arith.AddfOp, arith.AddiOp),
    "sub": Function(np.subtract, arith.SubfOp, arith.SubiOp),
    "mul": Function(np.multiply, arith.MulfOp, arith.MuliOp),
    # An integer divided by zero is divided by one, so that no data can stop the process.
    "div": Function(_divide, arith.DivfOp, arith.DivSIOp, arith.DivUIOp, cost=4),
    "rem": Function(_remainder, None, arith.RemSIOp, arith.RemUIOp, cost=4),
    "max": Function(np.maximum, arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp),
    "min": Function(np.minimum, arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp),
    "and": Function(np.bitwise_and, None, arith.AndIOp),
    "or": Function(np.bitwise_or, None, arith.OrIOp),
    "xor": Function(np.bitwise_xor, None, arith.XOrIOp),
    "shl": Function(np.left_shift, None, arith.ShLIOp),
    "shr": Function(np.right_shift, None, arith.ShRSIOp, arith.ShRUIOp),
    "neg": Function(np.negative, arith.NegfOp),
    "abs": Function(np.abs, math.AbsFOp),
    "pow": Function(np.power, math.PowFOp, cost=40),
    "floor": Function(np.floor, math.FloorOp),
    "ceil": Function(np.ceil, math.CeilOp),
    "round": Function(np.rint, math.RoundEvenOp),
    "trunc": Function(np.trunc, math.TruncOp),
    "sqrt": Function(np.sqrt, math.SqrtOp, cost=4),
    "erf": Function(_erf, math.ErfOp, cost=16),
    "exp": Function(np.exp, math.ExpOp, cost=12),
    "expm1": Function(np.expm1, math.ExpM1Op, cost=20),
    "log": Function(np.log, math.LogOp, cost=20),
    "log1p": Function(np.log1p, math.Log1pOp, cost=20),
    "sin": Function(np.sin, math.SinOp, cost=20),
    "cos": Function(np.cos, math.CosOp, cost=20),
    "tan": Function(np.tan, math.TanOp, cost=20),
    "asin": Function(np.arcsin, math.AsinOp, cost=20),
    "acos": Function(np.arccos, math.AcosOp, cost=20),
    "atan": Function(np.arctan, math.AtanOp, cost=20),
    "sinh": Function(np.sinh, math.SinhOp, cost=20),
    "cosh": Function(np.cosh, math.CoshOp, cost=20),
    "tanh": Function(np.tanh, math.TanhOp, cost=20),
    "asinh": Function(np.arcsinh, math.AsinhOp, cost=20),
    "acosh": Function(np.arccosh, math.AcoshOp, cost=20),
    "atanh": Function(np.arctanh, math.AtanhOp, cost=20),
    "eq": Function(np.equal),
    "ne": Function(np.not_equal),
    "lt": Function(np.less),
    "le": Function(np.less_equal),
    "select": Function(_select),
}

COMPARISONS = {
    "eq": ("oeq", "eq", "eq"),
    "ne": ("une", "ne", "ne"),
    "lt": ("olt", "slt", "ult"),
    "le": ("ole", "sle", "ule"),
}
"""The predicate for floats, signed and unsigned integers."""
