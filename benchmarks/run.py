"""Times clathe beside the peers of the device at hand.

    python benchmarks/run.py [MODEL ...] [--device cpu] [--batch 1 32] [--precision f16]

Each engine runs in a process of its own, with an empty cache. Engines take turns in rounds, so
that drift hits all alike, and the result of every round is checked against ONNX Runtime in f32.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import engines
import models
import numpy as np
import platformdirs
from engines import Case
from rich.console import Console
from rich.table import Table

SPAWN = multiprocessing.get_context("spawn")
ROUNDS, ROUND_SECONDS, SETTLE_SECONDS = 5, 0.25, 0.05


def serve(name: str, case: Case, pipe: Connection) -> None:
    with tempfile.TemporaryDirectory() as cache:
        for variable in ("CLATHE_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[variable] = cache
        case.inputs  # noqa: B018 - loads the photographs' library outside the timing
        began = time.perf_counter()
        engine = engines.ENGINES[name](case)
        engine.step()
        pipe.send(time.perf_counter() - began)
        while pipe.recv():
            times, result = [], engine.step()
            while len(times) < 3 or sum(times) < ROUND_SECONDS:
                began = time.perf_counter()
                result = engine.step()
                times.append(time.perf_counter() - began)
            pipe.send((times, engine.fetch(result)))


def reference(case: Case) -> np.ndarray:
    return engines.onnxruntime(case).step()


@dataclass
class Contestant:
    name: str
    case: Case
    first_result: float = math.nan
    times: list[float] = field(default_factory=list)
    error: float = 0.0

    def start(self) -> None:
        self.pipe, other = SPAWN.Pipe()
        self.process = SPAWN.Process(target=serve, args=(self.name, self.case, other))
        self.process.start()
        other.close()
        try:
            self.first_result = self.pipe.recv()
        except EOFError:
            self.error = math.nan

    def play(self, expected: np.ndarray) -> None:
        if math.isnan(self.first_result):
            return
        # Thread pools spin for a while after their last job.
        time.sleep(SETTLE_SECONDS)
        self.pipe.send(True)
        times, result = self.pipe.recv()
        self.times += times
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        self.error = float(np.maximum(self.error, error))

    def stop(self) -> None:
        if not math.isnan(self.first_result):
            self.pipe.send(False)
        self.process.join()

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.times) * 1e3 if self.times else math.nan


def is_accurate(ours: Contestant, field: list[Contestant]) -> bool:
    case = ours.case
    bound = 1e-4 if case.precision == "f32" else 2e-2 if case.model == "mobilenetv2" else 5e-3
    bound *= 8 if case.precision == "bf16" else 1
    peers = [other.error for other in field if other.name.startswith("torch") and other.times]
    if case.random and case.precision != "f32" and peers:
        bound = 2 * min(peers)
    return ours.error <= bound


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="from the suite, or any timm architecture")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--precision", nargs="+", default=["f32"], choices=["f32", "f16", "bf16"])
    parser.add_argument("--engines", nargs="+", choices=engines.ENGINES)
    parser.add_argument("--random", action="store_true", help="draw weights instead of fetching")
    parser.add_argument("--jobs", type=int, default=1, help="engines to compile at one time")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    parser.add_argument("--json", type=Path, help="also write the figures here")
    return parser.parse_args()


def main() -> int:
    from clathe.runtime.devices import select

    options = parse_arguments()
    device = select(options.device)
    gpu = device.target.is_gpu
    names = options.models or [*(() if gpu else ("resnet18",)), *models.SUITE]
    chosen = options.engines or (engines.GPU_ENGINES if gpu else engines.CPU_ENGINES)
    with ProcessPoolExecutor(options.jobs, SPAWN) as pool:
        constant = map(itertools.repeat, (options.random, options.folder))
        paths = dict(zip(names, pool.map(models.export, names, *constant)))
        cases = [
            Case(
                name, batch, precision, options.random, paths[name], device.id, os.cpu_count() or 1
            )
            for precision, batch, name in itertools.product(options.precision, options.batch, names)
        ]
        expected = list(pool.map(reference, cases))
    table = Table(
        "model",
        "batch",
        "type",
        "engine",
        "ms",
        "vs best peer",
        "error",
        "first s",
        title=repr(device),
    )
    rows, accurate = [], True
    for start in range(0, len(cases), options.jobs):
        fields = [
            [Contestant(name, case) for name in chosen]
            for case in cases[start : start + options.jobs]
        ]
        with ThreadPoolExecutor(options.jobs) as threads:
            # An engine at a time, so that no peer's compiler slows down our first result.
            for column in zip(*fields):
                list(threads.map(Contestant.start, column))
        for players, wanted in zip(fields, expected[start:]):
            for _, player in itertools.product(range(ROUNDS), players):
                player.play(wanted)
            peers = [p.milliseconds for p in players if not p.name.startswith("clathe") and p.times]
            for player in players:
                player.stop()
                right = not player.name.startswith("clathe") or is_accurate(player, players)
                accurate &= right
                case, speed = player.case, min(peers, default=math.nan) / player.milliseconds
                row = (
                    case.model,
                    case.batch,
                    case.precision,
                    player.name,
                    player.milliseconds,
                    speed,
                    player.error,
                    player.first_result,
                )
                rows.append(row)
                error = f"{player.error:.1e}{'' if right else ' WRONG'}"
                table.add_row(
                    *map(str, row[:4]), f"{row[4]:.3f}", f"{speed:.2f}", error, f"{row[7]:.1f}"
                )
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    Console(width=110).print(table)
    return 0 if accurate else 1


if __name__ == "__main__":
    sys.exit(main())
