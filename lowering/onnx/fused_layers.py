"""The layers that ONNX Runtime's graph optimiser fuses, taken apart for our own passes to fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes
from ..operators.arithmetic import plus
from ..operators.shapes import swap_last
from .foreign import declared, standard
from .linear import gemm
from .node import Node
from .windows import conv

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""With the names of their parameters."""
_WINDOW: dict[str, Any] = dict.fromkeys(("pads", "strides", "dilations", "kernel_shape"), "INTS")
_PARAMETERS: dict[str, Any] = {f"activation_{name}": "FLOAT" for name in ("alpha", "beta", "gamma")}


def _activated(node: Node, x: Tensor, parameters: Sequence[float] | None = None) -> Tensor:
    if not (kind := node.get("activation")):
        return x
    if kind not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {kind!r} is not supported")
    names = _ACTIVATIONS[kind]
    values = (
        [node.get(f"activation_{name}") for name in names] if parameters is None else parameters
    )
    if None in values or len(values) < len(names):
        raise Error(f"{kind} needs {' and '.join(names)}")
    return standard(node, kind, x, attributes=dict(zip(names, values)))


@declared(
    "FusedConv",
    range(2, 5),
    activation="STRING",
    activation_params="FLOATS",
    group=1,
    auto_pad="NOTSET",
    **_WINDOW,
)
def fused_conv(b: Builder, node: Node) -> Tensor:
    y = plus(conv(b, node), node.optional(3))
    return _activated(node, y, node.get("activation_params", ()))


@declared(
    "FusedGemm",
    range(2, 4),
    activation="STRING",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    **_PARAMETERS,
)
def fused_gemm(b: Builder, node: Node) -> Tensor:
    return _activated(node, gemm(b, node))


@declared("FusedMatMul", range(2, 3), alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(b: Builder, node: Node) -> Tensor:
    def operand(x: Tensor, side: str) -> Tensor:
        if node.get(f"transBatch{side}"):
            x = b.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
        return swap_last(b, x) if node.get(f"trans{side}") and x.rank > 1 else x

    return (operand(node[0], "A") @ operand(node[1], "B")) * node.get("alpha")


@declared("Gelu", range(1, 2))
@declared("BiasGelu", range(2, 3))
@declared("FastGelu", range(1, 3))
def gelu(b: Builder, node: Node) -> Tensor:
    return b.gelu(plus(node[0], node.optional(1)), approximate=node.kind == "FastGelu")


@declared("QuickGelu", range(1, 2), alpha=1.702)
def quick_gelu(b: Builder, node: Node) -> Tensor:
    return node[0] * b.sigmoid(node[0] * node.get("alpha"))


@declared("SimplifiedLayerNormalization", range(2, 3), "", axis=-1, epsilon=1e-5, stash_type=1)
def simplified_norm(b: Builder, node: Node) -> Tensor:
    y = b.norm(node[0], range(node.axis(), node[0].rank), node.get("epsilon"), centre=False)
    return b.convert(y, node[1].dtype) * node[1]


@declared("SkipLayerNormalization", range(3, 6), epsilon=1e-12)
@declared("SkipSimplifiedLayerNormalization", range(3, 5), epsilon=1e-12)
def skip_norm(b: Builder, node: Node) -> Sequence[Tensor | None]:
    centre = node.kind == "SkipLayerNormalization"
    total = plus(node[0], node.optional(4 if centre else 3)) + node[1]
    y = b.norm(total, [-1], node.get("epsilon"), centre) * node[2]
    return plus(y, node.optional(3) if centre else None), None, None, total


@declared("EmbedLayerNormalization", range(7, 10), epsilon=1e-12, mask_index_type="INT")
def embed_and_norm(b: Builder, node: Node) -> Sequence[Tensor]:
    words, mask, places = node[0], node.optional(7), node.optional(8)
    total = b.gather(node[2], words)
    total += b.gather(node[3], b.arange(words.shape[1]) if places is None else places)
    if node.optional(1) is not None:
        total += b.gather(node[4], node[1])
    if mask is None:
        lengths = b.full(words.shape[:1], 0, dtypes.i32)
    else:
        lengths = b.reduce(b.cast(mask.eq(1), dtypes.i32), "sum", [1], keep=False)
    return b.norm(total, [-1], node.get("epsilon")) * node[5] + node[6], lengths, total
