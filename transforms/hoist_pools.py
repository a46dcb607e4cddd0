"""Averages before a 1 x 1 convolution instead of after it, which leaves it fewer pixels.

    mean_pool(conv(x, w) + b)   becomes   conv(mean_pool(x), w) + b

Both are linear, and one mixes only channels and the other only pixels. The pooling must shrink the
image, and count no padding, which would dilute the bias.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from .patterns import as_shift, ops_of, private
from .rewriting import GraphPass, replace


@dataclass(frozen=True)
class HoistPools(GraphPass):
    name = "hoist-pools"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        if nn.is_disabled(module, "fusion"):
            return
        for pool in ops_of(graph, nn.PoolOp):
            biased = private(pool.input, nn.MapOp)
            source, bias = as_shift(biased) or (pool.input, None)
            conv = private(source, nn.ConvOp)
            by_channel = bias is None or bias.size == bias.shape[1]
            if conv and by_channel and _is_shrinking_mean(pool) and _mixes_only_channels(conv):
                ops = [_on(pool, pool.input, conv.input)]
                ops.append(_on(conv, conv.input, ops[-1].value))
                ops += [_on(biased, source, ops[-1].value)] if biased else []
                replace(pool, ops[-1].results, ops)


def _is_shrinking_mean(pool: nn.PoolOp) -> bool:
    unpadded = {*pool.before.data, *pool.after.data} == {0} and not pool.overhang
    shrinks = max(pool.strides.data) > 1 and pool.info.layout is None
    return pool.function == "mean" and pool.info.dtype.is_float and unpadded and shrinks


def _mixes_only_channels(conv: nn.ConvOp) -> bool:
    unpadded = {*conv.before.data, *conv.after.data} == {0}
    return unpadded and {*conv.taps, *conv.strides.data, *conv.input_steps} == {1}


def _on(op: nn.TensorOp, old: SSAValue, new: SSAValue) -> nn.TensorOp:
    """A copy of the op that reads another value."""
    copy = op.clone({old: new})
    nn.retype(copy.value, op.info.with_shape(copy.infer_shape()))
    return copy
