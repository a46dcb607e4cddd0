"""What stays narrow in a quantised graph, and that its results are those of the reference."""

from __future__ import annotations

import clathe
import ml_dtypes
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.quantisation import dequantise, fake_quantise, quantise
from device_checks import check, normal, options_for


def weights(b, *shape, axis=0):
    values = np.random.default_rng(shape).integers(-127, 128, shape).astype(np.int8)
    scale = np.abs(normal(shape[axis], scale=0.002)) + np.float32(0.001)
    return dequantise(b.constant(values), b.along(b.constant(scale), axis, len(shape)))


def rounded(x, scale, zero=0, dtype="u8"):
    return dequantise(quantise(x, scale, zero, dtype), scale, zero)


def groups(module, **options):
    lowered = clathe.lower(module, to="graph", **options)
    return [nn.Group(op.body) for op in lowered.walk() if isinstance(op, nn.FusedOp)]


def precisions(model):
    nodes = model.report()["nodes"]
    return [node["precision"] for node in nodes if node["kind"] in ("conv", "matmul")]


@pytest.mark.parametrize("configuration", ["own", "gpu"])
def test_a_concat_of_differing_scales_stays_in_bytes(configuration, device):
    b = clathe.Builder()
    x = b.input("x", (1, 8, 6, 6))
    both = b.concat([rounded(x, 0.03125, 128), rounded(b.relu(x), 0.0625, -128, "i8")], 1)
    moved = b.pool(b.transpose(both, (0, 1, 3, 2)), "max", 2)
    padded = b.pad(rounded(x, 0.03125, 100), (0, 0, 1, 0), (0, 0, 0, 1))
    outputs = {
        "y": b.conv(moved, weights(b, 8, 16, 3, 3), pads=1),
        "z": b.conv(padded, weights(b, 8, 8, 3, 3)),
    }
    module = b.finish(outputs)
    assert precisions(check(module, **options_for(configuration, device))) == ["int8"] * 3
    pools = [group for group in groups(module) if group.kind == "pool"]
    assert [group.output.dtype.name for group in pools] == ["u8"]
    assert "pad" not in [group.kind for group in groups(module)]


def test_a_residual_is_read_as_bytes(device):
    b = clathe.Builder()
    x = rounded(b.input("x", (1, 8, 4, 4)), 0.03125, 128)
    first = rounded(b.relu(b.conv(x, weights(b, 8, 8, 1, 1))), 0.01)
    second = b.conv(first, weights(b, 8, 8, 3, 3), normal(8), pads=1)
    module = b.finish({"y": quantise(b.relu(second + first), 0.02)})
    check(module, device=device, tolerance=1 / 255)
    stored = [[nn.info(x).dtype.name for x in group.results] for group in groups(module)]
    assert stored == [["u8"]] * 3


def test_scales_along_the_depth_stay_outside_the_integers(device):
    b = clathe.Builder()
    x = rounded(b.input("x", (5, 16)), 0.03125, 128)
    module = b.finish({"y": x @ weights(b, 16, 8, axis=0)})
    assert precisions(check(module, device=device)) == ["f32"]


def test_a_negative_scale_does_not_pass_a_maximum(device):
    b = clathe.Builder()
    q = b.input("q", (1, 4, 4, 4), "i8")
    pooled = b.pool(dequantise(q, -0.5), "max", 2)
    check(
        b.finish({"y": pooled, "z": quantise(b.pool(q.max(-5), "max", 3), -1.0, 9)}), device=device
    )


@pytest.mark.parametrize("configuration", ["own", "sm_80-f16"])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.uint4])
def test_weights_alone_stay_packed(dtype, configuration, device):
    """In blocks of 32 along the depth, as separate maps, and shared by a table and a product."""
    b = clathe.Builder()
    packed = b.constant(np.random.default_rng(0).integers(0, 16, (96, 2, 32)).astype(dtype))
    real = (b.cast(packed, "f32") - 7) * b.constant(normal(96, 2, 1, scale=0.05))
    table = b.reshape(real, (96, 64))
    rows = b.gather(table, b.input("tokens", (5,), "i32"))
    module = b.finish({"y": rows @ b.transpose(table, (1, 0)), "z": b.input("x", (1, 96)) @ table})
    options = options_for(configuration, device)
    model = check(module, **options)
    assert [node["kind"] for node in model.report()["nodes"]].count("matmul") == 2
    assert len(model.report()["nodes"]) == 3
    del options["device"]
    lowered = clathe.lower(module, to="layout", **options)
    constants = [op.info for op in lowered.walk() if isinstance(op, nn.ConstantOp)]
    assert {x.dtype.numpy for x in constants if x.elements > 96 * 2} == {np.dtype(dtype)}


def by_definition(x, low, high, first, last, levels):
    between = np.rint((x - low) / (high - low) * (levels - 1)) / (levels - 1)
    inner = np.where(x > np.maximum(low, high), last, between * (last - first) + first)
    return np.where(x <= np.minimum(low, high), first, inner)


@pytest.mark.parametrize(
    ("ranges", "levels", "in_bytes"),
    [
        ((0, 2.55, 0, 2.55), 256, True),
        ((-1.28, 1.27, -1.28, 1.27), 256, True),
        ((-1.27, 1.27, -127, 127), 255, True),
        ((-1, 2, -0.3, 0.8), 16, True),
        (([-1, 0, -2], [1, 3, 2], 5, -5), 200, True),
        ((1, -1, 0, 1), 256, False),
        ((0.5, 0.5, -1, 1), 2, False),
        ((-1, 1, -1, 1), 1000, False),
    ],
)
def test_fake_quantisation(ranges, levels, in_bytes):
    b, x = clathe.Builder(), normal(40, 3)
    limits = [np.float32(limit) for limit in ranges]
    low, high, first, last = map(b.constant, limits)
    module = b.finish(
        {"y": fake_quantise(b.input("x", x.shape), (low, high), (first, last), levels)}
    )
    assert any(isinstance(op, nn.QuantiseOp) for op in module.walk()) == in_bytes
    with np.errstate(all="ignore"):
        expected = by_definition(x, *limits, levels)
    for stage in ("import", "graph"):
        (graph,) = nn.graphs(clathe.lower(module, to=stage))
        np.testing.assert_allclose(Interpreter(graph).run({"x": x})["y"], expected, atol=2e-5)


def test_fake_quantised_operands_multiply_as_integers(device):
    b = clathe.Builder()

    def faked(x, low, high, levels):
        limits = b.constant(np.float32(low)), b.constant(np.float32(high))
        return fake_quantise(x, limits, limits, levels)

    w = normal(8, 8, 3, 3)
    reach = np.abs(w).max((1, 2, 3), keepdims=True)
    x = faked(b.input("x", (1, 8, 5, 5)), -4, 3.96875, 256)
    module = b.finish({"y": b.conv(x, faked(b.constant(w), -reach, reach, 255), pads=1)})
    assert precisions(check(module, device=device)) == ["int8"]
