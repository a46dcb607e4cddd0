"""Symbolic dimensions: fixed, bounded by a range, or following the inputs."""

import clathe
import numpy as np
import pyopencl.array as cl_array
import pytest
from onnx_cases import onnx_runtime
from small_models import assert_close, convnet, difference, noise, parsed

FREE = convnet("n", "h", "w")


def check(model, *shape):
    """Gives the executable that ran."""
    inputs = {"x": noise(*shape)}
    assert_close(model.run(inputs), onnx_runtime(FREE, inputs))
    return model.executable


def described(ports):
    return list(map(repr, ports))


@pytest.mark.parametrize(
    "shapes",
    [{"x": (2, 3, 6, 5)}, {"x": np.array([2, 3, 6, 5])}, {"n": 2, "h": np.int64(6), "w": 5}],
)
def test_fixed_by_input_or_by_symbol(shapes, device):
    model = clathe.compile(FREE, device=device, shapes=shapes)
    assert described(model.outputs) == ["y: f32[2, 8, 6, 5]", "mean: f32[2, 8, 1, 1]"]
    assert model.executable is check(model, 2, 3, 6, 5)


@pytest.mark.parametrize(
    "shapes",
    [{"n": range(1, 4), "h": range(2, 10), "w": 5}, {"x": (range(1, 4), 3, range(2, 10), 5)}],
)
def test_a_range_is_compiled_once(shapes, device):
    model = clathe.compile(FREE, device=device, shapes=shapes)
    compiled = model.executable
    for n, h in [(1, 2), (3, 9), (2, 7), (1, 2)]:
        assert check(model, n, 3, h, 5) is compiled
    assert model.report()["nodes"][0]["shape"] == ["n", 8, "h", 5]
    with pytest.raises(clathe.Error, match="compiled for n from 1 to 3"):
        model(noise(4, 3, 2, 5))


def test_a_size_in_the_range_that_is_too_small_for_a_window(device):
    graph = """g (float[1, 1, n] x) => (float[1, 1, m] y) {
        narrow = Conv (x, w)
        y = Conv <pads = [4, 4]> (narrow, w)
    }"""
    model = clathe.compile(parsed(graph, w=noise(1, 1, 5)), device=device, shapes={"n": range(9)})
    with pytest.raises(clathe.Error, match="too small for node 'narrow'"):
        model(noise(1, 1, 2))
    assert model(noise(1, 1, 5)).shape == (1, 1, 5)


def test_free_dimensions_follow_the_inputs(device):
    model = clathe.compile(FREE, device=device)
    assert described(model.inputs) == ["x: f32[n, 3, h, w]"]
    assert described(model.outputs) == ["y: f32[n, 8, h, w]", "mean: f32[n, 8, 1, 1]"]
    with pytest.raises(clathe.Error, match="run it first, or compile with shapes"):
        model.report()
    first = check(model, 2, 3, 6, 5)
    assert check(model, 1, 3, 4, 4) is not first
    assert model.report()["nodes"][0]["shape"] == [1, 8, 4, 4]
    assert check(model, 2, 3, 6, 5) is first
    with pytest.raises(clathe.Error, match=r"'x' has shape \[2, 4, 6, 5\].*\[n, 3, h, w\]"):
        model(noise(2, 4, 6, 5))


def test_a_range_beside_a_free_dimension_is_still_compiled_once(device):
    shapes = {"n": range(1, 4), "w": 5}
    model = clathe.compile(FREE, device=device, shapes=shapes)
    shapes.clear()
    assert described(model.outputs)[0] == "y: f32[n, 8, h, 5]"
    assert check(model, 1, 3, 6, 5) is check(model, 3, 3, 6, 5) is not check(model, 3, 3, 2, 5)
    with pytest.raises(clathe.Error, match="compiled for n from 1 to 3"):
        model(noise(4, 3, 6, 5))


def test_inner_outputs_are_described_before_the_first_run(device):
    model = clathe.compile(FREE, device=device, outputs=["relu", "mean"])
    assert described(model.outputs) == ["relu: f32[n, 8, h, w]", "mean: f32[n, 8, 1, 1]"]
    results = model.run({"x": noise(2, 3, 6, 5)})
    sizes = {"n": 2, "h": 6, "w": 5}
    assert [p.shape_at(sizes) for p in model.outputs] == [x.shape for x in results.values()]


def test_outputs_that_only_a_run_can_tell(device):
    graph = "g (float[n] x) => (float[3] y) { sum = Add (x, three) y = Neg (sum) }"
    source = parsed(graph, three=noise(3))
    assert described(clathe.compile(source, device=device).outputs) == ["y: f32[3]"]
    model = clathe.compile(source, device=device, outputs=["sum"])
    model(noise(3))
    assert described(model.outputs) == ["sum: f32[3]"]


@pytest.mark.parametrize("shapes", [{}, {"n": range(1, 4)}, {"h": 6, "w": 5}])
def test_pinned_ports_with_free_dimensions(shapes, device):
    model = clathe.compile(FREE, device=device, shapes=shapes, layouts={"x": "nhwc", "y": "nhwc"})
    assert [model.inputs[0].shape[3], model.outputs[0].shape[3]] == [3, 8]
    x = noise(2, 3, 6, 5)
    expected = onnx_runtime(FREE, {"x": x})
    expected["y"] = expected["y"].transpose(0, 2, 3, 1)
    assert_close(model.run({"x": x.transpose(0, 2, 3, 1)}), expected)


def test_a_blocked_input_with_a_free_batch(device):
    model = clathe.compile(difference("n, 8"), device=device, layouts={"a": "aB4b"})
    a, b = noise(3, 8), noise(3, 8, seed=1)
    np.testing.assert_array_equal(model(b, a.reshape(3, 2, 4)), b - a)
    with pytest.raises(clathe.Error, match="hides a size of the input a"):
        clathe.compile(difference("n, 8"), device=device, layouts={"a": "Ab4a"})


def test_device_arrays_and_unnamed_dimensions(device):
    model = clathe.compile(difference("?, 3"), device=device)
    for rows in (2, 5):
        a = noise(rows, 3)
        np.testing.assert_array_equal(model(cl_array.to_device(model.queue, a * 2), a).get(), a)


@pytest.mark.parametrize("shapes", [None, {"n": range(6)}])
def test_an_empty_batch(shapes, device):
    model = clathe.compile(difference("n, 3"), device=device, shapes=shapes)
    assert model(noise(0, 3), noise(0, 3)).shape == (0, 3)


@pytest.mark.parametrize("shapes", [None, {"n": range(1, 6)}])
def test_inputs_that_disagree_on_a_shared_dimension(shapes, device):
    model = clathe.compile(difference("n, 3"), device=device, shapes=shapes)
    with pytest.raises(clathe.Error, match=r"'a' has shape \[4, 3\].*\[n, 3\], here \[2, 3\]"):
        model(noise(2, 3), noise(4, 3))
    np.testing.assert_array_equal(model(noise(2, 3), noise(2, 3)), np.zeros((2, 3)))


def test_a_name_may_be_reused_for_free_dimensions_that_need_not_agree(device):
    graph = "g (float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }"
    assert clathe.compile(parsed(graph), device=device)([1, 2], [3]).tolist() == [1, 2, 3]
