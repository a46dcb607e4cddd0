"""The .clathe file, and pickling."""

import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile

import clathe
import numpy as np
import onnx
import pyopencl as cl
import pytest
from clathe import saving
from clathe.runtime import archive
from saved_models import FORMATS, SOURCES, without_compiler
from small_models import accumulator, assert_close, convnet, difference, noise

X = noise(2, 3, 6, 5)
equal = np.testing.assert_array_equal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.clathe"


@pytest.fixture
def saved(path, device):
    clathe.compile(difference(), device=device).save(path)
    return path


@pytest.fixture
def elsewhere(monkeypatch):
    """From then on, files count as made for another device."""
    return lambda: monkeypatch.setattr(saving, "identity", lambda _: "another")


@pytest.mark.parametrize("moved", [False, True], ids=["same device", "other device"])
@pytest.mark.parametrize("kind", SOURCES)
def test_a_file_needs_none_of_its_sources(kind, moved, tmp_path, path, device, elsewhere):
    (folder := tmp_path / "source").mkdir()
    source, options, inputs = SOURCES[kind](folder)
    model = clathe.compile(source, device=device, **options)
    expected = model.run(inputs)
    for file in folder.iterdir():
        file.unlink()
    model.save(path)
    if moved:
        elsewhere()
    loaded = clathe.load(path)
    assert_close(loaded.run(inputs), expected, 0)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert loaded.report() == model.report()
    assert loaded.queue.device == model.queue.device


@pytest.mark.parametrize("kind", ["fixed", "following"])
def test_loading_needs_no_compiler_and_no_cache(kind, tmp_path, path, device):
    source, options, inputs = SOURCES[kind](tmp_path)
    model = clathe.compile(source, device=device, **options)
    expected = model.run(inputs)
    model.save(path)
    empty = tmp_path / "empty"
    opening = f"clathe.load({str(path)!r}); model.outputs"
    assert_close(without_compiler(opening, inputs, tmp_path, CLATHE_CACHE_DIR=empty), expected, 0)
    assert not empty.exists()


def test_a_file_runs_on_every_device(path, device):
    model = clathe.compile(convnet(), device=device)
    model.save(path)
    for other in clathe.devices():
        loaded = clathe.load(path, device=other)
        assert loaded.queue.device == other.handle
        assert_close(loaded.run({"x": X}), model.run({"x": X}))


@pytest.mark.parametrize("moved", [False, True])
def test_ranges_and_options_survive(moved, path, device, elsewhere):
    options = {"shapes": {"n": range(1, 4)}, "layouts": {"x": "nhwc"}, "precision": "f16"}
    model = clathe.compile(convnet("n"), device=device, outputs=["relu"], threads=1, **options)
    model.save(path)
    if moved:
        elsewhere()
    loaded = clathe.load(path)
    assert loaded.executable.plan.launches == model.executable.plan.launches
    for batch in (1, 3):
        equal(loaded(noise(batch, 6, 5, 3)), model(noise(batch, 6, 5, 3)))
    with pytest.raises(clathe.Error, match="from 1 to 3"):
        loaded(noise(4, 6, 5, 3))


def test_a_loaded_model_follows_new_shapes_and_saves_again(path, device):
    model = clathe.compile(difference("n"), device=device)
    model([1], [2])
    model.save(path)
    loaded = clathe.load(path)
    assert loaded([3, 4], [1, 1]).tolist() == [2, 3]
    loaded.save(path)
    again = clathe.load(path)
    assert (again([3], [1]).tolist(), again([3, 4], [1, 1]).tolist()) == ([2], [2, 3])
    assert again.compilations == 0


@pytest.mark.parametrize("moved", [False, True])
def test_state_survives_and_can_be_reset(moved, path, device, elsewhere):
    model = accumulator(device)
    model.submit({"x": [1, 2, 3]})
    model.save(path)
    if moved:
        elsewhere()
    loaded = clathe.load(path)
    assert loaded([1, 1, 1]).tolist() == [3, 4, 5]
    loaded.reset_state()
    assert loaded.state["total"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("moved", [False, True])
def test_state_survives_where_shapes_follow_the_inputs(moved, tmp_path, path, device, elsewhere):
    from openvino_checks import constant, operator, ov, parameter, save

    x, info = parameter("x", [-1, 2]), ov.op.util.VariableInfo()
    info.variable_id, info.data_type, info.data_shape = "sum", ov.Type.f32, ov.PartialShape([2])
    variable = ov.op.util.Variable(info)
    held = ov.op.read_value(constant(np.ones(2, np.float32)), variable)
    total = operator("Add-1", held, operator("ReduceSum-1", x, constant(np.array([0]))))
    network = ov.Model(total.outputs(), [ov.op.assign(total, variable)], [x])
    model = clathe.compile(save(network, tmp_path), device=device)
    model([[1, 2]])
    model.save(path)
    if moved:
        elsewhere()
    # Twice, with no run in between.
    loaded = pickle.loads(pickle.dumps(clathe.load(path)))
    assert loaded.state["sum"].tolist() == [2, 3]
    assert loaded(np.ones((3, 2))).tolist() == [5, 6]
    fresh = clathe.load(path)
    fresh.reset_state()
    assert fresh([[0, 0]]).tolist() == [1, 1]


def test_a_pickle_is_an_independent_model(device):
    model = accumulator(device)
    model([1, 1, 1])
    other = pickle.loads(pickle.dumps(model))
    assert (other([1, 1, 1]).tolist(), model([0, 0, 0]).tolist()) == ([3, 3, 3], [2, 2, 2])


def test_load_takes_a_queue_and_threads(saved, device):
    context = cl.Context([clathe.load(saved).queue.device])
    model = clathe.load(saved, queue=(queue := cl.CommandQueue(context)), threads=1)
    assert model.queue is queue
    assert (
        model.executable.plan.cores
        == clathe.compile(difference(), device=device, threads=1).executable.plan.cores
    )
    equal(model(X[0, :2, 0, :3], np.zeros((2, 3))), X[0, :2, 0, :3])


def test_compile_loads_a_saved_model_but_cannot_change_it(saved):
    assert [port.name for port in clathe.compile(saved).inputs] == ["b", "a"]
    with pytest.raises(clathe.Error, match="holds its options"):
        clathe.compile(saved, precision="f16")


def test_the_file_is_an_ordinary_zip_with_the_ir(saved):
    with zipfile.ZipFile(saved) as opened:
        assert opened.testzip() is None
        manifest = json.loads(opened.read("clathe.json"))
        assert b"nn.graph" in opened.read(manifest["source"]["member"])


@pytest.mark.parametrize("name", sorted(path.name for path in FORMATS.glob("*.clathe")))
def test_files_of_every_format_version_load(name, device):
    """Each computes y = relu(x @ w), with w[i, j] = (i - j) / 4. Some add a state to it."""
    model = clathe.load(FORMATS / name, device=device)
    weights = (np.arange(12)[:, None] - np.arange(8)) / 4
    held = np.arange(8) if "state" in name else 0
    for rows in (2, 3):
        x = noise(rows, 12)
        np.testing.assert_allclose(model(x), np.maximum(x @ weights, 0) + held, atol=1e-5)


def test_a_file_of_the_current_version_is_kept():
    assert list(FORMATS.glob(f"v{saving.VERSION}-*.clathe"))


def test_a_later_version_is_refused(path, device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "VERSION", 99)
        clathe.compile(difference(), device=device).save(path)
    with pytest.raises(clathe.UnsupportedError, match="version 99"):
        clathe.load(path)


def test_damage_to_any_member_is_found(saved):
    whole = saved.read_bytes()
    for member in zipfile.ZipFile(saved).namelist():
        place = whole.index(zipfile.ZipFile(saved).read(member))
        (damaged := saved.with_name("damaged.clathe")).write_bytes(
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        )
        with pytest.raises(clathe.Error, match="checksum"):
            clathe.load(damaged)


@pytest.mark.parametrize("content", [None, b"", b"PK", difference().SerializeToString()])
def test_what_is_no_saved_model_is_refused(content, path):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(clathe.Error, match=r"model\.clathe"):
        clathe.load(path)


def test_a_failed_save_leaves_the_earlier_file(saved, device, monkeypatch):
    before, add = saved.read_bytes(), archive.Writer.add

    def filling(self, name, data):
        if name.startswith("compiled"):
            raise OSError(28, "No space left on device")
        return add(self, name, data)

    monkeypatch.setattr(archive.Writer, "add", filling)
    with pytest.raises(clathe.Error, match="No space left"):
        clathe.compile(convnet(), device=device).save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]


def test_a_killed_save_leaves_the_earlier_file(saved):
    code = """if True:
        import os, signal, sys, clathe
        from clathe.runtime import codec
        codec.Encoder.write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        clathe.load(sys.argv[1]).save(sys.argv[1])"""
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", code, saved]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_save_keeps_permissions_and_replaces_only_files(saved, device):
    saved.chmod(0o600)
    accumulator(device).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := saved.with_name("pipe"))
    with pytest.raises(clathe.Error, match="not a file"):
        accumulator(device).save(pipe)


def test_save_follows_a_link(saved, device):
    (link := saved.with_name("link.clathe")).symlink_to(saved)
    accumulator(device).save(link)
    assert link.is_symlink() and list(clathe.load(saved).state) == ["total"]


def test_a_mapped_file_that_is_overwritten_is_not_used(tmp_path, path, device, monkeypatch):
    monkeypatch.setattr("clathe.runtime.files._MAPPED_FROM", 1)
    source, _, inputs = SOURCES["external"](tmp_path)
    model = clathe.compile(source, device=device)
    expected = model.run(inputs)
    (tmp_path / "weights.bin").write_bytes(b"")
    assert_close(model.run(inputs), expected, 0)
    with pytest.raises(clathe.Error, match="overwritten"):
        model.save(path)


def test_a_proto_too_large_to_serialise_compiles_and_saves(path, device):
    from clathe.lowering.onnx.external import _split
    from clathe.lowering.options import Options
    from clathe.recipe import Recipe

    expected = clathe.compile(convnet(), device=device)
    recipe = Recipe(_split(convnet()), Options())
    assert not any(t.raw_data for t in onnx.load_from_string(recipe.files.main).graph.initializer)
    clathe.Model(expected.queue, recipe, recipe.program(expected.queue)).save(path)
    assert_close(clathe.load(path).run({"x": X}), expected.run({"x": X}), 0)


def test_a_closed_model_cannot_be_saved(path, device):
    with accumulator(device) as model:
        pass
    with pytest.raises(clathe.Error, match="closed"):
        model.save(path)
    assert not list(path.parent.iterdir())
