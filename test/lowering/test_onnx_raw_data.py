"""Weights are read where they lie in the file, and the rest is what protobuf would give."""

import clathe
import numpy as np
import onnx
import pytest
from clathe.lowering.onnx.raw_data import parse_apart
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

WEIGHTS = np.arange(300, dtype=np.float32).reshape(20, 15)


def product(name="w"):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", name], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 20])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 15])],
        [helper.make_tensor("listed", onnx.TensorProto.INT64, [2], [1, -1])],
    )
    graph.initializer.append(numpy_helper.from_array(WEIGHTS, name))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def rejoined(data):
    model, raw = parse_apart(memoryview(data))
    for position, part in raw.items():
        assert part.obj is data
        model.graph.initializer[position].raw_data = bytes(part)
    return model


def test_messages_that_follow_each_other_merge():
    data = product().SerializeToString() + product("other").SerializeToString()
    assert rejoined(data) == onnx.ModelProto.FromString(data)


def test_unknown_fields_of_each_wire_type_are_kept():
    unknown = b"\xf8\x07\x81\x01" + b"\xf9\x07eight..." + b"\xfa\x07\x02ab" + b"\xfd\x07four"
    data = unknown + product().SerializeToString()
    assert rejoined(data) == onnx.ModelProto.FromString(data)


def test_a_truncated_file_is_refused_where_protobuf_refuses_it():
    whole = product().SerializeToString()
    for data in (whole[:length] for length in range(len(whole))):
        try:
            expected = onnx.ModelProto.FromString(data)
        except DecodeError:
            with pytest.raises(DecodeError):
                rejoined(data)
        else:
            assert rejoined(data) == expected


@pytest.mark.parametrize("name", ["w", "we", "wei", "weig"])
def test_weights_may_lie_at_any_offset(name, device):
    x = np.arange(40, dtype=np.float32).reshape(2, 20)
    model = clathe.compile(product(name).SerializeToString(), device=device)
    np.testing.assert_array_equal(model(x), x @ WEIGHTS)
