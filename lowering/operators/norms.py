"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder, within
from ...dialects.scalar import Scalar, ScalarBuilder
from .indexing import replaced


def group_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    groups: int,
    epsilon: float,
    by_group: bool = False,
) -> Tensor:
    """Scale and shift hold a value for each channel, or with ``by_group`` for each group."""
    y = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = b.norm(y, range(2, y.rank), epsilon)
    y = y if by_group else b.reshape(y, x.shape)
    y = y * b.per_channel(scale, y) + b.per_channel(shift, y)
    return b.reshape(y, x.shape) if by_group else y


def local_response_norm(
    b: Builder, x: Tensor, axes: Sequence[int], size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        def squares(at: Sequence[Scalar], axes: Sequence[int]) -> Scalar:
            if not axes:
                element = s.load(0, at)
                return element * element

            def term(step: Scalar) -> Scalar:
                place = index[axes[0]] + step - (size - 1) // 2
                inner = squares(replaced(at, axes[0], place), axes[1:])
                return within(place, x.shape[axes[0]]).select(inner, 0)

            return s.total(size, x.dtype, term)

        energy = bias + alpha / size ** len(axes) * squares(index, axes)
        return s.load(0, index) * s.apply("pow", energy, -beta)

    return b.generate(x.shape, x.dtype, body, [x], "lrn")
