"""Rewrites a transposed convolution, which multiplies mostly zeros, as an ordinary one.

With a spread of s, the outputs at ``s * q + p`` meet only every s-th tap. So each phase p is a
convolution of the unspread input with ``ceil(k / s)`` taps. One convolution computes all phases as
channels, phase-major, and views interleave them (depth to space). A slice drops what lies beyond
the result, if it does not start and end on a whole step.

Where s does not divide k, some phases get a zero tap, which ``phases`` and ``short`` record.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..dialects.plain_op import add_origin, own_name
from ..runtime import expr
from ..runtime.dtypes import Array
from .patterns import constant_array, new_constant, ops_of
from .rewriting import GraphPass, replace


@dataclass(frozen=True)
class SplitTransposedConvs(GraphPass):
    name = "split-transposed-convs"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.ConvOp):
            weights = constant_array(op.weights)
            dense = {*op.strides.data, *op.tap_steps, op.group_count} == {1}
            fixed = all(isinstance(width, int) for width in op.before.data)
            spread = max(op.input_steps) > 1 and op.info.elements != 0 and not op.info.layout
            if dense and fixed and spread and not op.fill and weights is not None and weights.size:
                _split(op, weights)


def _by_phase(weights: Array, steps: Sequence[int]) -> Array:
    """Weights with the outputs of each phase in turn. Phase 0 holds the last tap."""
    outputs, inputs, *taps = weights.shape
    spare = [(-k % s, 0) for k, s in zip(taps, steps)]
    padded = np.pad(weights, [(0, 0), (0, 0), *spare])
    phases = [
        padded[(..., *(slice(s - 1 - p, None, s) for p, s in zip(phase, steps)))]
        for phase in np.ndindex(*steps)
    ]
    return np.stack(phases).reshape(math.prod(steps) * outputs, inputs, *phases[0].shape[2:])


def _split(op: nn.ConvOp, weights: Array) -> None:
    steps, (batch, outputs, *extents) = op.input_steps, op.info.shape
    phased = _by_phase(weights, steps)
    # Counted from the first output that any input reaches, the result starts at s * first + skip.
    origins = [k - 1 - expr.upper(width) for k, width in zip(op.taps, op.before.data)]
    firsts, skips = zip(*map(divmod, origins, steps))
    counts = [expr.ceil_div(n + skip, s) for n, skip, s in zip(extents, skips, steps)]
    short = tuple(-k % s for k, s in zip(op.taps, steps))
    padded = any(short) and op.info.dtype.is_float
    conv = nn.ConvOp.infer(
        [op.input, new_constant(phased, op)],
        dtype=op.info.dtype,
        strides=op.strides.data,
        phases=steps if padded else None,
        short=short if padded else None,
        before=tuple(k - 1 - first for k, first in zip(phased.shape[2:], firsts)),
        after=tuple(
            q + first - n for q, first, n in zip(counts, firsts, nn.info(op.input).shape[2:])
        ),
    )
    add_origin(conv, own_name(op))
    rank = len(steps)
    apart = nn.ReshapeOp.infer([conv.value], shape=(batch, *steps, outputs, *counts))
    pairs = (axis for i in range(rank) for axis in (rank + 2 + i, 1 + i))
    mixed = nn.TransposeOp.infer([apart.value], permutation=(0, rank + 1, *pairs))
    whole = (batch, outputs, *(q * s for q, s in zip(counts, steps)))
    new_ops: list[nn.TensorOp] = [
        conv,
        apart,
        mixed,
        nn.ReshapeOp.infer([mixed.value], shape=whole),
    ]
    if whole != op.info.shape:
        starts, ones = (0, 0, *skips), (1,) * op.info.rank
        cut = nn.SliceOp.make(new_ops[-1].results, op.result_types, starts=starts, steps=ones)
        new_ops.append(cut)
    replace(op, new_ops[-1].results, new_ops)
