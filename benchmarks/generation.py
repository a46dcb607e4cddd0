"""Times token generation with a key-value cache, beside the peers of the device at hand.

    python benchmarks/generation.py [--device gpu] [--batch 1 8 64] [--precision f16]

The network has DistilGPT-2's sizes and random weights, and picks the likeliest token itself. A step
ends when that token is on the host. The ONNX engines get one file whose cache grows. PyTorch has a
cache of fixed size, which it updates in place, so that its compiled step replays as a CUDA graph.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import clathe
import models
import numpy as np
import platformdirs
import pyopencl.array
import torch
from clathe.runtime.devices import select
from torch import nn
from torch.nn import functional

LAYERS, HEADS, HEAD_SIZE, VOCABULARY, POSITIONS = 6, 12, 64, 50257, 1024
WIDTH = HEADS * HEAD_SIZE
PROMPT, TOKENS = 64, 32
CACHE = [f"{part}{layer}" for layer in range(LAYERS) for part in ("key", "value")]
INPUTS = ["ids", *(f"past_{name}" for name in CACHE)]

Generate = Callable[[np.ndarray], Iterator[np.ndarray]]
"""Gives token after token for a batch of prompts."""


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Any, positions: Any, past: Any, extend: Any) -> Any:
        parts = self.attend(x).chunk(3, -1)
        query, *new = (p.reshape(*x.shape[:2], HEADS, HEAD_SIZE).transpose(1, 2) for p in parts)
        keys, values = (extend(old, more) for old, more in zip(past, new))
        seen = torch.arange(keys.shape[2], device=x.device) <= positions[:, None]
        mixed = functional.scaled_dot_product_attention(query, keys, values, seen)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x), keys, values


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.scores = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False))
        models.randomise(self, "decoder")
        self.eval().requires_grad_(False)

    def forward(self, ids: Any, *past: Any) -> Any:
        positions = torch.arange(ids.shape[1]) + past[0].shape[2]
        return self.step(ids, positions, past, lambda old, new: torch.cat([old, new], 2))

    def step(self, ids: Any, positions: Any, past: Any, extend: Any) -> Any:
        x, cache = (self.tokens(ids) + self.places(positions)) * WIDTH**0.5, []
        for layer, block in enumerate(self.blocks):
            x, *kept = block(x, positions, past[2 * layer : 2 * layer + 2], extend)
            cache += kept
        return self.scores(x[:, -1:]).argmax(-1), *cache


def export(folder: Path) -> Path:
    if not (path := folder / "decoder.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        past = [torch.zeros(2, HEADS, 5, HEAD_SIZE) for _ in CACHE]
        axes = {name: {0: "batch", 2: "past"} for name in INPUTS}
        torch.onnx.export(
            Decoder(),
            (torch.ones(2, 3, dtype=torch.int64), *past),
            partial := path.with_suffix(".partial"),
            input_names=INPUTS,
            output_names=["next", *CACHE],
            dynamic_axes=axes | {"ids": {0: "batch", 1: "new"}},
            opset_version=17,
            dynamo=False,
        )
        partial.rename(path)
    return path


def growing(run: Callable[[dict[str, Any]], Any], fetch: Any = np.asarray) -> Generate:
    def generate(ids: Any) -> Iterator[np.ndarray]:
        cache = [np.zeros((len(ids), HEADS, 0, HEAD_SIZE), np.float32)] * len(CACHE)
        while True:
            ids, *cache = run(dict(zip(INPUTS, (ids, *cache))))
            yield fetch(ids)

    return generate


def with_clathe(path: Path, device: str, precision: str) -> Generate:
    model = clathe.compile(path, device=device, precision=None if precision == "f32" else precision)
    if device.startswith("cpu"):
        return growing(lambda inputs: model.run(inputs).values())
    generate = growing(lambda inputs: model.run(inputs).values(), pyopencl.array.Array.get)
    # With one input on the device, the results stay there.
    return lambda prompt: generate(pyopencl.array.to_device(model.queue, prompt))


def cpu_peers(path: Path) -> dict[str, Generate]:
    import onnxruntime
    import openvino

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return {
        "onnxruntime": growing(lambda inputs: session.run(None, inputs)),
        "openvino": growing(lambda inputs: list(request.infer(inputs).to_tuple())),
    }


def with_pytorch(batch: int, precision: str, compiled: bool) -> Generate:
    dtype = {"f32": torch.float32, "f16": torch.float16}[precision]
    network = Decoder().to("cuda", dtype)
    shape = (batch, HEADS, PROMPT + TOKENS + 1, HEAD_SIZE)
    cache = [torch.zeros(shape, device="cuda", dtype=dtype) for _ in CACHE]
    ids, at = (torch.zeros(size, dtype=torch.int64, device="cuda") for size in ((batch, 1), (1,)))

    def step(new: Any, positions: Any) -> None:
        picked = network.step(new, positions, cache, lambda c, x: c.index_copy_(2, positions, x))
        ids.copy_(picked[0])
        at.copy_(positions[-1:] + 1)

    function = torch.compile(step, dynamic=False) if compiled else step
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            function(ids, at)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function(ids, at)

    def generate(prompt: np.ndarray) -> Iterator[np.ndarray]:
        step(torch.from_numpy(prompt).cuda(), torch.arange(PROMPT, device="cuda"))
        while True:
            yield ids.cpu().numpy()
            graph.replay()

    return generate


def timed(generate: Generate, prompt: np.ndarray) -> tuple[float, np.ndarray]:
    """The median milliseconds of a step after the prompt's, and the tokens."""
    steps = generate(prompt)
    tokens, times = [next(steps).copy()], []
    for _ in range(TOKENS):
        began = time.perf_counter()
        tokens.append(next(steps).copy())
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3, np.hstack(tokens)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    options = parser.parse_args()
    device, path, wrong = select(options.device), export(options.folder), False
    for batch in options.batch:
        engines = {"clathe": with_clathe(path, device.id, options.precision)}
        if device.target.is_gpu:
            ways = {"torch-eager": False, "torch-compile": True}
            engines |= {name: with_pytorch(batch, options.precision, ways[name]) for name in ways}
        else:
            engines |= cpu_peers(path)
        prompt = np.random.default_rng(batch).integers(VOCABULARY, size=(batch, PROMPT))
        rounds = [{name: timed(each, prompt) for name, each in engines.items()} for _ in range(4)]
        times = {name: statistics.median(r[name][0] for r in rounds[1:]) for name in engines}
        ours, peers = (tokens for _, tokens in list(rounds[-1].values())[:2])
        # One near tie changes the rest of a sequence, and f16 meets more of them.
        same = (ours == peers).mean()
        wrong |= same < (0.95 if options.precision == "f32" else 0.5)
        speed = min(list(times.values())[1:]) / times["clathe"]
        figures = ", ".join(f"{name} {ms:.3f}" for name, ms in times.items())
        print(f"batch {batch}: {figures} ms; speed {speed:.2f}; same tokens {same:.0%}", flush=True)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
