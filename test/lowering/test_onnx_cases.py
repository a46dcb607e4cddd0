"""The importer against ONNX Runtime, on the pitfalls."""

import pytest
from onnx_cases import assert_matches, interpret, onnx_runtime
from pitfalls import CASES


@pytest.mark.parametrize("name", CASES)
def test_pitfall_matches_onnx_runtime(name):
    model, inputs = CASES[name]()
    actual, expected = interpret(model, inputs), onnx_runtime(model, inputs)
    assert list(actual) == list(expected)
    for output in expected:
        assert_matches(actual[output], expected[output], rtol=1e-4, atol=1e-5)
