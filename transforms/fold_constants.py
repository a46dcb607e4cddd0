"""Replaces each op whose operands are all known by a constant, in one walk.

A result that is much larger than the data behind it is not stored. A broadcast stays a view, but
its value is known, so that a small result beyond it still folds. Quantised weights stay narrow.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.interpreter import evaluate, fold
from ..runtime.dtypes import Array
from .patterns import ops_of, producer, unpacks_weights
from .rewriting import GraphPass, replace

_ALWAYS_STORED = 4096
_LARGEST_GROWTH = 2


@dataclass(frozen=True)
class FoldConstants(GraphPass):
    name = "fold-constants"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        # The value of each broadcast of a constant, and the number of elements behind it.
        stretched: dict[SSAValue, tuple[Array, int]] = {}

        def known(value: SSAValue) -> tuple[Array, int]:
            constant = producer(value, nn.ConstantOp)
            if constant is None:
                return stretched[value]
            return evaluate(constant, (), {}), constant.array.size

        for op in ops_of(graph, nn.TensorOp):
            if isinstance(op, nn.ConstantOp | nn.PinOp) or op.info.layout is not None:
                continue
            if not all(x in stretched or producer(x, nn.ConstantOp) for x in op.operands):
                continue
            if op.info.elements > _ALWAYS_STORED and unpacks_weights(op):
                continue
            operands = [known(x) for x in op.operands]
            stored = sum(count for _, count in operands)
            stays = isinstance(op, nn.BroadcastOp) and op.info.elements > stored
            large = op.info.elements > max(_ALWAYS_STORED, _LARGEST_GROWTH * stored)
            if large and not stays and not _is_attention_bias(op):
                continue
            result = fold(op, [array for array, _ in operands])
            if result is None or result.dtype == object:
                continue
            if stays:
                stretched[op.value] = result, stored
            else:
                constant = nn.ConstantOp.of(result)
                constant.value.name_hint = op.value.name_hint
                replace(op, [constant.value], [constant])


def _is_attention_bias(op: nn.TensorOp) -> bool:
    """Such a map would otherwise be computed into memory on every run."""
    users = [use.operation for use in op.value.uses]
    return isinstance(op, nn.MapOp) and {type(user) for user in users} == {nn.AttentionOp}
