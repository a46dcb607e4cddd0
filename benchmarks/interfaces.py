"""Times the same models through each interface, beside ONNX Runtime's like one.

    python benchmarks/interfaces.py [MODEL ...] [--batch 1 8]

Caches are warm. A command is timed from its start to its end, and its peer is a script that loads
the model, runs it once and writes the result.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import clathe
import models
import numpy as np
import onnx
import onnxruntime
import platformdirs
from clathe.tools import onnx_backend

PEER_COMMAND = """
import sys, numpy, onnxruntime
inputs = {name: numpy.load(file) for name, file in (x.split("=") for x in sys.argv[3:])}
numpy.savez(sys.argv[2], *onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs))
"""


def seconds(call: Callable[[], object], repeats: int) -> float:
    # The thread pool of the engine before spins for a while.
    time.sleep(0.2)
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def command(*words: object) -> float:
    run = partial(subprocess.run, list(map(str, words)), check=True, capture_output=True)
    return seconds(run, 3)


def compare(path: Path, inputs: dict[str, np.ndarray], folder: Path) -> dict[str, float]:
    model, prepared = clathe.compile(path, device="cpu"), onnx_backend.prepare(onnx.load(path))
    session, pairs = onnxruntime.InferenceSession(path), []
    for name, array in inputs.items():
        np.save(folder / name, array)
        pairs.append(f"{name}={folder / name}.npy")
    result, given = folder / "result.npz", [word for pair in pairs for word in ("-i", pair)]
    sizes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    return {
        "Model.run": seconds(lambda: model.run(inputs), 15),
        "backend": seconds(lambda: prepared.run(list(inputs.values())), 15),
        "peer's run": seconds(lambda: session.run(None, inputs), 15),
        "clathe run": command("clathe", "run", path, "--device=cpu", *given, "-o", result),
        "peer's script": command(sys.executable, "-c", PEER_COMMAND, path, result, *pairs),
        "clathe-opt": command("clathe-opt", path, *sizes, "-t", "opencl"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["softmax-rows", "minilm", "resnet50"])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    options = parser.parse_args()
    for name in options.models:
        for batch in options.batch:
            with tempfile.TemporaryDirectory() as scratch:
                file = models.export(name, False, options.folder)
                times = compare(file, models.inputs(name, batch), Path(scratch))
            figures = ", ".join(f"{way} {took * 1e3:.1f}" for way, took in times.items())
            print(f"{name}, batch {batch}, ms: {figures}", flush=True)
