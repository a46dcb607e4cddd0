"""Contractions on CPU vectors.

A tile is a block of rows times some panels of columns. Its rows are first copied into a private
matrix, through the loader, unless they can be read where they are. Then each panel of the right
operand meets each few rows in a register tile. A long depth is taken in sections, between which
the sums wait in memory. Every sum runs over the depth in order, so results do not depend on the
schedule. What multiplies is exchangeable: see ``multipliers``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

from ...dialects import nn
from ...dialects.layout import Layout, Piece
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ...runtime.target import Target
from ...transforms.implementation import Placement
from .body import Body, Memory
from .cpu_schedules import (
    PRIVATE_BYTES,
    SETTINGS,
    ranked,
    section_count,
    spans_panels,
    weight_panel,
)
from .generator import Choice, Job
from .multipliers import SMALL_BYTES, Multiplier, multiplier_for, register_tile
from .pointers import Pointer
from .product import Contraction, Product
from .row_copies import copy_row
from .small_bytes import SmallBytes
from .values import Value, below, consecutive

_LINE_BYTES = 64
_INTERIOR_STRIPS = 4
"""In a shorter line, too many strips meet its ends."""
_WIDENING_STRIPS = 8
"""From so many, a panel of bf16 is better widened once."""
_LIGHT_EPILOGUE = 8
"""In additions."""
_SHORT_DEPTH = 160
_FEW_COLUMNS = 256
"""With more, a row is used so often that waiting for it once hardly counts."""
_MUCH_PADDING = 0.25
"""With more, as under a wide dilation, a strip skips the taps that meet only padding."""


def _steps(product: Product, multiplier: Multiplier) -> Dims:
    """The product's depths, counted in what one multiplication takes."""
    return (*product.depths[:-1], expr.ceil_div(product.depths[-1], multiplier.group))


def _panel_layout(product: Product, panel: int, multiplier: Multiplier) -> Layout:
    layout = product.rhs_layout("columns", panel)
    words = [Piece((product.rhs_depth_axis,), multiplier.group)] * (multiplier.group > 1)
    return Layout((*layout.pieces, *words))


def _reads_in_place(group: nn.Group, product: Product, multiplier: Multiplier) -> bool:
    """Whether the left operand needs no arithmetic, conversion or padding."""
    source = group.direct_argument(product.lhs)
    if source is None or nn.info(source).dtype is not multiplier.held:
        return False
    if product.depths[-1] % multiplier.group != 0 or multiplier is SMALL_BYTES:
        return False
    depth = [expr.symbol(f"d{i}", 0, expr.upper(n)) for i, n in enumerate(product.depths)]
    return not product.lhs_index(0, expr.symbol("row", 0, 1 << 20), depth)[1]


class VectorContraction(Contraction):
    name = "vectors"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return not target.is_gpu and super().accepts(group, target)

    def schedule(self, group: nn.Group, target: Target) -> dict[str, int]:
        return next(self._schedules(group, target))

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        return [Choice(self.name, schedule) for schedule in self._schedules(group, target)]

    def _multiplier(self, group: nn.Group, target: Target) -> Multiplier:
        return multiplier_for(Product.of(group.anchor), target)

    def _schedules(self, group: nn.Group, target: Target) -> Iterator[dict[str, int]]:
        product = Product.of(group.anchor)
        multiplier = self._multiplier(group, target)
        steps = max(expr.upper(expr.product(_steps(product, multiplier))), 1)
        copied = not _reads_in_place(group, product, multiplier)
        sections, packed = section_count(product, multiplier), group.is_constant(product.rhs)
        sizes, cut = (*product.sizes[:3], steps // sections), sections > 1
        for values in ranked(multiplier.within(target), sizes, copied, packed, cut):
            yield dict(zip(SETTINGS, values)) | ({"sections": sections} if cut else {})

    def precision(self, group: nn.Group, target: Target) -> str:
        held = self._multiplier(group, target).held
        return held.name if held is dtypes.bf16 else super().precision(group, target)

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        product = Product.of(group.anchor)
        rate = target.gflops * 800 * self._multiplier(group, target).group
        return math.prod(product.sizes) * 2 / rate

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        product, schedule = Product.of(group.anchor), self.schedule(group, target)
        lhs, rhs = super().operand_layouts(group, target, result)
        multiplier = self._multiplier(group, target)
        panel = weight_panel(multiplier.within(target), product.sizes[2], schedule["width"])
        straddles = (
            isinstance(product.op, nn.ConvOp) and product.batches != 1 and product.columns % panel
        )
        if group.is_constant(product.rhs) and not straddles:
            rhs = _panel_layout(product, panel, multiplier)
        return [lhs, rhs]

    def generate(self, job: Job) -> None:
        _Kernel(job).build()


class _Kernel:
    def __init__(self, job: Job) -> None:
        self._product = product = Product.of(job.group.anchor)
        self._multiplier = multiplier = multiplier_for(product, job.target)
        self._shape = (
            job.setting("rows", most=32),
            job.setting("vectors", most=16),
            job.setting("width", most=16),
        )
        if self._shape[2].bit_count() != 1:
            raise Error(f"the schedule of this {job.group.kind} needs a power of two as 'width'")
        self._panel = self._shape[1] * self._shape[2]
        self._strips, self._panels = job.setting("strips"), job.setting("panels", most=1 << 24)
        self._all_strips = expr.ceil_div(product.rows, self._shape[0])
        self._all_panels = expr.ceil_div(product.columns, self._panel)
        self._blocks = expr.ceil_div(self._all_strips, self._strips)
        self._parts = expr.ceil_div(self._all_panels, self._panels)
        self._body: Body = job.kernel(1, product.batches * self._blocks * self._parts)
        self._k = self._body.k
        self._sections = job.setting("sections", optional=True) or 1
        self._section: Dim = 0
        self._whole = product
        """``_product`` becomes the section at hand."""
        self._kept = self._strips * self._panels * math.prod(self._shape[:2])
        """The vectors of sums that wait between sections."""
        if self._sections > 1 and (
            multiplier.group > 1
            or product.is_planar
            or product.depths[product.outer_depth_axis] % self._sections != 0
            or self._kept * self._shape[2] * multiplier.sums.size > PRIVATE_BYTES
        ):
            raise Error(f"this {job.group.kind} cannot be cut into {self._sections} sections")
        self._steps = _steps(product.section(self._sections, 0), multiplier)
        self._loop_steps = self._steps
        """The same, or all of them as one axis."""
        self._skips_padding = multiplier.group == 1 and product.padding_share > _MUCH_PADDING
        self._small: SmallBytes | None = None
        source, op = self._body.direct(product.lhs), product.op
        stored = source is not None and source.info.dtype is multiplier.held is multiplier.sums
        dense = isinstance(op, nn.ConvOp) and not op.spread
        wide = dense and expr.upper(op.info.shape[-1]) >= _INTERIOR_STRIPS * self._shape[0]
        self._has_interior = stored and wide and product.is_planar
        """Copying a window of few channels takes as long as multiplying it, so most are not."""

    def build(self) -> None:
        k, product = self._k, self._product
        rows = self._shape[0]
        batch, part, block = expr.delinearise(k.tile, (product.batches, self._parts, self._blocks))
        if 2 * product.sizes[1] > product.sizes[3]:
            # Cores take runs of tiles, and so keep to their own rows from one node to the next.
            counts = product.batches, self._blocks, self._parts
            batch, block, part = expr.delinearise(k.tile, counts)
        first_row = block * self._strips * rows
        strips = expr.minimum(self._strips, self._all_strips - block * self._strips)
        panels = expr.minimum(self._panels, self._all_panels - part * self._panels)
        kept = k.private(self._multiplier.sums, self._kept, self._shape[2])
        with k.loop(self._sections, unroll=1) as self._section:
            self._product = product.section(self._sections, self._section)
            left = self._left_reader(batch, first_row, strips)
            with k.loop(panels, unroll=1) as panel:
                first_column = (part * self._panels + panel) * self._panel
                right = self._right_reader(
                    batch, first_column, self._following(part, panel, panels)
                )
                with k.loop(strips, unroll=1) as strip:
                    corner = batch, first_row + strip * rows, first_column
                    first_kept = (panel * self._strips + strip) * math.prod(self._shape[:2])
                    self._strip(corner, strip, left, partial(right, strip), (kept, first_kept))

    def _strip(
        self,
        corner: tuple[Dim, Dim, Dim],
        strip: Dim,
        left: Callable[[Dim, Dims], Value],
        right: Callable[[Dims, int], Value],
        place: tuple[Pointer, Dim],
    ) -> None:
        """``corner`` is the batch, the first row and the first column. ``place`` is where its sums
        wait between sections."""
        k, (rows, vectors, _) = self._k, self._shape
        (batch, start, _), (kept, first) = corner, place
        is_last = self._section + 1 - self._sections

        def resume(sums: Pointer) -> None:
            with k.when(self._section - 1), k.unrolled(rows * vectors) as at:
                sums[at] = kept[first + at]

        def meets_input(tap: Dims) -> Value:
            reads = (self._product.lhs_index(batch, start + row, (*tap, 0)) for row in range(rows))
            return reduce(lambda a, b: a | b, (k.holds(*conditions) for _, conditions in reads))

        with k.when(is_last):
            self._fetch_results(*corner)
        if self._has_interior:
            with k.when(*self._is_interior(batch, start)):
                self._finish(*corner, self._multiply_in_place(batch, start, right))
        with k.unless(*self._is_interior(batch, start)):
            if self._small:
                sums = self._small.multiply(strip, lambda word, v: right((word,), v))
            else:
                sums = register_tile(
                    *(k, self._multiplier, self._shape, self._loop_steps),
                    lambda row, step: left(strip * rows + row, step),
                    *(right, resume, meets_input if self._skips_padding else None),
                )
            with k.when(is_last):
                self._finish(*corner, sums)
            with k.unless(is_last), k.unrolled(rows * vectors) as at:
                kept[first + at] = sums[at]

    def _following(self, part: Dim, panel: Dim, panels: Dim) -> Dim:
        """Where the packed weights start that are needed after this panel's."""
        k, length = self._k, expr.product(self._steps) * self._multiplier.group * self._panel
        wraps: Dim = 0
        if self._sections > 1:
            last_panel = k.holds(panel + 1 - panels, self._sections - 2 - self._section)
            wraps = k.as_index(last_panel.to(dtypes.i32), 0, 1)
        number = part * self._panels + panel + 1 - wraps * panels
        return (number * self._sections + self._section + wraps) * length

    def _is_interior(self, batch: Dim, start: Dim) -> list[Dim]:
        """The conditions under which a strip lies in one line of the result, clear of padding."""
        product, rows = self._product, self._shape[0]
        if not self._has_interior:
            return [-1]
        line, last = product.op.info.shape[-1], start + rows - 1
        corners = (start, [0] * len(product.depths)), (last, [n - 1 for n in product.depths])
        unpadded = [c for row, depth in corners for c in product.lhs_index(batch, row, depth)[1]]
        return [below(last, product.rows), below(start % line + rows - 1, line), *unpadded]

    def _multiply_in_place(
        self, batch: Dim, start: Dim, right: Callable[[Dims, int], Value]
    ) -> Pointer:
        product = self._product
        assert isinstance(product.op, nn.ConvOp)
        stride = product.op.strides.data[-1]

        def left(row: int, depth: Dims) -> Value:
            *index, x = product.lhs_index(batch, start, depth)[0]
            return self._body.read(product.lhs, (*index, x + row * stride))

        def column(depth: Dims, vector: int) -> Value:
            return right((expr.linearise(depth, self._steps),), vector)

        return register_tile(self._k, self._multiplier, self._shape, self._steps, left, column)

    def _fetch_results(self, batch: Dim, first_row: Dim, first_column: Dim) -> None:
        """What the epilogue reads and writes lies in short pieces, which no hardware foresees."""
        k, body, product = self._k, self._body, self._product
        read = [x for at, x in enumerate(body.inputs) if body.group.reads_pointwise(at)]
        # Results first, since they may take the place of what is read.
        for memory in (*body.outputs, *read):
            line = _LINE_BYTES // memory.info.dtype.size
            with k.unrolled(self._shape[0]) as row, k.unrolled(math.ceil(self._panel / line)) as n:
                index = product.result_index(batch, first_row + row, first_column + n * line)
                memory.pointer.prefetch(memory.address(index))

    def _finish(self, batch: Dim, first_row: Dim, first_column: Dim, sums: Pointer) -> None:
        k, product, (rows, vectors, width) = self._k, self._product, self._shape
        group, count = self._body.group, expr.minimum(rows, product.rows - first_row)
        light = group.arithmetic(group.epilogue) <= _LIGHT_EPILOGUE and self._multiplier.group == 1
        # A heavy epilogue is one long chain, so two vectors go through it side by side.
        paired = not light and width <= 8 and vectors % 2 == 0
        together = 2 if paired and product.columns % (2 * width) == 0 else 1
        # Unrolled, the sums stay in registers, which pays where they are soon made.
        unrolled = light and product.sizes[3] <= _SHORT_DEPTH
        with (
            k.unrolled(rows) if unrolled else k.loop(count, unroll=1) as row,
            k.when(*[below(first_row + row, product.rows)] * unrolled),
            k.unrolled(vectors // together) as v,
        ):
            column = first_column + v * together * width + k.vector(together * width)
            at = k.assume_below(first_row + row, product.rows)
            parts = [sums[row * vectors + v * together + part] for part in range(together)]
            with k.masked(below(column, product.columns)):
                self._body.finish(product.result_index(batch, at, column), k.pack(parts))

    def _depth(self, step: Dims, offset: Dim = 0) -> tuple[Dims, list[Dim]]:
        """The depth of one of a step's elements, and when it is not only there to fill a word."""
        *taps, last = expr.delinearise(step[0], self._steps) if len(step) == 1 else step
        channel = last * self._multiplier.group + offset
        whole = self._product.depths[-1] % self._multiplier.group == 0
        return (*taps, channel), [] if whole else [below(channel, self._product.depths[-1])]

    def _left_reader(self, batch: Dim, first_row: Dim, strips: Dim) -> Callable[[Dim, Dims], Value]:
        k, product, body, multiplier = self._k, self._product, self._body, self._multiplier
        source, group = body.direct(product.lhs), multiplier.group
        in_place = (
            source is not None
            and _reads_in_place(body.group, self._whole, multiplier)
            and source.info.physical.is_order
            and source.info.physical.innermost(source.info.shape) == product.lhs_depth_axis
        )
        # Whole lines for each row, and never a stride that sends all rows to one cache set.
        line = _LINE_BYTES // multiplier.held.size
        stride = (math.ceil(expr.upper(expr.product(self._steps)) * group / line) | 1) * line
        count = self._strips * self._shape[0]
        if in_place or count * stride * multiplier.held.size > PRIVATE_BYTES:
            self._has_interior = False
            is_plain = in_place and self._sections == math.prod(product.taps) == 1
            fetches = is_plain and product.sizes[2] <= _FEW_COLUMNS

            def read(row: Dim, step: Dims) -> Value:
                if source and source.is_streamed and fetches and row % self._shape[0] == 0:
                    self._fetch_next_strip(source, batch, first_row + row, step)
                existing = k.at_most(first_row + row, product.rows - 1)
                depth, exists = self._depth(step, k.vector(group))
                index, conditions = product.lhs_index(batch, existing, depth)
                start = consecutive(source.address(index)) if source and in_place else None
                if source and start is not None:
                    return multiplier.packed(source.pointer, start, 1)
                elements = body.read_or(product.fill, product.lhs, index, conditions + exists)
                return multiplier.words(k.widen(elements, group))

            return read
        matrix = k.private(multiplier.held, count * stride)
        with (
            k.loop(strips, unroll=1) as strip,
            k.unless(*self._is_interior(batch, first_row + strip * self._shape[0])),
            k.loop(self._shape[0], unroll=1) as offset,
        ):
            row = strip * self._shape[0] + offset
            existing = k.at_most(first_row + row, product.rows - 1)
            copy_row(body, product, (batch, existing), matrix, row * stride, group, self._shape[2])
        self._loop_steps = self._steps if self._skips_padding else (expr.product(self._steps),)
        if multiplier is SMALL_BYTES:
            blocks = expr.upper(self._loop_steps[0]) // 2
            self._small = SmallBytes(matrix, stride, self._shape, blocks, self._strips)
            with k.loop(strips) as strip:
                self._small.split(strip)
        return lambda row, step: multiplier.packed(
            matrix, row * stride + expr.linearise(step, self._loop_steps) * group, 1
        )

    def _fetch_next_strip(self, source: Memory, batch: Dim, row: Dim, step: Dims) -> None:
        """Each step fetches its share of the rows that follow a strip's."""
        product, rows = self._product, self._shape[0]
        index = product.lhs_index(batch, row + rows, [0] * len(product.depths))[0]
        source.pointer.prefetch(source.address(index) + step[-1] * rows * self._multiplier.group)

    def _right_reader(
        self, batch: Dim, first_column: Dim, following: Dim
    ) -> Callable[[Dim, Dims, int], Value]:
        k, product, body, multiplier = self._k, self._product, self._body, self._multiplier
        _, vectors, width = self._shape
        source, steps = body.direct(product.rhs), expr.product(self._steps)
        is_packed = (
            source is not None
            and source.operand.is_whole
            and (source.operand.is_constant or multiplier.group == 1)
            and any(
                source.info.layout == _panel_layout(self._whole, panel, multiplier)
                and spans_panels(expr.upper(product.columns), self._panel, panel)
                for panel in range(width, self._panel + 1, width)
            )
            and (
                product.batches == 1 or product.columns % self._panel == 0 or product.rhs_order()[0]
            )
        )

        def read(step: Dims, vector: Dim) -> Value:
            first = first_column + vector * width
            if source and is_packed:
                # Spare lanes of the last panel exist, so they need no mask.
                at = source.address(product.rhs_index(batch, self._depth(step)[0], first))
                return multiplier.packed(source.pointer, at, width)
            column, parts = first + k.vector(width), list[Value]()
            for offset in range(multiplier.group):
                depth, exists = self._depth(step, offset)
                at = product.rhs_index(batch, depth, column)
                conditions = [below(column, product.columns), *exists]
                parts.append(k.widen(body.read_or(0, product.rhs, at, conditions), width))
            return multiplier.interleaved(parts)

        def fetching(reader: Callable[[Dims, int], Value]) -> Callable[[Dim, Dims, int], Value]:
            def value(strip: Dim, step: Dims, vector: int) -> Value:
                first = vector == 0 and (not self._small or step[0] % 2 == 0)
                if source and is_packed and first and product.batches == 1:
                    # Each strip fetches its share of the next panel.
                    turn = strip * steps + expr.linearise(step, self._loop_steps)
                    ahead = turn * math.ceil(self._panel * multiplier.group / self._strips)
                    source.pointer.prefetch(following + ahead)
                return reader(step, vector)

            return value

        fits = expr.upper(steps) * self._panel * multiplier.sums.size <= PRIVATE_BYTES
        shifts = multiplier.group == 1 and nn.info(product.rhs).dtype is dtypes.bf16
        converts = multiplier.widens or (shifts and self._strips >= _WIDENING_STRIPS)
        if not fits or self._strips == 1 or (is_packed and not converts):
            return fetching(read)
        panel = k.private(multiplier.operands, expr.upper(steps) * vectors, width)
        with k.loops(self._steps) as step, k.loop(vectors) as vector:
            panel[expr.linearise(step, self._steps) * vectors + vector] = read(step, vector)
        return fetching(
            lambda step, vector: panel[expr.linearise(step, self._loop_steps) * vectors + vector]
        )
