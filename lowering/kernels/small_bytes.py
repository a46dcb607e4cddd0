"""Exact products of bytes with ``vpmaddubsw``, for activations that are mostly small.

That instruction multiplies twice as many bytes as ``vpmaddwd``, but sums them in 16 bits. Whatever
the weights are, such a sum is exact while its activations add up to less than 256, since 255 times
128 fits. A *block* is two words of the depth, which puts four activations into each 16-bit sum.

Once a strip of rows is staged, each of its blocks is tested. One that fails is split: its low six
bits stay, and its high two bits go to a list. Both parts pass the test. The register tile runs over
all blocks, and then over the list with a factor of 64. After a ReLU about one block in a hundred is
listed. If all are, the product takes twice as long.
"""

from __future__ import annotations

from collections.abc import Callable

from ...dialects import ocl
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from .multipliers import SMALL_BYTES, indexable
from .pointers import Pointer
from .values import Value

_BLOCK_BYTES = 8
_TESTED_TOGETHER = 4
_LOW_BITS = 6


class SmallBytes:
    def __init__(
        self, matrix: Pointer, stride: int, shape: tuple[int, int, int], blocks: int, strips: int
    ) -> None:
        """``matrix`` holds rows of whole cache lines, for at most so many strips."""
        self._k = k = matrix.builder
        self._matrix, self._stride, self._shape, self._blocks = matrix, stride, shape, blocks
        self._counts = k.private(dtypes.i32, strips)
        self._listed = k.private(dtypes.i32, strips * blocks)
        self._high = k.private(dtypes.u8, strips * blocks * shape[0] * _BLOCK_BYTES)

    def _low_start(self, strip: Dim, block: Dim, row: int) -> Dim:
        return (strip * self._shape[0] + row) * self._stride + block * _BLOCK_BYTES

    def _high_start(self, strip: Dim, entry: Dim, row: int) -> Dim:
        return ((strip * self._blocks + entry) * self._shape[0] + row) * _BLOCK_BYTES

    def _excesses(self, strip: Dim, first: Dim) -> Value:
        """For a few blocks, a lane that is not zero if the block fails."""
        k, width = self._k, 2 * _TESTED_TOGETHER
        zero, ones = (k.constant(n, dtypes.i32, width) for n in (0, 0x01010101))
        sums = k.constant(0, dtypes.u64, _TESTED_TOGETHER)
        for row in range(self._shape[0]):
            words = SMALL_BYTES.packed(self._matrix, self._low_start(strip, first, row), width)
            pairs = zero.dot("bytes", words, ones)
            both = k.pure(ocl.ApplyOp, [pairs.ssa], dtypes.u64, _TESTED_TOGETHER, f="bitcast")
            sums = sums | both + (both >> 32)
        return sums & 0xFF00FF00

    def split(self, strip: Dim) -> None:
        k, count = self._k, self._k.filled(0, dtypes.i32)
        with k.loop(expr.ceil_div(self._blocks, _TESTED_TOGETHER)) as turn:
            excesses = k.private(dtypes.u64, _TESTED_TOGETHER)
            tested = self._excesses(strip, turn * _TESTED_TOGETHER)
            low, high = tested.halves()
            with k.given(((low | high)[0] | (low | high)[1]).ne(0)):
                excesses[k.vector(_TESTED_TOGETHER)] = tested
                left = self._blocks - turn * _TESTED_TOGETHER
                with (
                    k.loop(expr.minimum(left, _TESTED_TOGETHER), unroll=1) as place,
                    k.given(excesses[place].ne(0)),
                ):
                    entry = k.as_index(count[0], 0, self._blocks - 1)
                    self._move_high_bits(strip, turn * _TESTED_TOGETHER + place, entry)
                    count[0] = count[0] + 1
        self._counts[strip] = count[0]

    def _move_high_bits(self, strip: Dim, block: Dim, entry: Dim) -> None:
        lanes = self._k.vector(_BLOCK_BYTES)
        self._listed[strip * self._blocks + entry] = self._k.index_value(block)
        for row in range(self._shape[0]):
            at = self._low_start(strip, block, row) + lanes
            whole = self._matrix[at]
            self._matrix[at] = whole & (1 << _LOW_BITS) - 1
            self._high[self._high_start(strip, entry, row) + lanes] = whole >> _LOW_BITS

    def multiply(self, strip: Dim, right: Callable[[Dim, int], Value]) -> Pointer:
        """As ``register_tile``. ``right`` takes a word of the depth, and a vector's number."""
        k, (rows, vectors, width) = self._k, self._shape
        sums = k.filled(0, dtypes.i32, rows * vectors, width)

        def add(source: Pointer, start: Callable[[int], Dim], block: Dim, factor: int) -> None:
            weights = [[right(2 * block + word, v) for v in range(vectors)] for word in (0, 1)]
            factors = k.constant(factor * 0x10001, dtypes.i32, width)
            for row in range(rows):
                lefts = [SMALL_BYTES.packed(source, start(row) + 4 * word, 1) for word in (0, 1)]
                for v in range(vectors):
                    short = k.constant(0, dtypes.i32, width)
                    for left, others in zip(lefts, weights):
                        short = short.dot("bytes", left, others[v])
                    sums[row * vectors + v] = sums[row * vectors + v].dot("pairs", short, factors)

        with k.loop(self._blocks, unroll=1) as block:
            add(self._matrix, lambda row: self._low_start(strip, block, row), block, 1)
        with k.loop(k.as_index(self._counts[strip], 0, self._blocks), unroll=1) as entry:
            listed = k.as_index(self._listed[strip * self._blocks + entry], 0, self._blocks - 1)
            add(self._high, lambda row: self._high_start(strip, entry, row), listed, 1 << _LOW_BITS)
        return indexable(sums, rows * vectors)
