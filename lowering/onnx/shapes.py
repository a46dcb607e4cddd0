"""Constants, shapes, and operators that only move data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ..operators import shapes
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
    if any(map(node.is_data, range(3))):
        return shapes.arange_of_data(b, *node.operands)
    start, limit = (node.known(position, symbolic=True).item() for position in (0, 1))
    return shapes.arange(b, node[0], start, limit, node.known(2).item())


@converts("Shape")
def shape(b: Builder, node: Node) -> Tensor:
    return b.dimensions(node[0].shape[node.get("start") : node.get("end")])


@converts("Size")
def size(b: Builder, node: Node) -> Tensor:
    return b.reshape(b.dimensions([expr.product(node[0].shape)]), ())


@converts("Reshape")
def reshape(b: Builder, node: Node) -> Tensor:
    return shapes.reshape(b, node[0], node.dims(1), zero_copies=not node.get("allowzero"))


@converts("Flatten")
def flatten(b: Builder, node: Node) -> Tensor:
    x = node[0]
    axis = x.rank if node.get("axis") == x.rank else node.axis()
    return b.reshape(x, (expr.product(x.shape[:axis]), expr.product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(b: Builder, node: Node) -> Tensor:
    return shapes.squeeze(b, node[0], node.setting("axes", 1))


@converts("Unsqueeze")
def unsqueeze(b: Builder, node: Node) -> Tensor:
    return shapes.unsqueeze(b, node[0], node.setting("axes", 1))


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


@converts("Slice")
def slice_(b: Builder, node: Node) -> Tensor:
    x = node[0]
    starts, ends = (
        map(node.get, ("starts", "ends")) if node.opset < 10 else map(node.positions, (1, 2))
    )
    axes = node.setting("axes", 3) or range(len(starts))
    steps = node.setting("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = shapes.slice_between(b, x, axis, start, end, step)
    return x


@converts("Tile")
def tile(b: Builder, node: Node) -> Tensor:
    return shapes.tile(b, node[0], node.dims(1))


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
    return shapes.depth_to_space(b, node[0], node.get("blocksize"), node.get("mode") == "CRD")


@converts("SpaceToDepth")
def space_to_depth(b: Builder, node: Node) -> Tensor:
    return shapes.space_to_depth(b, node[0], node.get("blocksize"), node.get("mode") == "CRD")
