"""The boxes that detectors start from: a few shapes, repeated at each cell of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from .node import Node, converts

Pair: TypeAlias = Sequence[float]
"""For x and y."""


class _Shape(NamedTuple):
    width: float
    height: float
    centre: Pair = (0, 0)
    clipped: bool = False

    @property
    def corners(self) -> list[float]:
        sizes = self.width, self.height
        return [at + side * size / 2 for side in (-1, 1) for at, size in zip(self.centre, sizes)]


def on_grid(b: Builder, boxes: Tensor, grid: Sequence[Dim], steps: Tensor, offset: float) -> Tensor:
    """[row, column, box, 4]: the boxes moved to each cell. ``steps`` are for x and y."""
    rows, columns = (b.along(b.arange(n, boxes.dtype), axis, 4) for axis, n in enumerate(grid))
    cells = b.constant([True, False] * 2).select(columns, rows)
    return (cells + offset) * twice(b, steps) + boxes


def twice(b: Builder, pair: Tensor) -> Tensor:
    """A pair for x and y, for both corners."""
    return b.concat([pair, pair], -1)


def _x_and_y(b: Builder, sizes: Tensor) -> Tensor:
    return b.cast(b.slice(sizes, 0, 1, 2, -1), dtypes.f32)


def _priors(b: Builder, node: Node, shapes: list[_Shape], steps: Pair, offset: float) -> Tensor:
    """Boxes as shares of the image, above their variances. Steps of 0 spread the grid over it."""
    variances = node.numbers("variance", []) or [0.1]
    if len(variances) not in (1, 4) or not shapes:
        raise Error("it needs some boxes, and one variance or four")
    image = _x_and_y(b, node[1])
    strides = b.constant(steps, dtypes.f32) if any(steps) else image / _x_and_y(b, node[0])
    corners = b.constant([shape.corners for shape in shapes], dtypes.f32)
    boxes = on_grid(b, corners, node.dims(0), strides, offset) / twice(b, image)
    if any(shape.clipped for shape in shapes):
        inner = b.constant([True, True, False, False]).select(boxes.max(0), boxes.min(1))
        boxes = b.constant([[shape.clipped] for shape in shapes]).select(inner, boxes)
    boxes = boxes.max(0).min(1) if node.flag("clip", node.kind == "PriorBoxClustered") else boxes
    both = boxes, b.broadcast(b.constant(variances, dtypes.f32), boxes.shape)
    return b.concat([b.reshape(x, (1, expr.product(x.shape))) for x in both], 0)


def _stretched(size: float, ratio: float) -> tuple[float, float]:
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


def _dense_shapes(node: Node, ratios: list[float]) -> list[_Shape]:
    """Each fixed size stands at several places of a cell, a whole number of pixels apart."""
    shapes: list[_Shape] = []
    for size, density in zip(node.numbers("fixed_size", []), node.numbers("density", [])):
        shift = int(size / int(density))
        places = [shift / 2 - int(size) // 2 + step * shift for step in range(int(density))]
        fixed = [_stretched(size, ratio) for ratio in node.numbers("fixed_ratio", [])]
        for sides in fixed or [(int(size), int(size)), *(_stretched(size, r) for r in ratios)]:
            shapes += [_Shape(*sides, (x, y), True) for y, x in itertools.product(places, places)]
    return shapes


@converts("PriorBox")
def prior_box(b: Builder, node: Node) -> Tensor:
    ratios: list[float] = []
    for ratio in node.numbers("aspect_ratio", []):
        if not np.isclose(ratio, [1, *ratios], 0, 1e-6).any():
            ratios += [ratio, 1 / ratio] if node.flag("flip", False) else [ratio]
    least, greatest = node.numbers("min_size", []), node.numbers("max_size", [])
    step, each = node.number("step", 0), node.flag("scale_all_sizes", True)
    if not each:
        # As in MXNet, sizes are shares of the image's height.
        height = node.listed(1)[0]
        step = height / node.listed(0)[0] if step == -1 else step * height
        least = [size * height for size in least]
    shapes = _dense_shapes(node, ratios)
    for number, size in enumerate(least):
        larger = [_Shape(*_stretched(math.sqrt(size * n), 1)) for n in greatest[number:][:1]]
        others = [_Shape(*_stretched(size if each else least[0], ratio)) for ratio in ratios]
        others = others if each or number == len(least) - 1 else []
        larger_first = node.flag("min_max_aspect_ratios_order", True)
        shapes += [_Shape(size, size), *(larger + others if larger_first else others + larger)]
    return _priors(b, node, shapes, (step, step), node.number("offset") if step else 0.5)


@converts("PriorBoxClustered")
def clustered_prior_box(b: Builder, node: Node) -> Tensor:
    sizes = zip(node.numbers("width", [1]), node.numbers("height", [1]), strict=True)
    steps = [node.number(name, 0) or node.number("step", 0) for name in ("step_w", "step_h")]
    return _priors(b, node, [_Shape(*size) for size in sizes], steps, node.number("offset"))


@converts("ExperimentalDetectronPriorGridGenerator")
def prior_grid(b: Builder, node: Node) -> Tensor:
    boxes, space, image = node[0], node[1].shape[2:], node[2].shape[2:]
    rows, columns = (node.integer(name, 0) or n for name, n in zip("hw", space))
    spread, cells = (b.cast(b.dimensions(n), boxes.dtype) for n in (image[::-1], (columns, rows)))
    given = b.constant([node.number("stride_x", 0), node.number("stride_y", 0)], boxes.dtype)
    grid = on_grid(b, boxes, (rows, columns), given.eq(0).select(spread / cells, given), 0.5)
    used, count = rows * columns * boxes.shape[0], expr.product(space) * boxes.shape[0]
    flat = b.pad(b.reshape(grid, (used, 4)), (0, 0), (count - used, 0))
    return flat if node.flag("flatten", True) else b.reshape(flat, (*space, *boxes.shape))
