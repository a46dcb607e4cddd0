"""Builds small models with the openvino package, saves them, and compares us with its CPU plugin.

Each file ``openvino_*_cases.py`` lists ``CASES``, and ``test_openvino_operators.py`` runs them all.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import clathe
import numpy as np
import openvino as ov
from clathe.runtime.dtypes import dtype_of
from device_checks import assert_close
from openvino.utils.node_factory import NodeFactory


@dataclass(frozen=True)
class Const:
    """An input that is stored in the model."""

    array: np.ndarray


def ov_type(dtype) -> ov.Type:
    name = dtype_of(dtype).name
    return getattr(ov.Type, "boolean" if name == "bool" else name)


def ov_tensor(array: np.ndarray) -> ov.Tensor:
    tensor = ov.Tensor(ov_type(array.dtype), list(array.shape))
    tensor.data[...] = np.array(array).view(tensor.data.dtype)
    return tensor


def parameter(name: str, shape: Sequence[int], dtype=np.float32) -> ov.Node:
    node = ov.op.Parameter(ov_type(dtype), ov.PartialShape(list(shape)))
    node.friendly_name = name
    node.output(0).set_names({name})
    return node


def constant(value) -> ov.Node:
    """Python's floats become f32, and its integers i64."""
    array = np.asarray(value.array if isinstance(value, Const) else value)
    if array.dtype == np.float64 and not isinstance(value, Const | np.ndarray):
        array = array.astype(np.float32 if array.size else np.int64)
    return ov.op.Constant(ov_tensor(array))


def operator(name: str, *inputs, **attributes) -> ov.Node:
    """``name`` is as in ``MaxPool-8``. Inputs that are not nodes become constants."""
    kind, opset = name.split("-")
    nodes = [x if isinstance(x, ov.Node | ov.Output) else constant(x) for x in inputs]
    return NodeFactory(f"opset{opset}").create(kind, nodes, attributes)


def save(model: ov.Model, folder: Path, compress: bool = False) -> Path:
    ov.save_model(model, folder / "model.xml", compress_to_fp16=compress)
    return folder / "model.xml"


@cache
def _core() -> ov.Core:
    return ov.Core()


def plugin(path: Path) -> Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]:
    """Runs the file on the CPU plugin in f32. State lasts between calls."""
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = _core().compile_model(str(path), "CPU", settings).create_infer_request()

    def run(inputs):
        request.infer({name: ov_tensor(array) for name, array in inputs.items()})
        return list(map(_array, request.output_tensors))

    return run


def _array(tensor: ov.Tensor) -> np.ndarray:
    dtype = dtype_of(tensor.element_type.get_type_name().replace("boolean", "bool")).numpy
    return np.frombuffer(tensor.data.tobytes(), dtype).reshape(tensor.shape)


def assert_matches(actual: Mapping[str, np.ndarray], expected: Sequence, tolerance=1e-5) -> None:
    for (name, ours), theirs in zip(actual.items(), expected, strict=True):
        if theirs is not None:
            assert_close(ours, np.asarray(theirs), tolerance, name)


@dataclass(frozen=True)
class Case:
    """One operator. Arrays among its inputs are passed at run time, and all else is constant."""

    name: str
    """As in ``MaxPool-8``."""
    inputs: Sequence[Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    expected: Callable[..., Sequence[np.ndarray | None]] | None = None
    """The specification, where the plugin cannot stand for it. It is given all the inputs."""
    make: Callable[..., ov.Node] | None = None
    """Makes the operator from its input nodes, where attributes alone cannot."""
    edits: Mapping[str, str] = field(default_factory=dict)
    """Patterns to replace in the ``.xml`` once the plugin has run it, for what it cannot read."""
    tolerance: float = 1e-5
    slow: bool = False

    def check(self, folder: Path, **options) -> clathe.Model:
        passed = {f"x{n}": x for n, x in enumerate(self.inputs) if isinstance(x, np.ndarray)}
        parameters = {name: parameter(name, x.shape, x.dtype) for name, x in passed.items()}
        nodes = [parameters.get(f"x{n}") or constant(x) for n, x in enumerate(self.inputs)]
        node = self.make(*nodes) if self.make else operator(self.name, *nodes, **self.attributes)
        path = save(ov.Model(node.outputs(), list(parameters.values())), folder)
        arrays = (x.array if isinstance(x, Const) else x for x in self.inputs)
        expected = self.expected(*arrays) if self.expected else plugin(path)(passed)
        for pattern, replacement in self.edits.items():
            text, count = re.subn(pattern, replacement, path.read_text())
            assert count, pattern
            path.write_text(text)
        model = clathe.compile(path, **options)
        assert_matches(model.run(passed), expected, self.tolerance)
        return model


def case(name: str, *inputs, expected=None, make=None, edits=None, tolerance=1e-5, **attributes):
    return Case(name, inputs, attributes, expected, make, edits or {}, tolerance)
