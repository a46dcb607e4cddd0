"""Small models and checks that the tests of the Python API share."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import clathe
import numpy as np
import onnx
from onnx import numpy_helper

CHECKOUT = Path(__file__).resolve().parent.parent


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def parsed(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    """A model from ONNX's text form. Each node is named after its first output."""
    header = '<ir_version: 9, opset_import: ["": 17, "vendor": 1]>'
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def convnet(batch: int | str = 2, height: int | str = 6, width: int | str = 5) -> onnx.ModelProto:
    """Its outputs are not in alphabetical order."""
    return parsed(
        f"""convnet (float[{batch}, 3, {height}, {width}] x)
                 => (float[{batch}, 8, {height}, {width}] y, float[{batch}, 8, 1, 1] mean) {{
            conv = Conv <pads = [1, 1, 1, 1]> (x, first)
            add = Add (conv, bias)
            relu = Relu (add)
            second = Conv <pads = [1, 1, 1, 1]> (relu, weights)
            third = Conv <pads = [1, 1, 1, 1]> (second, weights)
            y = Add (third, relu)
            mean = GlobalAveragePool (y)
        }}""",
        first=noise(8, 3, 3, 3) / 5,
        bias=noise(8, 1, 1, seed=1),
        weights=noise(8, 8, 3, 3, seed=2) / 8,
    )


def difference(shape: str = "2, 3") -> onnx.ModelProto:
    return parsed(
        f"g (float[{shape}] b, float[{shape}] a) => (float[{shape}] y) {{ y = Sub (b, a) }}"
    )


def accumulator(device: str) -> clathe.Model:
    """Adds its input to a total that starts at one, and returns that."""
    builder = clathe.Builder()
    total = builder.state("total", np.ones(3, np.float32))
    new = total + builder.input("x", (3,))
    builder.assign(total, new)
    return clathe.compile(builder.finish({"y": new}), device=device)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def assert_close(actual: dict, expected: dict, tolerance: float = 1e-5) -> None:
    assert list(actual) == list(expected)
    for name in expected:
        assert relative_error(actual[name], expected[name]) <= tolerance, name


def output_of(*command: object, cwd: Path | None = None, **variables: str) -> str:
    """What a command prints. It must succeed."""
    words, environment = list(map(str, command)), os.environ | variables
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(code: str, *arguments: object, cwd: Path | None = None, **variables: str) -> str:
    """What ``code`` prints in a new process."""
    return output_of(sys.executable, "-c", code, *arguments, cwd=cwd, **variables)
