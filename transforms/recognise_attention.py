"""Finds ``softmax(q @ k^T * scale + bias) @ v``, from the last product backwards.

The scale may be spread over ``q``, ``k`` and the scores. A select against -inf becomes a bias, and
a select that turns NaN weights into zeros sets ``guarded``. No inner value may have another user.
Several biases are summed first. One that is added between reshapes of the heads, as a mask for each
window is, gives the attention those heads.

An ``nn.attention`` for which the target has no kernel is written out in that form instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.attributes import NumberAttr
from ..dialects.layout import reshape_runs
from ..dialects.plain_op import add_origin, origin, own_name
from ..dialects.scalar import ScalarBuilder
from ..runtime import dtypes, expr
from ..runtime.expr import Dim, Dims
from .patterns import (
    as_scale,
    calls,
    new_map,
    number,
    on_tensor_cores,
    ops_of,
    private,
    producer,
)
from .rewriting import GraphPass, replace, set_operand

_LARGEST_HEAD = 256
_LONGEST_CHAIN = 5
_TILED_HEADS = range(16, 129, 4)
_MATRIX_COLUMNS = 16
_LEAST_LOCAL_BYTES = 32 << 10


@dataclass(frozen=True)
class RecogniseAttention(GraphPass):
    name = "recognise-attention"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for attention in ops_of(graph, nn.AttentionOp):
            if not _has_kernel(list(attention.operands[:3]), module):
                _expand(attention)
            elif not nn.is_disabled(module, "fusion"):
                _absorb_scales(attention)
        if nn.is_disabled(module, "fusion"):
            return
        for op in ops_of(graph, nn.MatmulOp):
            softmax = private(op.lhs, nn.SoftmaxOp) or _guarded_softmax(op.lhs)
            if not softmax or softmax.axes.data != (op.info.rank - 1,) or op.rhs is op.lhs:
                continue
            for scores, biases in _biased(softmax.input):
                scaled, scale = _unscaled(scores)
                product = private(scaled, nn.MatmulOp)
                fits = product and product.info.shape == softmax.info.shape
                if product and fits and _has_kernel([*product.operands, op.rhs], module):
                    if (heads := _common_heads(op, product, biases)) is not None:
                        _rewrite(op, softmax, product, scale, biases, heads)
                    break


def _has_kernel(operands: list[SSAValue], module: ModuleOp) -> bool:
    query, _, values = [nn.info(x) for x in operands]
    heads, target = (query.shape[-1], values.shape[-1]), nn.module_target(module)
    if query.dtype.compute is not dtypes.f32:
        return False
    if not target.is_gpu:
        return all(isinstance(size, int) and 0 < size <= _LARGEST_HEAD for size in heads)
    if on_tensor_cores(operands, module):
        largest = _LARGEST_HEAD // (1 if target.local_bytes >= 3 * _LEAST_LOCAL_BYTES else 2)
        return all(size in range(_MATRIX_COLUMNS, largest + 1) for size in heads)
    return target.local_bytes >= _LEAST_LOCAL_BYTES and all(size in _TILED_HEADS for size in heads)


def _absorb_scales(op: nn.AttentionOp) -> None:
    for position in (0, 1):
        value, factor = _unscaled(op.operands[position])
        if value.type == op.operands[position].type and factor != 1:
            set_operand(op, position, value)
            op.scale = NumberAttr(op.scale.data * factor)


def _expand(op: nn.AttentionOp) -> None:
    new_ops: list[nn.TensorOp] = []

    def add(new: nn.TensorOp) -> SSAValue:
        add_origin(new, origin(op))
        new_ops.append(new)
        return new.value

    last, wide, stored = op.info.rank - 1, op.info.dtype.compute, nn.info(op.values).dtype
    if expr.upper(op.info.shape[-1]) < _MATRIX_COLUMNS:
        # Too narrow to gain from matrix instructions, so the weights need not be rounded for them.
        stored = wide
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


@dataclass(frozen=True)
class _Bias:
    tensor: SSAValue
    heads: Dims
    """The leading dimensions of the scores where it is added."""
    choices: tuple[float, ...] = ()
    """If the tensor is a mask, the bias where it is true and where it is false."""


def _biased(value: SSAValue, depth: int = 0) -> Iterator[tuple[SSAValue, list[_Bias]]]:
    """Each way to read a value as scores plus biases, with reshapes of the heads between them."""
    yield value, []
    if depth == _LONGEST_CHAIN:
        return
    if (view := private(value, nn.ReshapeOp)) and view.source.shape[-2:] == view.info.shape[-2:]:
        yield from _biased(view.input, depth + 1)
    for inner, bias in _last_bias(private(value, nn.MapOp)):
        if nn.info(inner).shape == nn.info(value).shape:
            for scores, biases in _biased(inner, depth + 1):
                yield scores, [*biases, bias]


def _last_bias(op: nn.MapOp | None) -> Iterator[tuple[SSAValue, _Bias]]:
    heads = op.info.shape[:-2] if op else ()
    for scores, bias in calls(op, "add"):
        if isinstance(scores, SSAValue) and isinstance(bias, SSAValue) and scores is not bias:
            yield scores, _Bias(bias, heads)
    for mask, first, second in calls(op, "select"):
        if isinstance(mask, SSAValue):
            if isinstance(first, SSAValue) and number(second) == -math.inf:
                yield first, _Bias(mask, heads, (0.0, -math.inf))
            if isinstance(second, SSAValue) and number(first) == -math.inf:
                yield second, _Bias(mask, heads, (-math.inf, 0.0))


def _regrouped(shape: Dims, old: Dims, new: Dims) -> Dims | None:
    """For a tensor that stretches over the heads ``old``, its shape over the heads ``new``."""
    if old == new:
        return shape
    result: list[Dim] = [1] * len(new)
    for sources, targets in reshape_runs(old, new):
        if all(shape[axis] == old[axis] for axis in sources):
            for axis in targets:
                result[axis] = new[axis]
        elif any(shape[axis] != 1 for axis in sources):
            return None
    return (*result, *shape[-2:])


def _common_heads(op: nn.MatmulOp, product: nn.MatmulOp, biases: list[_Bias]) -> Dims | None:
    """Leading dimensions over which the operands and all biases stretch."""
    usual = product.info.shape[:-2]
    tensors = [(x, usual) for x in (*product.operands, op.rhs)]
    tensors += [(bias.tensor, bias.heads) for bias in biases]
    for heads in (usual, *(bias.heads for bias in biases)):
        fitting = all(_regrouped(nn.info(x).shape, old, heads) for x, old in tensors)
        if fitting and (heads == usual or op.info.shape[:-2] == usual):
            return heads
    return None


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
    op: nn.MatmulOp,
    softmax: nn.SoftmaxOp,
    product: nn.MatmulOp,
    scale: float,
    biases: list[_Bias],
    heads: Dims,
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

    def add(new: nn.TensorOp) -> SSAValue:
        new_ops.append(new)
        return new.value

    def regroup(value: SSAValue, old: Dims) -> SSAValue:
        shape = _regrouped(nn.info(value).shape, old, heads)
        assert shape is not None
        return value if old == heads else add(nn.ReshapeOp.infer([value], shape=shape))

    dtype, usual = product.info.dtype, product.info.shape[:-2]
    operands = [regroup(x, usual) for x in (query, key, op.rhs)]
    terms: list[SSAValue] = []
    for bias in biases:
        term = regroup(bias.tensor, bias.heads)
        terms.append(add(new_map("select", [term, *bias.choices], dtype)) if bias.choices else term)
    if terms:
        operands.append(reduce(lambda a, b: add(new_map("add", [a, b], dtype)), terms))
    attention = nn.AttentionOp.infer(
        operands,
        dtype=op.info.dtype,
        scale=scale * query_scale * key_scale,
        guarded=None if softmax.value is op.lhs else 1,
    )
    add_origin(attention, own_name(softmax))
    result = add(attention)
    if heads != usual:
        result = add(nn.ReshapeOp.infer([result], shape=op.info.shape))
    replace(op, [nn.retype(result, op.info)], new_ops)
