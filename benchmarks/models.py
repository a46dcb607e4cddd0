"""The benchmark networks: PyTorch modules, their inputs, and ONNX exports of them.

Weights are pretrained where Hugging Face can be reached. With ``random=True`` every parameter is
drawn and the batch norms are calibrated, since default initialisation gives outputs near zero that
any engine would match. Any timm name, and each of operators.py, is a network too.
Those in ``UNTRAINED`` are always random.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import operators

TIMM = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "densenet121": "densenet121.ra_in1k",
}
SUITE = ("resnet50", "mobilenetv2", "densenet121", "vit", "minilm")
UNTRAINED = ("unet", "segnet-lite", "gpt2")
TOKENS = 128
VOCABULARY = 30522


def inputs(name: str, batch: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Crops of photographs, or padded token sequences. Noise would hide faults."""
    if name in operators.SHAPES:
        return operators.inputs(name, batch, seed)
    rng = np.random.default_rng(seed)
    if name in ("minilm", "gpt2"):
        lengths = rng.integers(TOKENS // 2, TOKENS, batch)
        tokens = {
            "input_ids": rng.integers(1000, VOCABULARY, (batch, TOKENS)),
            "attention_mask": (np.arange(TOKENS) < lengths[:, None]).astype(np.int64),
        }
        if name == "minilm":
            tokens["token_type_ids"] = np.zeros((batch, TOKENS), np.int64)
        return tokens
    from skimage import data

    photographs = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())
    crops = []
    for index in range(batch):
        photograph = photographs[(index + seed) % len(photographs)]
        top, left = (rng.integers(extent - 224) for extent in photograph.shape[:2])
        crops.append(photograph[top : top + 224, left : left + 224])
    images = (np.stack(crops) / 255 - 0.45) / 0.225
    return {"x": np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)}


def network(name: str, random: bool) -> Any:
    """The PyTorch module, which takes the values of ``inputs`` in order and returns one tensor."""
    import torch

    torch.manual_seed(0)
    if name in operators.SHAPES:
        return operators.network(name).eval().requires_grad_(False)
    random = random or name in UNTRAINED
    if name == "vit" and random:
        # PyTorch runs this form of ViT-B/16 much faster than that of transformers.
        import torchvision

        module = torchvision.models.vit_b_16()
    elif name in ("vit", "minilm", "gpt2"):
        module = _transformer(name, random)
    elif name in UNTRAINED:
        import segmenters

        module = segmenters.UNet() if name == "unet" else segmenters.SegNetLite()
    else:
        import timm

        module = timm.create_model(TIMM.get(name, name), pretrained=not random)
    if random:
        randomise(module, name)
    return module.eval().requires_grad_(False)


def _transformer(name: str, random: bool) -> Any:
    import torch
    import transformers

    keywords = ["pixel_values"] if name == "vit" else list(inputs(name, 1))

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner: torch.nn.Module) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
            return self.inner(**dict(zip(keywords, tensors)))[0]

    if name == "gpt2":
        return FirstOutput(
            transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False))
        )
    if name == "vit":
        kind, repository = transformers.ViTForImageClassification, "google/vit-base-patch16-224"
        config = transformers.ViTConfig(num_labels=1000)
    else:
        kind, repository = transformers.BertModel, "sentence-transformers/all-MiniLM-L6-v2"
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        )
    return FirstOutput(kind(config) if random else kind.from_pretrained(repository))


def randomise(module: Any, name: str) -> None:
    import torch

    with torch.no_grad():
        for key, parameter in module.named_parameters():
            if parameter.ndim > 1:
                layer = module.get_submodule(key.rpartition(".")[0])
                parameter.normal_(0, _fan_in(layer, parameter) ** -0.5)
            elif key.endswith("weight"):
                parameter.uniform_(0.4, 1.0)
            else:
                parameter.normal_(0.1, 0.2)
        norms = [m for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            module.eval()
            for norm in norms:
                norm.train()
            module(*map(torch.from_numpy, inputs(name, 8, seed=1).values()))


def _fan_in(layer: Any, weights: Any) -> int:
    """The products that an output sums. Most layers store outputs first, but not these two."""
    if getattr(layer, "transposed", False):
        return max(weights[:, 0].numel() // math.prod(layer.stride), 1)
    return len(weights) if type(layer).__name__ == "Conv1D" else weights[0].numel()


def export(name: str, random: bool, folder: Path) -> Path:
    """The ONNX file, with a symbolic batch. An earlier export in ``folder`` is reused."""
    if name == "minilm" and not random:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = folder / f"{name}{'-random' * (random or name in UNTRAINED)}.onnx"
    if not path.exists():
        import torch

        folder.mkdir(parents=True, exist_ok=True)
        # Its fused operator has no ONNX form.
        torch.backends.mha.set_fastpath_enabled(False)
        example = inputs(name, 2)
        partial = path.with_suffix(".partial")
        torch.onnx.export(
            network(name, random),
            tuple(map(torch.from_numpy, example.values())),
            partial,
            input_names=list(example),
            output_names=["y"],
            dynamic_axes={key: {0: "batch"} for key in example},
            opset_version=17,
            dynamo=False,
        )
        partial.rename(path)
    return path
