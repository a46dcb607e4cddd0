"""The rewrites of convolutions keep results, in the interpreter and on a device."""

import clathe
import numpy as np
import pytest
from clathe import Builder
from clathe.dialects import buf, nn
from device_checks import interpreted, options_for, uniform


def rewritten(module, x, target="cpu"):
    """The ops of the graph stage, once its result is seen to be the same."""
    lowered = clathe.lower(module, to="graph", target=target)
    np.testing.assert_allclose(
        interpreted(lowered, {"x": x})["y"],
        interpreted(module, {"x": x})["y"],
        atol=1e-5,
        strict=True,
    )
    return list(lowered.walk())


def only(ops, kind):
    (op,) = (op for op in ops if isinstance(op, kind))
    return op


def upsampled(b, x, taps, outputs=3, **window):
    y = b.conv_transpose(x, uniform(x.shape[1], outputs, *taps), uniform(outputs), **window)
    return b.relu(y * b.per_channel(uniform(outputs) + 2, y))


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "groups, inputs, outputs", [(8, 4, 4), (4, 1, 2), (6, 3, 4), (2, 5, 4), (16, 2, 1)]
)
def test_widened_groups(target, groups, inputs, outputs):
    b, x = Builder(), uniform(2, groups * inputs, 5, 5)
    weights = uniform(groups * outputs, inputs, 3, 3)
    y = b.conv(b.input("x", x.shape), weights, pads=1, groups=groups)
    assert only(rewritten(b.finish({"y": y}), x, target), nn.ConvOp).group_count < groups


@pytest.mark.parametrize("seed", range(40))
def test_split_transposed_conv(seed):
    rng, b, rank = np.random.default_rng(seed), Builder(), 1 + seed % 3
    taps, strides = rng.integers(1, 6, rank).tolist(), [*rng.integers(1, 4, rank - 1).tolist(), 2]
    pads, extra = rng.integers(0, 3, 2 * rank).tolist(), rng.integers(0, strides).tolist()
    x = uniform(2, 2, *[8] * rank)
    shape = (b.symbol("n", range(1, 4)), 2, b.symbol("h", range(6, 12)), *x.shape[3:])
    source = b.input("x", shape if seed % 2 else x.shape)
    y = upsampled(b, source, taps, strides=strides, pads=pads, output_padding=extra)
    ops = rewritten(b.finish({"y": y}), x)
    assert only(ops, nn.ConvOp).spread is None
    assert only(ops, nn.FusedOp).body.block is only(ops, nn.ConvOp).parent


def grouped(b, x):
    return b.conv(x, uniform(40, 4, 3, 3), uniform(40), pads=1, groups=8) * 2


def transposed(b, x):
    return b.conv_transpose(x, uniform(32, 5, 3, 4), strides=(2, 3), pads=1)


@pytest.mark.parametrize("configuration", ["own", "gpu", "sm_90-f16"])
@pytest.mark.parametrize("layer", [grouped, transposed])
def test_added_zeros_do_not_spread_infinities(layer, configuration, device):
    b, x = Builder(), uniform(2, 32, 7, 6)
    x[0, 5, 2, 2], x[1, 30, 6, 0], x[1, 0, 0, 4] = np.inf, -np.inf, np.nan
    module = b.finish({"y": layer(b, b.input("x", x.shape))})
    with np.errstate(invalid="ignore"):
        conv, expected = (
            only(rewritten(module, x, "gpu"), nn.ConvOp),
            interpreted(module, {"x": x})["y"],
        )
    assert conv.blocks or conv.phases
    assert np.isinf(expected).any() and np.isnan(expected).any()
    options = options_for(configuration, device)
    result = clathe.compile(module, **options)(x)
    np.testing.assert_allclose(result, expected, atol=2e-2 if "precision" in options else 1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
def test_folded_pad(channels_last):
    b, x = Builder(), uniform(2, 3, 6, 3)
    source = b.input("x", (2, 3, b.symbol("h", range(4, 9)), 3))
    if channels_last:
        padded = b.transpose(b.pad(source, (0, 0, 2, 0), (0, 1, 1, 0)), (0, 3, 1, 2))
    else:
        padded = b.pad(source, (0, 0, 0, 2), (0, 0, 1, 1))
    y = b.conv(padded, uniform(4, 3, 3, 3), strides=2, pads=1)
    assert not any(isinstance(op, nn.GenerateOp) for op in rewritten(b.finish({"y": y}), x))


def decoder(taps, pads, channels=32):
    b = Builder()
    x = b.input("x", (2, channels, 16, 16))
    skip = b.conv(x, uniform(channels, channels, 3, 3) / 16, pads=1)
    padded = b.pad(skip, (0, 0, 0, 0), (0, 0, 1, 1))
    low = b.conv(padded, uniform(channels, 4, 3, 3) / 6, strides=2, groups=channels // 4)
    high = upsampled(b, low, (taps, taps), channels, strides=2, pads=pads)
    y = b.conv(b.concat([skip, high], 1), uniform(8, 2 * channels, 3, 3) / 64, pads=1)
    return b.finish({"y": y})


@pytest.mark.parametrize("target, precision", [("cpu", None), ("sm_90", "f16")])
def test_upsampling_writes_into_a_concat(target, precision):
    layouts = {"x": "nhwc", "y": "nhwc"}
    module = clathe.lower(
        decoder(2, 0), to="buffer", target=target, precision=precision, layouts=layouts
    )
    launches = [op for op in module.walk() if isinstance(op, buf.LaunchOp)]
    assert [nn.Group(op.body).kind for op in launches] == ["conv"] * 4


@pytest.mark.parametrize("target", [None, "gpu"])
@pytest.mark.parametrize("taps, pads", [(2, 0), (4, 1)])
def test_on_a_device(taps, pads, target, device):
    module, x = decoder(taps, pads), uniform(2, 32, 16, 16)
    result = clathe.compile(module, device=device, target=target)(x)
    np.testing.assert_allclose(result, interpreted(module, {"x": x})["y"], atol=1e-4)
