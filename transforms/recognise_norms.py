"""Finds ``c / sqrt(mean(c * c) + epsilon)``, where ``c`` is ``x`` or ``x - mean(x)``.

The scale and shift that follow stay maps, which fusion makes the norm's epilogue. So that those of
a group norm can too, its channels get back the axis that exporters merge with the pixels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.plain_op import add_origin, origin, own_name
from .patterns import Argument, calls, number, ops_of, private, producer
from .rewriting import GraphPass, replace


@dataclass(frozen=True)
class RecogniseNorms(GraphPass):
    name = "recognise-norms"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.MapOp):
            for x, radicand in _divisions_by_root(op):
                if isinstance(x, SSAValue) and (norm := _norm(op, x, radicand)):
                    replace(op, norm.results, [norm])
                    break
        for norm in ops_of(graph, nn.NormOp):
            _keep_channels(norm)


def _keep_channels(norm: nn.NormOp) -> None:
    view = producer(norm.input, nn.ReshapeOp)
    if not view or norm.info.rank != 3 or norm.axes.data != (2,) or view.source.rank < 3:
        return
    (images, groups, _), (batch, channels, *space) = norm.info.shape, view.source.shape
    if not isinstance(groups, int) or not isinstance(channels, int) or norm.info.layout:
        return
    if images == batch and 0 < groups < channels and channels % groups == 0:
        apart = nn.ReshapeOp.infer([view.input], shape=(batch, groups, channels // groups, *space))
        options: dict[str, Any] = {"epsilon": norm.epsilon.data, "centre": norm.centre.data}
        axes = tuple(range(2, apart.info.rank))
        inner = nn.NormOp.infer(apart.results, dtype=norm.info.dtype, axes=axes, **options)
        add_origin(inner, {*own_name(norm), *origin(norm)})
        merged = nn.ReshapeOp.infer(inner.results, shape=norm.info.shape)
        replace(norm, merged.results, [apart, inner, merged])


def _calls(value: Argument, function: str) -> Iterator[Sequence[Argument]]:
    return calls(private(value, nn.MapOp), function)


def _divisions_by_root(op: nn.MapOp) -> Iterator[tuple[Argument, Argument]]:
    """Each ``x`` and ``v`` for which the map gives ``x / sqrt(v)``."""
    for x, root in calls(op, "div"):
        yield from ((x, radicand) for (radicand,) in _calls(root, "sqrt"))
    for x, factor in calls(op, "mul"):
        yield from ((x, base) for base, power in _calls(factor, "pow") if number(power) == -0.5)
        for one, root in _calls(factor, "div"):
            yield from ((x, radicand) for (radicand,) in _calls(root, "sqrt") if number(one) == 1)


def _mean(value: Argument) -> nn.ReduceOp | None:
    op = private(value, nn.ReduceOp)
    return op if op and op.kind.data == "mean" else None


def _is_square(value: SSAValue, x: SSAValue) -> bool:
    return nn.info(value).shape == nn.info(x).shape and (
        any(a is x and b is x for a, b in _calls(value, "mul"))
        or any(base is x and number(power) == 2 for base, power in _calls(value, "pow"))
    )


def _norm(op: nn.MapOp, x: SSAValue, radicand: Argument) -> nn.NormOp | None:
    if not op.info.dtype.is_float or op.info.layout or nn.info(x).shape != op.info.shape:
        return None
    for variance, addend in (*_calls(radicand, "add"), (radicand, 0.0)):
        mean, epsilon = _mean(variance), number(addend)
        if mean and epsilon is not None and _is_square(mean.input, x):
            axes = mean.axes.data
            centring = _centring(x, axes, {op, *filter(None, [producer(mean.input, nn.MapOp)])})
            source = centring.input if centring else x
            options = {"axes": axes, "epsilon": epsilon, "centre": int(source is not x)}
            norm = nn.NormOp.make([source], op.result_types, (), **options)
            add_origin(norm, own_name(centring or mean))
            return norm
    return None


def _centring(x: SSAValue, axes: tuple[int, ...], users: set[Operation]) -> nn.ReduceOp | None:
    """The mean that was subtracted from its input to give ``x``, if only ``users`` need ``x``."""
    if all(use.operation in users for use in x.uses):
        for source, subtracted in calls(producer(x, nn.MapOp), "sub"):
            mean = _mean(subtracted)
            if mean and mean.input is source and set(mean.axes.data) == set(axes):
                return mean if nn.info(mean.input).shape == nn.info(x).shape else None
    return None
