"""Runs modules on a device, and compares the results with those of the reference interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import clathe
import numpy as np
import numpy.typing as npt
import pyopencl as cl
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.nn.base import concrete
from clathe.runtime.devices import select
from clathe.runtime.signature import bind_sizes
from clathe.runtime.target import Target
from clathe.tools import testing
from clathe.tools.comparison import finite_magnitudes
from xdsl.dialects.builtin import ModuleOp

Arrays = Mapping[str, np.ndarray]

CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "own": {},
    "16-lanes": {"target": Target("cpu", 8, 16, 32, 1 << 20, 1280, 60, 3000)},
    "4-lanes": {"target": Target("cpu", 2, 4, 32, 256 << 10, 80, 20, 3000)},
    "gpu": {"target": "gpu"},
    "sm_80-f16": {"target": "sm_80", "precision": "f16"},
    "sm_90-f16": {"target": "sm_90", "precision": "f16"},
    "sm_90-bf16": {"target": "sm_90", "precision": "bf16"},
    "sm_90": {"target": "sm_90"},
}
"""Options of ``clathe.compile`` that between them reach every generator."""

TOLERANCES = {None: 2e-5, "f16": 8e-3, "bf16": 6e-2}
"""By precision, as a share of a result's greatest finite element, or of 1 if that is greater."""


def options_for(configuration: str, device: str) -> dict[str, Any]:
    options = CONFIGURATIONS[configuration]
    if isinstance(options.get("target"), Target) and select(device).target.is_gpu:
        pytest.skip("the tiles of a CPU schedule do not fit in a GPU's private memory")
    return {"device": device, **options}


def normal(*shape: int, scale: float = 1, dtype: npt.DTypeLike = np.float32) -> np.ndarray:
    """Normally distributed values. The same arguments give the same values."""
    values = np.random.default_rng(shape).standard_normal(shape) * scale
    return np.asarray(values).astype(dtype)


def uniform(*shape: int) -> np.ndarray:
    """From -1 to 1. The same shape gives the same values."""
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def interpreted(module: ModuleOp, inputs: Arrays) -> dict[str, np.ndarray]:
    return Interpreter(nn.graphs(module)[0]).run(inputs)


def random_inputs(module: ModuleOp, **sizes: int) -> dict[str, np.ndarray]:
    """Floats near 1 in size, small integers and bools, in the inputs' physical layouts."""
    (graph,), random, inputs = nn.graphs(module), np.random.default_rng(0), {}
    for name, tensor in zip(graph.inputs.data, map(nn.info, graph.body.block.args)):
        shape, dtype = concrete(tensor.shape, sizes), tensor.dtype
        if dtype.is_float:
            values = random.standard_normal(shape)
        else:
            values = random.integers(max(dtype.limits[0], -9), min(dtype.limits[1], 9) + 1, shape)
        inputs[name] = tensor.physical.pack(np.asarray(values).astype(dtype.numpy))
    return inputs


def implementations(model: clathe.Model) -> set[str]:
    return {node["implementation"] for node in model.report()["nodes"]}


def dirty_arena(model: clathe.Model) -> None:
    """Set every bit, which is a NaN in each float type."""
    arena = model.executable.memory("arena")
    cl.enqueue_copy(model.queue, arena, np.full(arena.size, 0xFF, np.uint8))


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float, name: str) -> None:
    scale = finite_magnitudes(expected).max(initial=1)
    testing.assert_close(actual, expected, absolute=tolerance * scale, name=name)


def check(
    module: ModuleOp,
    *runs: Arrays,
    tolerance: float | None = None,
    lowered: ModuleOp | None = None,
    **options: Any,
) -> clathe.Model:
    """Compile once, and compare each run in turn, on a dirty arena. By default one is random.

    ``lowered`` is the module at a later stage, to be compiled in its place.
    """
    (graph,) = nn.graphs(module)
    reference, model = Interpreter(graph), clathe.compile(lowered or module, **options)
    tolerance = TOLERANCES[options.get("precision")] if tolerance is None else tolerance
    for inputs in runs or [random_inputs(module)]:
        dirty_arena(model)
        actual, expected = model.run(inputs), reference.run(inputs)
        sizes = bind_sizes(model.inputs, [inputs[port.name].shape for port in model.inputs])
        assert list(actual) == list(expected)
        for name, declared in zip(expected, graph.output.declared):
            # Spare lanes of a block may hold anything.
            shape = concrete(declared.shape, sizes)
            pair = (declared.physical.unpack(side[name], shape) for side in (actual, expected))
            assert_close(*pair, tolerance, name)
        for name, wanted in reference.state.items():
            assert_close(model.state[name], wanted, tolerance, name)
    return model
