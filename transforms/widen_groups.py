"""Merges the narrow groups of a convolution into wider ones with block-diagonal weights.

A kernel pads a narrow group to a whole tile, and reads it in short pieces. Filling the tile with
neighbouring groups and zero weights is about the same arithmetic on whole vectors. The factor is
the least divisor of the group count that makes groups wide enough. If none does, it is the one up
to 8 that leaves the least padded work.

The convolution's ``blocks`` records the zeros, so that they carry no infinity to a neighbour.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..dialects.attributes import IntAttr
from ..runtime.dtypes import Array
from .patterns import constant_array, new_constant, on_tensor_cores, ops_of
from .rewriting import GraphPass, set_operand

_MOST_WASTE = 8


@dataclass(frozen=True)
class _Width:
    """What a kernel wants of the input or the output channels of a group."""

    least: int
    multiple: int = 1

    def padded(self, channels: int) -> int:
        return max(self.least, channels + -channels % self.multiple)


@dataclass(frozen=True)
class WidenGroups(GraphPass):
    name = "widen-groups"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.ConvOp):
            weights, groups = constant_array(op.weights), op.group_count
            if weights is None or weights.size == 0:
                continue
            channels = weights.shape[0] // groups, weights.shape[1]
            factor = 1 if channels == (1, 1) else _factor(groups, channels, _widths(op, module))
            if factor > 1:
                set_operand(op, 1, new_constant(_block_diagonal(weights, groups, factor), op))
                op.groups = IntAttr(groups // factor) if factor < groups else None
                if op.info.dtype.is_float:
                    op.blocks = IntAttr(op.block_count * factor)


def _widths(op: nn.ConvOp, module: ModuleOp) -> tuple[_Width, _Width]:
    """For the outputs, and for the inputs."""
    if on_tensor_cores(op.operands, module):
        return _Width(32, 8), _Width(32, 8)
    if nn.module_target(module).is_gpu:
        return _Width(16), _Width(16)
    return _Width(8, 8), _Width(1)


def _factor(groups: int, channels: tuple[int, int], widths: tuple[_Width, _Width]) -> int:
    if all(count >= width.least for count, width in zip(channels, widths)):
        return 1

    def tile(factor: int) -> int:
        return math.prod(width.padded(count * factor) for count, width in zip(channels, widths))

    divisors = [factor for factor in range(1, groups + 1) if groups % factor == 0]
    filling = [factor for factor in divisors if tile(factor) == math.prod(channels) * factor**2]
    if filling:
        return filling[0]
    return min((f for f in divisors if f <= _MOST_WASTE), key=lambda f: tile(f) * (groups // f))


def _block_diagonal(weights: Array, groups: int, factor: int) -> Array:
    outputs, inputs, *taps = weights.shape
    blocks = weights.reshape(groups // factor, factor, outputs // groups, inputs, *taps)
    wide = np.zeros((*blocks.shape[:3], factor, inputs, *taps), weights.dtype)
    for place in range(factor):
        wide[:, place, :, place] = blocks[:, place]
    return wide.reshape(outputs, factor * inputs, *taps)
