"""The importer against the cases of the onnx package, and the pitfalls against ONNX Runtime."""

import re

import clathe
import pytest
from onnx_cases import assert_matches, check_case, interpret, node_cases, onnx_runtime
from pitfalls import CASES

LEFT_OUT = re.compile(
    r"unsupported operators"
    r"|element type (string|complex)"
    r"|only tensors are supported"
    r"|oldest supported is 7"
    r"|dropping elements at random"
)
"""The only reasons for which a case may be refused."""

UNSUPPORTED_OPERATORS = re.compile(
    r"ai\.onnx\.ml\..*|String.*|Random.*|Bernoulli"
    r"|DFT|STFT|MelWeightMatrix|Det|DequantizePacked|ImageDecoder|RegexFullMatch|TfIdfVectorizer"
)


@pytest.mark.parametrize("name", sorted(node_cases()))
def test_node_case_matches_or_is_refused(name):
    try:
        check_case(node_cases()[name], interpret)
    except clathe.UnsupportedError as error:
        assert LEFT_OUT.search(str(error)), error
        for operator in re.findall(r"^  (\S+):", str(error), re.MULTILINE):
            assert UNSUPPORTED_OPERATORS.fullmatch(operator)


@pytest.mark.parametrize("name", CASES)
def test_pitfall_matches_onnx_runtime(name):
    model, inputs = CASES[name]()
    actual, expected = interpret(model, inputs), onnx_runtime(model, inputs)
    assert list(actual) == list(expected)
    for output in expected:
        assert_matches(actual[output], expected[output], rtol=1e-4, atol=1e-5)
