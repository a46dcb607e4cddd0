"""``clathe run``, ``bench`` and ``devices``."""

import json
import subprocess
import sys

import clathe
import numpy as np
import onnx
import pytest
from clathe.runtime import devices
from hostile_names import HOSTILE
from small_models import difference, noise, output_of, parsed, python

A, B = noise(2, 3), noise(2, 3, seed=1)


@pytest.fixture
def files(folder):
    onnx.save(difference("n, 3"), "sub.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("lr=1.npy", np.asfortranarray(B.astype(">f8")))
    np.savez_compressed("both.npz", a=A, b=B)
    np.savez("unnamed.npz", B, A)
    np.save("wide.npy", noise(2, 4))
    np.save("objects.npy", np.array([{}], object))
    (folder / "junk.npy").write_text("1, 2, 3")
    (folder / "cut.npz").write_bytes((folder / "both.npz").read_bytes()[:100])
    (folder / "junk.onnx").write_text("not a model")
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = vendor.Odd (x) }"), "odd.onnx")


@pytest.mark.parametrize(
    "arguments",
    [
        "b.npy a.npy",
        "a=a.npy b=b.npy",
        "-i a.npy --input b=b.npy",
        "both.npz",
        "-i both.npz --shape n=1..4",
        "unnamed.npz",
        "a=both.npz b.npy",
        "lr=1.npy a.npy",
        "a.npy b=lr=1.npy",
    ],
)
def test_ways_to_give_inputs(command, files, arguments):
    done = command("run", "sub.onnx", *arguments.split(), "-o", "out.npz")
    assert (done.status, done.err) == (0, "")
    assert "f32[2, 3]" in done.out
    np.testing.assert_equal(dict(np.load("out.npz")), {"y": B - A})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.onnx", "none.onnx"),
        ("junk.onnx", "junk.onnx"),
        ("odd.onnx", "vendor.Odd"),
        ("sub.onnx b.npy", "missing input 'a'"),
        ("sub.onnx b.npy c=a.npy", "unknown input 'c'"),
        ("sub.onnx b.npy wide.npy", "'a' has shape [2, 4]"),
        ("sub.onnx both.npz --shape n=3", "has shape [2, 3]"),
        ("sub.onnx a.npy a.npy a.npy", "got 3 inputs"),
        ("sub.onnx both.npz a=a.npy", "'a' is given twice"),
        ("sub.onnx none.npy", "cannot read none.npy"),
        ("sub.onnx junk.npy", "cannot read junk.npy"),
        ("sub.onnx objects.npy", "cannot read objects.npy"),
        ("sub.onnx cut.npz", "cannot read cut.npz"),
        ("sub.onnx -o none/out.npz", "cannot write none/out.npz"),
        ("sub.onnx -o .", "cannot write ."),
        ("sub.onnx --shape n=many", "not a shape"),
        ("sub.onnx --shape m=1", "'m'"),
        ("sub.onnx --layout nhwc", "not a layout"),
        ("sub.onnx --result z", "'z'"),
        ("sub.onnx --precision f8", "f8"),
        ("sub.onnx --disable fusion,speed", "'speed'"),
        ("sub.onnx --device abacus", "abacus"),
        ("sub.onnx --threads 0", "--threads"),
        ("net.onnx -o out.npy", "one array"),
    ],
)
def test_errors_name_their_cause(command, files, arguments, cause):
    done = command("run", *arguments.split())
    assert done.status != 0
    assert cause in done.err


def test_pinned_input_and_inner_result(command, device):
    x = noise(3, 3, 6, 5)
    np.save("x.npy", x.transpose(0, 2, 3, 1))
    command("run", "net.onnx", "x.npy", "--layout", "x=nhwc", "-r", "relu", "-o", "out.npy")
    expected = clathe.compile("net.onnx", device=device, outputs=["relu"])(x)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "/a/../b:0", "y.npy", *HOSTILE])
def test_outputs_keep_their_names(command, name):
    model = difference()
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    onnx.save(model, "named.onnx")
    assert command("run", "named.onnx", "-o", "out.npz").status == 0
    assert np.load("out.npz")[name].shape == (2, 3)


def test_random_inputs_are_valid_ids_and_masks(command):
    text = """g (int64[batch, 64] ids, int64[batch, 64] mask) => (float[batch, 64] y) {
        rows = Gather (table, ids)
        weights = Cast <to = 1> (mask)
        y = Div (rows, weights)
    }"""
    onnx.save(parsed(text, table=np.arange(5, dtype=np.float32)), "tokens.onnx")
    done = command("run", "tokens.onnx", "-o", "out.npy")
    assert "batch=1" in done.err and "random" in done.err
    assert set(np.load("out.npy").flat) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("stage", ["import", "layout", "kernel"])
def test_runs_a_module(command, files, stage):
    shapes = {"n": range(1, 5)}
    clathe.write_module(clathe.lower("sub.onnx", to=stage, shapes=shapes), "sub.mlir")
    assert "f32[4, 3]" in command("run", "sub.mlir").out
    command("run", "sub.mlir", "both.npz", "-o", "out.npy")
    np.testing.assert_equal(np.load("out.npy"), B - A)


@pytest.mark.parametrize("arguments", ["run", "run b=none.npy", "bench -n 1", "explain"])
def test_names_stay_text_in_the_terminal(command, arguments):
    name, *rest = arguments.split()
    done = command(name, "hostile.onnx", *rest)
    text = done.out + done.err
    assert text.replace("\n", "").isprintable()
    assert "none.npy" in text if done.status else r"[bold red]x[/nothing] :smile: \x1b[2J" in text


def test_bench(command):
    result = json.loads(command("bench", "net.onnx", "--shape=batch=2", "-n", 3, "--json").out)
    assert (result["runs"], result["inputs"]) == (3, {"x": [2, 3, 6, 5]})
    assert list(result["latency_ms"]) == ["min", "median", "p90", "max"]
    assert all("time_us" in node for node in result["nodes"])
    text = command("bench", "net.onnx", "--seconds", 0).out
    assert all(word in text for word in ("latency", "throughput", "second", "over 5 runs"))


def test_devices(command, monkeypatch):
    listed = json.loads(command("devices", "--json").out)
    assert [each["id"] for each in listed] == [each.id for each in clathe.devices()]
    assert listed[0]["name"] in command("devices").out
    monkeypatch.setattr(devices, "devices", list)
    done = command("devices")
    assert done.status == 1 and "pocl" in done.err


def test_starts_without_the_compiler():
    code = "import sys, clathe.tools.cli; print({'numpy', 'onnx', 'xdsl'} & set(sys.modules))"
    assert python(code).strip() == "set()"
    start = "from clathe.tools.cli import main; main()"
    assert "explain" in output_of(sys.executable, "-c", start, "--help")


def test_a_cached_model_runs_without_the_compiler(tmp_path, device):
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg (x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    script = """
import subprocess
import sys
from pathlib import Path
from clathe.tools import options, run
y = run.run_once(Path("m.onnx"), options.Options(inputs=["x.npy"], device=sys.argv[1]))["y"]
print(y.tolist(), "xdsl" in sys.modules)
"""
    command = [sys.executable, "-c", script, device]
    printed = [subprocess.check_output(command, cwd=tmp_path, text=True) for _ in range(2)]
    assert printed == [f"[-1.0, -1.0, -1.0] {imported}\n" for imported in (True, False)]
