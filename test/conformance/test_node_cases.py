"""The node cases of the onnx package, through its own runner and at its tolerances.

Every case passes, except those in the lists beside this file.
"""

import copy
import warnings
from pathlib import Path
from types import SimpleNamespace

import clathe
import numpy as np
import pytest
from clathe.lowering.onnx import read_model
from clathe.tools import onnx_backend
from clathe.tools.comparison import gaps_between
from device_checks import dirty_arena, options_for
from onnx import TensorProto, numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests
from onnx_cases import interpret


def listed(file):
    """The name of each case in a list, and the rest of its line."""
    lines = Path(__file__).with_name(file).read_text().splitlines()
    return dict(line.partition(" ")[::2] for line in lines if line and not line.startswith("#"))


LISTS = [listed(f"{name}.txt") for name in ("unsupported", "rounding", "random")]
UNSUPPORTED, ROUNDING, RANDOM = LISTS
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in load_model_tests(kind="node")}
PASSING = sorted(set(CASES).difference(*LISTS))
DRAWS = 10_000


class Interpreted:
    """The importer and the reference interpreter, with no device."""

    def supports_device(self, device):
        return True

    def prepare(self, model, device="CPU"):
        read_model(model)

        def run(inputs):
            named = {value.name: np.asarray(x) for value, x in zip(model.graph.input, inputs)}
            return list(interpret(model, named).values())

        return SimpleNamespace(run=run)


class Compiled(Interpreted):
    """clathe's backend on the test device, whichever one the runner asks for."""

    def __init__(self, options):
        self.options = options

    def prepare(self, model, device="CPU"):
        prepared = onnx_backend.prepare(model, **self.options)

        def run(inputs):
            # The first run may compile.
            prepared.run(inputs)
            dirty_arena(prepared.model)
            return prepared.run(inputs)

        return SimpleNamespace(run=run)


@pytest.fixture(
    scope="module",
    params=[
        "interpreter",
        pytest.param("own", marks=[pytest.mark.device, pytest.mark.slow]),
        pytest.param("sm_90", marks=[pytest.mark.device, pytest.mark.exhaustive]),
    ],
)
def backend(request):
    if request.param == "interpreter":
        return Interpreted()
    return Compiled(options_for(request.param, request.getfixturevalue("device")))


@pytest.fixture(scope="module")
def run_case(backend):
    cases = BackendTest(backend).test_cases["OnnxBackendNodeModelTest"]
    return lambda name: cases(f"{name}_cpu").debug()


def arrays(data):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in data]


def greatest_error(backend, name):
    errors, prepared = [], backend.prepare(CASES[name].model)
    for inputs, outputs in CASES[name].data_sets:
        for actual, expected in zip(prepared.run(arrays(inputs)), arrays(outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            errors.append(gaps_between(actual, expected).max())
    return max(errors)


def test_nine_in_ten_cases_pass():
    assert set().union(*LISTS) <= set(CASES)
    assert len(PASSING) >= 0.9 * len(CASES)


@pytest.mark.parametrize("name", PASSING)
def test_passes(name, run_case):
    run_case(name)


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_is_refused(name, run_case):
    with pytest.raises(clathe.UnsupportedError):
        run_case(name)


@pytest.mark.parametrize("name", ROUNDING)
def test_misses_by_rounding_alone(name, backend):
    # Devices sum in different orders.
    assert greatest_error(backend, name) <= 2 * float(ROUNDING[name].split()[0])


@pytest.mark.parametrize("name", RANDOM)
def test_has_its_distribution(name, backend):
    """Each element is one of two values. Their frequencies are counted over many copies."""
    model, ((x, *settings), stored) = copy.deepcopy(CASES[name].model), CASES[name].data_sets[0]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value *= DRAWS
    y, *masks = backend.prepare(model).run([np.concatenate([x] * DRAWS), *settings])
    assert y.dtype == stored[0].dtype
    if "dropout" in name:
        chance = 1 - settings[0]
        value = x / chance
    else:
        # The standard's own expansion of Bernoulli gives a 1 where the draw exceeds x.
        chance, value = 1 - x if name.endswith("expanded") else x, 1
    y = y.reshape(DRAWS, *x.shape)
    np.testing.assert_allclose(y, (y != 0) * value, 1e-6)
    np.testing.assert_allclose((y != 0).mean(0), chance, atol=6 * 0.5 / DRAWS**0.5)
    assert all(np.array_equal(mask.reshape(y.shape), y != 0) for mask in masks)
