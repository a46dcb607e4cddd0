"""Runs the operator cases that come with the onnx package on any engine."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import clathe
import numpy as np
import onnx
import onnxruntime
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.lowering.onnx import read_model
from clathe.tools.testing import assert_close
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

Arrays = Mapping[str, np.ndarray]
Engine = Callable[[onnx.ModelProto, Arrays], Arrays]
"""Runs a model on its inputs, and gives the outputs by name."""

_NEEDS_VALUE = re.compile(r"input '(.*)' must be known at compile time")


def interpret(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """The engine that imports a model for the shapes of its inputs, and interprets it."""
    module = read_model(model).build({name: array.shape for name, array in inputs.items()})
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


DISPUTED: dict[str, Engine] = {
    # These store the operator's exact result, which its expansion rounds away in log(1 + x).
    r"logsoftmax_small_log_probability_.*_expanded": onnx_reference,
    # This counts taps beyond the padding, which ONNX Runtime does not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": onnx_runtime,
    # This rounds to f16 inside the softmax, and lands two units away from a softmax in f32.
    r"attention_4d_causal_fp16_expanded": onnx_runtime,
}
"""Cases that may match another engine in place of their stored outputs."""


@cache
def node_cases() -> dict[str, TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def check_case(case: TestCase, engine: Engine) -> None:
    """Assert that the case matches at its own tolerance. UnsupportedError passes through."""
    model, data_sets = _contents(case)
    read_model(model)
    for inputs, outputs in data_sets:
        feeds = {value.name: _array(data) for value, data in zip(model.graph.input, inputs)}
        results = _run_with_constants(model, feeds, engine)

        def compare(outputs: Any) -> None:
            for value, expected in zip(model.graph.output, outputs, strict=True):
                assert_matches(results[value.name], _array(expected), case.rtol, case.atol)

        try:
            compare(outputs)
        except AssertionError:
            oracles = [o for pattern, o in DISPUTED.items() if re.search(pattern, case.name)]
            if not oracles:
                raise
            compare(oracles[0](model, feeds).values())


def assert_matches(actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> None:
    if expected.dtype.name == "bfloat16":
        # The rule of onnx's own runner: two units in the last place.
        rtol = max(rtol, 2**-6)
    assert_close(actual, expected, absolute=atol, relative=rtol)


def _run_with_constants(model: onnx.ModelProto, feeds: Arrays, engine: Engine) -> Arrays:
    """Inputs that turn out to decide a shape become initializers."""
    try:
        return engine(model, feeds)
    except clathe.UnsupportedError as error:
        if not (match := _NEEDS_VALUE.search(str(error))):
            raise
        needed = _sources(model, match[1]) & set(feeds)
        # A name from inside an operator's definition says nothing, and sizes are integers.
        needed = needed or {name for name, array in feeds.items() if array.dtype.kind == "i"}
        if not needed:
            raise
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    fixed.graph.initializer.extend(
        onnx.numpy_helper.from_array(feeds[n], n) for n in sorted(needed)
    )
    return _run_with_constants(fixed, {n: a for n, a in feeds.items() if n not in needed}, engine)


def _sources(model: onnx.ModelProto, name: str) -> set[str]:
    """The values whose contents a value depends on."""
    sources = {name}
    for node in reversed(model.graph.node):
        if sources.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            sources.update(node.input)
    return sources


def _contents(case: TestCase) -> tuple[onnx.ModelProto, Any]:
    """Older versions of onnx keep their cases in files."""
    if case.model is not None:
        return case.model, case.data_sets
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    return model, (
        [map(onnx.load_tensor, sorted(data.glob(f"{role}_*.pb"))) for role in ("input", "output")]
        for data in sorted(folder.glob("test_data_set_*"))
    )


def _array(data: Any) -> np.ndarray:
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)
