"""One large operator of each family, as a network that the benchmarks can load by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

SHAPES: dict[str, tuple[int, ...]] = {
    "conv-transposed": (128, 64, 64),
    "conv-grouped": (256, 56, 56),
    "conv-depthwise": (96, 112, 112),
    "conv-dilated": (128, 60, 60),
    "conv-1d": (256, 3000),
    "conv-3d": (32, 16, 32, 32),
    "pool-max": (64, 224, 224),
    "pool-mean": (192, 71, 71),
    "resize-nearest": (64, 120, 120),
    "resize-linear": (64, 120, 120),
    "resize-cubic": (3, 540, 960),
    "grid-sample": (32, 200, 200),
    "reduce-outer": (100, 200, 300),
    "reduce-middle": (100, 200, 300),
    "reduce-inner": (100, 200, 300),
    "reduce-all": (100, 200, 300),
    "argmax": (128, 32000),
    "softmax-rows": (4000, 1000),
    "softmax-channels": (21, 400, 400),
    "norm-layer": (4000, 1000),
    "norm-group": (320, 96, 96),
    "cumsum": (1000, 3000),
    "top-k": (64, 32000),
    "sort": (100, 4000),
    "gather": (1000, 3000),
    "scatter": (1000, 3000),
    "transpose": (40, 300, 400),
    "pad": (64, 224, 224),
    "elementwise": (3000, 2000),
    "lstm": (200, 256),
    "gru": (200, 256),
    "matrix-vector": (4096,),
    "matmul-batched": (24, 300, 200),
    "attention": (8, 1500, 64),
}
"""Of the one input, after its batch."""


def inputs(name: str, batch: int, seed: int) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(seed).standard_normal((batch, *SHAPES[name]), np.float32)}


def network(name: str) -> Any:
    import torch
    from torch import nn
    from torch.nn import functional

    class Apply(nn.Module):
        def __init__(self, function: Callable[..., Any], held: Any = None) -> None:
            super().__init__()
            self.function = function
            if isinstance(held, torch.Tensor):
                self.register_buffer("held", held)
            else:
                self.held = held

        def forward(self, x: Any) -> Any:
            return self.function(x) if self.held is None else self.function(x, self.held)

    def resize(mode: str) -> nn.Module:
        return nn.Upsample(scale_factor=2, mode=mode)

    def for_each(x: Any, held: Any) -> Any:
        return held.expand(x.shape[0], *held.shape[1:])

    def shuffles() -> Any:
        return torch.rand(1, 1000, 3000).argsort(-1)

    def recurrent(kind: Any) -> nn.Module:
        return Apply(lambda x, layer: layer(x)[0], kind(256, 512, batch_first=True))

    makers: dict[str, Callable[[], nn.Module]] = {
        "conv-transposed": lambda: nn.ConvTranspose2d(128, 64, 4, 2, 1),
        "conv-grouped": lambda: nn.Conv2d(256, 256, 3, padding=1, groups=32),
        "conv-depthwise": lambda: nn.Conv2d(96, 96, 7, padding=3, groups=96),
        "conv-dilated": lambda: nn.Conv2d(128, 128, 3, padding=6, dilation=6),
        "conv-1d": lambda: nn.Conv1d(256, 256, 5, padding=2),
        "conv-3d": lambda: nn.Conv3d(32, 64, 3, padding=1),
        "pool-max": lambda: nn.MaxPool2d(3, 2, 1),
        "pool-mean": lambda: nn.AvgPool2d(3, 1, 1),
        "resize-nearest": lambda: resize("nearest"),
        "resize-linear": lambda: resize("bilinear"),
        "resize-cubic": lambda: resize("bicubic"),
        "grid-sample": lambda: Apply(
            lambda x, grid: functional.grid_sample(x, for_each(x, grid), align_corners=False),
            torch.rand(1, 200, 200, 2) * 2 - 1,
        ),
        "reduce-outer": lambda: Apply(lambda x: x.sum(1)),
        "reduce-middle": lambda: Apply(lambda x: x.amax(2)),
        "reduce-inner": lambda: Apply(lambda x: x.mean(3)),
        "reduce-all": lambda: Apply(lambda x: (x * x).sum((1, 2, 3))),
        "argmax": lambda: Apply(lambda x: x.argmax(2).to(x.dtype)),
        "softmax-rows": lambda: nn.Softmax(2),
        "softmax-channels": lambda: nn.Softmax(1),
        "norm-layer": lambda: nn.LayerNorm(1000),
        "norm-group": lambda: nn.GroupNorm(32, 320),
        "cumsum": lambda: Apply(lambda x: x.cumsum(2)),
        "top-k": lambda: Apply(lambda x: x.topk(50)[0]),
        "sort": lambda: Apply(lambda x: x.sort()[0]),
        "gather": lambda: Apply(lambda x, at: x.gather(2, for_each(x, at)), shuffles()),
        "scatter": lambda: Apply(lambda x, at: x.scatter(2, for_each(x, at), -x), shuffles()),
        "transpose": lambda: Apply(lambda x: x.permute(0, 3, 1, 2).contiguous()),
        "pad": lambda: nn.ReflectionPad2d(3),
        "elementwise": lambda: Apply(lambda x: x * functional.softplus(x).tanh()),
        "lstm": lambda: recurrent(nn.LSTM),
        "gru": lambda: recurrent(nn.GRU),
        "matrix-vector": lambda: nn.Linear(4096, 11008),
        "matmul-batched": lambda: Apply(lambda x: x @ x.transpose(2, 3)),
        "attention": lambda: Apply(
            lambda x: functional.scaled_dot_product_attention(x, x * 0.1, x)
        ),
    }
    return makers[name]()
