"""Constants, shapes, and operators that only move data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim
from .node import Node, converts


@converts("Constant")
def constant(b: Builder, node: Node) -> Tensor:
    ((name, value),) = node.attributes.items()
    if name.startswith("value_string"):
        raise UnsupportedError("strings are not supported")
    dtype = "f32" if "float" in name else "i64" if "int" in name else None
    return b.constant(value, dtype)


@converts("ConstantOfShape")
def constant_of_shape(b: Builder, node: Node) -> Tensor:
    value = node.get("value", np.float32(0))
    return b.broadcast(b.constant(value.reshape(())), node.dims(0))


@converts("Range")
def arange(b: Builder, node: Node) -> Tensor:
    start, limit = (node.known(position, symbolic=True).item() for position in (0, 1))
    step, dtype = node.known(2).item(), node[0].dtype
    if step == 0:
        raise Error("the step is zero")
    if dtype.is_float:
        count = math.ceil((float(limit) - float(start)) / float(step))
    else:
        count = expr.ceil_div((limit - start) * (1 if step > 0 else -1), abs(step))
    steps = b.arange(expr.maximum(count, 0), dtype.compute)
    steps = steps if step == 1 else steps * step
    steps = steps if start == 0 else steps + b.reshape(node[0], ())
    return steps if steps.dtype is dtype else b.cast(steps, dtype)


@converts("Shape")
def shape(b: Builder, node: Node) -> Tensor:
    return b.dimensions(node[0].shape[node.get("start") : node.get("end")])


@converts("Size")
def size(b: Builder, node: Node) -> Tensor:
    return b.reshape(b.dimensions([expr.product(node[0].shape)]), ())


@converts("Identity")
def identity(b: Builder, node: Node) -> Tensor:
    return b.copy(node[0])


@converts("Dropout")
def dropout(b: Builder, node: Node) -> Sequence[Tensor]:
    x = node[0]
    if any(node.setting("training_mode", 2, ())) and any(node.setting("ratio", 1, [0.5])):
        raise UnsupportedError("dropping elements at random is not supported")
    return b.copy(x), b.full(x.shape, 1, "bool" if node.opset >= 10 else x.dtype)


@converts("If")
def branch(b: Builder, node: Node) -> Sequence[Tensor]:
    return node.inline(node.get("then_branch" if node.known(0).item() else "else_branch"))


@converts("Reshape")
def reshape(b: Builder, node: Node) -> Tensor:
    x, dims = node[0], node.dims(1)
    if not node.get("allowzero"):
        dims = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(dims)]
    return b.reshape(x, dims)


@converts("Flatten")
def flatten(b: Builder, node: Node) -> Tensor:
    x = node[0]
    axis = x.rank if node.get("axis") == x.rank else node.axis()
    return b.reshape(x, (expr.product(x.shape[:axis]), expr.product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], node.setting("axes", 1)
    if axes is None:
        if any(n != 1 and expr.lower(n) <= 1 <= expr.upper(n) for n in x.shape):
            raise UnsupportedError(f"without axes, its rank depends on the sizes {list(x.shape)}")
        axes = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = {positive_axis(axis, x.rank) for axis in axes}
    return b.reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in dropped))


@converts("Unsqueeze")
def unsqueeze(b: Builder, node: Node) -> Tensor:
    dims, axes = list(node[0].shape), node.setting("axes", 1)
    for axis in sorted([positive_axis(axis, len(dims) + len(axes)) for axis in axes]):
        dims.insert(axis, 1)
    return b.reshape(node[0], dims)


@converts("Transpose")
def transpose(b: Builder, node: Node) -> Tensor:
    return b.transpose(node[0], node.get("perm", reversed(range(node[0].rank))))


@converts("Expand")
def expand(b: Builder, node: Node) -> Tensor:
    return b.broadcast(node[0], node.dims(1))


@converts("Concat")
def concat(b: Builder, node: Node) -> Tensor:
    return b.concat(node.operands, node.axis())


@converts("Split")
def split(b: Builder, node: Node) -> Sequence[Tensor]:
    x, axis, count = node[0], node.axis(), len(node.proto.output)
    sizes = node.setting("split", 1, symbolic=True)
    if not sizes:
        piece = expr.ceil_div(x.shape[axis], count)
        ends = [expr.minimum(piece * place, x.shape[axis]) for place in range(count)]
        sizes = [end - start for start, end in zip(ends, [*ends[1:], x.shape[axis]])]
    return b.split(x, sizes, axis)


def _clamped(position: Dim, extent: Dim, least: Dim, greatest: Dim) -> Dim:
    if expr.upper(position) < 0:
        position = position + extent
    elif expr.lower(position) < 0:
        raise UnsupportedError(f"the bound {position} counts from either end, by the sizes given")
    return expr.minimum(expr.maximum(position, least), greatest)


@converts("Slice")
def slice_(b: Builder, node: Node) -> Tensor:
    x = node[0]
    starts, ends = node.setting("starts", 1, symbolic=True), node.setting("ends", 2, symbolic=True)
    axes = node.setting("axes", 3) or range(len(starts))
    steps = node.setting("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[positive_axis(axis, x.rank)]
        if step == 0:
            raise Error("a step is zero")
        last = extent if step > 0 else extent - 1
        start, end = _clamped(start, extent, 0, last), _clamped(end, extent, -(step < 0), last)
        count = expr.ceil_div(expr.maximum(end - start if step > 0 else start - end, 0), abs(step))
        step = step if expr.upper(count) > 1 else 1
        x = b.slice(x, axis, 0 if count == 0 else start, count, step)
    return x


@converts("Tile")
def tile(b: Builder, node: Node) -> Tensor:
    pairs = list(zip(node.dims(1), node[0].shape, strict=True))
    spaced = b.reshape(node[0], (n for _, extent in pairs for n in (1, extent)))
    repeated = b.broadcast(spaced, (n for pair in pairs for n in pair))
    return b.reshape(repeated, map(expr.product, pairs))


@converts("Pad")
def pad(b: Builder, node: Node) -> Tensor:
    x, widths = node[0], node.setting("pads", 1, symbolic=True)
    axes = [positive_axis(axis, x.rank) for axis in node.setting("axes", 3, range(x.rank))]
    if len(widths) != 2 * len(axes):
        raise Error(f"{len(axes)} axes need {2 * len(axes)} widths, not {len(widths)}")
    before, after = (
        [widths[first + axes.index(axis)] if axis in axes else 0 for axis in range(x.rank)]
        for first in (0, len(axes))
    )
    value = node.get("value", 0) if node.optional(2) is None else node[2]
    return b.pad(x, before, after, node.get("mode"), value)


@converts("DepthToSpace")
def depth_to_space(b: Builder, node: Node) -> Tensor:
    (batch, depth, height, width), block = node[0].shape, node.get("blocksize")
    channels = depth // block**2
    if node.get("mode") == "CRD":
        pieces, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    else:
        pieces, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    blocks = b.transpose(b.reshape(node[0], (batch, *pieces, height, width)), order)
    return b.reshape(blocks, (batch, channels, height * block, width * block))


@converts("SpaceToDepth")
def space_to_depth(b: Builder, node: Node) -> Tensor:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    rows, columns = height // block, width // block
    blocks = b.reshape(node[0], (batch, channels, rows, block, columns, block))
    order = (0, 1, 3, 5, 2, 4) if node.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return b.reshape(b.transpose(blocks, order), (batch, channels * block**2, rows, columns))
