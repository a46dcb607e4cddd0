"""Shapes, ranges, and operators that rearrange whole tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ...dialects.builder import Tensor, as_dims
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import expr
from ..converters import truncated
from ..operators import shapes
from .elementwise import aligned
from .node import Node, converts


@converts("ShapeOf")
def shape_of(b: Builder, node: Node) -> Tensor:
    return b.convert(b.dimensions(node[0].shape), node.dtype("output_type", "i64"))


@converts("Identity")
def identity(b: Builder, node: Node) -> Tensor:
    return b.copy(node[0])


@converts("Range")
def arange(b: Builder, node: Node) -> Tensor:
    dtype = node.dtype("output_type", node[0].dtype.name)
    start, limit = (node.known(position, symbolic=True).item() for position in (0, 1))
    step = node.known(2).item()
    if dtype.is_float and (isinstance(start, expr.Expr) or isinstance(limit, expr.Expr)):
        if all(isinstance(n, expr.Expr) or n == int(n) for n in (start, limit, step)):
            whole = shapes.arange(b, b.convert(node[0], "i64"), *as_dims([start, limit, step]))
            return b.cast(whole, dtype)
        start, limit = node.known(0).item(), node.known(1).item()
    bounds = (start, limit, step) if dtype.is_float else truncated([start, limit, step])
    return shapes.arange(b, b.convert(node[0], dtype), *bounds)


@converts("Eye")
def eye(b: Builder, node: Node) -> Tensor:
    (rows,), (columns,) = node.dims(0), node.dims(1)
    batch = () if node.optional(3) is None else node.dims(3)
    ones = shapes.diagonals(b, rows, columns).eq(b.convert(b.reshape(node[2], ()), "i64"))
    return b.broadcast(b.cast(ones, node.dtype("output_type")), (*batch, rows, columns))


@converts("Reshape")
def reshape(b: Builder, node: Node) -> Tensor:
    return shapes.reshape(b, node[0], node.dims(1), zero_copies=node.flag("special_zero"))


@converts("Squeeze")
def squeeze(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], [] if node.optional(1) is None else node.axes(1)
    if not axes:
        return shapes.squeeze(b, x, None)
    # An axis that is named but is not of size 1 stays.
    return shapes.squeeze(
        b, x, [n for n in axes if expr.lower(x.shape[n]) <= 1 <= expr.upper(x.shape[n])]
    )


@converts("Unsqueeze")
def unsqueeze(b: Builder, node: Node) -> Tensor:
    return shapes.unsqueeze(b, node[0], list(set(node.listed(1))))


@converts("Transpose")
def transpose(b: Builder, node: Node) -> Tensor:
    return b.transpose(node[0], node.listed(1) or reversed(range(node[0].rank)))


@converts("Broadcast")
def broadcast(b: Builder, node: Node) -> Tensor:
    x, shape = node[0], node.dims(1)
    mode = node.choice("mode", ("numpy", "explicit", "none", "bidirectional", "pdpd"), "numpy")
    if mode == "pdpd":
        x = aligned(b, x, len(shape), node.integer("axis", -1))
    elif mode in ("explicit", "none"):
        places = node.listed(2)
        if places != sorted(places):
            raise Error(f"the axes {places} must be in order")
        sizes = dict(zip(places, x.shape, strict=True))
        x = b.reshape(x, (sizes.get(axis, 1) for axis in range(len(shape))))
    result = b.broadcast(x, shape)
    if mode != "bidirectional" and result.shape != shape:
        raise Error(f"cannot stretch {list(x.shape)} to {list(shape)}")
    return result


@converts("Tile")
def tile(b: Builder, node: Node) -> Tensor:
    repeats = [expr.maximum(count, 0) for count in node.dims(1)]
    x = b.with_rank(node[0], len(repeats))
    return shapes.tile(b, x, [1] * (x.rank - len(repeats)) + repeats)


@converts("Concat")
def concat(b: Builder, node: Node) -> Tensor:
    return b.concat(node.operands, node.axis())


@converts("Split")
def split(b: Builder, node: Node) -> Sequence[Tensor]:
    x, (axis,), count = node[0], node.axes(1), node.integer("num_splits")
    if count != len(node.layer.outputs):
        raise Error(f"it has {len(node.layer.outputs)} output(s) for {count} pieces")
    return b.split(x, [x.shape[axis] // count] * count, axis)


@converts("VariadicSplit")
def variadic_split(b: Builder, node: Node) -> Sequence[Tensor]:
    x, (axis,), sizes = node[0], node.axes(1), node.dims(2)
    rest = x.shape[axis] - expr.total(size for size in sizes if size != -1)
    return b.split(x, [rest if size == -1 else size for size in sizes], axis)


@converts("Pad")
def pad(b: Builder, node: Node) -> Tensor:
    mode = node.choice("pad_mode", ("constant", "edge", "reflect", "symmetric"))
    value = 0 if node.optional(3) is None else node[3]
    return b.pad(node[0], node.dims(1), node.dims(2), mode, value)


@converts("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, node: Node) -> Tensor:
    move = shapes.depth_to_space if node.kind == "DepthToSpace" else shapes.space_to_depth
    mode = node.choice("mode", ("blocks_first", "depth_first"))
    return move(b, node[0], node.integer("block_size", 1), mode == "depth_first")


@converts("SpaceToBatch")
def space_to_batch(b: Builder, node: Node) -> Tensor:
    x, blocks = b.pad(node[0], node.dims(2), node.dims(3)), node.listed(1)[1:]
    coarse = [extent // block for extent, block in zip(x.shape[1:], blocks, strict=True)]
    pairs = b.reshape(x, (x.shape[0], *itertools.chain(*zip(coarse, blocks))))
    moved = b.transpose(pairs, (*range(2, pairs.rank, 2), 0, *range(1, pairs.rank, 2)))
    return b.reshape(moved, (x.shape[0] * math.prod(blocks), *coarse))


@converts("BatchToSpace")
def batch_to_space(b: Builder, node: Node) -> Tensor:
    (stacked, *coarse), blocks = node[0].shape, node.listed(1)[1:]
    batch, count = stacked // math.prod(blocks), len(coarse)
    order = (n for axis in range(count) for n in (count + 1 + axis, axis))
    moved = b.transpose(b.reshape(node[0], (*blocks, batch, *coarse)), (count, *order))
    x = b.reshape(moved, (batch, *(n * block for n, block in zip(coarse, blocks, strict=True))))
    for axis, (start, end) in enumerate(zip(node.dims(2), node.dims(3), strict=True)):
        x = b.slice(x, axis, start, x.shape[axis] - start - end)
    return x


@converts("ShuffleChannels")
def shuffle_channels(b: Builder, node: Node) -> Tensor:
    x, axis, groups = node[0], node.axis(1), node.integer("group", 1)
    pieces = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    order = (*range(axis), axis + 1, axis, *range(axis + 2, len(pieces)))
    return b.reshape(b.transpose(b.reshape(x, pieces), order), x.shape)
