"""Maps, rolls and attention biases behind views keep their results and need no extra launch."""

import clathe
import numpy as np
import pytest
from clathe import Builder
from clathe.dialects import nn
from device_checks import interpreted, uniform

SIDE, WINDOW, HEADS, CHANNELS = 8, 4, 2, 32


def roll(b, x, first):
    for axis in (1, 2):
        x = b.concat([b.slice(x, axis, first, SIDE - first), b.slice(x, axis, 0, first)], axis)
    return x


def window_attention(b, x, shifted):
    across, tokens = SIDE // WINDOW, WINDOW**2
    y = roll(b, x, 1) if shifted else x
    y = b.reshape(y, (-1, across, WINDOW, across, WINDOW, CHANNELS))
    y = b.reshape(b.transpose(y, (0, 1, 3, 2, 4, 5)), (-1, tokens, HEADS, CHANNELS // HEADS))
    y = b.transpose(y, (0, 2, 1, 3))
    scores = (y * 0.25) @ b.transpose(y, (0, 1, 3, 2)) + uniform(1, HEADS, tokens, tokens)
    if shifted:
        mask = np.where(uniform(1, across**2, 1, tokens, tokens) > 0, 0, -100).astype(np.float32)
        apart = b.reshape(scores, (-1, across**2, HEADS, tokens, tokens))
        scores = b.reshape(apart + mask, scores.shape)
    y = b.reshape(b.transpose(b.softmax(scores) @ y, (0, 2, 1, 3)), (-1, tokens, CHANNELS))
    y = b.reshape(
        y @ (uniform(CHANNELS, CHANNELS) / 4), (-1, across, across, WINDOW, WINDOW, CHANNELS)
    )
    y = b.reshape(b.transpose(y, (0, 1, 3, 2, 4, 5)), x.shape)
    return x + (roll(b, y, SIDE - 1) if shifted else y)


def blocks(symbolic):
    b = Builder()
    x = b.input("x", (b.symbol("n", range(1, 4)) if symbolic else 2, SIDE, SIDE, CHANNELS))
    x = window_attention(b, window_attention(b, x, False), True)
    y = b.reshape(b.reshape(x, (-1, CHANNELS)) @ (uniform(CHANNELS, CHANNELS) / 4), x.shape)
    return b.finish({"y": x + y * 0.5 * ((y + y * y * y * 0.04).apply("tanh") + 1)})


@pytest.mark.parametrize("symbolic", [False, True])
def test_no_map_is_left_behind(symbolic):
    module, x = blocks(symbolic), uniform(2, SIDE, SIDE, CHANNELS)
    lowered = clathe.lower(module, to="graph", target="cpu")
    kinds = [nn.Group(op.body).kind for op in lowered.walk() if isinstance(op, nn.FusedOp)]
    assert kinds == ["attention", "matmul", "roll", "attention", "matmul", "roll", "matmul"]
    np.testing.assert_allclose(
        interpreted(lowered, {"x": x})["y"], interpreted(module, {"x": x})["y"], atol=1e-5
    )


@pytest.mark.parametrize(
    "target, precision, tolerance", [(None, None, 1e-4), ("sm_80", "f16", 3e-2)]
)
def test_on_a_device(target, precision, tolerance, device):
    module, x = blocks(True), uniform(2, SIDE, SIDE, CHANNELS)
    result = clathe.compile(module, device=device, target=target, precision=precision)(x)
    np.testing.assert_allclose(result, interpreted(module, {"x": x})["y"], atol=tolerance)


@pytest.mark.parametrize("last", [False, True])
def test_one_token_of_a_block_is_computed_alone(last):
    b = Builder()
    length = b.symbol("length", range(1, 10))
    x = b.input("x", (2, length, CHANNELS))
    query, key, values = (
        b.transpose(
            b.reshape(x @ uniform(CHANNELS, CHANNELS) * n, (2, length, HEADS, 16)), (0, 2, 1, 3)
        )
        for n in (1, 0.5, 2)
    )
    mixed = b.attention(query, key, values, b.input("bias", (length, length)), scale=0.25)
    y = b.norm(x + b.reshape(b.transpose(mixed, (0, 2, 1, 3)), x.shape)) @ uniform(CHANNELS, 5)
    module = b.finish({"y": b.slice(y, 1, length - 1 if last else 0, 1)})
    lowered = clathe.lower(module, to="graph")
    (attention,) = (op for op in lowered.walk() if isinstance(op, nn.AttentionOp))
    assert attention.info.shape == (2, HEADS, 1, 16)
    for n in (1, 7):
        inputs = {"x": uniform(2, n, CHANNELS), "bias": uniform(n, n)}
        before, after = (interpreted(m, inputs)["y"] for m in (module, lowered))
        np.testing.assert_allclose(after, before, atol=1e-5)
