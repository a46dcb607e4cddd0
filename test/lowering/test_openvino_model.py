"""The options, names, state and commands of a model that comes from OpenVINO IR."""

import clathe
import ml_dtypes
import numpy as np
import openvino as ov
import pytest
from clathe.tools.cli import app
from clathe.tools.opt import main as opt
from device_checks import normal
from openvino_checks import assert_matches, constant, operator, parameter, plugin, save
from typer.testing import CliRunner

WINDOW = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
TYPES = ["?", "f2", ml_dtypes.bfloat16, "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def named(node, layer, *names):
    node.friendly_name = layer
    node.output(0).set_names(set(names))
    return node


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x, skip = parameter("x", (-1, 3, 5, 4)), parameter("skip", (-1, 2, 5, 4))
    x.output(0).add_names({"7"})
    conv = named(operator("Convolution-1", x, normal(2, 3, 3, 3), **WINDOW), "conv", "a,b")
    y = named(operator("Add-1", conv, skip), "add", "y", "12")
    return save(ov.Model([y], [x, skip]), tmp_path_factory.mktemp("ir"), compress=True)


def inputs(batch):
    return {"x": normal(batch, 3, 5, 4), "skip": normal(batch, 2, 5, 4)}


def test_dynamic_dimensions_follow_the_inputs(path, device):
    model, reference = clathe.compile(path, device=device), plugin(path)
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "skip", "y"]
    for batch in (1, 3, 2, 5):
        assert_matches(model.run(inputs(batch)), reference(inputs(batch)))


def test_equal_ranges_are_one_size_where_the_model_needs_that(path, device):
    model = clathe.compile(
        path, device=device, shapes={"x:0": range(1, 5), "skip": (range(1, 5), 2, 5, 4)}
    )
    assert_matches(model.run(inputs(3)), plugin(path)(inputs(3)))
    with pytest.raises(clathe.Error, match="'skip' has shape"):
        model.run(inputs(3) | {"skip": inputs(2)["skip"]})


def test_equal_ranges_stay_apart_where_they_can(tmp_path, device):
    a, b = parameter("a", [-1]), parameter("b", [-1])
    path = save(ov.Model([operator("Concat-1", a, b, axis=0)], [a, b]), tmp_path)
    model = clathe.compile(path, device=device, shapes={"a": [range(1, 5)], "b": [range(1, 5)]})
    assert model([1], [2, 3]).tolist() == [1, 2, 3]


def test_layouts_and_outputs_take_tensor_and_layer_names(path, device):
    given, (y,) = inputs(2), plugin(path)(inputs(2))
    layouts, outputs = {"x": "nhwc", "y": "nhwc"}, ["y", "12", "a,b", "conv"]
    model = clathe.compile(path, device=device, layouts=layouts, outputs=outputs)
    results = model.run(given | {"x": given["x"].transpose(0, 2, 3, 1)})
    assert_matches(results, [y.transpose(0, 2, 3, 1), y, y - given["skip"], y - given["skip"]])


def test_a_saved_model_needs_neither_file(tmp_path, device):
    x = parameter("x", [-1, 3])
    path = save(ov.Model([operator("Multiply-1", x, normal(3))], [x]), tmp_path)
    clathe.compile(path, device=device).save(tmp_path / "model.clathe")
    path.unlink()
    path.with_suffix(".bin").unlink()
    results = clathe.load(tmp_path / "model.clathe", device=device).run({"x": normal(2, 3)})
    assert_matches(results, [normal(2, 3) * normal(3)])


def accumulator(folder, opset, from_input):
    x = parameter("x", [2, 3])
    variable = ov.op.util.VariableInfo()
    variable.variable_id, variable.data_type, variable.data_shape = (
        "sum",
        ov.Type.f32,
        x.partial_shape,
    )
    initial = operator("Negative-1", x) if from_input else constant(normal(2, 3))
    variable = ov.op.util.Variable(variable)
    total = operator("Add-1", ov.op.read_value(initial, variable), operator("Exp-1", x))
    path = save(ov.Model(total.outputs(), [ov.op.assign(total, variable)], [x]), folder)
    reference = plugin(path)
    path.write_text(path.read_text().replace('version="opset6"', f'version="opset{opset}"'))
    return path, reference


@pytest.mark.parametrize(("opset", "from_input"), [(3, False), (6, False), (6, True)])
def test_variables_are_state(opset, from_input, tmp_path, device):
    path, reference = accumulator(tmp_path, opset, from_input)
    model, runs = clathe.compile(path, device=device), [{"x": normal(2, 3) / n} for n in (1, 2, 3)]
    expected = [reference(run) for run in runs]
    for run, wanted in zip(runs, expected):
        assert_matches(model.run(run), wanted)
    assert_matches({"sum": model.state["sum"]}, expected[-1])
    model.reset_state()
    assert_matches(model.run(runs[0]), expected[0])
    model.reset_state()
    model.state["sum"] = expected[0][0]
    assert_matches(model.run(runs[1]), expected[1])


@pytest.mark.parametrize("dtype", list(map(np.dtype, TYPES)), ids=str)
def test_equal_greater_and_select_take_every_type(dtype, tmp_path, device):
    """The plugin narrows 64-bit types and cannot select bools, so NumPy judges those."""
    a, b = parameter("a", [4, 1], dtype), parameter("b", [4], dtype)
    equal, greater = (
        operator("Equal-1", a, b),
        operator("Greater-1", a, b) if dtype.kind != "b" else a,
    )
    path = save(ov.Model([equal, greater, operator("Select-1", greater, a, b)], [a, b]), tmp_path)
    model = clathe.compile(path, device=device)
    small = np.array([0, 1, 5, 100 if dtype.kind == "u" else -100]).astype(dtype)
    given = {"a": small[:, None], "b": small[::-1]}
    if dtype.kind != "b":
        assert_matches(model.run(given), plugin(path)(given), 0)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
    else:
        x = np.array([-np.inf, np.nan, 1, 1 + 2**-40]).astype(dtype)
    more = x[:, None] if dtype.kind == "b" else x[:, None] > x
    assert_matches(
        model.run({"a": x[:, None], "b": x}),
        [x[:, None] == x, more, np.where(more, x[:, None], x)],
        0,
    )


@pytest.mark.parametrize("command", ["run", "check", "explain"])
def test_the_commands_take_it(command, path, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, [command, str(path), "--device", device])
    assert result.exit_code == 0, result.output
    assert {"run": "y", "check": "match", "explain": "conv"}[command] in result.stdout


@pytest.mark.parametrize(
    "flags", [["--shape", "x:0=2", "--shape", "skip:0=2"], ["-f", 'xml{shapes="x:0=2","skip:0=2"}']]
)
def test_clathe_opt_takes_it(flags, path, capsys):
    opt([str(path), *flags])
    assert "!nn.tensor<f32[2, 2, 5, 4]>" in capsys.readouterr().out


def test_arithmetic_on_varying_sizes_folds_away(tmp_path, device):
    x = parameter("x", [-1])
    size = operator("ShapeOf-3", x, output_type="i64")
    end = operator("Add-1", operator("Divide-1", size, 2), operator("FloorMod-1", size, 2))
    y = operator("Exp-1", operator("Slice-8", x, [0], end, [1]))
    path = save(ov.Model([y], [x]), tmp_path)
    model = clathe.compile(path, device=device, shapes={"x:0": range(1, 9)})
    assert model.report()["launches"] == 1
    assert_matches(model.run({"x": normal(5)}), [np.exp(normal(5)[:3])])
