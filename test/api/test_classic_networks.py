"""The smaller networks that the onnx package ships. benchmarks/architectures.py runs them all."""

import classics
import clathe
import pytest
from onnx_cases import onnx_runtime
from small_models import assert_close, relative_error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception_v1", "inception_v2", "shufflenet", "squeezenet"])
def test_matches_onnx_runtime(name, device):
    source = classics.with_weights(name)
    model, scores = clathe.compile(source, device=device), []
    for seed in (0, 1):
        inputs = {"x": classics.picture(seed)}
        expected = onnx_runtime(source, inputs)
        assert_close(model.run(inputs), expected, 1e-4)
        scores.append(list(expected.values())[-1])
    assert relative_error(*scores) > 1e-2
