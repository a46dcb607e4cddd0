"""Fixtures that run the commands in this process, where a traceback fails the test."""

from __future__ import annotations

from dataclasses import dataclass

import onnx
import pytest
from clathe.tools import cli, opt
from hostile_names import HOSTILE
from small_models import convnet, parsed


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


def _outcome(main, arguments, capsys) -> Outcome:
    status = 0
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    return Outcome(status, *capsys.readouterr())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. It holds ``net.onnx``, whose batch is symbolic, and ``hostile.onnx``."""
    monkeypatch.chdir(tmp_path)
    onnx.save(convnet("batch"), "net.onnx")
    hostile = parsed(
        """g (float[4, 4] x) => (float[4, 4] y) {
            a = Softmax <axis = 0> (x)
            b = Softmax (a)
            c = Softmax <axis = 0> (b)
            y = Softmax (c)
        }""",
    )
    for node, name in zip(hostile.graph.node, HOSTILE):
        node.name = name
    hostile.graph.input[0].name = hostile.graph.node[0].input[0] = HOSTILE[0]
    hostile.graph.output[0].name = hostile.graph.node[-1].output[0] = HOSTILE[2]
    onnx.save(hostile, "hostile.onnx")
    return tmp_path


@pytest.fixture
def command(folder, capsys, device):
    """``clathe``, on the device of the tests."""

    def run(name, *arguments):
        chosen = () if name == "devices" else ("--device", device)
        return _outcome(cli.main, (name, *chosen, *arguments), capsys)

    return run


@pytest.fixture
def clathe_opt(folder, capsys):
    return lambda *arguments: _outcome(opt.main, arguments, capsys)
