"""The fused operators of ONNX Runtime, against ONNX Runtime."""

import clathe
import numpy as np
import onnxruntime
import pytest
from onnx_cases import assert_matches, interpret, onnx_runtime
from onnx_variants import single
from small_models import convnet, noise

IDS = np.int32([[3, 0, 7, 1, 2], [5, 5, 1, 0, 0]])
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
IMAGE, TOKENS, WEIGHTS = (2, 4, 7, 6), (2, 5, 8), noise(8, 24) / 3
TABLES = (9, 8), (6, 8), (2, 8), (8,), (8,)
HEADS = {"num_heads": 2}
CAUSAL = HEADS | {"unidirectional": 1}

CASES = [
    ("FusedConv", [IMAGE, (6, 2, 3, 3), (6,)], {"group": 2, "pads": [1] * 4, "activation": "Relu"}),
    (
        "FusedConv",
        [IMAGE, (4, 4, 1, 1), (4,), IMAGE],
        {"activation": "Clip", "activation_params": [0.0, 2.0]},
    ),
    (
        "FusedConv",
        [IMAGE, (4, 4, 1, 1)],
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    (
        "FusedGemm",
        [(3, 4), (5, 4), (5,)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    ("FusedMatMul", [(2, 4, 3), (5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [(3, 2, 4), (5, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("Gelu", [TOKENS], {}),
    ("BiasGelu", [TOKENS, (8,)], {}),
    ("FastGelu", [TOKENS, (8,)], {}),
    ("QuickGelu", [TOKENS], {}),
    ("SimplifiedLayerNormalization", [TOKENS, (8,)], {"domain": ""}),
    ("SkipLayerNormalization", [TOKENS, (5, 8), (8,), (8,), (8,)], {"outputs": 4}),
    ("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, (8,), (8,)], {"outputs": 4}),
    ("EmbedLayerNormalization", [IDS, MASK, *TABLES, MASK], {"outputs": 3}),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, *TABLES[3:], None, MASK],
        {"outputs": 2},
    ),
    ("Attention", [TOKENS, WEIGHTS, (24,), MASK], HEADS),
    ("Attention", [TOKENS, WEIGHTS, (24,), np.int32([5, 2]), None, (1, 2, 5, 5)], HEADS),
    (
        "Attention",
        [TOKENS, WEIGHTS, (24,), np.int32([5, 4, 1, 2])],
        HEADS | {"qkv_hidden_sizes": [6, 6, 12]},
    ),
    ("Attention", [TOKENS, WEIGHTS, (24,), None, (2, 2, 2, 3, 4)], CAUSAL | {"outputs": 2}),
    ("MultiHeadAttention", [(2, 3, 8), TOKENS, (2, 5, 6), (22,), MASK], HEADS | {"scale": 0.3}),
    ("MultiHeadAttention", [TOKENS, (2, 2, 3, 4), (2, 2, 3, 4), (24,)], HEADS),
    ("MultiHeadAttention", [TOKENS] * 3 + [None] * 3 + [(2, 2, 3, 4)] * 2, CAUSAL | {"outputs": 3}),
]


def model_of(operator, inputs, attributes):
    options = {"domain": "com.microsoft", **attributes}
    model, feeds = single(operator, 1 if options["domain"] else 17, *inputs, **options)
    node, outputs = model.graph.node[0], model.graph.output
    if operator.startswith("Skip"):
        node.output[1] = node.output[2] = ""
        del outputs[1:3]
    for position, output in enumerate(outputs):
        is_count = operator.startswith("Embed") and position == 1
        output.type.tensor_type.elem_type = 6 if is_count else 1
    return model, feeds


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator_matches(case, compiled, device):
    model, feeds = model_of(*case)
    actual = (
        clathe.compile(model, device=device).run(feeds) if compiled else interpret(model, feeds)
    )
    for name, expected in onnx_runtime(model, feeds).items():
        assert_matches(actual[name], expected, 1e-4, 1e-5)


def test_packed_queries_keys_and_values_equal_separate_ones():
    packed = noise(2, 5, 2, 3, 4)
    parts = [packed[:, :, :, i].reshape(2, 5, 8) for i in range(3)]
    expected = onnx_runtime(*model_of("MultiHeadAttention", parts, HEADS))["y0"]
    for inputs in ([packed], [parts[0], packed[:, :, :, 1:]]):
        actual = interpret(*model_of("MultiHeadAttention", inputs, HEADS))["y0"]
        assert_matches(actual, expected, 1e-4, 1e-5)


def test_an_option_that_is_left_out_is_refused():
    model, _ = model_of("Attention", [TOKENS, WEIGHTS], HEADS | {"do_rotary": 1})
    with pytest.raises(clathe.UnsupportedError, match="Attention node 'node': do_rotary"):
        clathe.lower(model, to="import")


def test_a_model_that_onnx_runtime_saved(tmp_path, device):
    options, inputs = onnxruntime.SessionOptions(), {"x": noise(2, 3, 6, 5)}
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    expected = onnxruntime.InferenceSession(convnet().SerializeToString(), options).run(
        None, inputs
    )
    assert b"FusedConv" in path.read_bytes()
    for actual, wanted in zip(clathe.compile(path, device=device).run(inputs).values(), expected):
        assert_matches(actual, wanted, 1e-4, 1e-5)
