"""MiniLM with no ``shapes``, on batches of 1 to 16 sentences of 4 to 256 tokens.

    python benchmarks/varying_shapes.py --device gpu --precision f16

A first pass counts the compilations and the weights on the device. Then a sample of the batches is
checked against ONNX Runtime, and timed against models that are compiled for each exact shape.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

import clathe
import numpy as np
import onnxruntime
from clathe.runtime.devices import residents
from huggingface_hub import hf_hub_download

Batch = dict[str, np.ndarray]


def workload(count: int, seed: int) -> list[Batch]:
    rng, batches = np.random.default_rng(seed), []
    for sentences, tokens in zip(rng.integers(1, 17, count), rng.integers(4, 257, count)):
        lengths = rng.integers(2, tokens, (sentences, 1), endpoint=True)
        batches.append(
            {
                "input_ids": rng.integers(1000, 30000, (sentences, tokens)),
                "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
                "token_type_ids": np.zeros((sentences, tokens), np.int64),
            }
        )
    return batches


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def weight_megabytes() -> float:
    return sum(resident.buffer.size for resident in residents.values()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="an ONNX file; by default the pretrained MiniLM is fetched")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--sample", type=int, default=12, help="batches to check and compare")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each; 0 takes none")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    path = options.model or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    batches = workload(options.batches, options.seed)
    # From the end, since the first shapes have exact variants, which would flatter the estimate.
    sample = batches[::-1][: options.sample]

    model = clathe.compile(path, device=options.device, precision=options.precision)
    for batch in batches:
        before = model.compilations
        model.run(batch)
        if model.compilations > before:
            ids = model.executable.plan.inputs[0].shape
            sizes = [n if isinstance(n, int) else f"{n.lo}..{n.hi}" for n in ids]
            print(f"compiled for {sizes}; weights on the device: {weight_megabytes():.1f} MB")
    print(f"{model.compilations} compilations for {len(batches)} batches")

    session, errors = onnxruntime.InferenceSession(path), [0.0]
    for batch in sample:
        actual, expected = next(iter(model.run(batch).values())), session.run(None, batch)[0]
        errors.append(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))
    print(f"greatest relative error against ONNX Runtime: {max(errors):.1e}")
    del session
    if not options.rounds or not sample:
        return

    print(f"second pass: {sum(seconds(lambda: model.run(batch)) for batch in batches):.3f} s")
    totals = np.zeros(2)
    for batch in sample:
        shapes = {name: array.shape for name, array in batch.items()}
        exact = clathe.compile(path, queue=model.queue, precision=options.precision, shapes=shapes)
        exact.run(batch)
        rounds = [
            [seconds(lambda: each.run(batch)) for each in (model, exact)]
            for _ in range(options.rounds)
        ]
        totals += (pair := [statistics.median(times) for times in zip(*rounds)])
        print(
            f"{shapes['input_ids']!s:>10}: {pair[0] * 1e3:8.2f} ms, exact {pair[1] * 1e3:8.2f} ms"
        )
    print(f"the sample takes {totals[0] / totals[1]:.2f} times as long as with exact shapes")


if __name__ == "__main__":
    main()
