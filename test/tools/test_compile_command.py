"""clathe compile, saved models in the other commands, and bench's trace."""

import json

import clathe
import numpy as np
import pytest
from small_models import assert_close, noise


def test_free_dimensions_go_on_following_the_inputs(command, device):
    assert command("compile", "net.onnx", "-o", "net.clathe").status == 0
    model, direct = clathe.load("net.clathe"), clathe.compile("net.onnx", device=device)
    for batch, compilations in ((1, 0), (2, 1)):
        inputs = {"x": noise(batch, 3, 6, 5)}
        assert_close(model.run(inputs), direct.run(inputs), 0)
        assert model.compilations == compilations


@pytest.mark.parametrize("shape", [(), ("--shape", "batch=1..3")], ids=["following", "range"])
def test_the_commands_take_a_saved_model_with_its_options(shape, command):
    options = (*shape, "--layout", "x=nhwc", "--result", "relu", "--precision", "f16")
    assert command("compile", "net.onnx", *options, "-o", "net.clathe").status == 0
    np.save("x.npy", noise(2, 6, 5, 3))
    assert command("run", "net.onnx", "x.npy", *options, "-o", "direct.npz").status == 0
    assert command("run", "net.clathe", "x.npy", "-o", "saved.npz").status == 0
    assert_close(dict(np.load("saved.npz")), dict(np.load("direct.npz")), 0)
    assert command("check", "net.clathe").status == 0
    assert "relu" in command("explain", "net.clathe").out
    refused = command("run", "net.clathe", "--precision", "bf16")
    assert refused.status == 1 and "holds its precision" in refused.err


def test_bench_writes_a_chrome_trace(command, folder):
    outcome = command("bench", "hostile.onnx", "-n", 3, "--json", "--trace", "trace.json")
    nodes = json.loads(outcome.out)["nodes"]
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [(e["name"], e["dur"]) for e in spans[:-3]] == [(n["name"], n["time_us"]) for n in nodes]
    assert [event["name"] for event in spans[-3:]] == ["run 0", "run 1", "run 2"]
    assert spans[1]["ts"] == spans[0]["ts"] + spans[0]["dur"]


def test_a_saved_model_is_known_under_another_suffix(command):
    assert command("compile", "net.onnx", "-o", "model.bin").status == 0
    outcome = command("run", "model.bin")
    assert outcome.status == 0 and "f32[1, 8, 6, 5]" in outcome.out
