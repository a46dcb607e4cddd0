"""Ranks sentences by how close they are in meaning to a query, with the pretrained MiniLM.

python examples/rank_sentences.py "a young dog" "the stock market" "a puppy"
"""

import argparse

import clathe
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DEFAULTS = [
    "How do I reset my password?",
    "The museum is closed on Mondays.",
    "Forgot your login? We can email you a link to choose a new password.",
    "Let the dough rise for an hour.",
    "Your account is locked after three failed attempts.",
]


def embed(model: clathe.Model, sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(sentences)
    mask = np.array([sentence.attention_mask for sentence in encoded])
    inputs = {
        "input_ids": [sentence.ids for sentence in encoded],
        "attention_mask": mask,
        "token_type_ids": [sentence.type_ids for sentence in encoded],
    }
    sums = (model.run(inputs)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by closeness to the first.")
    parser.add_argument("sentences", nargs="*", default=DEFAULTS, help="a query, then candidates")
    parser.add_argument("--device", default="auto", help="as `clathe devices` lists")
    options = parser.parse_args()
    query, *candidates = options.sentences
    if not candidates:
        parser.error("give a query and at least one sentence to rank")
    with clathe.compile(
        hf_hub_download(REPOSITORY, "onnx/model.onnx"), device=options.device
    ) as model:
        vectors = embed(model, options.sentences)
    print(f"Closest to {query!r}, on {model.queue.device.name.strip()}:")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], candidates), reverse=True):
        print(f"  {score:6.3f}  {sentence}")


if __name__ == "__main__":
    try:
        main()
    except clathe.Error as error:
        raise SystemExit(f"error: {error}") from None
