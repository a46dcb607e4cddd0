"""What the compiler decides for the suite, and how its time grows with the graph. Needs no device.

python benchmarks/decisions.py [MODEL ...] [--folder FOLDER] [--nodes 500 5000]
"""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Sequence
from pathlib import Path

import clathe
import models
import numpy as np
import platformdirs
from clathe.lowering.export_plan import export_plan
from rich import box
from rich.console import Console
from rich.table import Table
from xdsl.dialects.builtin import ModuleOp

SETTINGS = (("cpu", "f32"), ("sm_90", "f32"), ("sm_90", "f16"))
BATCHES = (1, 4)


def decisions(names: Sequence[str], folder: Path) -> Table:
    figures = ("batch", "nodes", "copies", "arena MB", "arena/peak")
    table = Table("model", "target", *figures, box=box.MARKDOWN)
    for name in names:
        path = models.export(name, False, folder)
        for batch in BATCHES:
            shapes = {key: array.shape for key, array in models.inputs(name, batch).items()}
            imported = clathe.lower(path, to="import", shapes=shapes)
            for target, precision in SETTINGS:
                module = clathe.lower(imported, to="kernel", target=target, precision=precision)
                summary = (plan := export_plan(module, 0)).summary
                arena, peak = summary["arena_bytes"], summary["peak_live_bytes"]
                counts = map(str, (batch, len(plan.nodes), summary["copies"]))
                sizes = f"{arena / 1e6:.2f}", f"{arena / peak:.3f}"
                table.add_row(name, f"{target} {precision}", *counts, *sizes)
    return table


def network(nodes: int) -> ModuleOp:
    """Blocks of ten nodes, with branches, a concat and a residual, each with its own weights."""
    rng, builder = np.random.default_rng(0), clathe.Builder()
    x = builder.input("x", (1, 32, 14, 14))

    def weights(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    for block in range(nodes // 10):
        with builder.named(f"block{block}"):
            wide = builder.relu(builder.conv(x, weights(16, 32, 3, 3), weights(16), pads=1))
            pooled = builder.conv(builder.pool(x, "max", 3, pads=1), weights(16, 32, 1, 1))
            joined = builder.concat([wide, pooled], 1)
            x = builder.relu(builder.softmax(builder.conv(joined, weights(32, 32, 1, 1)), [1]) + x)
    return builder.finish({"y": x})


def growth(sizes: Sequence[int]) -> Table:
    table = Table("target", "nodes", "seconds", "ms a node", box=box.MARKDOWN)
    for target in ("cpu", "sm_90"):
        clathe.lower(network(10), to="kernel", target=target)  # Imports the passes.
        for nodes in sizes:
            gc.collect()
            start = time.process_time()
            export_plan(clathe.lower(network(nodes), to="kernel", target=target), 0)
            seconds = time.process_time() - start
            table.add_row(target, str(nodes), f"{seconds:.2f}", f"{seconds / nodes * 1e3:.2f}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=("resnet18", *models.SUITE))
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    parser.add_argument("--nodes", type=int, nargs="*", default=(500, 5000))
    options = parser.parse_args()
    console = Console(width=100)
    console.print(decisions(options.models, options.folder))
    console.print("Processor time from the builder to OpenCL C:", growth(options.nodes))


if __name__ == "__main__":
    main()
