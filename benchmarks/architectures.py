"""Runs real architectures in clathe and in ONNX Runtime, and compares the results.

    python benchmarks/architectures.py
    python benchmarks/architectures.py whisper-encoder distilgpt2 --device gpu

Each runs with no ``shapes``, on two inputs. It matches if every output is within the tolerance, and
the first output differs between the inputs by a hundred times that, so that the check can fail.
Exports are kept in ``--folder``. Making them needs the ``bench`` extra.
"""

from __future__ import annotations

import argparse
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import classics
import clathe
import exports
import models
import numpy as np
import onnx
import onnxruntime
import platformdirs
from clathe.tools.comparison import TOLERANCES, compare
from huggingface_hub import hf_hub_download

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import generate_text

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Architecture:
    write: Callable[[Path], Any]
    """Saves the model as an ONNX file."""
    inputs: Callable[[int], Arrays]
    """From a seed."""
    use: Callable[[Run, Arrays], Arrays] = lambda run, inputs: run(inputs)


def classic(name: str) -> Architecture:
    return Architecture(
        lambda path: onnx.save(classics.with_weights(name), path),
        lambda seed: {"x": classics.picture(seed)},
    )


def exported(
    network: Callable[[], Any], inputs: Callable[[int], Arrays], dynamo: bool
) -> Architecture:
    return Architecture(lambda path: exports.export(network(), inputs(0), path, dynamo), inputs)


def photograph(seed: int) -> Arrays:
    return models.inputs("resnet18", 1, seed)


def images(name: str, dynamo: bool, random: bool = True) -> Architecture:
    return exported(partial(models.network, name, random), photograph, dynamo)


def tokens(seed: int) -> Arrays:
    given = models.inputs("gpt2", 2, seed)
    return {name: array[:, -80:] for name, array in given.items()}


def sound(*shape: int) -> Callable[[int], Arrays]:
    """Chirps along the last axis."""

    def inputs(seed: int) -> Arrays:
        rates = np.random.default_rng(seed).uniform(20, 300, (*shape[:-1], 1))
        return {"x": np.sin(rates * np.linspace(1, 3, shape[-1]) ** 2).astype(np.float32)}

    return inputs


def minilm(path: Path) -> None:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def generated(run: Run, inputs: Arrays) -> Arrays:
    scores = []

    def recorded(given: Arrays) -> Arrays:
        results = run(given)
        scores.append(results["scores"])
        return results

    chosen = list(generate_text.generate(recorded, inputs["prompt"].tolist(), 32))
    return {"scores": np.stack(scores), "tokens": np.array(chosen)}


def detections(run: Run, inputs: Arrays) -> Arrays:
    """By label and place, since rounding decides the order of scores that are nearly equal."""
    results = run(inputs)
    boxes, _, labels = results.values()
    order = np.lexsort((boxes.sum(1), labels))
    return {name: values[order] for name, values in results.items()}


def prompt(seed: int) -> Arrays:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(generate_text.REPOSITORY, "tokenizer.json"))
    text = (generate_text.PROMPT, "Scientists have found that a small fish")[seed]
    return {"prompt": np.array(tokenizer.encode(text).ids)}


ARCHITECTURES = {
    **{f"onnx-{name}": classic(name) for name in classics.NAMES},
    "resnet18": images("resnet18", dynamo=False, random=False),
    "efficientnet": images("efficientnet_b0", dynamo=True),
    "convnext": images("convnext_atto", dynamo=True),
    "vit": images("vit_tiny_patch16_224", dynamo=True),
    "swin": images("swin_tiny_patch4_window7_224", dynamo=False),
    "unet": images("unet", dynamo=False),
    "deeplab": exported(exports.deeplab, photograph, dynamo=True),
    "ssdlite": replace(exported(exports.ssdlite, photograph, dynamo=False), use=detections),
    "minilm": Architecture(minilm, partial(models.inputs, "minilm", 2)),
    "t5-encoder": exported(exports.t5_encoder, tokens, dynamo=False),
    "llama": exported(exports.llama, tokens, dynamo=True),
    "lstm": exported(exports.lstm, sound(2, 50, 32), dynamo=False),
    "whisper-encoder": exported(exports.whisper_encoder, sound(1, 80, 3000), dynamo=True),
    "distilgpt2": Architecture(generate_text.export, prompt, generated),
}


def check(architecture: Architecture, path: Path, device: str) -> tuple[float, float, int]:
    """The greatest error, how far apart the two inputs' results are, and the compilations."""
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    errors, firsts = [], []
    with clathe.compile(path, device=device) as model:
        for inputs in map(architecture.inputs, (0, 1)):
            expected = architecture.use(lambda x: dict(zip(names, session.run(None, x))), inputs)
            actual = architecture.use(model.run, inputs)
            errors += [compare(actual[name], expected[name]).error for name in expected]
            firsts.append(next(iter(expected.values())))
        return max(errors), compare(*firsts).error, model.compilations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--folder", type=Path, default=platformdirs.user_cache_path("clathe-models")
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(ARCHITECTURES):
        parser.error(f"there is no architecture {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    names, matches = options.names or list(ARCHITECTURES), 0
    for name in names:
        if not (path := options.folder / f"{name}.onnx").exists():
            ARCHITECTURES[name].write(unfinished := path.with_stem("unfinished"))
            unfinished.replace(path)
        try:
            error, apart, compilations = check(ARCHITECTURES[name], path, options.device)
        except clathe.Error as failure:
            print(f"{name:20} FAILS    {failure}", flush=True)
            continue
        matched = error <= TOLERANCES["f32"] <= apart / 100
        matches += matched
        print(
            f"{name:20} {'matches' if matched else 'DIFFERS'}  error {error:.1e}, "
            f"inputs {apart:.1e} apart, {compilations} compiled",
            flush=True,
        )
    print(f"{matches} of {len(names)} match ONNX Runtime")
    sys.exit(matches < len(names))


if __name__ == "__main__":
    main()
