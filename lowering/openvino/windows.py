"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims
from ..operators.windows import cropping, halves, same_padding, summed_columns, transposed_extents
from .node import Node, converts


def _auto_pad(node: Node) -> str:
    modes = ("explicit", "notset", "valid", "same_upper", "same_lower", "auto")
    mode = node.choice("auto_pad", modes, "explicit")
    return {"notset": "explicit", "auto": "same_upper"}.get(mode, mode)


def window_options(node: Node, taps: Sequence[Dim], dilation: str = "dilations") -> dict[str, Any]:
    """Strides, dilations and padding, as the builder takes them."""

    def each_axis(name: str, default: int) -> list[int]:
        values = node.integers(name, []) or [default] * len(taps)
        if len(values) != len(taps):
            raise Error(f"attribute {name!r} must have {len(taps)} values, not {len(values)}")
        return values

    mode, strides, dilations = _auto_pad(node), each_axis("strides", 1), each_axis(dilation, 1)
    if mode == "explicit":
        pads = each_axis("pads_begin", 0) + each_axis("pads_end", 0)
    elif mode == "valid":
        pads = [0] * 2 * len(taps)
    else:
        totals = list(map(same_padding, node[0].shape[2:], taps, strides, dilations))
        pads = halves(totals, mode == "same_upper")
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _grouped(b: Builder, node: Node) -> tuple[Tensor, int]:
    """The weights with no axis for their groups, and the number of those."""
    if not node.kind.startswith("Group"):
        return node[1], 1
    groups, first, *rest = node[1].shape
    return b.reshape(node[1], (groups * first, *rest)), expr.upper(groups)


@converts("Convolution", "GroupConvolution")
def conv(b: Builder, node: Node) -> Tensor:
    weights, groups = _grouped(b, node)
    return b.conv(node[0], weights, groups=groups, **window_options(node, weights.shape[2:]))


@converts("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def conv_transpose(b: Builder, node: Node) -> Tensor:
    x, (weights, groups), mode = node[0], _grouped(b, node), _auto_pad(node)
    taps = weights.shape[2:]
    options, extra = (
        window_options(node, taps),
        node.integers("output_padding", []) or [0] * len(taps),
    )
    if mode != "explicit":
        options["pads"] = [0] * 2 * len(taps)
    if node.optional(2) is not None:
        wanted, starts = node.dims(2), options["pads"][: len(taps)]
        full = transposed_extents(
            x.shape[2:], taps, options["strides"], options["dilations"], extra
        )
        ends = [have - want - start for have, want, start in zip(full, wanted, starts, strict=True)]
        same = mode.startswith("same")
        options["pads"] = cropping(full, wanted, mode == "same_lower") if same else starts + ends
    return b.conv_transpose(x, weights, groups=groups, output_padding=extra, **options)


def _pool(b: Builder, node: Node, kind: str) -> tuple[Tensor, bool]:
    """The result, and whether a window may hold nothing but padding."""
    x, taps = node[0], node.integers("kernel")
    options = window_options(node, taps)
    rounding = node.choice("rounding_type", ("floor", "ceil", "ceil_torch"), "floor")
    pads, count = options["pads"], len(taps)
    if kind == "padded_mean" and all(pad == 0 for pad in pads):
        kind = "mean"
    shape = b.pool(x, kind, taps, ceil=rounding == "ceil_torch", **options).shape
    # The room that rounding up needs is padding too. With ceil, a last window may start in it.
    hollow = False
    axes = zip(x.shape[2:], taps, options["strides"], options["dilations"])
    for axis, (extent, size, stride, step) in enumerate(axes if rounding != "floor" else ()):
        room = extent + pads[axis] + pads[count + axis] - (size - 1) * step - 1
        last = expr.ceil_div(room, stride) if rounding == "ceil" else shape[2 + axis] - 1
        pads[count + axis] = expr.maximum(pads[count + axis] + last * stride - room, 0)
        hollow |= expr.upper(pads[count + axis]) >= size
    return b.pool(x, kind, taps, **options), hollow


@converts("AvgPool")
def average_pool(b: Builder, node: Node) -> Tensor:
    excluded = node.flag("exclude-pad", node.flag("exclude_pad", False))
    return _pool(b, node, "mean" if excluded else "padded_mean")[0]


@converts("MaxPool")
def max_pool(b: Builder, node: Node) -> Sequence[Tensor]:
    pooled, hollow = _pool(b, node, "max")
    y = pooled.max(pooled.dtype.limits[0]) if hollow else pooled
    if len(node.layer.outputs) == 1:
        return [y]
    places = b.max_pool_indices(pooled)
    if axis := node.axis(0):
        places = b.apply("rem", places, b.dimensions([expr.product(node[0].shape[axis:])]))
    return y, b.convert(places, node.dtype("index_element_type", "i64"))


def _adaptive(
    b: Builder, x: Tensor, space: Dims, start: float, combine: Callable[[Scalar, Scalar], Scalar]
) -> Callable[..., tuple[Scalar, Scalar, Scalar]]:
    """A body that gives a window's combined value, where that last changed, and its size."""
    lengths = [
        expr.minimum(expr.ceil_div(old, new) + 1, old) for old, new in zip(x.shape[2:], space)
    ]

    def body(s: ScalarBuilder, *index: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        def visit(step: Scalar, so_far: Scalar, where: Scalar, count: Scalar) -> list[Scalar]:
            at, flat, inside = list(index[:2]), s.size(0), s.constant(True, dtypes.boolean)
            for axis, (i, old, new) in enumerate(zip(index[2:], x.shape[2:], space)):
                offset = step / s.size(expr.product(lengths[axis + 1 :])) % s.size(lengths[axis])
                at.append(i * s.size(old) / s.size(new) + offset)
                inside = inside & (at[-1] * s.size(new) < (i + 1) * s.size(old))
                flat = flat * s.size(old) + at[-1]
            value = inside.select(combine(so_far, s.load(0, at)), so_far)
            moved = step.eq(0) | (value > so_far)
            return [value, moved.select(flat, where), count + inside.to(INDEX)]

        initial = [s.constant(start, x.dtype), s.size(0), s.size(0)]
        value, where, count = s.repeat(expr.product(lengths), initial, visit)
        return value, where, count

    return body


@converts("AdaptiveAvgPool", "AdaptiveMaxPool")
def adaptive_pool(b: Builder, node: Node) -> Sequence[Tensor]:
    x, space, is_max = node[0], node.dims(1), "Max" in node.kind
    if len(space) != x.rank - 2:
        raise Error(f"cannot pool {list(x.shape)} to {list(space)}")
    if set(space) == {1} and not is_max:
        return [b.pool(x, "mean")]
    lowest = -np.inf if x.dtype.is_float else x.dtype.limits[0]
    scan = _adaptive(b, x, space, *((lowest, Scalar.max) if is_max else (0, Scalar.__add__)))

    def value(s: ScalarBuilder, *index: Scalar) -> Scalar:
        total, _, count = scan(s, *index)
        return total if is_max else total / count.to(total.dtype)

    def place(s: ScalarBuilder, *index: Scalar) -> Scalar:
        return scan(s, *index)[1]

    shape = (*x.shape[:2], *space)
    y = b.generate(shape, x.dtype, value, [x], "adaptive_pool")
    if not is_max:
        return [y]
    places = b.generate(shape, INDEX, place, [x], "pool_indices")
    return y, b.convert(places, node.dtype("index_element_type", "i64"))


@converts("ExtractImagePatches")
def image_patches(b: Builder, node: Node) -> Tensor:
    taps = node.integers("sizes")
    options = window_options(node, taps, "rates")
    x = b.pad(node[0], [0, 0, *options["pads"][:2]], [0, 0, *options["pads"][2:]])
    steps = list(zip(options["strides"], options["dilations"]))
    counts = [
        expr.maximum((extent - (size - 1) * rate - 1) // stride + 1, 0)
        for extent, size, (stride, rate) in zip(x.shape[2:], taps, steps, strict=True)
    ]

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        pairs = zip(index[4:], index[1:3], steps)
        return s.load(0, [index[0], index[3], *(i * n + tap * rate for i, tap, (n, rate) in pairs)])

    batch, channels = x.shape[:2]
    patches = b.generate((batch, *taps, channels, *counts), x.dtype, body, [x], "patches")
    return b.reshape(patches, (batch, math.prod(taps) * channels, *counts))


@converts("Col2Im")
def columns_to_image(b: Builder, node: Node) -> Tensor:
    taps, x = node.listed(2), b.with_rank(node[0], 3)
    y = summed_columns(b, x, node.dims(1), taps, **window_options(node, taps))
    return y if node[0].rank == 3 else b.reshape(y, y.shape[1:])
