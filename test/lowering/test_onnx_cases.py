"""The importer against ONNX Runtime, on the pitfalls."""

import pytest
from onnx_cases import compare_with_onnx_runtime, interpret
from pitfalls import CASES


@pytest.mark.parametrize("name", CASES)
def test_pitfall_matches_onnx_runtime(name):
    compare_with_onnx_runtime(CASES[name], interpret)
