"""Quantised ONNX models, as ONNX Runtime's quantisers write them, against ONNX Runtime."""

from __future__ import annotations

import clathe
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from clathe.dialects import nn
from device_checks import assert_close, normal
from onnx import helper, numpy_helper
from onnxruntime import quantization as q


def model_of(text, **constants):
    head = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(head + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()
    )
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{position}"
    return model


def peer(model, feeds):
    """Node by node, since its fused kernels saturate on CPUs without VNNI."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def contractions(compiled):
    nodes = compiled.report()["nodes"]
    return [node["precision"] for node in nodes if node["kind"] in ("conv", "matmul")]


def network():
    return model_of(
        """g (float[n, 8, 8, 8] x) => (float[n, 10] y) {
          a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
          r = Relu (a)
          d = Conv <pads = [1, 1, 1, 1], group = 16> (r, w2)
          l = LeakyRelu <alpha = 0.2> (d)
          s = Add (l, r)
          t = Transpose <perm = [0, 1, 3, 2]> (s)
          m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (t)
          p = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)
          e = Sigmoid (p)
          u = Mul (e, p)
          c = Concat <axis = 1> (m, u)
          k = Conv (c, w3)
          g = GlobalAveragePool (k)
          f = Reshape (g, flat)
          y = Gemm <transB = 1> (f, w4, b4)
        }""",
        w1=normal(16, 8, 3, 3, scale=0.2),
        b1=normal(16),
        w2=normal(16, 1, 3, 3, scale=0.3),
        w3=normal(24, 32, 1, 1, scale=0.2),
        w4=normal(10, 24, scale=0.3),
        b4=normal(10),
        flat=np.array([-1, 24]),
    )


@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        ("QDQ", "QInt8", "QInt8"),
        ("QOperator", "QUInt8", "QInt8"),
        pytest.param("QDQ", "QUInt8", "QUInt8", marks=pytest.mark.slow),
        pytest.param("QOperator", "QInt8", "QInt8", marks=pytest.mark.slow),
    ],
)
def test_static_quantisation_runs_in_bytes(form, activations, weights, tmp_path, device):
    feeds, path = {"x": normal(3, 8, 8, 8)}, tmp_path / "quantised.onnx"

    class Reader(q.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    types = {"activation_type": q.QuantType[activations], "weight_type": q.QuantType[weights]}
    options = {"quant_format": q.QuantFormat[form], "per_channel": True, "reduce_range": True}
    q.quantize_static(network(), path, Reader(), **types, **options)
    shapes = {"n": range(1, 5)}
    compiled = clathe.compile(path, device=device, shapes=shapes)
    expected = peer(onnx.load(path), feeds)
    step = np.diff(np.unique(expected)).min()
    assert np.abs(compiled.run(feeds)["y"] - expected).max() <= 1.01 * step
    assert set(contractions(compiled)) == {"int8"}
    named = {name for node in compiled.report()["nodes"] for name in node["original_names"]}
    assert named >= {node.name for node in onnx.load(path).graph.node}
    groups = [
        op for op in clathe.lower(path, to="graph", shapes=shapes).walk()
        if isinstance(op, nn.FusedOp)
    ]  # fmt: skip
    stored = {nn.info(value).dtype.name for op in groups[:-1] for value in op.results}
    assert stored <= ({"u8", "i8", "i32"} if weights == "QUInt8" else {"u8", "i8"})


def test_dynamic_quantisation(tmp_path, device):
    model = model_of(
        """g (float[1, 8, 5, n] x) => (float[1, 12, n, 7] y) {
          a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
          t = Transpose <perm = [0, 1, 3, 2]> (a)
          y = MatMul (t, w2)
        }""",
        w1=normal(12, 8, 3, 3),
        b1=normal(12),
        w2=normal(5, 7),
    )
    path = tmp_path / "quantised.onnx"
    q.quantize_dynamic(model, path, weight_type=q.QuantType.QUInt8)
    compiled = clathe.compile(path, device=device, shapes={"n": range(1, 10)})
    assert set(contractions(compiled)) == {"int8"}
    lowered = clathe.lower(path, to="graph", shapes={"n": 4})
    groups = [nn.Group(op.body) for op in lowered.walk() if isinstance(op, nn.FusedOp)]
    assert [group.output.dtype.name for group in groups if group.kind == "matmul"] == ["f32"]
    for x in (normal(1, 8, 5, 9), normal(1, 8, 5, 2) + 1, np.zeros((1, 8, 5, 3), np.float32)):
        assert_close(compiled.run({"x": x})["y"], peer(onnx.load(path), {"x": x}), 1e-5, "y")


def integers(*shape, dtype=np.uint8, most=None):
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if most is None else (max(-most, limits.min), most)
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def scales(*shape):
    return np.abs(normal(*shape, scale=0.02)) + np.float32(0.01)


SIGNED = integers(20, 9, dtype=np.int8, most=63)
STEP, ZERO = np.float32(0.05), np.uint8(120)
BLOCKS = {"K": 40, "N": 9, "block_size": 16}
CASES = {
    "dynamic": ("DynamicQuantizeMatMul", [normal(3, 20), SIGNED, scales(9), None, normal(9)], {}),
    "to float": (
        "MatMulIntegerToFloat",
        [integers(2, 3, 20), integers(20, 9), STEP, scales(9), ZERO, integers(9), normal(9)],
        {},
    ),
    "gemm": (
        "QGemm",
        [
            integers(20, 3),
            STEP,
            ZERO,
            SIGNED,
            STEP,
            np.int8(2),
            integers(9, dtype=np.int32, most=99),
        ],
        {"transA": 1, "alpha": 0.5},
    ),
    "softmax": (
        "QLinearSoftmax",
        [integers(2, 3, 4), STEP, ZERO, np.float32(1 / 256), np.uint8(0)],
        {"opset": 13, "axis": 1},
    ),
    "channels last": (
        "QLinearGlobalAveragePool",
        [integers(2, 3, 3, 5), STEP, ZERO, STEP / 2, ZERO],
        {"channels_last": 1},
    ),
    "where": (
        "QLinearWhere",
        [normal(6) > 0, integers(6), STEP, ZERO, integers(1), STEP / 3, ZERO, STEP, np.uint8(9)],
        {},
    ),
    "4 bits": ("MatMulNBits", [normal(3, 40), integers(9, 3, 8), scales(9, 3)], BLOCKS),
    "4 bits with zeros": (
        "MatMulNBits",
        [normal(3, 40), integers(9, 3, 8), scales(9, 3), integers(9, 2), None, normal(9)],
        BLOCKS,
    ),
    "4 bits with float zeros": (
        "MatMulNBits",
        [normal(3, 40), integers(9, 3, 8), scales(9, 3), normal(9, 3)],
        BLOCKS,
    ),
    "8 bits": (
        "MatMulNBits",
        [normal(3, 40), integers(9, 3, 16), scales(9, 3)],
        BLOCKS | {"bits": 8},
    ),
    "table": (
        "GatherBlockQuantized",
        [integers(7, 24), np.array([[6, 0, 2]]), scales(7, 3), integers(7, 2)],
        {"block_size": 16},
    ),
}


def single_node(operator, operands, attributes):
    """The first operand is the input, or the second where the first is a table."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    fed = names[operator.startswith("Gather")]
    arrays = {name: np.asarray(x) for name, x in zip(names, operands) if name}
    x = arrays.pop(fed)
    node = helper.make_node(operator, names, ["y"], domain="com.microsoft", **attributes)
    port = helper.make_tensor_value_info(fed, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    stored = np.dtype("u1" if operator.startswith("QLinear") else "f4")
    result = helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(stored), None)
    graph = helper.make_graph([node], "g", [port], [result], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {fed: x}


@pytest.mark.parametrize("case", CASES)
def test_microsoft_operator(case, device):
    model, feeds = single_node(*CASES[case])
    actual, expected = clathe.compile(model, device=device).run(feeds)["y"], peer(model, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        assert_close(actual, expected, 1e-5, "y")
    else:
        assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bits": 3}, "3 bits"),
        ({"K": 400}, "do not hold 400"),
        ({"block_size": 0}, "MatMulNBits"),
        ({"N": None}, "'N' is missing"),
    ],
)
def test_bad_blocks_name_their_cause(change, cause):
    operator, operands, attributes = CASES["4 bits"]
    with pytest.raises(clathe.Error, match=cause):
        clathe.lower(single_node(operator, operands, attributes | change)[0], to="import")
