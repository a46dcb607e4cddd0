"""Folds constant scales into the weights before them, and merges constant shifts.

    (x @ w + a) * s + b   becomes   x @ (w * s) + (a * s + b)

This is how a batch norm disappears. Only f32 and f64 are folded, since 16-bit weights would be
rounded a second time. The weights are copied, so their other users see no change.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..runtime import dtypes
from ..runtime.dtypes import Array
from .patterns import as_scale, as_shift, constant_array, new_constant, new_map, ops_of, private
from .rewriting import GraphPass, replace, set_operand

# A larger shift rounds away low bits of what it is added to, which may be its purpose.
_LARGEST_SHIFT = 1024


@dataclass(frozen=True)
class FoldScales(GraphPass):
    name = "fold-scales"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        if nn.is_disabled(module, "fusion"):
            return
        for op in ops_of(graph, nn.MapOp):
            if op.info.dtype not in (dtypes.f32, dtypes.f64):
                continue
            with np.errstate(all="ignore"):
                if scale := as_scale(op):
                    _fold_scale(op, *scale)
                elif shift := as_shift(op):
                    _merge_shifts(op, *shift)


def _no_wider(a: Array, b: Array) -> bool:
    return np.broadcast(a, b).size <= max(a.size, b.size)


def _replace_by_shift(op: nn.MapOp, x: SSAValue, shift: Array) -> None:
    dtype = op.info.dtype
    array = np.asarray(shift, dtype.numpy)
    addend = array.item() if array.size == 1 else new_constant(array, op)
    added = new_map("add", [x, addend], dtype)
    replace(op, added.results, [added])


def _merge_shifts(op: nn.MapOp, x: SSAValue, second: Array) -> None:
    if inner := as_shift(private(x, nn.MapOp)):
        source, first = inner
        if _no_wider(first, second) and np.all(np.abs(first) <= _LARGEST_SHIFT):
            _replace_by_shift(op, source, first + second)


def _fold_scale(op: nn.MapOp, x: SSAValue, factor: Array) -> None:
    source, shift = as_shift(private(x, nn.MapOp)) or (x, None)
    product = private(source, nn.ConvOp) or private(source, nn.MatmulOp)
    weights = constant_array(product.operands[1]) if product else None
    if product is None or weights is None or weights.dtype != op.info.dtype.numpy:
        return
    is_conv = isinstance(product, nn.ConvOp)
    if factor.size != factor.shape[1 if is_conv else -1]:
        return
    factor = factor.astype(weights.dtype)
    if shift is not None:
        if not _no_wider(shift, factor):
            return
        shift = (shift * factor).astype(weights.dtype)
    scaled = weights * (factor.swapaxes(0, 1) if is_conv else factor)
    if not all(np.isfinite(a).all() for a in (factor, scaled, shift) if a is not None):
        return
    set_operand(product, 1, new_constant(scaled, product))
    if shift is None:
        replace(op, [source])
    else:
        _replace_by_shift(op, source, shift)
