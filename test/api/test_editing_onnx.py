"""Other sizes and other outputs than an ONNX file declares, and files that are very large."""

import clathe
import numpy as np
import onnx
import pytest
from onnx_cases import onnx_runtime
from small_models import assert_close, convnet, noise, parsed


def test_shapes_changes_a_fixed_size(device):
    inputs = {"x": noise(3, 3, 9, 8)}
    expected = onnx_runtime(convnet(3, 9, 8), inputs)
    for shape in [(3, 3, 9, 8), (range(1, 4), 3, range(4, 12), 8)]:
        model = clathe.compile(convnet(), device=device, shapes={"x": shape})
        assert_close(model.run(inputs), expected)


def test_a_size_that_the_graph_does_not_allow_names_the_node(device):
    with pytest.raises(clathe.Error, match="Conv node 'conv'"):
        clathe.compile(convnet(), device=device, shapes={"x": (2, 4, 6, 5)})


@pytest.mark.parametrize("shapes", [None, {"x": (2, 5)}])
def test_what_follows_the_chosen_outputs_does_not_matter(shapes, device):
    source = parsed(
        """g (float[n, 3] x, bool c) => (float[n, 2] y) {
            a = Relu (x)
            b = If (c) <then_branch = t () => (float[n, 3] e) { e = Neg (a) },
                        else_branch = f () => (float[n, 3] h) { h = Identity (x) }>
            scores = MatMul (b, w)
            y = vendor.Magic (scores)
        }""",
        w=noise(3, 2),
    )
    with pytest.raises(clathe.UnsupportedError, match="Magic: 'y'"):
        clathe.compile(source, device=device, shapes=shapes)
    model = clathe.compile(source, device=device, shapes=shapes, outputs=["b"])
    x = noise(2, 5 if shapes else 3)
    np.testing.assert_array_equal(model(x, True), -np.maximum(x, 0))


def test_local_functions_with_varying_shapes_and_deciding_values(device):
    source = parsed(
        """g (float[n, 6] x, int64[1] axes) => (float[a, b] y) { y = vendor.Outer (x, axes) }
        <domain: "vendor", opset_import: ["": 17, "vendor": 1]>
        Outer (x, axes) => (z) { t = vendor.Leak <slope = 0.5> (x) z = ReduceSum (t, axes) }
        <domain: "vendor", opset_import: ["": 17]>
        Leak <slope> (x) => (z) { z = LeakyRelu <alpha: float = @slope> (x) }"""
    )
    model = clathe.compile(source, device=device)
    for rows, axis in [(2, 0), (3, 1), (4, 1), (5, 0)]:
        inputs = {"x": noise(rows, 6), "axes": np.array([axis])}
        assert_close(model.run(inputs), onnx_runtime(source, inputs))


def with_table(folder, rows, offset):
    """A model that looks up rows of a table in a sparse file. Only the last row is written."""
    model = parsed("g (int64[2] at) => (float[2, 1024] y) { y = Gather (table, at) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=(rows, 1024))
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="data")
    table.external_data.add(key="offset", value=str(offset))
    with (folder / "data").open("wb") as stream:
        stream.seek(offset + (rows - 1) * 4096)
        stream.write(noise(1024).tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("rows", "offset"),
    [
        pytest.param(3, 2**32 + 4, marks=pytest.mark.slow),
        pytest.param(2**19 + 8, 0, marks=pytest.mark.exhaustive),
    ],
)
def test_external_data_past_two_gigabytes(rows, offset, device, tmp_path):
    with clathe.compile(with_table(tmp_path, rows, offset), device=device) as model:
        np.testing.assert_array_equal(model([0, -1]), [np.zeros(1024), noise(1024)])
