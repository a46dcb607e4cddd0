"""The pitfalls and the rare forms of operators, on the device."""

import clathe
import pytest
from device_checks import dirty_arena, options_for
from onnx_cases import compare_with_onnx_runtime
from onnx_variants import VARIANTS
from pitfalls import CASES

PRECISE = ("own", "sm_90")
"""The configurations that keep the model's own types."""
OWN_FIRST = ("own", pytest.param("sm_90", marks=pytest.mark.exhaustive))


def engine_for(configuration, device):
    def run(model, inputs):
        shapes = {name: array.shape for name, array in inputs.items()}
        with clathe.compile(model, shapes=shapes, **options_for(configuration, device)) as compiled:
            dirty_arena(compiled)
            return compiled.run(inputs)

    return run


@pytest.mark.parametrize("configuration", PRECISE)
@pytest.mark.parametrize("name", CASES)
def test_pitfall_matches_onnx_runtime(name, configuration, device):
    compare_with_onnx_runtime(CASES[name], engine_for(configuration, device))


@pytest.mark.parametrize("configuration", OWN_FIRST)
@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_onnx_runtime(name, configuration, device):
    compare_with_onnx_runtime(VARIANTS[name], engine_for(configuration, device))
