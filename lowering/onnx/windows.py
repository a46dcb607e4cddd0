"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...dialects import nn
from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim
from ..operators.windows import cropping, halves, same_padding, summed_columns, transposed_extents
from .node import Node, converts


def window_options(node: Node, taps: Sequence[Dim]) -> dict[str, Any]:
    """Strides, dilations and padding, as the builder takes them."""
    ones = [1] * len(taps)
    strides, dilations = node.get("strides") or ones, node.get("dilations") or ones
    mode, pads = node.get("auto_pad") or "NOTSET", node.get("pads") or [0] * 2 * len(taps)
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        totals = list(map(same_padding, node[0].shape[2:], taps, strides, dilations))
        pads = halves(totals, mode == "SAME_UPPER")
    elif mode == "VALID":
        pads = [0] * 2 * len(taps)
    elif mode != "NOTSET":
        raise Error(f"{mode!r} is not a value of auto_pad")
    return {"strides": strides, "dilations": dilations, "pads": pads}


@converts("Conv")
def conv(b: Builder, node: Node) -> Tensor:
    options = window_options(node, node[1].shape[2:])
    return b.conv(node[0], node[1], node.optional(2), groups=node.get("group"), **options)


@converts("ConvTranspose")
def conv_transpose(b: Builder, node: Node) -> Tensor:
    x, taps = node[0], node[1].shape[2:]
    options, extra = window_options(node, taps), node.get("output_padding") or [0] * len(taps)
    mode, wanted = node.get("auto_pad"), node.get("output_shape")
    if wanted or mode.startswith("SAME"):
        strides, dilations = options["strides"], options["dilations"]
        wanted = wanted or [n * stride for n, stride in zip(x.shape[2:], strides)]
        full = transposed_extents(x.shape[2:], taps, strides, dilations, extra)
        options["pads"] = cropping(full, wanted[-len(taps) :], mode == "SAME_UPPER")
    return b.conv_transpose(
        x, node[1], node.optional(2), groups=node.get("group"), output_padding=extra, **options
    )


def _pool(b: Builder, node: Node, x: Tensor, kind: str) -> Tensor:
    taps = node.get("kernel_shape")
    return b.pool(x, kind, taps, ceil=bool(node.get("ceil_mode")), **window_options(node, taps))


@converts("AveragePool")
def average_pool(b: Builder, node: Node) -> Tensor:
    counts_padding = node.get("count_include_pad")
    y = _pool(b, node, node[0], "padded_mean" if counts_padding else "mean")
    axes = zip(node.get("kernel_shape"), node.get("dilations", ()))
    if counts_padding and any(size > 1 and step > 1 for size, step in axes) and _overhangs(y):
        raise UnsupportedError(
            "with ceil_mode, its last dilated window can reach past the padding, and the "
            "standard's own test and ONNX Runtime divide such windows differently; to say which "
            "is meant, give end pads that hold the whole window, or set count_include_pad=0"
        )
    return y


def _overhangs(pooled: Tensor) -> bool:
    """Whether a last window can reach past the padding."""
    op = pooled.value.owner
    assert isinstance(op, nn.PoolOp)
    return op.overhang is not None and any(expr.upper(extra) > 0 for extra in op.overhang.data)


@converts("MaxPool")
def max_pool(b: Builder, node: Node) -> Sequence[Tensor]:
    y = _pool(b, node, node[0], "max")
    if not node.wants(1):
        return [y]
    indices = b.max_pool_indices(y)
    if node.get("storage_order"):
        space = node[0].shape[2:]
        area = expr.product(space)
        by_column = b.transpose(b.reshape(b.arange(area), space[::-1]), range(len(space))[::-1])
        inner = b.apply("rem", indices, b.dimensions([area]))
        indices = indices - inner + b.gather(b.reshape(by_column, [area]), inner)
    return y, indices


@converts("MaxUnpool")
def max_unpool(b: Builder, node: Node) -> Tensor:
    x, taps = node[0], node.get("kernel_shape")
    if node.optional(2) is not None:
        return b.max_unpool(x, node[1], node.dims(2))
    options = window_options(node, taps)
    pads = options["pads"]
    axes = zip(x.shape[2:], taps, options["strides"], pads, pads[len(taps) :])
    space = [(n - 1) * stride + size - before - after for n, size, stride, before, after in axes]
    return b.max_unpool(x, node[1], (*x.shape[:2], *space))


@converts("LpPool", "GlobalLpPool")
def lp_pool(b: Builder, node: Node) -> Tensor:
    x, order = node[0], node.get("p")
    powers = b.apply("pow", abs(b.convert(x, x.dtype.compute)), order)
    if node.kind == "GlobalLpPool":
        total = b.reduce(powers, "sum", range(2, x.rank))
    else:
        taps = node.get("kernel_shape")
        options, shape = window_options(node, taps), _pool(b, node, x, "mean").shape
        # Enough zeros at the end that every window counts all of its taps.
        ends = [pad + more for pad, more in zip(options["pads"][len(taps) :], options["strides"])]
        options["pads"] = [*options["pads"][: len(taps)], *ends]
        total = b.pool(powers, "padded_mean", taps, **options) * math.prod(taps)
        for axis in range(2, x.rank):
            total = b.slice(total, axis, 0, shape[axis])
    return b.convert(b.apply("pow", total, 1 / order), x.dtype)


@converts("Col2Im")
def columns_to_image(b: Builder, node: Node) -> Tensor:
    taps = node.known(2).tolist()
    return summed_columns(b, node[0], node.dims(1), taps, **window_options(node, taps))


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: Node) -> Tensor:
    return b.reduce(node[0], "max" if "Max" in node.kind else "mean", range(2, node[0].rank))
