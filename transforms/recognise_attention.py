"""Finds ``softmax(q @ k^T * scale + bias) @ v``, from the last product backwards.

The scale may be spread over ``q``, ``k`` and the scores. A select against -inf becomes a bias, and
a select that turns NaN weights into zeros sets ``guarded``. No inner value may have another user.

An ``nn.attention`` for which the target has no kernel is written out in that form instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.plain_op import add_origin, origin, own_name
from ..dialects.scalar import ScalarBuilder
from ..runtime import dtypes
from .patterns import (
    Argument,
    as_scale,
    calls,
    new_map,
    number,
    on_tensor_cores,
    ops_of,
    private,
    producer,
)
from .rewriting import GraphPass, replace

_LARGEST_HEAD = 256
_MATRIX_HEADS = range(16, 129, 16)


@dataclass(frozen=True)
class RecogniseAttention(GraphPass):
    name = "recognise-attention"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for attention in ops_of(graph, nn.AttentionOp):
            if not _has_kernel(list(attention.operands[:3]), module):
                _expand(attention)
        if nn.is_disabled(module, "fusion"):
            return
        for op in ops_of(graph, nn.MatmulOp):
            softmax = private(op.lhs, nn.SoftmaxOp) or _guarded_softmax(op.lhs)
            if not softmax or softmax.axes.data != (op.info.rank - 1,) or op.rhs is op.lhs:
                continue
            for scores, bias in _biased(softmax.input):
                scaled, scale = _unscaled(scores)
                product = private(scaled, nn.MatmulOp)
                fits = product and product.info.shape == softmax.info.shape
                if product and fits and _has_kernel([*product.operands, op.rhs], module):
                    _rewrite(op, softmax, product, scale, bias)
                    break


def _has_kernel(operands: list[SSAValue], module: ModuleOp) -> bool:
    query, _, values = [nn.info(x) for x in operands]
    heads, target = (query.shape[-1], values.shape[-1]), nn.module_target(module)
    if query.dtype.compute is not dtypes.f32:
        return False
    if not target.is_gpu:
        return all(isinstance(size, int) and 0 < size <= _LARGEST_HEAD for size in heads)
    return on_tensor_cores(operands, module) and all(size in _MATRIX_HEADS for size in heads)


def _expand(op: nn.AttentionOp) -> None:
    new_ops: list[nn.TensorOp] = []

    def add(new: nn.TensorOp) -> SSAValue:
        add_origin(new, origin(op))
        new_ops.append(new)
        return new.value

    last, wide, stored = op.info.rank - 1, op.info.dtype.compute, nn.info(op.values).dtype
    key = add(nn.TransposeOp.infer([op.key], permutation=(*range(last - 1), last, last - 1)))
    scores = add(nn.MatmulOp.infer([op.query, key], dtype=wide))
    scores = add(new_map("mul", [scores, op.scale.data], wide))
    if op.bias is not None:
        scores = add(new_map("add", [scores, op.bias], wide))
    weights = add(nn.SoftmaxOp.infer([scores], axes=(last,), dtype=stored))
    if op.guarded:
        scalars = ScalarBuilder([stored])
        (weight,) = scalars.arguments
        body = scalars.finish(weight.ne(weight).select(0, weight))
        weights = add(nn.MapOp.infer([weights], dtype=stored, regions=[body]))
    replace(op, [add(nn.MatmulOp.make([weights, op.values], op.result_types))], new_ops)


def _guarded_softmax(weights: SSAValue) -> nn.SoftmaxOp | None:
    """The softmax ``s`` of ``select(s != s, 0, s)``."""
    guard = private(weights, nn.MapOp)
    for condition, zero, kept in calls(guard, "select"):
        softmax, test = producer(kept, nn.SoftmaxOp), private(condition, nn.MapOp)
        if (
            softmax
            and number(zero) == 0
            and softmax.info.shape == nn.info(weights).shape
            and [kept, kept] in calls(test, "ne")
            and all(use.operation in (guard, test) for use in softmax.value.uses)
        ):
            return softmax
    return None


Bias = SSAValue | list[Argument] | None
"""A tensor, or the arguments of the select that makes one."""


def _biased(value: SSAValue) -> Iterator[tuple[SSAValue, Bias]]:
    """Each way to read a value as scores plus a bias."""
    yield value, None
    op = private(value, nn.MapOp)
    for scores, bias in calls(op, "add"):
        if isinstance(scores, SSAValue) and isinstance(bias, SSAValue) and scores is not bias:
            yield scores, bias
    for mask, first, second in calls(op, "select"):
        if isinstance(mask, SSAValue):
            if isinstance(first, SSAValue) and number(second) == -math.inf:
                yield first, [mask, 0.0, -math.inf]
            if isinstance(second, SSAValue) and number(first) == -math.inf:
                yield second, [mask, -math.inf, 0.0]


def _unscaled(value: SSAValue) -> tuple[SSAValue, float]:
    """A value without the numbers that it was multiplied by, and their product."""
    scale = 1.0
    while (found := as_scale(private(value, nn.MapOp))) and found[1].size == 1:
        factor = float(found[1].item())
        if not math.isfinite(factor) or factor == 0:
            break
        value, scale = found[0], scale * factor
    return value, scale


def _rewrite(
    op: nn.MatmulOp, softmax: nn.SoftmaxOp, product: nn.MatmulOp, scale: float, bias: Bias
) -> None:
    new_ops: list[Operation] = []
    (query, query_scale), (key, key_scale) = _unscaled(product.lhs), _unscaled(product.rhs)
    order = tuple(range(op.info.rank))
    if transpose := producer(key, nn.TransposeOp):
        order = transpose.permutation.data
        key, inner = _unscaled(transpose.input) if private(key, Operation) else (transpose.input, 1)
        key_scale *= inner
    order = (*order[:-2], order[-1], order[-2])
    if order != tuple(sorted(order)):
        new_ops.append(nn.TransposeOp.infer([key], permutation=order))
        key = new_ops[-1].results[0]
    if isinstance(bias, list):
        new_ops.append(new_map("select", bias, product.info.dtype))
        bias = new_ops[-1].results[0]
    attention = nn.AttentionOp.make(
        [query, key, op.rhs, *([] if bias is None else [bias])],
        op.result_types,
        scale=scale * query_scale * key_scale,
        guarded=None if softmax.value is op.lhs else 1,
    )
    add_origin(attention, own_name(softmax))
    replace(op, attention.results, [*new_ops, attention])
