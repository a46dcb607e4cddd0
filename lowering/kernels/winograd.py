"""3 x 3 convolutions on CPUs by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications.

A *patch* is 6 x 6 pixels of the input, and gives 4 x 4 of the result. Patches and weights are
evaluated at the points 0, 1, -1, 2, -2 and infinity along both axes. At each of the 36 pairs of
points, patches times channels meet channels times outputs in a matrix product, and the results are
interpolated. A tile is a block of patches times some panels of outputs.

Weights are evaluated as they are needed, a few channels at a time. Stored, they would take four
times the memory, and fetching that takes longer than this does. A result that is not finite
may owe that to a neighbour in its patch, so it is computed again by the definition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...dialects import nn
from ...dialects.layout import Layout, Piece
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .added_zeros import recomputed
from .contraction_cpu import VectorContraction, register_tile, step_cycles, weight_panel
from .generator import Job
from .multipliers import Multiplier, plain_multiplier
from .product import Product
from .values import Pointer, Value, below, inside

_SETTINGS = ("rows", "vectors", "width", "strips", "panels", "channels")
_PRIVATE_BYTES = 768 << 10
_FEWEST_CHANNELS = 16
_WORTHWHILE = 0.8
"""Of a direct convolution's cycles, which is the more accurate."""
_WEIGHT_ROWS = ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1))
_SCALES = (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1)
"""The divisors of the interpolation."""


def _evaluate_input(d: Sequence[Value]) -> list[Value]:
    even, odd = d[2].fma(-4, d[4]), d[1].fma(-4, d[3])
    wide_even, wide_odd = d[4] - d[2], d[3] - d[1]
    return [
        *(d[0].fma(4, d[2].fma(-5, d[4])), even + odd, even - odd),
        *(wide_odd.fma(2, wide_even), wide_odd.fma(-2, wide_even), d[1].fma(4, d[3].fma(-5, d[5]))),
    ]


def _evaluate_weights(g: Sequence[Value]) -> list[Value]:
    even, wide_even = g[0] + g[2], g[2].fma(4, g[0])
    return [g[0], even + g[1], even - g[1], g[1].fma(2, wide_even), g[1].fma(-2, wide_even), g[2]]


def _interpolate(m: Sequence[Value], scales: Sequence[float]) -> list[Value]:
    first, near, _, far, _, last = scales
    pairs = (m[1] + m[2]) * near, (m[1] - m[2]) * near, m[3] + m[4], m[3] - m[4]
    even, odd, wide_even, wide_odd = pairs
    return [
        m[0].fma(first, wide_even.fma(far, even)),
        wide_odd.fma(2 * far, odd),
        wide_even.fma(4 * far, even),
        m[5].fma(last, wide_odd.fma(8 * far, odd)),
    ]


def _patch_counts(op: nn.TensorOp) -> Dims:
    images, _, height, width = op.info.shape
    return images, expr.ceil_div(height, 4), expr.ceil_div(width, 4)


@lru_cache(maxsize=1024)
def _ranked(
    target: Target, patches: int, outputs: int, channels: int
) -> list[tuple[float, tuple[int, ...]]]:
    """The cycles and the values of ``_SETTINGS`` for each schedule, the fastest first."""
    width = min(target.lanes, 16)
    panel = weight_panel(target, outputs, width)
    vectors, panels = panel // width, math.ceil(outputs / panel)
    found: list[tuple[float, tuple[int, ...]]] = []
    most_rows = min((target.registers - vectors - 1) // vectors, 12)
    part_sizes = {math.ceil(panels / n) for n in range(1, min(panels, 64) + 1)}
    for rows in range(max(most_rows - 3, 1), most_rows + 1):
        strips = math.ceil(patches / rows)
        for tile_strips in range(1, min(strips, 12) + 1):
            held = 36 * 4 * tile_strips * rows * (channels + panel)
            if held > _PRIVATE_BYTES:
                break
            blocks = math.ceil(strips / tile_strips)
            # The weights of a chunk should stay in the first cache, unless the products dominate.
            longest = 64 if panel <= 32 and tile_strips > 1 else 32
            chunk = max(n for n in range(1, longest + 1) if channels % n == 0)
            strip = 36 * channels * (step_cycles(rows, vectors) + 2 * rows * vectors / chunk)
            strip = strip * (1 + 0.02 * (held > target.local_bytes * 0.7)) + 110 * rows * vectors
            per_panel = (
                strips / blocks * strip + (60 if tile_strips == 1 else 120) * channels * vectors
            )
            evaluated = strips / blocks * rows * channels / width * 130
            for size in part_sizes:
                rounds = math.ceil(blocks * math.ceil(panels / size) / target.units) + 0.1
                cycles = rounds * (evaluated + size * per_panel)
                found.append((cycles, (rows, vectors, width, tile_strips, size, chunk)))
    return sorted(found)


class Winograd(VectorContraction):
    name = "winograd"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        op = group.anchor
        if not super().accepts(group, target) or not isinstance(op, nn.ConvOp):
            return False
        dense = {*op.strides.data, *op.tap_steps, *op.input_steps, op.group_count} == {1}
        outputs, channels = nn.info(op.weights).shape[:2]
        wide = all(isinstance(n, int) and n >= _FEWEST_CHANNELS for n in (outputs, channels))
        if not (dense and wide and op.taps == (3, 3) and op.info.dtype.compute is dtypes.f32):
            return False
        direct = math.prod(Product.of(op).sizes) / (2 * min(target.lanes, 16) * target.units)
        return any(cycles < _WORTHWHILE * direct for cycles, _ in self._ranked(group, target)[:1])

    def _ranked(self, group: nn.Group, target: Target) -> list[tuple[float, tuple[int, ...]]]:
        op = Product.of(group.anchor).op
        patches = max(expr.upper(expr.product(_patch_counts(op))), 1)
        return _ranked(target, patches, *map(expr.upper, nn.info(op.operands[1]).shape[:2]))

    def _multiplier(self, group: nn.Group, target: Target) -> Multiplier:
        return plain_multiplier(dtypes.f32)

    def _schedules(self, group: nn.Group, target: Target) -> Iterator[dict[str, int]]:
        return (dict(zip(_SETTINGS, values)) for _, values in self._ranked(group, target))

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        cycles_in_us = target.gflops * 250 / (target.lanes * target.units)
        return self._ranked(group, target)[0][0] / cycles_in_us

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        lhs = Layout.with_innermost(4, 1)
        panel = weight_panel(target, Product.of(group.anchor).sizes[2], min(target.lanes, 16))
        # The taps of a channel lie together.
        return [lhs, Layout((*Layout.plain(4).pieces, Piece((0,), panel)))]

    def generate(self, job: Job) -> None:
        _Kernel(job).build()


class _Kernel:
    def __init__(self, job: Job) -> None:
        op = job.group.anchor
        assert isinstance(op, nn.ConvOp)
        self._op, self._counts = op, _patch_counts(op)
        rows, vectors, width, self._strips, self._panels, self._chunk = map(job.setting, _SETTINGS)
        self._shape, self._panel = (rows, vectors, width), vectors * width
        self._outputs, self._channels = map(expr.upper, nn.info(op.weights).shape[:2])
        self._patches = expr.product(self._counts)
        self._all_strips = expr.ceil_div(self._patches, rows)
        self._all_panels = math.ceil(self._outputs / self._panel)
        self._blocks = expr.ceil_div(self._all_strips, self._strips)
        self._parts = math.ceil(self._all_panels / self._panels)
        self._body = job.kernel(1, self._blocks * self._parts)
        self._k = k = self._body.k
        # An odd number of cache lines in each stride keeps neighbours in different cache sets.
        self._row = (math.ceil(self._channels / 16) | 1) * 16
        self._plane = (self._strips * rows * self._row // 16 | 1) * 16
        self._inputs = k.private(dtypes.f32, 36 * self._plane)
        self._weights = k.private(dtypes.f32, 6 * self._chunk * vectors, width)
        self._sums = k.private(dtypes.f32, self._strips * rows * 37 * vectors, width)

    def build(self) -> None:
        k, rows = self._k, self._shape[0]
        part, block = expr.delinearise(k.tile, (self._parts, self._blocks))
        first = block * self._strips * rows
        strips = expr.minimum(self._strips, self._all_strips - block * self._strips)
        with k.loop(strips * rows) as row:
            self._load_patch(row, k.at_most(first + row, self._patches - 1))
        factors = self._weight_factors()
        with k.loop(expr.minimum(self._panels, self._all_panels - part * self._panels)) as panel:
            column = (part * self._panels + panel) * self._panel
            with k.loop(math.ceil(self._channels / self._chunk)) as chunk, k.loop(6, 1) as i:
                self._load_weights(column, chunk, [factors[i * 3 + tap] for tap in range(3)])
                with k.loop(6, unroll=1) as j, k.loop(strips) as strip:
                    self._multiply(column, chunk, i, j, strip)
            with k.loop(expr.minimum(strips * rows, self._patches - first)) as row:
                self._finish_patch(row, k.assume_below(first + row, self._patches), column)

    def _load_patch(self, row: Dim, patch: Dim) -> None:
        k, op, width = self._k, self._op, self._shape[2]
        image, *corner = expr.delinearise(patch, self._counts)
        top, left = op.positions([4 * n for n in corner], (0, 0))
        height, breadth = nn.info(op.input).shape[2:]
        pieces = math.ceil(self._channels / width)

        def at(i: Dim, j: Dim, piece: Dim) -> Dim:
            return (i * 6 + j) * self._plane + row * self._row + piece * width + k.vector(width)

        def line(j: Dim) -> None:
            with k.loop(pieces, unroll=1) as piece:
                channel = piece * width + k.vector(width)
                exists = [below(channel, self._channels), *inside(left + j, breadth)]
                pixels = [
                    self._body.read_or(
                        0, op.input, (image, channel, y, left + j), [*exists, *inside(y, height)]
                    )
                    for y in (top + i for i in range(6))
                ]
                for i, value in enumerate(_evaluate_input([k.widen(x, width) for x in pixels])):
                    self._inputs[at(i, j, piece)] = value

        with k.loop(6, unroll=1) as j:
            interior = [*inside(left + j, breadth), top, below(top + 5, height)]
            with k.when(*interior):
                line(j)
            with k.unless(*interior):
                line(j)
        with k.loop(6, unroll=1) as i, k.loop(pieces, unroll=1) as piece:
            values = _evaluate_input([self._inputs[at(i, j, piece)] for j in range(6)])
            for j, value in enumerate(values):
                self._inputs[at(i, j, piece)] = value

    def _weight_factors(self) -> Pointer:
        factors = self._k.private(dtypes.f32, 18)
        for i, (row, scale) in enumerate(zip(_WEIGHT_ROWS, _SCALES)):
            for tap, factor in enumerate(row):
                factors[i * 3 + tap] = factor * scale
        return factors

    def _load_weights(self, column: Dim, chunk: Dim, factors: Sequence[Value]) -> None:
        """At the six pairs of points that share their first."""
        k, (_, vectors, width) = self._k, self._shape
        with k.loop(self._chunk, unroll=1) as offset, k.unrolled(vectors) as vector:
            output, channel = (
                column + vector * width + k.vector(width),
                chunk * self._chunk + offset,
            )
            exists = [below(output, self._outputs), below(channel, self._channels)]
            lines: list[Value] = []
            for x in range(3):
                indices = ((output, channel, y, x) for y in range(3))
                g = [self._body.read_or(0, self._op.weights, index, exists) for index in indices]
                lines.append(g[2].fma(factors[2], g[1].fma(factors[1], g[0] * factors[0])))
            for j, value in enumerate(_evaluate_weights(lines)):
                self._weights[(j * self._chunk + offset) * vectors + vector] = value

    def _sum_at(self, row: Dim, i: Dim, j: Dim, vector: Dim) -> Dim:
        return (row * 37 + i * 6 + j) * self._shape[1] + vector

    def _multiply(self, column: Dim, chunk: Dim, i: Dim, j: Dim, strip: Dim) -> None:
        k, (rows, vectors, _) = self._k, self._shape
        start = (i * 6 + j) * self._plane + strip * rows * self._row + chunk * self._chunk
        turn = ((chunk * 6 + i) * 6 + j) * self._strips + strip
        self._fetch_next_chunk(column, turn)
        products = register_tile(
            *(k, plain_multiplier(dtypes.f32), self._shape, (self._chunk,)),
            lambda row, step: self._inputs[start + row * self._row + step[0]],
            lambda step, vector: self._weights[(j * self._chunk + step[0]) * vectors + vector],
        )
        for branch, adds in ((k.when, False), (k.unless, True)):
            with branch(-chunk), k.unrolled(rows) as row, k.unrolled(vectors) as vector:
                at, value = (
                    self._sum_at(strip * rows + row, i, j, vector),
                    products[row * vectors + vector],
                )
                self._sums[at] = self._sums[at] + value if adds else value

    def _fetch_next_chunk(self, column: Dim, turn: Dim) -> None:
        """Each product fetches its share."""
        source = self._body.direct(self._op.weights)
        if source is not None and source.operand.is_constant:
            lines = math.ceil(self._chunk * self._panel / (4 * 16 * self._strips))
            with self._k.unrolled(lines) as line:
                following = (column * self._channels + self._chunk * self._panel) * 9
                self._k.prefetch(source.pointer, following + (turn * lines + line) * 16)

    def _finish_patch(self, row: Dim, patch: Dim, column: Dim) -> None:
        k, sums, (_, vectors, width) = self._k, self._sums, self._shape
        image, down, across = expr.delinearise(patch, self._counts)
        height, breadth = self._op.info.shape[2:]
        with k.loop(6, unroll=1) as j, k.unrolled(vectors) as vector:
            values = [sums[self._sum_at(row, i, j, vector)] for i in range(6)]
            for y, value in enumerate(_interpolate(values, [1] * 6)):
                sums[self._sum_at(row, y, j, vector)] = value
        with k.loop(expr.minimum(4, height - 4 * down), 1) as y, k.loop(vectors, 1) as vector:
            values = [sums[self._sum_at(row, y, j, vector)] for j in range(6)]
            output = column + vector * width + k.vector(width)
            results, line = _interpolate(values, _SCALES), k.private(dtypes.f32, 4, width)

            def place(x: Dim) -> tuple[Dims, list[Dim]]:
                index = (image, output, 4 * down + y, 4 * across + x)
                return index, [below(index[3], breadth), below(output, self._outputs)]

            for x, value in enumerate(results):
                line[x] = value
            total = results[0] + results[1] + (results[2] + results[3])
            with k.given((total - total).ne(0).any()), k.loop(4, unroll=1) as x:
                lost = line[x] + (line[x] - line[x])
                line[x] = recomputed(self._body, self._op, *place(x), lost)
            for x in range(4):
                index, (in_image, exists) = place(x)
                with k.when(in_image), k.masked(exists):
                    self._body.write(index, self._body.results(index, line[x]))
