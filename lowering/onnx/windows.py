"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime import expr
from ...runtime.expr import Dim
from .node import Node, converts


def _halves(totals: Sequence[Dim], more_at_end: bool) -> list[Dim]:
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if more_at_end else larger + smaller


def window_options(node: Node, taps: Sequence[Dim]) -> dict[str, Any]:
    """Strides, dilations and padding, as the builder takes them."""
    ones = [1] * len(taps)
    strides, dilations = node.get("strides") or ones, node.get("dilations") or ones
    mode, pads = node.get("auto_pad") or "NOTSET", node.get("pads") or [0] * 2 * len(taps)
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        totals = [
            expr.maximum((expr.ceil_div(n, stride) - 1) * stride + (size - 1) * step + 1 - n, 0)
            for n, size, stride, step in zip(node[0].shape[2:], taps, strides, dilations)
        ]
        pads = _halves(totals, mode == "SAME_UPPER")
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
        axes = zip(x.shape[2:], taps, options["strides"], options["dilations"], extra)
        full = [(n - 1) * stride + (size - 1) * step + 1 + e for n, size, stride, step, e in axes]
        wanted = wanted or [n * stride for n, stride in zip(x.shape[2:], options["strides"])]
        totals = [have - want for have, want in zip(full, wanted[-len(taps) :])]
        pads = _halves([expr.maximum(total, 0) for total in totals], mode == "SAME_UPPER")
        # What the full result lacks is added at the end.
        ends = [pad + expr.minimum(total, 0) for pad, total in zip(pads[len(taps) :], totals)]
        options["pads"] = pads[: len(taps)] + ends
    return b.conv_transpose(
        x, node[1], node.optional(2), groups=node.get("group"), output_padding=extra, **options
    )


def _pool(b: Builder, node: Node, x: Tensor, kind: str) -> Tensor:
    taps = node.get("kernel_shape")
    return b.pool(x, kind, taps, ceil=bool(node.get("ceil_mode")), **window_options(node, taps))


@converts("AveragePool")
def average_pool(b: Builder, node: Node) -> Tensor:
    return _pool(b, node, node[0], "padded_mean" if node.get("count_include_pad") else "mean")


@converts("MaxPool")
def max_pool(b: Builder, node: Node) -> Sequence[Tensor]:
    y = _pool(b, node, node[0], "max")
    return [y, b.max_pool_indices(y)] if node.wants(1) else [y]


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: Node) -> Tensor:
    return b.reduce(node[0], "max" if "Max" in node.kind else "mean", range(2, node[0].rank))
