"""A module printed at any stage reads back in a new process, and gives the same bits."""

import shutil
import sys
from pathlib import Path

import clathe
import numpy as np
import onnx
import pytest
from clathe.lowering.stages import STAGES
from clathe.runtime.devices import select
from clathe.runtime.host_cpu import cpu_target
from small_models import noise, output_of, parsed, python

RUN_ALL = """
import pathlib, sys, numpy, clathe
for path in pathlib.Path().glob("*.mlir"):
    results = clathe.compile(path, device=sys.argv[1]).run(dict(numpy.load("inputs.npz")))
    numpy.savez(path.with_suffix(".npz"), **results)
assert "onnx" not in sys.modules
"""


def masked_network():
    """Special constants both inline and in the weights, and sums whose order shows in the bits."""
    special = np.array([-np.inf, -0.0, 0.0, 1e-45, 0.1], np.float32)
    return parsed(
        """g (float[1, 3, 6, 5] x) => (float[1, 70, 30] y, float[1, 3, 6, 5] small,
                                       float[1, 3, 6, 5] large) {
            conv = Conv <pads = [1, 1, 1, 1]> (x, weights)
            flat = Reshape (conv, shape)
            norm = LayerNormalization <axis = 1> (flat, scale)
            scores = MatMul (norm, matrix)
            masked = Add (scores, mask)
            y = Softmax <axis = -1> (masked)
            small = Mul (x, few)
            large = Mul (x, many)
        }""",
        weights=noise(70, 3, 3, 3) / 5,
        shape=np.array([1, 70, 30]),
        scale=noise(70, 30),
        matrix=noise(30, 30) / 5,
        mask=np.where(np.arange(30) % 7, -0.0, -np.inf).astype(np.float32),
        few=special,
        many=np.resize(special, (3, 6, 5)),
    )


def by_str(source, stage, path, **options):
    path.write_text(str(clathe.lower(source, to=stage, **options)))


def by_write_module(source, stage, path, **options):
    clathe.write_module(clathe.lower(source, to=stage, **options), path)


def by_clathe_opt(source, stage, path, **_):
    output_of(
        Path(sys.executable).with_name("clathe-opt"), source, "--compile-to", stage, "-o", path
    )


@pytest.mark.parametrize(
    ("write", "precision", "for_device"),
    [
        (by_str, None, True),
        (by_str, None, False),
        (by_write_module, None, False),
        (by_write_module, "f16", True),
        (by_write_module, "f16", False),
        (by_clathe_opt, None, False),
    ],
)
def test_every_stage_reads_back(write, precision, for_device, device, tmp_path):
    if not for_device and select(device).target != cpu_target():
        pytest.skip("the default target describes another device")
    first, moved = tmp_path / "first", tmp_path / "moved"
    first.mkdir()
    source, inputs = first / "model.onnx", {"x": noise(1, 3, 6, 5)}
    onnx.save(masked_network(), source, save_as_external_data=True, location="model.data")
    expected = clathe.compile(source, device=device, precision=precision).run(inputs)
    assert np.isinf(expected["small"]).any() and not expected["y"][..., ::7].any()
    assert (np.signbit(expected["large"]) != np.signbit(inputs["x"]))[..., 1].all()
    target = select(device) if for_device else None
    for stage in STAGES:
        write(source, stage, first / f"{stage}.mlir", precision=precision, target=target)
    shutil.copytree(first, moved, ignore=shutil.ignore_patterns("model.*"))
    shutil.rmtree(first)
    np.savez(moved / "inputs.npz", **inputs)
    python(RUN_ALL, device, cwd=moved)
    for stage in STAGES:
        actual = np.load(moved / f"{stage}.npz")
        assert list(actual) == list(expected)
        for name in expected:
            assert actual[name].tobytes() == expected[name].tobytes(), (stage, name)


@pytest.mark.parametrize("stage", STAGES)
def test_ranges_and_state_read_back(stage, device, tmp_path):
    builder = clathe.Builder()
    x = builder.input("x", (builder.symbol("rows", range(1, 9)), 100))
    total = builder.state("total", np.ones((1, 100), np.float32))
    builder.assign(total, total + builder.reduce(x, "sum", [0]))
    module = builder.finish({"y": x * total})
    by_write_module(module, stage, tmp_path / "model.mlir", target=select(device))
    model = clathe.compile(tmp_path / "model.mlir", device=device)
    model(np.ones((3, 100)))
    np.testing.assert_array_equal(model(np.ones((8, 100))), np.full((8, 100), 4))
