"""The layout algebra: how a tensor's dimensions are merged, padded, split and ordered in memory.

A layout is written as its physical axes, outermost first, with ``a``, ``b``, ... for the logical
dimensions (or ``n c d h w``, when it has no ``a``):

    nhwc                  an order
    nChw16c               ``c`` split into blocks of 16; a capital marks the outer part
    (ACD)B128(acd)64b     ``a``, ``c`` and ``d`` merged, then cut into 128 x 64 tiles
    nh[1,1]w[1,1]c        a halo of one element on both sides of ``h`` and ``w``

Addresses count elements, so they hold for element types of any width.
"""

from __future__ import annotations

import math
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import Error
from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dim, Dims

_IMAGE_LETTERS = {2: "nc", 3: "ncw", 4: "nchw", 5: "ncdhw"}
_PIECE = re.compile(r"(\d*)(?:([a-z])(?:\[(\d+),(\d+)\])?|\(([a-z]+)\))")


class Piece(NamedTuple):
    """One physical axis: a block of the merged ``dims``, or what is left outside their blocks."""

    dims: tuple[int, ...]
    block: int | None = None


@dataclass(frozen=True)
class Layout:
    pieces: tuple[Piece, ...]
    halo: tuple[tuple[int, int, int], ...] = ()
    """Each padded dimension, with the zeros before and after it."""

    @staticmethod
    def ordered(order: Iterable[int]) -> Layout:
        return Layout(tuple(Piece((dim,)) for dim in order))

    @staticmethod
    @cache
    def plain(rank: int) -> Layout:
        return Layout.ordered(range(rank))

    @staticmethod
    def with_innermost(rank: int, axis: int) -> Layout:
        return Layout.ordered((*(dim for dim in range(rank) if dim != axis), axis))

    @staticmethod
    def parse(text: str) -> Layout:
        lowered = text.lower()
        used = set(lowered) & set(string.ascii_lowercase)
        letters = string.ascii_lowercase[: len(used)]
        if "a" not in used:
            letters = _IMAGE_LETTERS.get(len(used), letters)
        problem = f"{text!r} is not a layout such as 'nhwc', 'nChw16c' or 'acbd'"
        if used != set(letters) or _PIECE.sub("", lowered):
            raise Error(problem)
        pieces: list[Piece] = []
        halo: list[tuple[int, int, int]] = []
        for block, single, before, after, merged in _PIECE.findall(lowered):
            dims = tuple(letters.index(letter) for letter in single or merged)
            if block and (not int(block) or Piece(dims) not in pieces or before):
                raise Error(f"{problem}: a block must follow the outer part of its dimension")
            pieces.append(Piece(dims, int(block) if block else None))
            if before:
                halo.append((dims[0], int(before), int(after)))
        layout = Layout(tuple(pieces), tuple(sorted(halo)))
        if sorted(layout.order) != list(range(len(letters))):
            raise Error(f"{problem}: each dimension must stand once outside its blocks")
        return layout

    def __str__(self) -> str:
        letters = string.ascii_lowercase
        dims = tuple(range(self.rank))
        image = self.rank in (4, 5) and self.order in (dims, (0, *dims[2:], 1))
        if image and not self._blocks((0,)):  # Blocks of the first dimension suggest weights.
            letters = _IMAGE_LETTERS[self.rank]
        padding = {dim: f"[{before},{after}]" for dim, before, after in self.halo}
        text = ""
        for piece in self.pieces:
            name = "".join(letters[dim] for dim in piece.dims)
            name = name if len(name) == 1 else f"({name})"
            if piece.block:
                text += f"{piece.block}{name}"
            else:
                text += name.upper() if self._blocks(piece.dims) else name
                text += padding.get(piece.dims[0], "")
        return text

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The dimensions from outermost to innermost, leaving blocks aside."""
        return tuple(dim for piece in self.pieces if not piece.block for dim in piece.dims)

    @property
    def rank(self) -> int:
        return len(self.order)

    @cached_property
    def is_order(self) -> bool:
        """Whether the layout only permutes dimensions, and so has no spare elements."""
        return self == Layout.ordered(self.order)

    def block_of(self, dim: int) -> int:
        """How many neighbours along a dimension its blocks hold together."""
        return math.prod(p.block for p in self.pieces if p.block and dim in p.dims)

    def innermost(self, shape: Dims) -> int | None:
        """The dimension whose neighbours are closest in memory; None for a single element."""
        for piece in reversed(self.pieces):
            for dim in reversed(piece.dims):
                if shape[dim] != 1 and piece.block != 1:
                    return dim
        return None

    def physical_shape(self, shape: Dims) -> Dims:
        padded = list(shape)
        for dim, before, after in self.halo:
            padded[dim] += before + after
        return tuple(
            piece.block
            or expr.ceil_div(
                expr.product(padded[dim] for dim in piece.dims), math.prod(self._blocks(piece.dims))
            )
            for piece in self.pieces
        )

    def size(self, shape: Dims) -> Dim:
        """Elements in memory, spare ones included."""
        return expr.product(self.physical_shape(shape))

    def address(self, shape: Dims, index: Sequence[Dim]) -> Dim:
        """Where the element at ``index`` lies."""
        shifted = list(index)
        for dim, before, _ in self.halo:
            shifted[dim] += before
        left = {
            p.dims: shifted[p.dims[0]]
            if len(p.dims) == 1
            else expr.linearise([shifted[d] for d in p.dims], [shape[d] for d in p.dims])
            for p in self.pieces
            if not p.block
        }
        physical: list[Dim] = []
        for piece in reversed(self.pieces):
            position = left[piece.dims]
            if piece.block:
                left[piece.dims], position = position // piece.block, position % piece.block
            physical.append(position)
        return expr.linearise(physical[::-1], self.physical_shape(shape))

    def same_memory(self, other: Layout, shape: Dims) -> bool:
        """Whether both put each element of such a tensor in the same place."""
        if self == other:
            return True
        # A halo promises zeros, which the spare elements of a block do not.
        return self.halo == other.halo and _footprint(self, shape) == _footprint(other, shape)

    def transposed(self, permutation: Sequence[int]) -> Layout:
        """The layout under which the same memory is the transposed tensor."""
        new = {old: position for position, old in enumerate(permutation)}
        pieces = tuple(Piece(tuple(new[d] for d in p.dims), p.block) for p in self.pieces)
        return Layout(pieces, tuple(sorted((new[d], lo, hi) for d, lo, hi in self.halo)))

    def reshaped(self, old: Dims, new: Dims) -> Layout | None:
        """The layout under which the same memory is the reshaped tensor, if there is one."""
        if self.same_memory(Layout.plain(len(old)), old):
            return Layout.plain(len(new))
        if self.halo or any(p.block and all(old[d] == 1 for d in p.dims) for p in self.pieces):
            return None
        # New dimensions are numbered after the old ones while both are in the list.
        pieces = [Piece(dims, p.block) for p in self.pieces if (dims := _wide(p.dims, old))]
        for sources, results in reshape_runs(old, new):
            merged = _merge(pieces, sources, old)
            if merged is None:
                return None
            renamed = tuple(len(old) + dim for dim in results)
            pieces = [Piece(_replace(p.dims, sources, renamed), p.block) for p in merged]
        pieces = _separate(
            [Piece(tuple(d - len(old) for d in p.dims), p.block) for p in pieces], new
        )
        units = [Piece((dim,)) for dim, extent in enumerate(new) if extent == 1]
        return Layout((*units, *pieces))

    def pack(self, array: Array) -> Array:
        """``array`` in its physical shape, with zeros in the spare elements."""
        if self.halo:
            widths = {dim: (before, after) for dim, before, after in self.halo}
            array = np.pad(array, [widths.get(dim, (0, 0)) for dim in range(self.rank)])
        groups = [piece.dims for piece in self.pieces if not piece.block]
        extents = [math.prod(array.shape[dim] for dim in dims) for dims in groups]
        array = array.transpose(self.order).reshape(extents)
        spare = [-n % math.prod(self._blocks(dims)) for n, dims in zip(extents, groups)]
        if any(spare):
            array = np.pad(array, [(0, count) for count in spare])
        split: list[int] = []
        for extent, dims in zip(array.shape, groups):
            split += [extent // math.prod(self._blocks(dims)), *self._blocks(dims)]
        by_group = sorted(range(len(split)), key=lambda i: groups.index(self.pieces[i].dims))
        return np.asarray(array.reshape(split).transpose(np.argsort(by_group)), order="C")

    def unpack(self, packed: Array, shape: tuple[int, ...]) -> Array:
        """The logical tensor that ``packed`` holds."""
        numbers = self.pack(np.arange(1, math.prod(shape) + 1).reshape(shape))
        logical = np.empty(math.prod(shape), packed.dtype)
        logical[numbers[numbers > 0] - 1] = packed.reshape(numbers.shape)[numbers > 0]
        return logical.reshape(shape)

    def _blocks(self, dims: tuple[int, ...]) -> list[int]:
        return [piece.block for piece in self.pieces if piece.block and piece.dims == dims]


@lru_cache(maxsize=4096)
def index_variables(shape: Dims) -> Dims:
    """An index that stands for any element of such a tensor."""
    return tuple(expr.symbol(f"${d}", 0, expr.upper(n) - 1) for d, n in enumerate(shape))


def at_index(value: Dim, index: Sequence[Dim]) -> Dim:
    """An expression over ``index_variables``, taken at ``index``."""
    return expr.substitute(value, {f"${dim}": position for dim, position in enumerate(index)})


@lru_cache(maxsize=4096)
def reshape_runs(old: Dims, new: Dims) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The shortest runs of old and new dimensions that hold the same elements, without the 1s."""
    sources, results = _wide(range(len(old)), old), _wide(range(len(new)), new)
    runs: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
    while sources or results:
        lengths = (
            (i, j)
            for i in range(1, len(sources) + 1)
            for j in range(1, len(results) + 1)
            if expr.product(old[d] for d in sources[:i])
            == expr.product(new[d] for d in results[:j])
        )
        i, j = next(lengths, (len(sources), len(results)))
        runs.append((sources[:i], results[:j]))
        sources, results = sources[i:], results[j:]
    return runs


def stretch_for_reshape(shape: Dims, old: Dims, new: Dims) -> tuple[Dims, Dims]:
    """For a tensor that stretches over ``old``: the least shape to broadcast it to, and what to
    reshape that to, so that it stretches over ``old`` reshaped to ``new``."""
    wide, reshaped = list(shape), list[Dim]([1] * len(new))
    for sources, results in reshape_runs(old, new):
        if _wide(sources, shape):
            for dim in sources:
                wide[dim] = old[dim]
            for dim in results:
                reshaped[dim] = new[dim]
    return tuple(wide), tuple(reshaped)


@lru_cache(maxsize=4096)
def _footprint(layout: Layout, shape: Dims) -> tuple[Dim, Dim]:
    size = layout.size(shape)
    return size, 0 if size == 0 else layout.address(shape, index_variables(shape))


def _wide(dims: Iterable[int], shape: Dims) -> tuple[int, ...]:
    return tuple(dim for dim in dims if shape[dim] != 1)


def _replace(dims: tuple[int, ...], run: tuple[int, ...], by: tuple[int, ...]) -> tuple[int, ...]:
    if run[0] not in dims:
        return dims
    start = dims.index(run[0])
    return dims[:start] + by + dims[start + len(run) :]


def _merge(pieces: list[Piece], run: tuple[int, ...], shape: Dims) -> list[Piece] | None:
    """The same memory with the dimensions of ``run`` side by side in one merged group."""
    if not run:
        return None
    if any(p.dims[p.dims.index(run[0]) :][: len(run)] == run for p in pieces if run[0] in p.dims):
        return pieces
    places = [i for i, piece in enumerate(pieces) if set(piece.dims) & set(run)]
    if [pieces[i] for i in places if not pieces[i].block] != [Piece((dim,)) for dim in run]:
        return None
    if [pieces[i].dims for i in places] != sorted(pieces[i].dims for i in places):
        return None
    merged: list[Piece] = []
    for position, piece in enumerate(pieces):
        if position not in places:
            merged.append(piece)
        elif piece.block or position == places[0]:
            merged.append(Piece(run, piece.block))
        else:
            inner = math.prod(p.block for p in pieces if p.block and p.dims == piece.dims)
            extent = shape[piece.dims[0]]
            if extent % inner != 0:
                return None
            if merged[-1] == Piece(run):
                continue
            if not isinstance(extent, int):
                return None
            merged.append(Piece(run, extent // inner))
    return merged


def _separate(pieces: list[Piece], shape: Dims) -> list[Piece]:
    """Take merged groups apart again wherever their blocks line up with the dimensions."""
    for outer in [piece for piece in pieces if len(piece.dims) > 1 and not piece.block]:
        dims = outer.dims
        blocks = [piece.block for piece in pieces if piece.block and piece.dims == dims]
        tails = [
            i for i in range(1, len(dims)) if [expr.product(shape[d] for d in dims[i:])] == blocks
        ]
        if tails:
            outside, inside = dims[: tails[0]], [Piece((dim,)) for dim in dims[tails[0] :]]
        elif shape[dims[-1]] % math.prod(blocks) == 0:
            outside, inside = dims, None
        else:
            continue
        separated: list[Piece] = []
        for piece in pieces:
            if piece == outer:
                separated += [Piece((dim,)) for dim in outside]
            elif piece.dims == dims:
                separated += inside or [Piece(dims[-1:], piece.block)]
            else:
                separated.append(piece)
        pieces = separated
    return pieces
