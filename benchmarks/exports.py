"""PyTorch networks for architectures.py, and their export by either of PyTorch's exporters."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import numpy as np


def export(network: Any, example: dict[str, np.ndarray], path: Path, dynamo: bool) -> None:
    import torch

    torch.onnx.export(
        network.eval().requires_grad_(False),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=list(example),
        dynamo=dynamo,
        external_data=False,
        verbose=False,
    )


def _calling(inner: Any, call: Callable[..., Any]) -> Any:
    import torch

    class Caller(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, *tensors: torch.Tensor) -> Any:
            return call(self.inner, *tensors)

    return Caller()


def _random(build: Callable[[], Any], call: Callable[..., Any]) -> Any:
    import torch

    torch.manual_seed(0)
    network = _calling(build(), call)
    models.randomise(network, "images")
    return network


def deeplab() -> Any:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    return _random(
        lambda: deeplabv3_mobilenet_v3_large(weights_backbone=None), lambda m, x: m(x)["out"]
    )


def ssdlite() -> Any:
    """With its resizing, box decoding, thresholds and non-maximum suppression."""
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    return _random(
        lambda: ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=4, score_thresh=0.5, detections_per_img=40
        ),
        lambda m, x: tuple(m(list(x))[0].values()),
    )


def t5_encoder() -> Any:
    import transformers

    network = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
    return _calling(network, lambda m, ids, mask: m(ids, mask)[0])


def llama() -> Any:
    """Rotary positions, grouped queries, RMS norms and gated layers."""
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, use_cache=False)
    return _random(lambda: transformers.LlamaModel(config), lambda m, ids, mask: m(ids, mask)[0])


def lstm() -> Any:
    import torch

    return _random(
        lambda: torch.nn.LSTM(32, 64, 2, batch_first=True, bidirectional=True), lambda m, x: m(x)[0]
    )


def whisper_encoder() -> Any:
    import transformers

    network = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return _calling(network, lambda m, x: m(x)[0])
