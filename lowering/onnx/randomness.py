"""The operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.random_numbers import Draw
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import dtypes
from .node import Node, converts


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random(b: Builder, node: Node) -> Tensor:
    shape = node[0].shape if node.kind.endswith("Like") else node.get("shape")
    dtype, seed = node.dtype("dtype"), node.get("seed")
    if node.kind.startswith("RandomUniform"):
        return b.uniform(shape, node.get("low"), node.get("high"), dtype, seed)
    return b.normal(shape, node.get("mean"), node.get("scale"), dtype, seed)


@converts("Bernoulli")
def bernoulli(b: Builder, node: Node) -> Tensor:
    chances = node[0]
    shares = b.uniform(chances.shape, dtype=chances.dtype.compute, seed=node.get("seed"))
    return b.cast(shares < chances, node.dtype("dtype"))


@converts("Multinomial")
def multinomial(b: Builder, node: Node) -> Tensor:
    if node[0].rank != 2:
        raise Error(f"{node[0]} is not a batch of log-probabilities")
    weights, dtype = b.softmax(b.convert(node[0], node[0].dtype.compute)), node.dtype("dtype")

    def body(draw: Draw, s: ScalarBuilder, row: Scalar, _: Scalar) -> Scalar:
        # The last class that is possible at all takes what rounding leaves over.
        def walk(at: Scalar, chosen: Scalar, left: Scalar) -> list[Scalar]:
            weight = s.load(0, [row, at])
            return [((left >= 0) & (weight > 0)).select(at, chosen), left - weight]

        initial = s.constant(0, INDEX), draw(weights.dtype)
        return s.repeat(weights.shape[1], initial, walk)[0].to(dtype)

    shape = weights.shape[0], node.get("sample_size")
    return b.random(shape, dtype, body, [weights], node.get("seed"))


@converts("Dropout")
def dropout(b: Builder, node: Node) -> Sequence[Tensor]:
    def is_zero(tensor: Tensor) -> bool:
        return (value := b.known(tensor)) is not None and not value.any()

    x, ratio, training = node[0], node.optional(1), node.optional(2)
    ratio = b.constant(0.5) if ratio is None else ratio
    if training is None or is_zero(training) or is_zero(ratio):
        return b.copy(x), b.full(x.shape, 1, "bool" if node.opset >= 10 else x.dtype)
    if (known := b.known(ratio)) is not None and not 0 <= known.item() < 1:
        raise Error(f"the ratio must be at least 0 and below 1, not {known.item()}")
    ratio = b.reshape(training, ()).select(b.reshape(b.convert(ratio, x.dtype.compute), ()), 0)
    kept = b.uniform(x.shape, dtype=dtypes.f32, seed=node.get("seed")) >= b.convert(ratio, "f32")

    def body(element: Scalar, is_kept: Scalar, dropped: Scalar) -> Scalar:
        return is_kept.select(element / (1 - dropped), 0)

    return b.map(body, x, kept, ratio, dtype=x.dtype), kept
