"""Rare forms of operators against ONNX Runtime, with fixed sizes and with sizes that vary."""

import pytest
from clathe.lowering.onnx import read_model
from device_checks import interpreted
from onnx_cases import compare_with_onnx_runtime, interpret
from onnx_variants import VARIANTS

FIXED_SIZES = ("RNN", "GRU", "LSTM", "Squeeze", "Split")
"""Their attributes or weights decide the sizes of their inputs."""


def interpret_with_ranges(model, inputs):
    """Each size other than those of channels becomes a symbol, shared where sizes are equal."""
    fixed = {1, 2, 4}
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value not in fixed:
                dim.dim_param = f"n{dim.dim_value}"
    sizes = {n for array in inputs.values() for n in array.shape} - fixed
    module = read_model(model).build({f"n{n}": range(n - 1, 2 * n) for n in sizes})
    module.verify()
    return interpreted(module, inputs)


@pytest.mark.parametrize("name", VARIANTS)
def test_fixed_sizes(name):
    compare_with_onnx_runtime(VARIANTS[name], interpret)


@pytest.mark.parametrize("name", [name for name in VARIANTS if not name.startswith(FIXED_SIZES)])
def test_sizes_that_vary(name):
    compare_with_onnx_runtime(VARIANTS[name], interpret_with_ranges)
