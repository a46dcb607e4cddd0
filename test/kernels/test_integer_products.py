"""Products of bytes are exact in i32, with every multiply primitive and at the types' limits."""

from __future__ import annotations

import clathe
import numpy as np
import pytest
from clathe.dialects.quantisation import dequantise
from clathe.runtime.target import Target
from device_checks import check, options_for

CPUS = {
    "portable": {"disable": ["vendor"]},
    "avx2": {"target": Target("cpu", 2, 8, 16, 512 << 10, 160, 60, 3000, dot=2)},
    "avx512": {"target": Target("cpu", 2, 16, 32, 1 << 20, 320, 60, 3000, dot=2)},
    "avx-vnni": {"target": Target("cpu", 2, 8, 16, 512 << 10, 160, 60, 3000, dot=4)},
    "avx512-vnni": {"target": Target("cpu", 2, 16, 32, 1 << 20, 320, 60, 3000, dot=4)},
}
CONFIGURATIONS = [*CPUS, "gpu", "sm_80-f16", "sm_90"]


def options(configuration, device):
    if configuration not in CPUS:
        return options_for(configuration, device)
    return options_for("16-lanes", device) | {"target": None} | CPUS[configuration]


def extreme(shape, dtype, seed=0):
    """Half of the values are the type's limits, where a 16-bit sum would saturate."""
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = random.integers(limits.min, limits.max + 1, shape)
    ends = random.choice([limits.min, limits.max], shape)
    return np.where(random.random(shape) < 0.5, ends, values).astype(dtype)


def centred(x, zero):
    return dequantise(x, None, zero, "i32")


def convolutions(b, feeds):
    def image(name, shape, dtype):
        feeds[name] = extreme(shape, dtype, len(feeds))
        return b.input(name, shape, dtype)

    def conv(x, zero, shape, weight_zero=0, dtype=np.int8, **options):
        weights = centred(b.constant(extreme(shape, dtype)), weight_zero)
        return b.conv(centred(x, zero), weights, **options)

    x, signed = image("x", (2, 12, 6, 5), np.uint8), image("signed", (1, 10, 5, 5), np.int8)
    by_filter = np.arange(100, 112, dtype=np.int32).reshape(12, 1, 1, 1)
    return {
        "padded": conv(x, 7, (20, 12, 3, 3), pads=1),
        "pointwise": conv(b.pin(x, "nhwc"), 0, (35, 12, 1, 1)),
        "rectified": conv(
            b.pin(image("deep", (1, 8, 5, 5), np.uint8), "nhwc"), 0, (32, 8, 3, 3), pads=1
        ),
        "odd": conv(signed, -3, (9, 10, 2, 2), strides=2, pads=1),
        "planar": conv(image("rgb", (1, 3, 12, 12), np.uint8), 114, (16, 3, 7, 7), pads=3),
        "depthwise": conv(x, 200, (12, 1, 3, 3), by_filter, np.uint8, pads=1, groups=12),
        "grouped": conv(x, 1, (12, 6, 3, 3), by_filter, np.uint8, pads=1, groups=2),
        "spread": conv(x, 9, (8, 12, 3, 3), pads=1, spread=2),
        "run-time zero": conv(x, image("zero", (), np.uint8), (8, 12, 3, 3), pads=1),
    }


def matmuls(b, feeds):
    def matrix(name, shape, dtype):
        feeds[name] = extreme(shape, dtype, len(feeds))
        return b.input(name, shape, dtype)

    def weights(shape, zero=0, dtype=np.int8):
        return centred(b.constant(extreme(shape, dtype)), zero)

    x, odd = matrix("x", (13, 64), np.uint8), matrix("odd", (2, 7, 37), np.int8)
    return {
        "plain": centred(x, 0) @ weights((64, 70)),
        "narrow": centred(x, matrix("zero", (13, 1), np.uint8)) @ weights((64, 3), 5, np.uint8),
        "one row": centred(matrix("row", (1, 130), np.uint8), 3) @ weights((130, 40)),
        "both vary": centred(odd, -5) @ centred(matrix("other", (2, 37, 19), np.uint8), 77),
    }


def slow_unless(names, *quick):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("configuration", slow_unless(CONFIGURATIONS, "avx2", "avx512-vnni", "gpu"))
@pytest.mark.parametrize("products", [convolutions, matmuls])
def test_exact(products, configuration, device):
    b, feeds = clathe.Builder(), {}
    module = b.finish(products(b, feeds))
    model = check(module, feeds, tolerance=0, **options(configuration, device))
    nodes = [node for node in model.report()["nodes"] if node["kind"] in ("conv", "matmul")]
    assert {node["precision"] for node in nodes} == {"int8"}


@pytest.mark.parametrize("configuration", slow_unless(CONFIGURATIONS[:-1], "avx2"))
def test_symbolic_rows_and_depth(configuration, device):
    b = clathe.Builder()
    n = b.symbol("n", range(23))
    x, y = b.input("x", (n + 1, n), "u8"), b.input("y", (n, 24), "i8")
    module = b.finish({"z": centred(x, 11) @ centred(y, -2)})
    runs = [
        {"x": extreme((n + 1, n), np.uint8), "y": extreme((n, 24), np.int8)} for n in (22, 1, 0, 7)
    ]
    check(module, *runs, tolerance=0, **options(configuration, device))


@pytest.mark.parametrize("weight", [-128, 127])
def test_sums_of_small_bytes_at_the_edge_of_16_bits(weight, device):
    """Four activations that share a 16-bit sum add up to just under, and just over, its limit."""
    x = np.zeros((45, 40), np.uint8)
    for row, total in enumerate(range(252, 263)):
        block = row % 5 * 8 + row % 2 * 2
        x[4 * row + row % 4, block + np.array([0, 1, 4, 5])] = 100, 50, 60, total - 210
    b = clathe.Builder()
    weights = b.constant(np.full((40, 32), weight, np.int8))
    module = b.finish({"y": centred(b.input("x", x.shape, "u8"), 0) @ centred(weights, 0)})
    chosen = options("avx2", device)
    assert 'of="bytes"' in str(clathe.lower(module, to="kernel", target=chosen["target"]))
    check(module, {"x": x}, {"x": np.full_like(x, 255)}, {"x": x // 2}, tolerance=0, **chosen)


@pytest.mark.parametrize(("weight", "halved"), [(-64, True), (64, True), (65, False), (-65, False)])
@pytest.mark.parametrize("configuration", ["avx2", "avx512"])
def test_halved_weights_at_the_edge_of_16_bits(weight, halved, configuration, device):
    b, weights = clathe.Builder(), extreme((43, 35), np.int8) // 2
    weights[:, ::3] = weight
    x = centred(b.input("x", (21, 43), "u8"), 9)
    module, chosen = (
        b.finish({"y": x @ centred(b.constant(weights), 0)}),
        options(configuration, device),
    )
    assert (
        'of="bytes"' in str(clathe.lower(module, to="kernel", target=chosen["target"]))
    ) == halved
    runs = [{"x": x} for x in (extreme((21, 43), np.uint8), np.full((21, 43), 255, np.uint8))]
    check(module, *runs, tolerance=0, **chosen)


@pytest.mark.parametrize("configuration", ["avx2", "avx512-vnni"])
def test_kernels_survive_printing(configuration, device, tmp_path):
    b, feeds = clathe.Builder(), {}
    module = b.finish({"plain": matmuls(b, feeds)["plain"]})
    chosen, path = options(configuration, device), tmp_path / "kernels.mlir"
    path.write_text(str(clathe.lower(module, to="kernel", target=chosen["target"])))
    check(module, feeds, tolerance=0, lowered=path, device=device)
