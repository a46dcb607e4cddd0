"""Determinants, by Gaussian elimination with partial pivoting: a step of a loop for each column."""

from __future__ import annotations

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import expr
from ...runtime.expr import Dim

_UNROLLED = 8


def determinant(b: Builder, x: Tensor) -> Tensor:
    """Of the matrices in the last two axes."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise Error(f"{x} holds no square matrices")
    n, count, wide = x.shape[-1], expr.product(x.shape[:-2]), x.dtype.compute

    def step(column: Dim, matrices: Tensor, product: Tensor) -> Iteration:
        return Iteration(_eliminate(b, column, matrices, product))

    carried = [b.reshape(b.convert(x, wide), (count, n, n)), b.full([count], 1, wide)]
    if isinstance(n, int) and n <= _UNROLLED:
        for column in range(n):
            carried = step(column, *carried).carried
    else:
        carried = b.loop(step, carried, count=n)
    return b.convert(b.reshape(carried[1], x.shape[:-2]), x.dtype)


def _eliminate(b: Builder, column: Dim, matrices: Tensor, product: Tensor) -> list[Tensor]:
    """The matrices with zeros below this column's pivot, and the product times that pivot."""

    def find(s: ScalarBuilder, matrix: Scalar) -> Scalar:
        k = s.size(column)

        def compare(step: Scalar, best: Scalar, largest: Scalar) -> list[Scalar]:
            size = abs(s.load(0, [matrix, k + step, k]))
            wins = (size > largest) | size.ne(size)
            return [wins.select(k + step, best), wins.select(size, largest)]

        return s.repeat(matrices.shape[1] - column, [k, s.constant(0, product.dtype)], compare)[0]

    def subtract(s: ScalarBuilder, matrix: Scalar, row: Scalar, at: Scalar) -> Scalar:
        k, best = s.size(column), s.load(1, [matrix])
        # Rows down to the pivot's are never read again, so only one half of the swap is made.
        source, pivot = row.eq(best).select(k, row), s.load(0, [matrix, best, k])
        factor = pivot.eq(0).select(0, s.load(0, [matrix, source, k]) / pivot)
        return s.load(0, [matrix, source, at]) - factor * s.load(0, [matrix, best, at])

    def multiply(s: ScalarBuilder, matrix: Scalar) -> Scalar:
        k, best = s.size(column), s.load(1, [matrix])
        pivot = s.load(0, [matrix, best, k])
        return s.load(2, [matrix]) * best.eq(k).select(pivot, -pivot)

    pivots = b.generate(product.shape, "i32", find, [matrices], "determinant")
    operands = [matrices, pivots, product]
    return [
        b.generate(matrices.shape, matrices.dtype, subtract, operands[:2], "determinant"),
        b.generate(product.shape, product.dtype, multiply, operands, "determinant"),
    ]
