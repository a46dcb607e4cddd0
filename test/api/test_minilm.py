"""The pretrained MiniLM, which is fetched from Hugging Face."""

import sys

import clathe
import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from small_models import CHECKOUT, assert_close, output_of


def test_one_compilation_serves_a_range_of_batches_and_tokens(device):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shapes = {"batch_size": range(1, 5), "sequence_length": range(1, 129)}
    model = clathe.compile(path, device=device, shapes=shapes)
    session, compiled = onnxruntime.InferenceSession(path), model.executable
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (4, 128), (3, 37), (1, 128), (2, 7)]:
        lengths = rng.integers(1, shape[1], (shape[0], 1), endpoint=True)
        inputs = {
            "input_ids": rng.integers(1000, 30000, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": rng.integers(2, size=shape),
        }
        expected = {"last_hidden_state": session.run(None, inputs)[0]}
        assert_close(model.run(inputs), expected, 1e-4)
    assert model.executable is compiled


@pytest.mark.slow
def test_it_chooses_bounds_within_its_positions(device):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, session = clathe.compile(path, device=device), onnxruntime.InferenceSession(path)

    def tokens(*shape):
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        return {"input_ids": ids, "attention_mask": ids % 2, "token_type_ids": ids * 0}

    for shape in [(1, 5), (2, 9), (1, 300), (16, 4), (1, 512)]:
        expected = {"last_hidden_state": session.run(None, tokens(*shape))[0]}
        assert_close(model.run(tokens(*shape)), expected, 1e-4)
    with pytest.raises(clathe.Error, match="sequence_length up to 512"):
        model.run(tokens(1, 513))
    assert model.compilations == 3


@pytest.mark.parametrize(
    ("sentences", "best"),
    [([], "Forgot your login?"), (["a young dog", "the stock market", "a puppy"], "a puppy")],
)
def test_the_example_ranks_the_related_sentence_first(sentences, best, device):
    script = CHECKOUT / "examples" / "rank_sentences.py"
    lines = output_of(sys.executable, script, "--device", device, *sentences).splitlines()
    score, sentence = lines[1].split(maxsplit=1)
    assert sentence.startswith(best) and 0.5 < float(score) < 1
