"""Widens the stretches of a graph in which tensors are integers.

1. An activation that is only dequantised again is held with the sign that the target prefers.
2. Walking backwards, each quantisation moves above the views, max poolings and concats before it.
   So every part of a concat is requantised by its own producer.
3. Walking forwards, each dequantisation moves below them, and a quantisation that only undoes one
   disappears. Scales that differ between the parts of a concat become scales along its axis.
   A narrow constant that separate maps cast, shift and scale counts as dequantised too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.builder import Tensor
from ..dialects.layout import stretch_for_reshape
from ..dialects.quantisation import dequantise, numbers
from ..runtime import dtypes
from ..runtime.dtypes import DType
from .building import Rebuilder
from .fold_pads import pad_widths
from .integer_products import Quantised, holds_bytes, preferred_type
from .patterns import calls, is_narrow, ops_of, private, producer
from .rewriting import GraphPass


@dataclass(frozen=True)
class PropagateQuantised(GraphPass):
    name = "propagate-quantised"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        b, on_gpu = Rebuilder(), nn.module_target(module).is_gpu
        for op in ops_of(graph, nn.QuantiseOp):
            _choose_sign(b, op, on_gpu)
        pending = list(ops_of(graph, nn.QuantiseOp))
        while pending:
            pending += _hoist(b, pending.pop())
        for op in ops_of(graph, nn.TensorOp):
            if isinstance(op, nn.QuantiseOp):
                _cancel(b, op)
            elif isinstance(op, nn.MapOp):
                _recognise(b, op)
            elif not op.info.layout and op.value.first_use and _keeps_values(op):
                _sink(b, op)
            b.discard()


def _choose_sign(b: Rebuilder, op: nn.QuantiseOp, on_gpu: bool) -> None:
    old = op.info.dtype
    if old not in (dtypes.u8, dtypes.i8) or op.info.layout:
        return
    new = preferred_type(old, b.of(op.zero), on_gpu)
    if new is old or numbers(b.of(op.input)) is not None:
        return
    holders: list[nn.TensorOp] = [op]
    ends: list[nn.DequantiseOp] = []
    for holder in holders:
        for use in holder.value.uses:
            user = use.operation
            passes = isinstance(user, nn.ViewOp | nn.ReorderOp) or (
                isinstance(user, nn.PoolOp) and user.kind.data == "max"
            )
            if isinstance(user, nn.DequantiseOp) and use.index == 0 and user.value.first_use:
                ends.append(user)
            elif passes and isinstance(user, nn.TensorOp) and not user.info.layout:
                holders.append(user)
            else:
                return
    for affine in (op, *ends):
        b.set_operand(affine, 1, b.of(affine.zero) + (128 if new is dtypes.u8 else -128))
    for holder in holders:
        nn.retype(holder.value, holder.info.with_dtype(new))


def _recognise(b: Rebuilder, op: nn.MapOp) -> None:
    if op.info.layout or op.info.dtype.compute is not dtypes.f32 or not op.value.first_use:
        return
    if _is_cast(op) and is_narrow(op.inputs[0]) and numbers(b.of(op.inputs[0])) is not None:
        return b.substitute(op, dequantise(b.of(op.inputs[0]), None, 0, op.info.dtype))
    if _is_cast(op) and (inner := producer(op.inputs[0], nn.DequantiseOp)):
        if inner.info.dtype.is_float and numbers(b.of(inner.input)) is not None:
            b.substitute(op, _again(b, inner, b.of(inner.input), op.info.dtype))
        return None
    if not any(producer(x, nn.DequantiseOp) for x in op.inputs):
        return None
    for function in ("sub", "mul"):
        for x, other in calls(op, function):
            inner = producer(x, nn.DequantiseOp)
            if not inner or inner.scale or inner.info.shape != op.info.shape:
                continue
            q, zero = b.of(inner.input), b.of(inner.zero)
            other = b.constant(other, "f32") if isinstance(other, int | float) else b.of(other)
            if numbers(q) is None or (values := numbers(other)) is None:
                continue
            if function == "mul":
                return b.substitute(op, dequantise(q, other, zero, op.info.dtype))
            if (before := numbers(zero)) is not None:
                total = values.astype(np.float32) + before
                whole = np.all((total == np.rint(total)) & (np.abs(total) < 2**15))
                zero = b.constant(total, dtypes.i32 if whole else dtypes.f32)
                return b.substitute(op, dequantise(q, None, zero, op.info.dtype))
    return None


def _is_cast(op: nn.MapOp) -> bool:
    casts = ("arith.sitofp", "arith.uitofp", "arith.extf", "nn.yield")
    casts += ("arith.truncf",) * (op.info.dtype is not dtypes.f32)
    return len(op.inputs) == 1 and all(inner.name in casts for inner in op.body.block.ops)


def _keeps_values(op: nn.TensorOp) -> bool:
    """Whether each element of the result is one of the operands' elements, or a zero of padding."""
    if isinstance(op, nn.PoolOp):
        return op.kind.data == "max"
    if isinstance(op, nn.GenerateOp):
        return op.kind_name == "pad"
    if isinstance(op, nn.ReorderOp):
        return op.info.dtype is nn.info(op.input).dtype
    return isinstance(op, nn.ViewOp | nn.ConcatOp) and not isinstance(op, nn.PinOp)


def _is_single(x: Tensor) -> bool:
    return set(x.shape) <= {1}


def _is_increasing(b: Rebuilder, op: nn.AffineOp) -> bool:
    scale = numbers(b.of(op.scale)) if op.scale else np.ones(())
    return scale is not None and bool(np.all(scale > 0))


def _again(b: Rebuilder, op: nn.AffineOp, x: Tensor, dtype: DType | None = None) -> Tensor:
    """The same op on ``x``, which may have another rank if the parameters are single numbers."""
    parameters = [b.of(value) for value in op.operands[1:]]
    parameters = [p if p.rank == x.rank else b.reshape(p, (1,) * x.rank) for p in parameters]
    return b.emit(type(op), [x, *parameters], dtype=dtype or op.info.dtype)


def _hoist(b: Rebuilder, op: nn.QuantiseOp) -> list[nn.QuantiseOp]:
    """Gives the quantisations that take its place."""
    above = private(op.input, nn.TensorOp)
    if not above or not _keeps_values(above) or op.info.layout or not op.value.first_use:
        return []
    if isinstance(above, nn.SliceOp | nn.BroadcastOp | nn.GenerateOp):
        return []
    if any(not _is_single(b.of(x)) or numbers(b.of(x)) is None for x in op.operands[1:]):
        return []
    if above.info.shape != op.info.shape or not _is_increasing(b, op):
        return []
    parts = [_again(b, op, b.of(x)) for x in above.operands]
    b.substitute(op, b.repeat(above, *parts))
    return [made for part in parts if (made := producer(part.value, nn.QuantiseOp))]


def _cancel(b: Rebuilder, op: nn.QuantiseOp) -> None:
    inner = producer(op.input, nn.DequantiseOp)
    if not inner or inner.info.dtype is not dtypes.f32 or nn.info(inner.input) != op.info:
        return
    if len(inner.operands) != len(op.operands) or not _is_increasing(b, op):
        return
    if all(_equal(b.of(x), b.of(y)) for x, y in zip(op.operands[1:], inner.operands[1:])):
        b.substitute(op, b.of(inner.input))


def _equal(x: Tensor, y: Tensor) -> bool:
    first, second = numbers(x), numbers(y)
    return first is not None and second is not None and bool(np.all(first == second))


def _unify_signs(b: Rebuilder, parts: Sequence[SSAValue]) -> None:
    found = [producer(x, nn.DequantiseOp) for x in dict.fromkeys(parts)]
    sources = [op for op in found if op and holds_bytes(op)]
    signed = [op for op in sources if nn.info(op.input).dtype is dtypes.i8]
    for op in signed if len(signed) < len(sources) == len(found) else ():
        integers, zero, scale = Quantised.of(b, op).held_as(dtypes.u8)
        b.substitute(op, dequantise(integers, scale, zero, op.info.dtype))


def _sink(b: Rebuilder, op: nn.TensorOp) -> None:
    data = op.operands if isinstance(op, nn.ConcatOp) else op.operands[:1]
    _unify_signs(b, data)
    data = op.operands[: len(data)]
    found = [producer(x, nn.DequantiseOp) for x in data]
    sources = [x for x in found if x and nn.info(x.input).shape == x.info.shape]
    kinds = {tuple(nn.info(x).dtype for x in source.operands) for source in sources}
    if len(sources) < len(data) or len(kinds) != 1:
        return
    if any(x.info.layout or not is_narrow(x.input) for x in sources):
        return
    source, integers = sources[0], [b.of(x.input) for x in sources]
    parameters = [b.of(x) for x in source.operands[1:]]
    if isinstance(op, nn.GenerateOp):
        return _sink_below_pad(b, op, source)
    if isinstance(op, nn.PoolOp):
        if not _is_increasing(b, source) or any(set(p.shape[2:]) != {1} for p in parameters):
            return
    elif isinstance(op, nn.ConcatOp):
        each = zip(*([b.of(x) for x in part.operands[1:]] for part in sources))
        joined = [_joined(b, op, list(parts)) for parts in each]
        parameters = [p for p in joined if p is not None]
        if len(parameters) < len(joined):
            return
    elif isinstance(op, nn.ViewOp):
        parameters = [_viewed(b, op, p) for p in parameters]
    moved = b.repeat(op, *integers)
    b.substitute(op, b.emit(nn.DequantiseOp, [moved, *parameters], dtype=op.info.dtype), moved)


def _sink_below_pad(b: Rebuilder, op: nn.GenerateOp, source: nn.DequantiseOp) -> None:
    widths, q, zero = pad_widths(op), b.of(source.input), numbers(b.of(source.zero))
    if widths is None or zero is None or not _equal(b.of(op.inputs[1]), b.constant(0)):
        return
    least, greatest = q.dtype.limits
    single = all(_is_single(b.of(x)) for x in source.operands[1:])
    if single and zero.dtype.kind == "i" and least <= zero.item() <= greatest:
        padded = b.pad(q, *widths, value=zero.item())
        if padded is not q:
            b.substitute(op, _again(b, source, padded), padded)


def _joined(b: Rebuilder, op: nn.ConcatOp, parts: list[Tensor]) -> Tensor | None:
    """One parameter for the whole of a concat."""
    axis = op.axis.data
    alike = len({part.shape for part in parts}) == 1 and parts[0].shape[axis] == 1
    if alike and all(_equal(part, parts[0]) for part in parts):
        return parts[0]
    others = {(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}
    if len(others) > 1 or not isinstance(op.info.shape[axis], int):
        return None
    stretched = [
        b.broadcast(part, (*part.shape[:axis], nn.info(x).shape[axis], *part.shape[axis + 1 :]))
        for part, x in zip(parts, op.inputs)
    ]
    return b.concat(stretched, axis)


def _viewed(b: Rebuilder, view: nn.ViewOp, parameter: Tensor) -> Tensor:
    """A parameter that stretches over a view's operand, rearranged to stretch over its result."""
    old, new = view.source.shape, view.info.shape
    if _is_single(parameter):
        return b.reshape(parameter, (1,) * len(new))
    if isinstance(view, nn.TransposeOp):
        return b.transpose(parameter, view.permutation.data)
    if isinstance(view, nn.SliceOp):
        for axis, (start, step) in enumerate(zip(view.starts.data, view.steps.data)):
            if parameter.shape[axis] != 1:
                parameter = b.slice(parameter, axis, start, new[axis], step)
        return parameter
    if not isinstance(view, nn.ReshapeOp):
        return parameter
    wide, shape = stretch_for_reshape(parameter.shape, old, new)
    return b.reshape(b.broadcast(parameter, wide), shape)
