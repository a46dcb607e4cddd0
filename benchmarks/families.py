"""Times one large operator of each family beside the peers of the device at hand.

    python benchmarks/families.py [FAMILY ...] [--device gpu] [--batch 8]

All is f32, in one process. On a GPU the peer is PyTorch, eager or compiled, as a CUDA graph.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import engines
import models
import numpy as np
import operators
import platformdirs
import torch
from clathe.runtime.devices import select


def milliseconds(engine: engines.Engine, seconds: float) -> float:
    # The thread pool of the engine before spins for a while.
    time.sleep(seconds / 3)
    engine.step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        began = time.perf_counter()
        engine.step()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def reference(case: engines.Case, device: str) -> np.ndarray:
    """In f64, since the peers' own long sums are less accurate than the bound."""
    network = models.network(case.model, True).to(device, torch.float64)
    return network(torch.from_numpy(case.inputs["x"]).to(device, torch.float64)).cpu().numpy()


def compare(case: engines.Case, seconds: float) -> tuple[str, bool]:
    """A line of the table, and whether the results agree."""
    on_gpu = case.device.startswith("gpu")
    loaders = [engines.onnxruntime, engines.openvino]
    # A lone operator gets its input as clathe does.
    loaders = [partial(engines.pytorch, channels_last=False)] if on_gpu else loaders
    own = engines.clathe(case)["clathe"]
    peers = {name: engine for load in loaders for name, engine in load(case).items()}
    ours, expected = own.fetch(own.step()), reference(case, "cuda" if on_gpu else "cpu")
    error = np.linalg.norm(ours - expected) / np.linalg.norm(expected)
    times = {name: milliseconds(engine, seconds) for name, engine in peers.items()}
    best, own_ms = min(times, key=times.__getitem__), milliseconds(own, seconds)
    figures = f"{own_ms:9.3f} {times[best]:9.3f} {times[best] / own_ms:6.2f} {error:8.1e}"
    return f"{case.model:18} {figures}  {best}", bool(error < 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(operators.SHAPES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    options = parser.parse_args()
    device, wrong = select(options.device), 0
    print(f"{'family':18} {'clathe ms':>9} {'peer ms':>9} {'speed':>6} {'error':>8}  peer")
    for name in options.families:
        path = models.export(name, True, options.folder)
        case = engines.Case(name, options.batch, "f32", True, path, device.id, device.target.units)
        line, agree = compare(case, options.seconds)
        print(line + " WRONG" * (not agree), flush=True)
        wrong += not agree
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
