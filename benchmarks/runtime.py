"""What an application pays around the kernels: the start of a process, and one call.

python benchmarks/runtime.py [--model FILE.onnx] [--folder FOLDER] [--device DEVICE]
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import clathe
import models
import numpy as np
import platformdirs
import pyopencl as cl

PROCESSES, CALLS = 5, 20_000
FIRST_RESULT = """
import sys, clathe, numpy
model = clathe.{opening}
model(numpy.ones((1, 3, 224, 224), numpy.float32))
print("xdsl" in sys.modules or "onnx" in sys.modules, flush=True)
"""


def first_result(opening: str, cache: Path) -> tuple[float, bool]:
    """Seconds from starting Python to the result, and whether the compiler was imported."""
    command = [sys.executable, "-c", FIRST_RESULT.format(opening=opening)]
    # An installed package has its bytecode.
    variables = os.environ | {"CLATHE_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        compiled = {"True": True, "False": False}[process.stdout.readline().strip()]
        return time.perf_counter() - start, compiled


def starts(path: Path, device: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, saved = Path(name), Path(name, "model.clathe")
        with clathe.compile(path, device=device, shapes={"batch": 1}) as model:
            model.save(saved)
        compiling = f"compile({str(path)!r}, device={device!r}"
        for label, opening, repeats in (
            ("cold, writing no model", f"{compiling}, disable='cache')", 1),
            ("cold", f"{compiling})", 1),
            ("from the cache", f"{compiling})", PROCESSES),
            ("from a .clathe file", f"load({str(saved)!r})", PROCESSES),
        ):
            found = [first_result(opening, folder / str(hash(opening))) for _ in range(repeats)]
            seconds = statistics.median(seconds for seconds, _ in found)
            print(f"first result, {label}: {seconds:.2f} s; compiler imported: {found[-1][1]}")


def microseconds(call: Callable[[], object]) -> float:
    times = np.empty(CALLS)
    for number in range(CALLS):
        start = time.perf_counter()
        call()
        times[number] = time.perf_counter() - start
    return float(np.median(times)) * 1e6


def calls(device: str) -> None:
    builder, x = clathe.Builder(), np.ones(16, np.float32)
    module = builder.finish({"y": builder.relu(builder.input("x", x.shape))})
    with clathe.compile(module, device=device) as model:
        print(f"Model.run, one op: {microseconds(lambda: model.run({'x': x})):.1f} µs")
        queue, buffer = model.queue, model.executable.allocate(x.nbytes)

        def commands() -> None:
            upload = cl.enqueue_copy(queue, buffer, x, is_blocking=False)
            model.executable.enqueue()
            cl.enqueue_copy(queue, np.empty_like(x), buffer)
            del upload

        print(f"its write, launch and read alone: {microseconds(commands):.1f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="ResNet-50; by default it is exported")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    calls(options.device)
    starts(options.model or models.export("resnet50", False, options.folder), options.device)
