"""Reading ONNX files, and the options of building them."""

import clathe
import numpy as np
import onnx
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.plain_op import origin
from clathe.lowering.onnx import read_model
from onnx_cases import interpret, onnx_runtime

WEIGHTS = np.arange(300, dtype=np.float32).reshape(3, 100)


def parse(text, opset=17):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text)


def with_weights():
    model = parse("g (float[n, 3] x) => (float[n, 100] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


def graph_of(model, **options):
    module = read_model(model).build(**options)
    module.verify()
    return nn.graphs(module)[0]


def constants(graph):
    return [op.array for op in graph.body.block.ops if isinstance(op, nn.ConstantOp)]


def save_external(folder):
    folder.mkdir(parents=True)
    path = folder / "model.onnx"
    onnx.save(with_weights(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    (entry,) = (e for e in model.graph.initializer[0].external_data if e.key == "location")
    entry.value = location
    path.write_bytes(model.SerializeToString())


def test_paths_bytes_and_messages_give_the_same_read_only_weights(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(with_weights(), path)
    for source in (path, str(path), path.read_bytes(), with_weights()):
        (weights,) = constants(graph_of(source, shapes={"n": 1}))
        assert np.array_equal(weights, WEIGHTS) and not weights.flags.writeable


def test_builds_share_their_weights():
    model = read_model(with_weights())
    (first,), (second,) = (constants(nn.graphs(model.build({"n": n}))[0]) for n in (1, 2))
    assert np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*model.onnx"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (with_weights().SerializeToString()[:700], "truncated"),
    ],
    ids=["missing", "empty", "text", "pointer", "truncated"],
)
def test_bad_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(clathe.Error, match=message):
        read_model(tmp_path / "model.onnx")


def test_damaged_bytes_give_a_model_or_an_error():
    intact, rng, refused = parse(SHAPE_IDIOMS).SerializeToString(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(intact)
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        try:
            read_model(bytes(damaged)).build({"batch": 2, "tokens": 5})
        except clathe.Error:
            refused += 1
    assert refused > 100


def test_external_data_is_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("clathe.runtime.files._MAPPED_FROM", 1000)
    (weights,) = constants(graph_of(save_external(tmp_path / "m"), shapes={"n": 1}))
    assert np.array_equal(weights, WEIGHTS)
    with (tmp_path / "m" / "data").open("r+b") as file:
        file.write(bytes(WEIGHTS.nbytes))
    assert not weights.any()


def test_external_data_loads_through_the_links_of_a_download_cache(tmp_path):
    save_external(tmp_path / "blobs").rename(tmp_path / "blobs" / "1a")
    (tmp_path / "blobs" / "data").rename(tmp_path / "blobs" / "2b")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "data").symlink_to("../../blobs/2b")
    (weights,) = constants(graph_of(snapshot / "model.onnx", shapes={"n": 1}))
    assert np.array_equal(weights, WEIGHTS)


@pytest.mark.parametrize("location", ["../other/data", "{other}/data", "link", "folder/data"])
def test_external_data_stays_inside_the_folder(tmp_path, location):
    other, path = save_external(tmp_path / "other").parent, save_external(tmp_path / "m")
    (path.parent / "link").symlink_to(other / "data")
    (path.parent / "folder").symlink_to(other)
    relocate(path, location.format(other=other))
    with pytest.raises(clathe.Error, match="outside the model's folder"):
        read_model(path)


def test_external_data_that_cannot_be_found(tmp_path):
    path = save_external(tmp_path / "m")
    with pytest.raises(clathe.Error, match="must be given as a path"):
        read_model(path.read_bytes())
    (path.parent / "data").write_bytes(b"short")
    with pytest.raises(clathe.Error, match="does not hold its 1200 bytes"):
        read_model(path)
    (path.parent / "data").unlink()
    with pytest.raises(clathe.Error, match="'data', which is missing"):
        read_model(path)


def test_all_unsupported_operators_are_named_at_once():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = RegexFullMatch(x)  b = RegexFullMatch(a)  d = local.Outer(b)  idle = local.Idle(x)
        y = If(c) <then_branch = t () => (float[2] e) { e = StringSplit(d) },
                   else_branch = f () => (float[2] h) { h = Relu(x) }>
    }
    <domain: "local", opset_import: ["": 17]> Outer (x) => (z) { z = local.Missing(x) }""")
    with pytest.raises(clathe.UnsupportedError) as raised:
        read_model(model).build()
    lines = [line.strip() for line in sorted(str(raised.value).splitlines()[1:])]
    assert lines == ["RegexFullMatch: 'a', 'b'", "StringSplit: 'e'", "local.Missing: 'z'"]


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("y = Reshape(x, s)", clathe.UnsupportedError, "'y': input 's' must be known at compile"),
        ("y = MatMul(x, x)", clathe.Error, "MatMul node 'y': cannot multiply"),
        ("y = Relu(z)", clathe.Error, "nothing defines 'z'"),
        ("y = Add(x)", clathe.Error, "cannot take 1 input"),
        ("y = Relu<alpha = 1.0>(x)", clathe.Error, "no attribute 'alpha'"),
        ("y = Softmax<axis = 1.0>(x)", clathe.Error, "'axis' must be of type int"),
        ("y = Softmax<axis = 2>(x)", clathe.Error, "axis 2 does not exist"),
        ("y = Concat(x, x)", clathe.Error, "'axis' is missing"),
    ],
)
def test_errors_name_the_node(body, kind, message):
    with pytest.raises(kind, match=message):
        graph_of(parse(f"g (float[2, 3] x, int64[1] s) => (float[] y) {{ {body} }}"))


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_out_of_reach(opset):
    with pytest.raises(clathe.UnsupportedError, match=f"uses opset {opset}"):
        read_model(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset))


TWO_INPUTS = """g (float[n, 3, ?, 4] x, float[n, 1, 1, 1] z, float[1] w) => (float[n, 3, ?, 4] y)
    <float[1] w = {2}> { a = Add(x, z)  b = Identity(a)  y = Mul(b, w) }"""


def test_ports():
    model = read_model(parse(TWO_INPUTS))
    assert list(map(repr, model.inputs)) == ["x: f32[n, 3, x:2, 4]", "z: f32[n, 1, 1, 1]"]
    assert list(map(repr, model.outputs)) == ["y: f32[n, 3, y:2, 4]"]


@pytest.mark.parametrize(
    ("shapes", "result"),
    [
        ({"n": 2, "x:2": np.int64(5)}, "[2, 3, 5, 4]"),
        ({"x": (2, 7, 5, 1)}, "[2, 7, 5, 1]"),
        ({"x": [range(1, 9), 3, 5, range(2, 4)]}, "[n, 3, 5, x:3]"),
        ({"x": (2, 3, 5, 4), "z": (1, 1, 1, 1)}, "[2, 3, 5, 4]"),
    ],
)
def test_shapes(shapes, result):
    (output,) = graph_of(parse(TWO_INPUTS), shapes=shapes).output.declared
    assert str(list(output.shape)) == result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"n": 1}}, r"needs a size for x:2; pass shapes=\{'x:2': 1\}"),
        ({"shapes": {"m": 1}}, "shapes names 'm'"),
        ({"shapes": {"x": (1, 2)}}, "which has 4 axes"),
        ({"shapes": {"n": -1}}, "a whole number or a range"),
        ({"shapes": {"n": range(0)}}, "holds no sizes"),
        ({"shapes": {"n": 1, "x": (2, 3, 4, 4)}}, "different sizes for the dimension 'n'"),
        ({"layouts": {"q": "nhwc"}}, "layouts names 'q'"),
        ({"outputs": ["q"]}, "outputs names 'q'"),
        ({"shapes": {"x": (1, 3, 4, 4)}, "layouts": {"x": "ab"}}, "input 'x'"),
        ({"shapes": {"x": (1, 3, 4, 4)}, "layouts": {"a": "?"}}, "is not a layout"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(clathe.Error, match=message):
        graph_of(parse(TWO_INPUTS), **options)


def test_layouts_inner_outputs_and_origins():
    options = {"layouts": {"x": "nhwc", "a": "nhwc"}, "outputs": ["y", "a", "b"]}
    graph = graph_of(parse(TWO_INPUTS), shapes={"x": (1, 3, 2, 4)}, **options)
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 4, 3)
    results = Interpreter(graph).run({"x": x, "z": np.ones((1, 1, 1, 1))})
    assert list(results) == ["y", "a", "b"]
    assert np.array_equal(results["a"], x + 1)
    assert np.array_equal(results["b"], (x + 1).transpose(0, 3, 1, 2))
    assert np.array_equal(results["y"], results["b"] * 2)
    names = [origin(op) for op in graph.body.block.ops if isinstance(op, nn.TensorOp)]
    assert names == [("a",), ("a",), ("b",), ("y",)]


SHAPE_IDIOMS = """g (float[batch, tokens, 6] x) => (float[] y, int64[] steps)
    <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
     int64[2] heads = {2, -1}, int64[1] any = {-1}, int64[1] three = {3},
     float[1, 9, 1] table = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    shape = Shape(x)
    count = Gather(shape, one)
    steps = Range(zero, count, one)
    length = Unsqueeze(count, first)
    rows = Slice(table, first, length, second)
    size = Slice(shape, first, second)
    wanted = Concat<axis = 0>(size, any, any)
    ones = ConstantOfShape<value = int64[1] {1}>(three)
    free = Equal(wanted, any)
    target = Where(free, ones, wanted)
    stretched = Expand(rows, target)
    sum = Add(x, stretched)
    split = Concat<axis = 0>(size, length, heads)
    y = Reshape(sum, split)
}"""


def test_shape_subgraphs_fold_over_ranges():
    model = parse(SHAPE_IDIOMS)
    graph = graph_of(model, shapes={"batch": range(1, 5), "tokens": range(2, 10)})
    assert str(list(graph.output.declared[0].shape)) == "[batch, tokens, 2, 3]"
    assert not any(isinstance(op, nn.ConcatOp) for op in graph.body.block.ops)
    names = {name for op in graph.body.block.ops for name in origin(op)}
    assert names == {node.output[0] for node in model.graph.node}
    for shape in ((1, 2, 6), (4, 9, 6)):
        inputs = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        np.testing.assert_equal(Interpreter(graph).run(inputs), onnx_runtime(model, inputs))


FUNCTIONS = """g (float[n] x) => (float[n] y) { a = local.Leak<slope = 0.5>(x)  y = local.Leak(a) }
    <domain: "local", opset_import: ["": 17]>
    Leak <slope: float = 0.25> (x) => (z) { z = %s }"""


def test_local_functions_take_attributes_and_defaults():
    model = parse(FUNCTIONS % "LeakyRelu<alpha: float = @slope>(x)")
    assert interpret(model, {"x": np.array([-8.0, 3.0])})["y"].tolist() == [-1, 3]
    graph = graph_of(model, shapes={"n": 2})
    assert [origin(op) for op in graph.body.block.ops] == [("a", "a/z"), ("y", "y/z"), ()]


def test_a_function_that_calls_itself():
    with pytest.raises(clathe.Error, match="calls itself"):
        graph_of(parse(FUNCTIONS % "local.Leak(x)"), shapes={"n": 2})


def test_if_follows_a_condition_on_shapes():
    model = parse("""g (float[n] x) => (float[n] y) <int64 two = {2}> {
        size = Size(x)  long = Greater(size, two)
        y = If(long) <then_branch = t () => (float[n] a) { a = Neg(x) },
                      else_branch = f () => (float[n] b) { b = Add(x, x) }>
    }""")
    assert interpret(model, {"x": np.ones(3)})["y"].tolist() == [-1, -1, -1]
    assert interpret(model, {"x": np.ones(2)})["y"].tolist() == [2, 2]
    assert not nn.has_flow(graph_of(model, shapes={"n": range(3, 5)}).body.block)
    assert nn.has_flow(graph_of(model, shapes={"n": range(1, 5)}).body.block)


def average_pool(**changes):
    window = {"kernel_shape": [3], "strides": [2], "dilations": [2]}
    options = window | {"ceil_mode": 1, "count_include_pad": 1} | changes
    model = parse("g (float[1, 1, n] x) => (float[1, 1, m] y) { y = AveragePool(x) }", 19)
    model.graph.node[0].attribute.extend(map(onnx.helper.make_attribute, options, options.values()))
    return model


@pytest.mark.parametrize("size", [8, range(7, 10)])
def test_a_dilated_mean_that_counts_padding_may_not_reach_past_it(size):
    with pytest.raises(clathe.UnsupportedError, match=r"end pads .* count_include_pad=0"):
        graph_of(average_pool(), shapes={"n": size})


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        (range(9, 10), {}),
        (range(8, 9), {"pads": [0, 1]}),
        (range(7, 10), {"count_include_pad": 0}),
        (range(7, 10), {"ceil_mode": 0}),
        (range(7, 10), {"dilations": [1]}),
        (range(7, 10), {"strides": [1], "pads": [1, 1]}),
    ],
)
def test_other_means_match_onnx_runtime(sizes, changes):
    model = average_pool(**changes)
    graph = graph_of(model, shapes={"n": sizes})
    for size in sizes:
        inputs = {"x": np.arange(1, size + 1, dtype=np.float32).reshape(1, 1, size)}
        expected = onnx_runtime(model, inputs)["y"]
        np.testing.assert_allclose(Interpreter(graph).run(inputs)["y"], expected, 1e-6)


@pytest.mark.parametrize(
    "node",
    [
        "Attention<q_num_heads = 1, kv_num_heads = 1>",
        "Attention<q_num_heads = 1, kv_num_heads = 1, softcap = 5.0>",
        "com.microsoft.MultiHeadAttention<num_heads = 1>",
    ],
)
def test_the_default_scale_of_attention_follows_a_head_size_that_varies(node):
    model = parse(f"g (float[1, 3, d] x) => (float[1, 3, d] y) {{ y = {node}(x, x, x) }}", 23)
    model.opset_import.add(domain="com.microsoft", version=1)
    graph = graph_of(model, shapes={"d": range(1, 17)})
    for size in (4, 16):
        inputs = {"x": np.random.default_rng(0).standard_normal((1, 3, size), np.float32)}
        expected = onnx_runtime(model, inputs)["y"]
        np.testing.assert_allclose(Interpreter(graph).run(inputs)["y"], expected, 1e-4, 1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("old", "new"), [(4001, 1333), (1333, 4001)])
def test_long_rows_are_resized_as_in_onnx_runtime(mode, old, new):
    model = parse(f"""g (float[1, 1, 2, {old}] x) => (float[1, 1, 2, {new}] y)
        <int64[4] sizes = {{1, 1, 2, {new}}}> {{ y = Resize<mode = "{mode}">(x, , , sizes) }}""")
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 1, 2, old), np.float32)}
    expected = onnx_runtime(model, inputs)["y"]
    np.testing.assert_allclose(interpret(model, inputs)["y"], expected, 1e-4, 1e-5)
