"""Builder.binary_conv against a plain convolution of signs."""

import clathe
import numpy as np
import openvino as ov
import pytest
from clathe.tools.testing import TestCase, assert_close
from device_checks import interpreted, normal, options_for
from numpy.lib.stride_tricks import sliding_window_view
from openvino_checks import assert_matches, operator, parameter, plugin, save
from openvino_image_cases import binary_convolution

CASES = [
    ((2, 64, 5, 4), (16, 3, 3), {"pads": 1, "fill": -1}),
    ((1, 37, 6, 5), (13, 3, 2), {"pads": (2, 0, 1, 1), "strides": (2, 1), "fill": 1}),
    ((1, 3, 7, 7), (1, 2, 2), {"pads": 2, "dilations": 3}),
    ((1, 40, 3), (300, 1), {"pads": 1, "fill": 0.5}),
]


def plain(x, weights, strides=1, pads=0, dilations=1, fill=0):
    rank = x.ndim - 2
    strides, dilations = (np.broadcast_to(steps, rank) for steps in (strides, dilations))
    widths = np.broadcast_to(pads, 2 * rank).reshape(2, rank).T
    padded = np.pad(np.where(x > 0, 1.0, -1.0), [(0, 0), (0, 0), *widths], constant_values=fill)
    spans = (np.array(weights.shape[2:]) - 1) * dilations + 1
    windows = sliding_window_view(padded, spans, range(2, x.ndim))
    windows = windows[..., *(slice(None, None, step) for step in (*strides, *dilations))]
    axes = [1, *range(x.ndim, windows.ndim)], range(1, x.ndim)
    sums = np.tensordot(windows, np.where(weights > 0, 1, -1), axes)
    return np.moveaxis(sums, -1, 1).astype(np.float32)


@pytest.mark.parametrize("configuration", ["own", "16-lanes", "gpu"])
def test_it_is_a_convolution_of_signs(configuration, device, tmp_path):
    b, inputs, outputs, expected = clathe.Builder(), {}, {}, []
    for number, (shape, (count, *taps), options) in enumerate(CASES):
        x, weights = normal(*shape), normal(count, shape[1], *taps)
        inputs[f"x{number}"] = x
        given = b.input(f"x{number}", shape)
        outputs[f"y{number}"] = b.binary_conv(
            given, weights > 0 if number % 2 else weights, **options
        )
        expected.append(plain(x, weights, **options))
    module = b.finish(outputs)
    for actual, wanted in zip(interpreted(module, inputs).values(), expected):
        assert_close(actual, wanted, absolute=0)
    clathe.write_module(module, tmp_path / "m.mlir")
    case = TestCase(tmp_path / "m.mlir", **options_for(configuration, device))
    case.add_input(*inputs.values()).add_expected_output(*expected).run(absolute=0)


def test_layers_fuse_with_what_follows_and_pass_bytes(device):
    b, first, second = clathe.Builder(), normal(48, 32, 3, 3), normal(8, 48, 1, 1)
    x = b.input("x", (1, 32, b.symbol("h", range(1, 9)), 4), layout="nhwc")
    with b.named("first"):
        y = b.binary_conv(x, first, pads=1, fill=-1)
    with b.named("threshold"):
        y = y - b.per_channel(normal(48) * 5, y)
    with b.named("second"):
        y = b.binary_conv(y, second) * 0.5
    case = TestCase(b.finish({"y": y}), device=device)
    for height in (1, 7):
        x = normal(1, 32, height, 4)
        inner = plain(x, first, pads=1, fill=-1) - (normal(48) * 5)[:, None, None]
        case.add_input(x.transpose(0, 2, 3, 1)).add_expected_output(plain(inner, second) / 2).run(0)
    nodes = [(n["implementation"], n["precision"]) for n in case.model.report()["nodes"]]
    assert nodes == [("popcount", "bool"), ("popcount", "f32")]


def test_binary_convolution_and_fake_quantize_are_one_node(device, tmp_path):
    y = x = parameter("x", (1, 32, 6, 6))
    for number, shape in enumerate([(16, 32, 3, 3), (8, 16, 3, 3)]):
        y = binary_convolution(y, normal(*shape), pad_value=-1.0)
        y.friendly_name = f"conv{number}"
        y.input_value(0).node.friendly_name = f"binarise{number}"
    limits = normal(1, 8, 1, 1)
    y = operator("FakeQuantize-1", y, limits - 20, limits + 20, 0.0, 6.0, levels=4)
    y.friendly_name = "quantise"
    path, inputs = save(ov.Model([y], [x]), tmp_path), {"x": normal(1, 32, 6, 6)}
    model = clathe.compile(path, device=device)
    assert_matches(model.run(inputs), plugin(path)(inputs))
    names = [node["original_names"] for node in model.report()["nodes"]]
    assert len(names) <= 3
    assert {"conv0", "binarise1"} <= set(names[-2]) and {"conv1", "quantise"} <= set(names[-1])


def test_weights_that_do_not_fit_are_refused():
    b = clathe.Builder()
    with pytest.raises(clathe.Error, match=r"weights \[4, 30, 1, 1\] do not fit"):
        b.binary_conv(b.input("x", (1, 31, 2, 2)), normal(4, 30, 1, 1))
