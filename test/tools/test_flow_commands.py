"""The commands on a model with control flow."""

import json

import onnx
import pytest
from clathe.lowering.kernels.body import Body
from flow_cases import CASES


@pytest.fixture
def cache(folder):
    onnx.save(CASES["a key-value cache"].model(), "cache.onnx")
    return "cache.onnx", "--shape", "P=3"


def test_run_and_check(command, cache, clathe_opt):
    assert "f32[4, 8]" in command("run", *cache).out
    assert "match" in command("check", *cache).out
    clathe_opt(*cache, "--compile-to", "graph", "-o", "cache.mlir")
    assert "match" in command("check", "cache.mlir").out


def test_check_names_a_wrong_node_inside_a_loop(command, cache, monkeypatch):
    write = Body.write

    def wrong(self, index, results):
        write(self, index, [x * 2 if self.group.kind == "gather" else x for x in results])

    monkeypatch.setattr(Body, "write", wrong)
    done = command("check", *cache)
    assert done.status and "First node that differs: e (gather)" in done.out


def test_explain(command, cache, folder):
    assert "on the host" in command("explain", *cache).out
    command("explain", *cache, "-o", "cache.json")
    report = json.loads((folder / "cache.json").read_text())
    assert all(port["nodes"] for port in (*report["inputs"], *report["outputs"]))
    assert command("explain", *cache, "-o", "cache.html").status == 0
