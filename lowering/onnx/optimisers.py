"""The optimisers of the training domain.

Their inputs are the rate, the step count, and then one group of tensors for each role: parameters,
gradients, and each kind of running average. The outputs are grouped in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error
from .node import Node, converts

_TRAINING = "ai.onnx.preview.training"


def _update_each(
    b: Builder, node: Node, roles: int, update: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """``update(rate, step, parameter, gradient, *averages)`` gets the regularised gradient."""
    tensors = node.operands[2:]
    count, extra = divmod(len(tensors), roles)
    if extra:
        raise Error(f"it takes {roles} tensors for each parameter, not {len(tensors)} in all")
    results: list[Sequence[Tensor]] = []
    for position in range(count):
        x, gradient, *averages = tensors[position::count]
        rate, step = (b.convert(b.reshape(scalar, ()), x.dtype) for scalar in node.operands[:2])
        gradient = gradient + x * decay if (decay := node.get("norm_coefficient")) else gradient
        results.append(update(rate, step, x, gradient, *averages))
    return [tensor for role in zip(*results) for tensor in role]


@converts("Adam", domain=_TRAINING)
def adam(b: Builder, node: Node) -> Sequence[Tensor]:
    alpha, beta = node.get("alpha"), node.get("beta")

    def update(rate: Tensor, step: Tensor, x: Tensor, g: Tensor, v: Tensor, h: Tensor):
        def settled(factor: float) -> Tensor:
            """``1 - factor ** step``, without the cancellation."""
            return -(step * (math.log(factor) if factor else -math.inf)).apply("expm1")

        v, h = v * alpha + g * (1 - alpha), h * beta + g * g * (1 - beta)
        rate = (step > 0).select(rate * settled(beta).apply("sqrt") / settled(alpha), rate)
        x = x - rate * (v / (h.apply("sqrt") + node.get("epsilon")))
        return x * (1 - decay) if (decay := node.get("norm_coefficient_post")) else x, v, h

    return _update_each(b, node, 4, update)


@converts("Adagrad", domain=_TRAINING)
def adagrad(b: Builder, node: Node) -> Sequence[Tensor]:
    def update(rate: Tensor, step: Tensor, x: Tensor, g: Tensor, h: Tensor):
        rate, h = rate / (step * node.get("decay_factor") + 1), h + g * g
        return x - rate * g / (h.apply("sqrt") + node.get("epsilon")), h

    return _update_each(b, node, 3, update)


@converts("Momentum", domain=_TRAINING)
def momentum(b: Builder, node: Node) -> Sequence[Tensor]:
    def update(rate: Tensor, step: Tensor, x: Tensor, g: Tensor, v: Tensor):
        v = v * node.get("alpha") + (step > 0).select(g * node.get("beta"), g)
        return x - rate * (g + v * node.get("alpha") if node.get("mode") == "nesterov" else v), v

    return _update_each(b, node, 3, update)
