"""Transforms, determinants, regions, block formats and trees, in forms that onnx's cases lack."""

import clathe
import numpy as np
import onnx
import pytest
from clathe.dialects import nn
from clathe.dialects.algebra import region_cost
from clathe.lowering.operators import block_formats, fourier
from clathe.lowering.operators.determinant import determinant
from device_checks import interpreted
from onnx_cases import assert_matches, interpret, onnx_reference, onnx_runtime
from onnx_variants import single
from small_models import noise

TARGETS = pytest.mark.parametrize("target", [None, pytest.param("gpu", marks=pytest.mark.slow)])


def compare(case, oracle, device, target=None, atol=1e-5):
    model, inputs = case
    expected = oracle(model, inputs)
    with clathe.compile(model, device=device, target=target) as compiled:
        for results in (interpret(model, inputs), compiled.run(inputs)):
            for name in expected:
                assert_matches(results[name], expected[name], 1e-5, atol)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def assert_spectrum(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 2e-6 * np.abs(expected).max()


@TARGETS
@pytest.mark.parametrize("n", [1, 7, 400, 4096, 2 * 67, 1009])
def test_transforms_match_numpy(n, target, device):
    x, b = noise(2, n, 3, 2), clathe.Builder()
    z, given = x[..., 0] + 1j * x[..., 1].astype(np.float64), b.input("x", x.shape)
    half = fourier.dft(b, b.slice(given, 3, 0, 1), 1, onesided=True)
    outputs = {"inverse": fourier.dft(b, given, 1, inverse=True), "half": half}
    outputs["back"] = fourier.dft(b, half, 1, n, inverse=True, onesided=True)
    results = clathe.compile(b.finish(outputs), device=device, target=target).run({"x": x})
    assert_spectrum(results["inverse"], as_pairs(np.fft.ifft(z, axis=1)))
    assert_spectrum(results["half"], as_pairs(np.fft.rfft(z.real, axis=1)))
    assert_spectrum(results["back"], x[..., :1])


def test_a_length_that_varies_compiles_once(device):
    b = clathe.Builder()
    x = b.input("x", (b.symbol("rows", range(3)), b.symbol("n", range(1, 100)), 1))
    model = clathe.compile(b.finish({"y": fourier.dft(b, x, 1)}), device=device)
    for n in (1, 50, 99):
        assert_spectrum(model(noise(2, n, 1)), as_pairs(np.fft.fft(noise(2, n))))
    assert model(noise(0, 5, 1)).shape == (0, 5, 2)


@pytest.mark.parametrize("n", [400, 1024, 4096, 16381])
def test_a_transform_costs_far_less_than_its_definition(n):
    b = clathe.Builder()
    (graph,) = nn.graphs(b.finish({"y": fourier.dft(b, b.input("x", (1, n, 2)), 1)}))
    work = 0
    for op in graph.body.block.ops:
        if isinstance(op, nn.MatmulOp):
            work += op.info.elements * nn.info(op.operands[0]).shape[-1]
        elif isinstance(op, nn.GenerateOp):
            work += op.info.elements * region_cost(op.body)
    assert work < 4 * n * n / 8


@pytest.mark.parametrize(
    "case",
    [
        lambda: single("DFT", 17, (2, 9, 5, 2), [12]),
        lambda: single("STFT", 17, (2, 1000, 1), [160], (400,)),
        lambda: single("STFT", 17, (1, 40, 2), [3], None, [16], onesided=0),
    ],
)
def test_signal_operators_match_the_reference(case, device):
    model, inputs = case()
    for constant in model.graph.initializer:
        del constant.dims[:]
    compare((model, inputs), onnx_reference, device, atol=5e-5)


@pytest.mark.parametrize("bands", [8, 80])
def test_mel_weights_match_the_reference(bands):
    model, inputs = single(
        "MelWeightMatrix", 17, *map(np.int32, (bands, 400, 16000)), *np.float32([20, 8000])
    )
    (expected,) = onnx_reference(model, inputs).values()
    np.testing.assert_allclose(fourier.mel_weights(bands, 400, 16000, 20, 8000), expected, 1e-6)


@TARGETS
@pytest.mark.parametrize("n", [0, 1, 4, 12])
def test_determinants_match_numpy(n, target, device):
    x, b = noise(5, n, n), clathe.Builder()
    x[0], x[1] = np.eye(n)[::-1], 0
    x[2, :, : n // 2] = 0
    module = b.finish({"y": determinant(b, b.input("x", x.shape))})
    expected = np.linalg.det(x.astype(np.float64))
    np.testing.assert_allclose(interpreted(module, {"x": x})["y"], expected, 1e-4)
    np.testing.assert_allclose(
        clathe.compile(module, device=device, target=target)(x), expected, 1e-4
    )


BOXES = np.float32(
    [[0, 0, 19, 15], [3.5, 2.5, 4, 9.7], [-30, -9, 90, 70], [8, 8, 8, 8], [40, 40, 50, 50]]
)


@TARGETS
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_chooses_its_samples(coordinates, mode, target, device):
    options = {"output_height": 3, "output_width": 4, "spatial_scale": 0.75, "mode": mode}
    inputs = (2, 3, 12, 15), BOXES, np.int64([0, 1, 1, 0, 1])
    case = single("RoiAlign", 16, *inputs, coordinate_transformation_mode=coordinates, **options)
    compare(case, onnx_runtime, device, target)


@TARGETS
def test_max_roi_pool(target, device):
    boxes = np.concatenate([np.float32([[0], [1], [1], [0], [1]]), BOXES], 1)
    case = single("MaxRoiPool", 13, (2, 3, 12, 15), boxes, pooled_shape=[2, 4], spatial_scale=1.0)
    compare(case, onnx_runtime, device, target)


def test_wild_boxes_end_and_a_wrong_image_is_an_error(device):
    wild = np.float32([[0, -1e30, 0, 1e30, np.inf], [0, np.nan, np.nan, 3, 3], [0, 0, 0, 3e9, 3e9]])
    ones = np.ones((1, 1, 4, 4), np.float32)
    for model, inputs in (
        single("RoiAlign", 16, ones, wild[:, 1:], np.int64([0, 0, 0])),
        single("MaxRoiPool", 13, ones, wild, pooled_shape=[2, 2]),
    ):
        compiled = clathe.compile(model, device=device)
        assert not (np.abs(compiled.run(inputs)["y0"]) > 1).any()
        last = list(inputs)[-1]
        with pytest.raises(clathe.Error, match="node: an index is out of range"):
            compiled.run(inputs | {last: inputs[last] + 1})


@pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="this onnx lacks the operator")
@pytest.mark.parametrize("name", block_formats.FORMATS)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_block_formats_match_the_reference(name, compiled, device):
    known = block_formats.FORMATS[name]
    data = np.random.default_rng(0).integers(0, 256, 24 * known.bytes, np.uint8)
    options = {"format": f"gguf:{name}", "shape": [12, 2 * known.elements]}
    model, inputs = single("DequantizePacked", 29, data, **options)
    with np.errstate(all="ignore"):
        (expected,) = onnx_reference(model, inputs).values()
    actual = (
        clathe.compile(model, device=device).run(inputs) if compiled else interpret(model, inputs)
    )
    np.testing.assert_array_equal(actual["y0"], expected)


@pytest.mark.parametrize("aggregate", range(4))
def test_trees_match_onnx_runtime(aggregate, device):
    rng, tensor = np.random.default_rng(aggregate), onnx.numpy_helper.from_array
    x = rng.integers(-2, 3, (40, 3)).astype(np.float32)
    x[::7, 1] = np.nan
    model, inputs = single(
        "TreeEnsemble",
        5,
        x,
        domain="ai.onnx.ml",
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=[0, 3],
        nodes_modes=tensor(np.uint8([0, 1, 2, 3, 4, 5])),
        nodes_splits=tensor(np.float32([0, 1, -1, 0, 1, 2])),
        nodes_featureids=[0, 1, 2, 1, 0, 2],
        nodes_missing_value_tracks_true=[0, 1, 0, 0, 0, 0],
        nodes_truenodeids=[1, 0, 2, 4, 4, 6],
        nodes_falsenodeids=[2, 1, 3, 5, 5, 7],
        nodes_trueleafs=[0, 1, 1] * 2,
        nodes_falseleafs=[0, 1, 1] * 2,
        leaf_targetids=[0, 1, 1, 0, 1, 1, 0, 0],
        leaf_weights=tensor(rng.standard_normal(8).astype(np.float32)),
    )
    compare((model, inputs), onnx_runtime, device)


def test_scaler(device):
    model, inputs = single(
        "Scaler", 1, (4, 2), domain="ai.onnx.ml", offset=[1.0, 2.0], scale=[3.0, 0.5]
    )
    compare((model, inputs), onnx_runtime, device)
