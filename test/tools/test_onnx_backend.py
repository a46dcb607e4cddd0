"""The parts of onnx's backend interface that its runner does not use."""

import clathe
import numpy as np
import onnx
import pytest
from clathe.tools import onnx_backend
from small_models import convnet, difference, noise, parsed


def test_inputs_and_outputs_by_name_or_position(device):
    a, b = noise(2, 3), noise(2, 3, seed=1)
    prepared = onnx_backend.prepare(difference(), device)
    np.testing.assert_array_equal(prepared.run([b, a])[0], b - a)
    np.testing.assert_array_equal(prepared.run({"a": a, "b": b})["y"], b - a)
    with pytest.raises(clathe.Error, match=r"got 1 inputs, but the model takes \['b', 'a'\]"):
        prepared.run(a)


def test_options_reach_compile(device):
    outputs = onnx_backend.run_model(convnet(), noise(2, 3, 6, 5), device, outputs=["relu"])
    assert outputs.relu.min() == 0


def test_a_node_follows_its_opset(device):
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), noise(2, 3, 4)
    np.testing.assert_allclose(onnx_backend.run_node(node, [x], device)[0].sum(2), 1, 1e-5)
    (old,) = onnx_backend.run_node(node, [x], device, opset_version=11)
    np.testing.assert_allclose(old.sum((1, 2)), 1, 1e-5)


def test_what_is_supported(device):
    assert onnx_backend.supports_device(device)
    assert not onnx_backend.supports_device("CUDA:99")
    assert onnx_backend.is_compatible(difference(), device)
    unknown = parsed("g (float[2] x) => (float[2] y) { y = vendor.Magic (x) }")
    assert not onnx_backend.is_compatible(unknown, device)
