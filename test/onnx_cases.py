"""The engines that ONNX models are compared on."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnxruntime
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.lowering.converters import ValueNeeded
from clathe.lowering.onnx import read_model
from clathe.tools.testing import assert_close
from onnx.reference import ReferenceEvaluator

Arrays = Mapping[str, np.ndarray]
Engine = Callable[[onnx.ModelProto, Arrays], Arrays]
"""Runs a model on its inputs, and gives the outputs by name."""


def interpret(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """The engine that imports a model for the shapes of its inputs, and interprets it."""
    source, values = read_model(model), {}
    while True:
        try:
            module = source.with_values(values).build({n: x.shape for n, x in inputs.items()})
        except ValueNeeded as needed:
            if set(needed.inputs) <= set(values):
                raise
            values |= {name: inputs[name] for name in needed.inputs}
        else:
            module.verify()
            return Interpreter(nn.graphs(module)[0]).run(inputs)


def onnx_runtime(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((value.name for value in model.graph.output), session.run(None, dict(inputs))))


def onnx_reference(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    results = ReferenceEvaluator(model).run(None, dict(inputs))
    return dict(zip((value.name for value in model.graph.output), results))


def assert_matches(actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> None:
    if expected.dtype.name == "bfloat16":
        # The rule of onnx's own runner: two units in the last place.
        rtol = max(rtol, 2**-6)
    assert_close(actual, expected, absolute=atol, relative=rtol)


def compare_with_onnx_runtime(
    case: Callable[[], tuple[onnx.ModelProto, Arrays]], engine: Engine
) -> None:
    model, inputs = case()
    # First, since an engine may edit the model.
    expected, actual = onnx_runtime(model, inputs), engine(model, inputs)
    assert list(actual) == list(expected)
    for output in expected:
        assert_matches(actual[output], expected[output], rtol=1e-4, atol=1e-5)
