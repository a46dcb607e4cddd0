"""Continues a text with the pretrained DistilGPT-2, keeping its key-value cache on the device.

python examples/generate_text.py "The capital of France"

The first run exports the model to ONNX, which needs torch, transformers and onnxscript.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import clathe
import numpy as np
import platformdirs
import pyopencl.array
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "distilbert/distilgpt2"
PROMPT = "In the morning, the old sailor walked down to the"
LAYERS, HEADS, HEAD_SIZE = 6, 12, 64
CACHE = [f"{part}{layer}" for layer in range(LAYERS) for part in ("key", "value")]


def export(path: Path) -> None:
    """One graph for the prompt and for each later token. It scores only the next token."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.GPT2LMHeadModel.from_pretrained(REPOSITORY)

        def forward(self, ids, mask, past):
            cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
            scores = self.model(ids, cache, attention_mask=mask, logits_to_keep=1).logits
            return scores, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = [torch.zeros(1, HEADS, 5, HEAD_SIZE) for _ in CACHE]
    torch.onnx.export(
        Step().eval(),
        (torch.ones(1, 3, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), past),
        input_names=["ids", "mask", *(f"past_{name}" for name in CACHE)],
        output_names=["scores", *CACHE],
        dynamic_shapes=({1: "new"}, {1: "all"}, [{2: "past"}] * len(CACHE)),
        verbose=False,
    ).save(path, external_data=False)


def generate(run: Callable[[dict], dict], prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token, time after time."""
    ids, cache = prompt, dict.fromkeys(CACHE, np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32))
    for length in range(len(prompt), len(prompt) + count):
        past = {f"past_{name}": cache[name] for name in CACHE}
        cache = run({"ids": np.array([ids]), "mask": np.ones((1, length), np.int64), **past})
        ids = [int(cache["scores"].argmax())]
        yield ids[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with DistilGPT-2.")
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--device", default="auto", help="as `clathe devices` lists")
    options = parser.parse_args()
    path = platformdirs.user_cache_path("clathe-examples", ensure_exists=True) / "distilgpt2.onnx"
    if not path.exists():
        export(partial := path.with_name("partial.onnx"))
        partial.replace(path)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if not (tokens := tokenizer.encode(options.prompt).ids):
        parser.error("the prompt is empty")
    with clathe.compile(path, device=options.device) as model:

        def run(inputs: dict) -> dict:
            # With one input on the device, the results stay there.
            ids = pyopencl.array.to_device(model.queue, inputs["ids"])
            results = model.run({**inputs, "ids": ids})
            return {**results, "scores": results["scores"].get()}

        print(tokenizer.decode([*tokens, *generate(run, tokens, options.tokens)]))
        print(f"({model.compilations} compilations, on {model.queue.device.name.strip()})")


if __name__ == "__main__":
    try:
        main()
    except clathe.Error as error:
        raise SystemExit(f"error: {error}") from None
