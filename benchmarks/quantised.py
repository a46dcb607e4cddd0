"""Quantised models: clathe's error and speed beside the peers' int8, and beside its own floats.

    python benchmarks/quantised.py [MODEL ...] [--device cpu] [--batch 1 32] [--accuracy-only]

Errors are measured against the f32 model. Ours may be at most 1.25 times that of the peer whose
quantiser made the file, with fixed shapes and with ranges. On a GPU the floats are f16.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import engines
import models
import numpy as np
import platformdirs
import run
from engines import Case

# OpenVINO and NNCF report their use through this package, and do without it if the import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

MOST_ERROR = 1.25
SAMPLES = 8


def calibration() -> list[dict[str, np.ndarray]]:
    return [models.inputs("resnet50", 1, seed) for seed in range(1, 13)]


def by_onnxruntime(source: Path, target: Path, form: str, activations: str) -> None:
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        batches = iter(calibration())

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    kinds = {"quant_format": q.QuantFormat[form], "activation_type": q.QuantType[activations]}
    q.quantize_static(source, target, Reader(), per_channel=True, **kinds)


def by_nncf(source: Path, target: Path) -> None:
    import nncf
    import openvino as ov

    images = calibration()
    network = nncf.quantize(ov.Core().read_model(source), nncf.Dataset(images), subset_size=12)
    ov.save_model(network, target)


@dataclass(frozen=True)
class Quantised:
    network: str
    peer: str
    suffix: str = ".onnx"
    make: Callable[[Path, Path], None] | None = None
    """From the f32 file. Left out, the model is a published one."""


MODELS = {
    "resnet50-qdq": Quantised(
        "resnet50", "onnxruntime", make=lambda *paths: by_onnxruntime(*paths, "QDQ", "QUInt8")
    ),
    "resnet50-qdq-signed": Quantised(
        "resnet50", "onnxruntime", make=lambda *paths: by_onnxruntime(*paths, "QDQ", "QInt8")
    ),
    "resnet50-qoperator": Quantised(
        "resnet50", "onnxruntime", make=lambda *paths: by_onnxruntime(*paths, "QOperator", "QUInt8")
    ),
    "resnet50-nncf": Quantised("resnet50", "openvino", ".xml", by_nncf),
    "minilm": Quantised("minilm", "onnxruntime"),
}


def quantised_file(name: str, source: Path, folder: Path) -> Path:
    """An earlier result in ``folder`` is reused."""
    model = MODELS[name]
    if model.make is None:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    path = folder / f"{name}{model.suffix}"
    if not path.exists():
        model.make(source, path)
    return path


def error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def check_accuracy(name: str, floats: Case, integers: Case) -> bool:
    import clathe

    expected, inputs, peer = run.reference(floats), integers.inputs, MODELS[name].peer
    theirs = error(engines.ENGINES[peer](integers)[peer].step(), expected)
    fixed = {key: array.shape for key, array in inputs.items()}
    # The batch may vary, and so may the length of a sequence.
    ranges = {
        key: tuple(
            range(1, 2 * n + 1) if i == 0 or len(shape) == 2 else n for i, n in enumerate(shape)
        )
        for key, shape in fixed.items()
    }
    passed = True
    for label, shapes in (("fixed", fixed), ("ranges", ranges)):
        with clathe.compile(integers.path, device=integers.device, shapes=shapes) as model:
            ours = error(next(iter(model.run(inputs).values())), expected)
            nodes = model.report()["nodes"]
        kinds = Counter(n["precision"] for n in nodes if n["kind"] in ("conv", "matmul"))
        good = ours <= MOST_ERROR * theirs and set(kinds) == {"int8"}
        print(
            f"{name:<20} {label:<6} error {ours:.4f}, {peer} {theirs:.4f}, "
            f"ratio {ours / theirs:.2f}; contractions {dict(kinds)}{'' if good else ' WRONG'}",
            flush=True,
        )
        passed &= good
    return passed


def timed(floats: Case, integers: Case, options: argparse.Namespace) -> Iterator[str]:
    gpu = floats.device.startswith("gpu")
    precision = "f16" if gpu else "f32"
    entries = [
        ("clathe", replace(floats, precision=precision), precision),
        ("clathe", integers, "int8"),
    ]
    peers = [] if gpu else ["openvino", *["onnxruntime"] * (integers.path.suffix == ".onnx")]
    entries += [(peer, integers, "int8") for peer in peers]
    workers: list[run.Worker] = []
    labels: list[str] = []
    for engine, case, label in entries:
        workers.append(worker := run.Worker(engine, case))
        worker.wait()
        labels += [label] * len(worker.ways or ())
    rows = run.contest(integers, workers, run.reference(floats), options)
    for worker in workers:
        if worker.ways:
            worker.pipe.send(None)
        worker.process.join()
    for row, label in zip(rows, labels):
        yield (
            f"  batch {row.batch:>3} {row.engine:<12} {label:<5}{row.ms:>9.3f} ms"
            f"{rows[0].ms / row.ms:>6.2f} times our {precision}, error {row.error:.4f}"
        )


def main() -> int:
    from clathe.runtime.devices import select

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--accuracy-only", action="store_true")
    parser.add_argument("--timing-only", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.25, help="for an engine in a round")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    print(device := select(options.device))
    passed = True
    for name in options.models or MODELS:
        network = MODELS[name].network
        source = models.export(network, False, options.folder)
        floats = Case(network, SAMPLES, "f32", False, source, device.id, os.cpu_count() or 1)
        integers = replace(floats, path=quantised_file(name, source, options.folder))
        if options.timing_only:
            print(name)
        else:
            passed &= check_accuracy(name, floats, integers)
        for batch in () if options.accuracy_only else options.batch:
            for line in timed(
                replace(floats, batch=batch), replace(integers, batch=batch), options
            ):
                print(line, flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
