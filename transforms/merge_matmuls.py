"""Merges products of one input with constant matrices, such as Q, K and V, into one wide product.

Each takes its bias along, and its users get a slice. A product takes part only if views alone use
it, since a slice would come between it and an epilogue, and only if it is not written straight into
an output, a state or a concat, since a slice would have to be copied there.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.plain_op import add_origin, origin, own_name
from ..runtime.dtypes import Array, DType
from .patterns import as_shift, constant_array, new_constant, new_map, ops_of, readers, sole_user
from .rewriting import GraphPass, erase, insert_before


@dataclass(frozen=True)
class _Projection:
    matmul: nn.MatmulOp
    weights: Array
    last: nn.TensorOp
    """The map that adds the bias, or else the product."""
    bias: Array | None


@dataclass(frozen=True)
class MergeMatmuls(GraphPass):
    name = "merge-matmuls"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        if nn.is_disabled(module, "fusion"):
            return
        siblings: dict[tuple[SSAValue, DType], list[_Projection]] = {}
        for op in ops_of(graph, nn.MatmulOp):
            if projection := _projection(op):
                siblings.setdefault((op.lhs, op.info.dtype), []).append(projection)
        for projections in siblings.values():
            if len(projections) > 1:
                _merge(projections)


def _projection(op: nn.MatmulOp) -> _Projection | None:
    weights = constant_array(op.rhs)
    if weights is None or weights.dtype != op.info.dtype.numpy or set(weights.shape[:-2]) - {1}:
        return None
    last, bias, user = op, None, sole_user(op.value)
    if isinstance(user, nn.MapOp) and (shift := as_shift(user)) and shift[0] is op.value:
        last, bias = user, shift[1]
    if bias is not None and set(bias.shape[:-1]) != {1}:
        return None
    views = (nn.TransposeOp, nn.ReshapeOp, nn.SliceOp, nn.BroadcastOp)
    if last.info.layout or not all(isinstance(use.operation, views) for use in last.value.uses):
        return None
    if any(isinstance(r, nn.OutputOp | nn.AssignOp | nn.ConcatOp) for r in readers(last.value)):
        return None
    return _Projection(op, weights, last, bias)


def _merge(projections: list[_Projection]) -> None:
    first = projections[0].matmul
    dtype, leading = first.info.dtype, first.info.rank - 1
    weights = new_constant(np.concatenate([p.weights for p in projections], -1), first)
    product = merged = nn.MatmulOp.infer([first.lhs, weights], dtype=dtype)
    insert_before(first, product)
    if any(p.bias is not None for p in projections):
        biases = [
            np.broadcast_to(
                -0.0 if p.bias is None else p.bias, (1,) * leading + p.weights.shape[-1:]
            )
            for p in projections
        ]
        bias = new_constant(np.concatenate(biases, -1, dtype=dtype.numpy, casting="unsafe"), first)
        merged = new_map("add", [product.value, bias], dtype)
        insert_before(first, merged)
    start = 0
    for projection in projections:
        last = projection.last
        options = {"starts": (0,) * leading + (start,), "steps": (1,) * (leading + 1)}
        part = nn.SliceOp.make(merged.results, last.result_types, (), **options)
        insert_before(last, part)
        last.value.replace_all_uses_with(part.value)
        add_origin(product, own_name(projection.matmul))
        add_origin(product, origin(projection.matmul))
        add_origin(merged, erase(last) - set(origin(product)))
        start += projection.weights.shape[-1]
