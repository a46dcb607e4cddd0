"""Turns ``nn.quantise`` and ``nn.dequantise`` into integer products and ordinary maps.

1. Convolutions and matmuls of two dequantised operands multiply the integers.
2. A quantisation's scale is folded into the scales and constants before it, where only sums,
   clips and dequantisations lie between. So requantising takes no division.
3. What is left becomes maps, which fuse like any others.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.builder import Tensor
from ..dialects.quantisation import dequantise, numbers, quantise
from ..dialects.scalar import Scalar
from ..runtime import dtypes
from ..runtime.dtypes import Array
from .building import Rebuilder
from .integer_products import multiply_as_integers
from .patterns import Argument, ops_of, private, producer
from .rewriting import GraphPass

_DEEPEST = 12


@dataclass(frozen=True)
class LowerQuantised(GraphPass):
    name = "lower-quantised"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        b, on_gpu = Rebuilder(), nn.module_target(module).is_gpu
        for op in ops_of(graph, nn.TensorOp):
            if isinstance(op, nn.ConvOp | nn.MatmulOp):
                multiply_as_integers(b, op, on_gpu)
            elif isinstance(op, nn.QuantiseOp):
                _fold_scale(b, op)
            b.discard()
        for op in ops_of(graph, nn.AffineOp):
            expanded = _quantised(b, op) if isinstance(op, nn.QuantiseOp) else _dequantised(b, op)
            if op.value.first_use:
                nn.relayout(expanded.value, op.info.layout)
                b.substitute(op, expanded)
            b.discard()


def _fold_scale(b: Rebuilder, op: nn.QuantiseOp) -> None:
    scale = numbers(b.of(op.scale)) if op.scale else None
    if scale is None or op.info.layout or not op.value.first_use:
        return
    if numbers(b.of(op.input)) is None and np.all((scale > 0) & np.isfinite(scale)):
        steps = _divided(b, op.input, scale, _DEEPEST)
        if steps is not None and steps.shape == op.info.shape:
            b.substitute(op, quantise(steps, None, b.of(op.zero), op.info.dtype))


def _divided(b: Rebuilder, value: Argument, divisor: Array, depth: int) -> Tensor | None:
    """``value / divisor``, if that takes no work at run time."""
    x = b.of(value) if isinstance(value, SSAValue) else b.constant(value, dtypes.f32)
    if x.dtype is not dtypes.f32 or depth == 0:
        return None
    if (array := numbers(x)) is not None:
        with np.errstate(all="ignore"):
            quotient = np.asarray(array / divisor)
        return b.constant(quotient) if np.all(np.isfinite(quotient) == np.isfinite(array)) else None
    if source := producer(value, nn.DequantiseOp):
        scale = _divided(b, source.scale or 1.0, divisor, 1)
        return None if scale is None else dequantise(b.of(source.input), scale, b.of(source.zero))
    if copy := private(value, nn.ReorderOp):
        return _divided(b, copy.input, divisor, depth - 1)
    call = step.as_call() if (step := private(value, nn.MapOp)) else None
    if call is None or call[0] not in ("add", "sub", "max", "min"):
        return None
    first, second = (_divided(b, argument, divisor, depth - 1) for argument in call[1])
    return None if first is None or second is None else b.apply(call[0], first, second)


def _has_zero(b: Rebuilder, op: nn.AffineOp) -> bool:
    zero = numbers(b.of(op.zero))
    return zero is None or bool(zero.any())


def _operands(b: Rebuilder, op: nn.AffineOp) -> list[Tensor]:
    zero = b.of(op.zero) if _has_zero(b, op) else b.constant(0, nn.info(op.zero).dtype)
    return [b.of(op.input), zero, *map(b.of, op.operands[2:])]


def _stretched(b: Rebuilder, op: nn.AffineOp, x: Tensor) -> Tensor:
    return x if x.shape == op.info.shape else b.broadcast(x, op.info.shape)


def _quantised(b: Rebuilder, op: nn.AffineOp) -> Tensor:
    (least, greatest), shifts = op.info.dtype.limits, _has_zero(b, op)
    zeros = numbers(b.of(op.zero))
    known = zeros.item() if zeros is not None and zeros.size == 1 else None

    def body(x: Scalar, zero: Scalar, scale: Scalar | None = None) -> Scalar:
        steps = x if scale is None else x / scale
        shift = zero.to(dtypes.f32) if known is None else known
        # Clipping comes first, so that one instruction can both round and convert.
        whole = steps.max(least - shift).min(greatest - shift).apply("round").to(dtypes.i32)
        return (whole + zero if shifts else whole).to(op.info.dtype.compute)

    return _stretched(b, op, b.map(body, *_operands(b, op), dtype=op.info.dtype))


def _dequantised(b: Rebuilder, op: nn.AffineOp) -> Tensor:
    shifts = _has_zero(b, op)

    def body(q: Scalar, zero: Scalar, scale: Scalar | None = None) -> Scalar:
        steps = (q.to(zero.dtype) - zero if shifts else q.to(zero.dtype)).to(op.info.dtype.compute)
        return steps if scale is None else steps * scale

    return _stretched(b, op, b.map(body, *_operands(b, op), dtype=op.info.dtype))
