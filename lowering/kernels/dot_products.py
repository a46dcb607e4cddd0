"""Products with too few columns to fill a CPU's vector, such as the last layer of an image filter.

Vectors run along the depth instead, and each result adds up its lanes at the end. Both operands
are read where they are.
"""

from __future__ import annotations

import itertools
import math

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body
from .generator import Job, widest_vector
from .pointers import Pointer
from .product import Contraction, Product
from .values import below

_LEAST_CHANNELS = 16
_MOST_ROWS = 6
_TILE_PRODUCTS = 1 << 19


class DotProducts(Contraction):
    name = "dot-products"
    rhs_innermost = "depth"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        if target.is_gpu or not super().accepts(group, target):
            return False
        product = Product.of(group.anchor)
        few = isinstance(product.columns, int) and 0 < product.columns <= target.lanes // 2
        long = expr.lower(product.depths[-1]) >= _LEAST_CHANNELS and not product.is_planar
        return few and long and _width(product, target) >= 4 and _is_f32(product)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        return math.prod(Product.of(group.anchor).sizes) / (target.gflops * 800)

    def generate(self, job: Job) -> None:
        product, target = Product.of(job.group.anchor), job.target
        _, _, columns, depth = product.sizes
        rows = max(min((target.registers - 1) // columns - 1, _MOST_ROWS, product.sizes[1]), 1)
        strips = math.ceil(_TILE_PRODUCTS / (rows * columns * depth))
        all_strips = expr.ceil_div(product.rows, rows)
        counts = product.batches, expr.ceil_div(all_strips, strips)
        body = job.kernel(1, expr.product(counts))
        k, (batch, block) = body.k, expr.delinearise(body.k.tile, counts)
        with k.loop(expr.minimum(strips, all_strips - block * strips), unroll=1) as strip:
            first = (block * strips + strip) * rows
            own = [k.at_most(first + row, product.rows - 1) for row in range(rows)]
            sums = k.filled(0, dtypes.f32, rows * columns, _width(product, target))
            corners = [0] * len(product.depths), [n - 1 for n in product.depths]
            reads = itertools.product(own, corners)
            unpadded = [c for row, at in reads for c in product.lhs_index(batch, row, at)[1]]
            # Between its corners, a spread input has gaps.
            unpadded += [-1] * bool(isinstance(product.op, nn.ConvOp) and product.op.spread)
            with k.when(*unpadded):
                _add_products(body, product, batch, own, sums, padded=False)
            with k.unless(*unpadded):
                _add_products(body, product, batch, own, sums, padded=True)
            totals = k.private(dtypes.f32, rows * columns)
            with k.unrolled(rows * columns) as at:
                totals[at] = sums[at].folded("add")
            with k.loop(rows, unroll=1) as row, k.when(below(first + row, product.rows)):
                at = k.assume_below(first + row, product.rows)
                with k.loop(columns) as column:
                    index = product.result_index(batch, at, column)
                    body.finish(index, totals[row * columns + column])


def _is_f32(product: Product) -> bool:
    return product.op.info.dtype.compute is dtypes.f32 and not product.op.multiplies_bytes


def _width(product: Product, target: Target) -> int:
    return widest_vector(product.depths[-1], min(target.lanes, 16), dividing=True)


def _add_products(
    body: Body, product: Product, batch: Dim, rows: list[Dim], sums: Pointer, padded: bool
) -> None:
    k, width, columns = body.k, sums.element.width, product.sizes[2]
    *taps, channels = product.depths
    with k.loops(taps, unroll=1) as tap, k.loop(channels // width) as piece:
        depth = (*tap, piece * width + k.vector(width))
        right = [body.read(product.rhs, product.rhs_index(batch, depth, n)) for n in range(columns)]
        for number, row in enumerate(rows):
            index, conditions = product.lhs_index(batch, row, depth)
            left = body.read_or(0, product.lhs, index, conditions * padded)
            for at, other in enumerate(right, number * columns):
                sums[at] = left.fma(other, sums[at])
