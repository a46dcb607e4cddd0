"""Pairs of bf16 on CPUs with ``vdpbf16ps``."""

from __future__ import annotations

import clathe
import pytest
from clathe.runtime.target import Target
from device_checks import check, normal, options_for

ZEN = Target("cpu", 2, 16, 32, 1 << 20, 320, 60, 3000, dot=4, bf16_dot=1)


def network():
    b = clathe.Builder()
    x = b.relu(b.conv(b.input("x", (1, 3, 7, 7)), normal(18, 3, 3, 3, scale=0.2), pads=1))
    x = b.relu(b.conv(x, normal(33, 18, 1, 1, scale=0.2)))
    x = b.reshape(b.conv(x, normal(16, 33, 2, 2, scale=0.1), strides=2, pads=1), (16, 16))
    return b.finish({"y": b.relu(x @ normal(16, 21, scale=0.2)) @ b.input("w", (21, 20))})


def test_products_of_pairs(device):
    options = options_for("16-lanes", device) | {"target": ZEN}
    model = check(network(), precision="bf16", tolerance=1e-2, **options)
    nodes = [node for node in model.report()["nodes"] if node["kind"] in ("conv", "matmul")]
    assert [node["precision"] for node in nodes] == ["bf16"] * 5


def test_a_convolution_that_winograd_could_take(device):
    b = clathe.Builder()
    y = b.conv(b.relu(b.input("x", (1, 64, 16, 16))), normal(64, 64, 3, 3, scale=0.04), pads=1)
    options = options_for("16-lanes", device) | {"target": ZEN}
    check(b.finish({"y": y}), precision="bf16", tolerance=1e-2, **options)


@pytest.mark.parametrize("precision", [None, "f16", "bf16"])
def test_only_bf16_takes_the_instruction(precision):
    kernels = clathe.lower(network(), to="kernel", target=ZEN, precision=precision)
    assert ('of="bf16"' in str(kernels)) == (precision == "bf16")
