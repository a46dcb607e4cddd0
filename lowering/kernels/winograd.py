"""3 x 3 convolutions on CPUs by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications.

A *patch* is 6 x 6 pixels of the input, and gives 4 x 4 of the result. Patches and weights are
evaluated at the points 0, 1, -1, 2, -2 and infinity along both axes. At each of the 36 pairs of
points, patches times channels meet channels times outputs in a matrix product, and the results are
interpolated. A tile is a block of patches times some panels of outputs. It takes a chunk of the
channels at a time, so that its sums stay in the second cache and a panel's weights in the first.
Under a dilation, the pixels of a patch are that far apart, and patches interleave.

Weights are evaluated as they are needed, since stored they would take four times the memory. A
result that is not finite may owe that to a neighbour in its patch, so it is computed again by the
definition.
"""

from __future__ import annotations

import itertools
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
from .contraction_cpu import VectorContraction
from .cpu_schedules import step_cycles
from .generator import Job
from .multipliers import Multiplier, plain_multiplier, register_tile
from .product import Product
from .values import Value, below, inside

_SETTINGS = ("rows", "vectors", "width", "strips", "panels", "channels")
_PRIVATE_BYTES = 768 << 10
_FEWEST_CHANNELS = 16
_LINE = 16
"""The floats in a cache line."""
_WORTHWHILE = 0.8
"""Of a direct convolution's cycles, which is the more accurate."""
_SCALES = (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1)
"""The divisors of the interpolation."""
_PLACES = (4, 0, 1, 2, 3, 5)
"""Of the points along the first axis, which are taken in the pairs that share work."""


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


def _interpolate(m: Sequence[Value]) -> list[Value]:
    first, near, _, far, *_ = _SCALES
    pairs = (m[1] + m[2]) * near, (m[1] - m[2]) * near, m[3] + m[4], m[3] - m[4]
    even, odd, wide_even, wide_odd = pairs
    return [
        m[0].fma(first, wide_even.fma(far, even)),
        wide_odd.fma(2 * far, odd),
        wide_even.fma(4 * far, even),
        m[5] + wide_odd.fma(8 * far, odd),
    ]


def _patch_counts(op: nn.TensorOp) -> Dims:
    assert isinstance(op, nn.ConvOp)
    images, _, *extents = op.info.shape
    return images, *(step * expr.ceil_div(n, 4 * step) for n, step in zip(extents, op.tap_steps))


def _vectors(target: Target, outputs: int) -> int:
    """Of a panel. A narrow one leaves room in the first cache for more channels of weights."""
    width = min(target.lanes, 16)
    counts = [1] if outputs <= width else [n for n in (2, 3, 4) if n * width >= _LINE]
    return min(counts or [4], key=lambda n: -outputs % (n * width))


def _held_bytes(patches: int, channels: int, outputs: int) -> int:
    return 36 * 4 * patches * (channels + outputs)


@lru_cache(maxsize=1024)
def _ranked(
    target: Target, patches: int, outputs: int, channels: int
) -> list[tuple[float, tuple[int, ...]]]:
    """The cycles and the values of ``_SETTINGS`` for each schedule, the fastest first."""
    width, vectors = min(target.lanes, 16), _vectors(target, outputs)
    panel, most_rows = vectors * width, min((target.registers - vectors - 1) // vectors, 12)
    panels, found = math.ceil(outputs / panel), list[tuple[float, tuple[int, ...]]]()
    part_sizes = {math.ceil(panels / n) for n in range(1, min(panels, 64) + 1)}
    for rows in {min(n, most_rows, patches) for n in range(4, 13)}:
        strips = math.ceil(patches / rows)
        for tile_strips, chunk in itertools.product(
            range(1, min(strips, 12) + 1), (16, 24, 32, 48, 64)
        ):
            blocks, chunks = math.ceil(strips / tile_strips), math.ceil(channels / chunk)
            own = min(tile_strips * rows, patches)
            strip_rows = [rows] * (own // rows) + [own % rows] * (own % rows > 0)
            products = sum(chunk * step_cycles(n, vectors) + 2.3 * n * vectors for n in strip_rows)
            # With one strip, weights are used once, and only pay if all stays in the first cache.
            weights = 90 if chunk * panel > (256 if tile_strips == 1 else 512) else 60
            per_panel = chunks * (36 * products + weights * chunk * vectors) + 175 * own * vectors
            evaluated = 180 * own * chunks * math.ceil(chunk / width)
            for size in part_sizes:
                held = _held_bytes(tile_strips * rows, chunk, size * panel)
                if held <= _PRIVATE_BYTES:
                    tiles = blocks * math.ceil(panels / size)
                    # The last block may be short, which shows where a unit takes several tiles.
                    share = patches / (own * blocks) if tiles > target.units else 1
                    rounds = math.ceil(tiles / target.units) * (1 + share) / 2 + 0.05
                    spills = 1 + 0.3 * max(held / target.local_bytes - 0.7, 0)
                    cycles = rounds * (evaluated + size * per_panel) * spills
                    found.append((cycles, (rows, vectors, width, tile_strips, size, chunk)))
    return sorted(found)


class Winograd(VectorContraction):
    name = "winograd"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        op = group.anchor
        if not super().accepts(group, target) or not isinstance(op, nn.ConvOp):
            return False
        dense = {*op.strides.data, *op.input_steps, op.group_count} == {1}
        outputs, channels = nn.info(op.weights).shape[:2]
        wide = all(isinstance(n, int) and n >= _FEWEST_CHANNELS for n in (outputs, channels))
        if not (dense and wide and op.taps == (3, 3) and op.info.dtype.compute is dtypes.f32):
            return False
        each = step_cycles(6, 2) / (12 * min(target.lanes, 16))
        product = Product.of(op)
        skipped = product.padding_share * (max(op.tap_steps) > 1)
        direct = math.prod(product.sizes) * (1 - skipped) * each / target.units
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
        panel = _vectors(target, Product.of(group.anchor).sizes[2]) * min(target.lanes, 16)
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
        # A module's text may ask for more than a thread's stack holds.
        spare = _PRIVATE_BYTES - _held_bytes(self._strips * rows, self._chunk, 0)
        fitting = spare // _held_bytes(self._strips * rows, 0, self._panel)
        self._panels = max(min(self._panels, fitting), 1)
        self._outputs, self._channels = map(expr.upper, nn.info(op.weights).shape[:2])
        self._patches = expr.product(self._counts)
        self._all_strips = expr.ceil_div(self._patches, rows)
        self._all_panels = math.ceil(self._outputs / self._panel)
        self._chunks = math.ceil(self._channels / self._chunk)
        self._blocks = expr.ceil_div(self._all_strips, self._strips)
        self._parts = math.ceil(self._all_panels / self._panels)
        self._body = job.kernel(1, self._blocks * self._parts)
        self._k = k = self._body.k
        self._row = self._chunk + -self._chunk % width
        self._input_plane = _odd_lines(self._strips * rows * self._row)
        self._sum_plane = _odd_lines(self._strips * rows * self._panel)
        self._inputs = k.private(dtypes.f32, 36 * self._input_plane)
        self._weights = k.private(dtypes.f32, 12 * (self._chunk + 1) * vectors, width)
        self._sums = k.private(dtypes.f32, self._panels * 36 * self._sum_plane // width, width)
        block, part = expr.delinearise(k.tile, (self._blocks, self._parts))
        self._first_patch, self._first_panel = block * self._strips * rows, part * self._panels
        self._own_strips = expr.minimum(self._strips, self._all_strips - block * self._strips)
        self._own_panels = expr.minimum(self._panels, self._all_panels - self._first_panel)

    def build(self) -> None:
        k, rows, first = self._k, self._shape[0], self._first_patch
        patches = expr.minimum(self._strips * rows, self._patches - first)
        with k.loop(self._chunks, unroll=1) as chunk:
            loaded = patches if isinstance(self._patches, int) else self._own_strips * rows
            with k.loop(loaded, unroll=1) as row:
                self._load_patch(row, k.at_most(first + row, self._patches - 1), chunk)
            with k.loop(self._own_panels, unroll=1) as panel, k.loop(3, unroll=1) as pair:
                following = self._following(panel, chunk)
                for number in range(3):
                    with k.when(pair - number, number - pair):
                        self._load_weights(panel, chunk, number, following)
                with k.loop(12, unroll=1) as point, k.loop(self._own_strips, unroll=1) as strip:
                    self._fetch(following, 1, (pair * 12 + point) * self._strips + strip)
                    self._multiply(panel, chunk, pair, point, strip)
        with k.loop(patches, unroll=1) as row, k.loop(self._own_panels, unroll=1) as panel:
            self._finish_patch(row, k.assume_below(first + row, self._patches), panel)

    def _column(self, panel: Dim) -> Dim:
        return (self._first_panel + panel) * self._panel

    def _corner(self, patch: Dim) -> Dims:
        """The image, and the first row and column of a patch's results."""
        image, *numbers = expr.delinearise(patch, self._counts)
        return image, *(
            n // step * 4 * step + n % step for n, step in zip(numbers, self._op.tap_steps)
        )

    def _load_patch(self, row: Dim, patch: Dim, chunk: Dim) -> None:
        k, op, width = self._k, self._op, self._shape[2]
        (image, *corner), (down, across) = self._corner(patch), op.tap_steps
        top, left = op.positions(corner, (0, 0))
        height, breadth = nn.info(op.input).shape[2:]
        pieces = self._row // width
        columns = k.private(dtypes.f32, 36 * pieces, width)

        def line(j: Dim) -> None:
            with k.loop(pieces, unroll=1) as piece:
                channel = chunk * self._chunk + piece * width + k.vector(width)
                exists = [below(channel, self._channels), *inside(left + j * across, breadth)]
                pixels = [
                    self._body.read_or(
                        0,
                        op.input,
                        (image, channel, y, left + j * across),
                        [*exists, *inside(y, height)],
                    )
                    for y in (top + i * down for i in range(6))
                ]
                for i, value in zip(_PLACES, _evaluate_input([k.widen(x, width) for x in pixels])):
                    columns[(i * pieces + piece) * 6 + j] = value

        with k.loop(6, unroll=1) as j:
            interior = [*inside(left + j * across, breadth), top, below(top + 5 * down, height)]
            with k.when(*interior):
                line(j)
            with k.unless(*interior):
                line(j)
        with k.loop(6, unroll=1) as i, k.loop(pieces, unroll=1) as piece:
            values = _evaluate_input([columns[(i * pieces + piece) * 6 + j] for j in range(6)])
            for j, value in enumerate(values):
                at = (i * 6 + j) * self._input_plane + row * self._row + piece * width
                self._inputs[at + k.vector(width)] = value

    def _load_weights(self, panel: Dim, chunk: Dim, pair: int, following: Dim) -> None:
        """At the twelve pairs of points whose first is one of two."""
        k, (_, vectors, width) = self._k, self._shape
        with k.loop(self._chunk, unroll=1) as offset:
            self._fetch(following, 0, pair * self._chunk + offset)
            with k.unrolled(vectors) as vector:
                output = self._column(panel) + vector * width + k.vector(width)
                channel = chunk * self._chunk + offset
                exists = [below(output, self._outputs), below(channel, self._channels)]
                columns = [
                    _evaluate_weights(
                        [
                            self._body.read_or(0, self._op.weights, (output, channel, y, x), exists)
                            for y in range(3)
                        ]
                    )
                    for x in range(3)
                ]
                for half in range(2):
                    i = _PLACES.index(2 * pair + half)
                    for j, value in enumerate(_evaluate_weights([each[i] for each in columns])):
                        self._weights[self._weight_at(half * 6 + j, offset, vector)] = value

    def _weight_at(self, point: Dim, offset: Dim, vector: Dim) -> Dim:
        return (point * (self._chunk + 1) + offset) * self._shape[1] + vector

    def _following(self, panel: Dim, chunk: Dim) -> Dim:
        """Where the weights start that are needed next."""
        k = self._k
        is_last = k.holds(panel + 1 - self._own_panels)
        wraps = k.as_index(is_last.to(dtypes.i32), 0, 1)
        column = self._column(panel + 1) - wraps * self._own_panels * self._panel
        return (column * self._channels + (chunk + wraps) * self._chunk * self._panel) * 9

    def _fetch(self, following: Dim, half: int, turn: Dim) -> None:
        """Evaluating fetches one half of the next weights, and multiplying the other."""
        source = self._body.direct(self._op.weights)
        if source is not None and source.operand.is_constant:
            lines = math.ceil(9 * self._chunk * self._panel / _LINE)
            early = math.ceil(self._panel / _LINE) * 3 * self._chunk
            each = math.ceil((lines - early) / (36 * self._strips) if half else self._panel / _LINE)
            with self._k.unrolled(each) as line:
                at = following + (half * early + turn * each + line) * _LINE
                source.pointer.prefetch(at)

    def _sum_at(self, panel: Dim, point: Dim, row: Dim, vector: Dim) -> Dim:
        _, vectors, width = self._shape
        return (panel * 36 + point) * (self._sum_plane // width) + row * vectors + vector

    def _multiply(self, panel: Dim, chunk: Dim, pair: Dim, point: Dim, strip: Dim) -> None:
        k, (most, vectors, width) = self._k, self._shape
        start = (pair * 12 + point) * self._input_plane + strip * most * self._row

        def multiply(rows: int) -> None:
            products = register_tile(
                *(k, plain_multiplier(dtypes.f32), (rows, vectors, width), (self._chunk,)),
                lambda row, step: self._inputs[start + row * self._row + step[0]],
                lambda step, vector: self._weights[self._weight_at(point, step[0], vector)],
            )
            for branch, adds in ((k.when, False), (k.unless, True)):
                with branch(-chunk), k.unrolled(rows * vectors) as position:
                    at = self._sum_at(panel, pair * 12 + point, strip * most, position)
                    self._sums[at] = (
                        products[position] + self._sums[at] if adds else products[position]
                    )

        left = self._patches % most
        if not isinstance(self._patches, int) or not isinstance(left, int) or not left:
            return multiply(most)
        whole = self._patches - self._first_patch - (strip + 1) * most
        with k.when(whole):
            multiply(most)
        with k.unless(whole):
            multiply(left)

    def _finish_patch(self, row: Dim, patch: Dim, panel: Dim) -> None:
        k, (_, vectors, width) = self._k, self._shape
        (image, top, left), (down, across) = self._corner(patch), self._op.tap_steps
        height, breadth = self._op.info.shape[2:]
        lines = k.private(dtypes.f32, 24 * vectors, width)
        with k.loop(6, unroll=1) as j, k.unrolled(vectors) as vector:
            values = [self._sums[self._sum_at(panel, i * 6 + j, row, vector)] for i in _PLACES]
            for y, value in enumerate(_interpolate(values)):
                lines[(y * vectors + vector) * 6 + j] = value
        count = expr.minimum(4, expr.ceil_div(height - top, down))
        with k.loop(count, 1) as y, k.loop(vectors, 1) as vector:
            results = _interpolate([lines[(y * vectors + vector) * 6 + j] for j in range(6)])
            output = self._column(panel) + vector * width + k.vector(width)
            line = k.private(dtypes.f32, 4, width)

            def place(x: Dim) -> tuple[Dims, list[Dim]]:
                index = (image, output, top + y * down, left + x * across)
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


def _odd_lines(elements: int) -> int:
    """A stride that sends neighbours to different cache sets."""
    return (math.ceil(elements / _LINE) | 1) * _LINE
