"""Each bad input gives a clathe.Error that names the cause."""

import re

import clathe
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from clathe.runtime.devices import select
from small_models import convnet, difference, noise, parsed

A = noise(2, 3)


def refused(cause, kind=clathe.Error):
    return pytest.raises(kind, match=re.escape(cause))


@pytest.mark.parametrize("shape", ["2, 3", "n, 3"])
@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"a": A}, "missing input 'b'"),
        ({"a": A, "B": A}, "unknown input 'B'; missing input 'b'"),
        ({"a": A, "b": A, "c": A}, "unknown input 'c'"),
        ({"a": A, "b": A.T}, "input 'b' has shape [3, 2]"),
        ({"a": A, "b": A[0]}, "input 'b' has shape [3]"),
        ({"a": A, "b": None}, "input 'b' must be an array of f32"),
        ({"a": A, "b": "text"}, "input 'b' must be an array of f32"),
        ({"a": A, "b": A * 1j}, "it holds complex64"),
        ({"a": A, "b": [[1], [2, 3]]}, "input 'b' must be an array of f32"),
        (A, "must be a dict from name to array, not ndarray"),
    ],
)
def test_inputs(inputs, cause, shape, device):
    model = clathe.compile(difference(shape), device=device)
    with refused(cause):
        model.run(inputs)
    assert not model(A, A).any()


def test_a_call_with_too_few_inputs(device):
    with refused("got 1 inputs, but the model takes [b: f32[2, 3], a: f32[2, 3]]"):
        clathe.compile(difference(), device=device)(A)


def test_indices(device):
    graph = "g (int64[2] ids) => (float[2, 3] rows) { rows = Gather (table, ids) }"
    model = clathe.compile(parsed(graph, table=A), device=device)
    with refused("float64 values that i64 cannot hold"):
        model([0.5, 1])
    with refused("rows: an index is out of range"):
        model([0, 2])
    np.testing.assert_array_equal(model([1, 0]), A[::-1])


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ({"z": A.copy()}, "out names ['z']"),
        ({"y": np.empty((3, 2), np.float32)}, "array of f32[2, 3]"),
        ({"y": np.empty((2, 3))}, "array of f32[2, 3]"),
        ({"y": np.asfortranarray(A)}, "dense"),
        ({"y": np.broadcast_to(A, A.shape)}, "writable"),
        (A, "out must be a dict"),
    ],
)
def test_out(out, cause, device):
    with refused(cause):
        clathe.compile(difference(), device=device).run({"a": A, "b": A}, out)


def test_device_arrays(device):
    model = clathe.compile(difference(), device=device)
    resident = cl_array.to_device(model.queue, A)
    with refused("output 'y' overlaps 'a'"):
        model.run({"a": resident, "b": A}, {"y": resident})
    with refused("'b' is int32 on the device"):
        model(cl_array.zeros(model.queue, A.shape, np.int32), A)
    with refused("'b' must be dense"):
        model(cl_array.to_device(model.queue, np.asfortranarray(A)), A)
    context = cl.Context([model.queue.device])
    with refused("another context"):
        model(cl_array.to_device(cl.CommandQueue(context), A), A)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.onnx", None, "No such file"),
        ("missing.mlir", None, "No such file"),
        ("empty.onnx", b"", "is empty"),
        ("empty.mlir", b"", "is empty"),
        ("text.onnx", b"not a model at all", "is not an ONNX model"),
        ("cut.onnx", convnet().SerializeToString()[:-500], "truncated"),
        ("binary.mlir", b"\xff\xfe\x80", "cannot read"),
        ("text.mlir", b"nn.graph ???", "cannot read"),
        ("model.xml", b"<net/>", "is not OpenVINO IR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files(name, content, cause, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with refused(cause) as caught:
        clathe.compile(tmp_path / name)
    assert name in str(caught.value)


def test_a_folder(tmp_path):
    with refused(f"cannot read {tmp_path}"):
        clathe.compile(tmp_path)


@pytest.mark.parametrize("source", [None, 3, clathe.Builder(), convnet().graph], ids=type)
def test_something_that_is_no_model(source):
    with refused(f"a ModelProto or a module, not {type(source).__name__}"):
        clathe.compile(source)


def test_a_module_with_no_graph(device, tmp_path):
    (tmp_path / "empty.mlir").write_text("builtin.module {}")
    with refused("exactly one graph"):
        clathe.compile(tmp_path / "empty.mlir", device=device)


def test_all_unsupported_operators_at_once():
    graph = """g (float[n] x) => (float[n] z) {
        one = vendor.Twist (x)  two = vendor.Twist (one)  y = Relu (two)  z = StringNormalizer (y)
    }"""
    with refused("vendor.Twist: 'one', 'two'\n  StringNormalizer: 'z'", clathe.UnsupportedError):
        clathe.compile(parsed(graph))


@pytest.mark.parametrize("batch", [2, "n"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "abacus"}, "no device matches 'abacus'"),
        ({"device": "cpu:99"}, "no device matches 'cpu:99'"),
        ({"queue": "gpu"}, "queue must be a pyopencl.CommandQueue"),
        ({"precision": "f8"}, "unknown precision 'f8'"),
        ({"target": "sm_1"}, "unknown target 'sm_1'"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"threads": 1.5}, "threads must be a whole number"),
        ({"disable": ["magic"]}, "cannot disable 'magic'"),
        ({"disable": True}, "disable must be a list of names"),
        ({"shapes": (2, 3, 6, 5)}, "shapes must be a dict"),
        ({"shapes": {"image": 1}}, "shapes names 'image'"),
        ({"shapes": {"x": (2, 3)}}, "which has 4 axes"),
        ({"shapes": {"x": 2}}, "which has 4 axes"),
        ({"shapes": {"x": (-1, 3, 6, 5)}}, "shapes gives -1"),
        ({"shapes": {"x": (range(0), 3, 6, 5)}}, "holds no sizes"),
        ({"shapes": {"x": (2, 4, 6, 5)}}, "Conv node 'conv'"),
        ({"layouts": "nhwc"}, "layouts must be a dict"),
        ({"layouts": {"image": "nhwc"}}, "layouts names 'image'"),
        ({"layouts": {"x": "sideways"}}, "'sideways' is not a layout"),
        ({"layouts": {"x": 3}}, "a layout is text"),
        ({"layouts": {"x": "ncw"}}, "rank"),
        ({"outputs": ["logits"]}, "outputs names 'logits'"),
        ({"outputs": []}, "at least one"),
        ({"outputs": [0]}, "outputs must be a list of names"),
    ],
)
def test_options(options, cause, batch, device):
    with refused(cause):
        clathe.compile(convnet(batch), **{"device": device} | options)


def test_a_queue_that_runs_out_of_order(device):
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    context = cl.Context([select(device).handle])
    queue = cl.CommandQueue(context, properties=flag)
    with refused("out of order"):
        clathe.compile(difference(), queue=queue)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "binary"}, "unknown stage 'binary'"),
        ({"to": "graph"}, "already at the layout stage"),
        ({"target": "sm_90"}, "the target cannot change"),
        ({"precision": "f16"}, "the precision cannot change"),
        ({"layouts": {"x": "nhwc"}}, "layouts and outputs cannot change"),
    ],
)
def test_options_that_come_too_late(options, cause):
    with refused(cause):
        clathe.lower(clathe.lower(convnet(), to="layout"), **{"to": "kernel"} | options)


def test_lower_needs_every_size():
    with refused("needs a size for n; pass shapes={'n': 1}"):
        clathe.lower(convnet("n"), to="import")


@pytest.mark.parametrize("passes", ["no-such-pass", "plan-memory{speed=1}", "plan-memory{"])
def test_pipelines(passes):
    with refused(f"cannot read the pipeline {passes!r}"):
        clathe.run_passes(clathe.lower(convnet(), to="import"), passes)


def test_writing(tmp_path):
    with refused("expected a module"):
        clathe.write_module(convnet(), tmp_path / "model.mlir")
    with refused(f"cannot write {tmp_path}"):
        clathe.write_module(clathe.lower(difference(), to="import"), tmp_path)


def test_weights_that_are_damaged_or_gone(tmp_path):
    clathe.write_module(clathe.lower(convnet(), to="graph"), tmp_path / "model.mlir")
    weights = tmp_path / "model.mlir.weights"
    weights.write_bytes(bytes(weights.stat().st_size))
    with refused("does not hold the weights"):
        clathe.compile(tmp_path / "model.mlir")
    weights.unlink()
    with refused(f"cannot read the module's weights from {weights}"):
        clathe.compile(tmp_path / "model.mlir")


def test_arguments_of_the_wrong_type(device):
    model, module = (
        clathe.compile(difference(), device=device),
        clathe.lower(difference(), to="import"),
    )
    for use in (model.save, clathe.load, lambda path: clathe.write_module(module, path)):
        with refused("the path of a file, not NoneType"):
            use(None)
    with refused("a whole number, not 2.5"):
        model.profile({"a": A, "b": A}, runs=2.5)
    with refused("cannot read the pipeline"):
        clathe.run_passes(module, ["fold-constants"])
