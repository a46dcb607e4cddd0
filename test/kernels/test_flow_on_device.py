"""Control flow and data-dependent sizes, against ONNX Runtime."""

import clathe
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from device_checks import assert_close, dirty_arena
from flow_cases import CASES
from onnx_cases import onnx_runtime


def assert_runs_match(case, run):
    for inputs in case.runs:
        actual = run(inputs)
        for name, expected in onnx_runtime(case.model(), inputs).items():
            assert_close(actual[name], expected, 2e-5, name)


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    case = CASES[name]
    module = clathe.lower(case.model(), to="import", shapes=case.shapes)
    module.verify()
    assert_runs_match(case, Interpreter(nn.graphs(module)[0]).run)


@pytest.mark.parametrize("target", [None, pytest.param("gpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_device(name, target, device):
    case = CASES[name]
    with clathe.compile(case.model(), shapes=case.shapes, device=device, target=target) as model:

        def run(inputs):
            dirty_arena(model)
            return model.run(inputs)

        assert_runs_match(case, run)
        assert model.compilations == 1
