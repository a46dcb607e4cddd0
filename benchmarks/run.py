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
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

import engines
import models
import numpy as np
import platformdirs
from engines import Case

SPAWN = multiprocessing.get_context("spawn")
LINE = "{:<30} {:>5} {:>4}  {:<16} {:>9} {:>8} {:>9} {:>8}"


def serve(name: str, case: Case, pipe: Connection) -> None:
    with tempfile.TemporaryDirectory() as cache:
        for variable in ("CLATHE_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[variable] = cache
        # Loads the photographs' library outside the timing.
        _ = case.inputs
        began = time.perf_counter()
        ways = engines.ENGINES[name](case)
        for engine in ways.values():
            engine.step()
        pipe.send((list(ways), time.perf_counter() - began))
        while request := pipe.recv():
            engine, seconds = ways[request[0]], request[1]
            times, result = [], engine.step()
            while len(times) < 3 or sum(times) < seconds:
                began = time.perf_counter()
                result = engine.step()
                times.append(time.perf_counter() - began)
            pipe.send((times, engine.fetch(result)))


def reference(case: Case) -> np.ndarray:
    return engines.onnxruntime(replace(case, threads=2))["onnxruntime"].step()


class Worker:
    def __init__(self, name: str, case: Case) -> None:
        self.pipe, other = SPAWN.Pipe()
        self.process = SPAWN.Process(target=serve, args=(name, case, other))
        self.process.start()
        other.close()
        self.ways: list[str] | None = None

    def wait(self) -> None:
        """An engine that fails has printed why, and takes no part."""
        if self.ways is None:
            try:
                self.ways, self.first_result = self.pipe.recv()
            except EOFError:
                self.ways = []


@dataclass
class Row:
    model: str
    batch: int
    precision: str
    engine: str
    first_result_s: float
    ms: float = math.nan
    speed: float = math.nan
    """In multiples of the best peer's."""
    error: float = 0
    accurate: bool = True

    def __str__(self) -> str:
        figures = f"{self.ms:.3f}", f"{self.speed:.2f}", f"{self.error:.1e}"
        head = self.model, self.batch, self.precision, self.engine
        return LINE.format(*head, *figures, f"{self.first_result_s:.1f}") + " WRONG" * (
            not self.accurate
        )


def error_bound(case: Case, peers: list[Row]) -> float:
    if case.precision == "f32":
        return 1e-4
    if case.random and peers:
        return 2 * min(peer.error for peer in peers)
    return (2e-2 if case.model == "mobilenetv2" else 5e-3) * (8 if case.precision == "bf16" else 1)


def contest(
    case: Case, workers: list[Worker], expected: np.ndarray, options: argparse.Namespace
) -> list[Row]:
    entries = [
        (worker, Row(case.model, case.batch, case.precision, way, worker.first_result), [])
        for worker in workers
        for way in worker.ways or ()
    ]
    for _, (worker, row, times) in itertools.product(range(options.rounds), entries):
        # Thread pools spin for a while after their last job.
        time.sleep(options.seconds / 5)
        worker.pipe.send((row.engine, options.seconds))
        measured, result = worker.pipe.recv()
        times += measured
        row.ms = statistics.median(times) * 1e3
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        row.error = float(np.maximum(row.error, error))
    rows = [row for _, row, _ in entries]
    peers = [row for row in rows if not row.engine.startswith("clathe")]
    for row in rows:
        row.speed = min((peer.ms for peer in peers), default=math.nan) / row.ms
        row.accurate = row in peers or row.error <= error_bound(case, peers)
    return rows


def measure(
    cases: list[Case], expected: list[np.ndarray], options: argparse.Namespace
) -> Iterator[Row]:
    for start in range(0, len(cases), options.jobs):
        fields: list[list[Worker]] = []
        for case in cases[start : start + options.jobs]:
            fields.append([])
            gpu = case.device.startswith("gpu")
            for name in options.engines or engines.default_engines(gpu, case.precision):
                fields[-1].append(Worker(name, case))
                if options.jobs == 1:
                    fields[-1][-1].wait()
        workers = list(itertools.chain(*fields))
        for worker in workers:
            worker.wait()
        for case, field, wanted in zip(cases[start:], fields, expected[start:]):
            yield from contest(case, field, wanted, options)
        for worker in workers:
            if worker.ways:
                worker.pipe.send(None)
        for worker in workers:
            worker.process.join()
        if not all(worker.ways for worker in workers):
            options.failed = True


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="from models.py, or any timm architecture")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--precision", nargs="+", default=["f32"], choices=["f32", "f16", "bf16"])
    parser.add_argument("--engines", nargs="+", choices=engines.ENGINES)
    parser.add_argument("--random", action="store_true", help="draw weights instead of fetching")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.25, help="for an engine in a round")
    parser.add_argument(
        "--jobs", type=int, default=1, help="cases to compile at once, which slows first results"
    )
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.set_defaults(failed=False)
    return parser.parse_args()


def main() -> int:
    from clathe.runtime.devices import select

    options = parse_arguments()
    device, cores = select(options.device), os.cpu_count() or 1
    names = options.models or [*(() if device.target.is_gpu else ("resnet18",)), *models.SUITE]
    with ProcessPoolExecutor(min(options.jobs, cores), SPAWN) as pool:
        constant = map(itertools.repeat, (options.random, options.folder))
        paths = dict(zip(names, pool.map(models.export, names, *constant)))
        cases = [
            Case(name, batch, precision, options.random, paths[name], device.id, cores)
            for precision, batch, name in itertools.product(options.precision, options.batch, names)
        ]
        distinct = len(cases) // len(options.precision)
        expected = list(pool.map(reference, cases[:distinct])) * len(options.precision)
    print(device)
    print(
        LINE.format("model", "batch", "type", "engine", "ms", "vs peer", "error", "first s"),
        flush=True,
    )
    rows: list[Row] = []
    for row in measure(cases, expected, options):
        print(row, flush=True)
        rows.append(row)
        if options.json:
            options.json.write_text(json.dumps([asdict(each) for each in rows], indent=1))
    return int(options.failed or not all(row.accurate for row in rows))


if __name__ == "__main__":
    sys.exit(main())
