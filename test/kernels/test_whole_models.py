"""What users rely on, seen on the device: names, state, dirty memory, pins, masks and text."""

import clathe
import numpy as np
import pytest
from clathe.lowering import pipeline
from device_checks import check, dirty_arena, implementations, normal, options_for, random_inputs
from kernel_cases import CASES, build
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.parser import Parser


@pytest.fixture(params=["own", "sm_90"])
def options(request, device):
    return options_for(request.param, device)


def kinds(model):
    return [node["kind"] for node in model.report()["nodes"]]


@pytest.mark.parametrize("is_output", [True, False])
def test_a_convolution_and_its_bias_are_one_node(is_output, options):
    b = clathe.Builder()
    with b.named("conv"):
        y = b.conv(b.input("x", (1, 8, 6, 6)), normal(16, 8, 3, 3))
    with b.named("add"):
        y = y + normal(16, 1, 1)
    with b.named("pool"):
        y = y if is_output else b.pool(y, "max", 2)
    nodes = check(b.finish({"y": y}), **options).report()["nodes"]
    assert [n["original_names"] for n in nodes if n["kind"] == "conv"] == [["add", "conv"]]
    assert len({node["name"] for node in nodes}) == len(nodes)


def test_ten_adam_steps_write_straight_into_the_state(options):
    w, m, v = normal(9, 35), np.zeros((9, 35), np.float32), np.zeros((9, 35), np.float32)

    def step(w, m, v, gradient, rate, sqrt):
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient * gradient
        return w - rate * m / (sqrt(v) + 1e-8), m, v

    b = clathe.Builder()
    states = [b.state(name, initial) for name, initial in zip("wmv", (w, m, v))]
    given = b.input("gradient", w.shape), b.input("rate", ())
    updated = step(*states, *given, lambda x: x.apply("sqrt"))
    for state, value in zip(states, updated):
        b.assign(state, value)
    model = clathe.compile(b.finish({"size": b.reduce(abs(updated[0]), "sum")}), **options)
    for t, gradient in enumerate(normal(10, 9, 35), 1):
        rate = np.float32(0.01 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t))
        w, m, v = step(w, m, v, gradient, rate, np.sqrt)
        dirty_arena(model)
        np.testing.assert_allclose(model(gradient, rate).item(), abs(w).sum(), rtol=1e-5)
    for name, expected in zip("wmv", (w, m, v)):
        np.testing.assert_allclose(model.state[name], expected, rtol=1e-5, atol=1e-6)
    assert model.report()["copies"] == 0 and set(kinds(model)) == {"elementwise", "reduce"}


def test_ten_runs_of_a_convolution_add_into_the_state(options):
    total, weights = normal(1, 20, 5, 7), normal(20, 3, 3, 3)
    b = clathe.Builder()
    state = b.state("total", total)
    new = b.conv(b.input("x", (1, 3, 7, 9)), weights) + state
    b.assign(state, new)
    model = clathe.compile(b.finish({"y": b.reduce(new, "max", [2, 3], keep=False)}), **options)
    for x in normal(10, 1, 3, 7, 9):
        windows = sliding_window_view(x, (3, 3), (2, 3))
        total = total + np.einsum("nchwij,ocij->nohw", windows, weights)
        dirty_arena(model)
        np.testing.assert_allclose(model(x), total.max((2, 3)), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(model.state["total"], total, rtol=1e-5, atol=1e-4)
    assert kinds(model) == ["conv", "reduce"]


def test_max_unpooling_on_a_dirty_arena(options):
    b = clathe.Builder()
    x = b.input("x", (2, 3, 6, 8))
    pooled = b.pool(x, "max", 2, strides=2)
    spread = b.max_unpool(pooled, b.max_pool_indices(pooled), x.shape)
    module = b.finish({"y": b.pool(spread, "mean", 3)})
    model = check(module, *({"x": x} for x in normal(3, 2, 3, 6, 8)), **options)
    assert model.report()["arena_bytes"] >= 2 * 3 * 6 * 8 * 4


@pytest.mark.parametrize("order", [("pool", "resize"), ("resize", "pool")])
def test_users_of_one_input_keep_their_own_layouts(order, options):
    b = clathe.Builder()
    x = b.input("x", (1, 19, 6, 8))
    users = {
        "pool": lambda: b.pin(b.pool(b.pin(x, "nChw16c"), "max", 2, strides=2), "nChw16c"),
        "resize": lambda: b.pin(b.resize(b.pin(x, "nhwc"), (1, 19, 12, 16), "linear"), "nhwc"),
    }
    model = check(b.finish({name: users[name]() for name in order}), **options)
    layouts = {node["kind"]: node["layout"] for node in model.report()["nodes"]}
    assert (layouts["pool"], layouts["resize"]) == ("nChw16c", "nhwc")


@pytest.mark.parametrize("disable", [(), ("fusion",)])
def test_a_mask_beyond_the_range_of_f16(disable, options):
    b = clathe.Builder()
    x, mask = b.input("x", (3, 20, 32)), b.input("mask", (3, 1, 20))
    query, key, values = (x @ w for w in normal(3, 32, 32, scale=0.2))
    scores = query @ b.transpose(key, (0, 2, 1)) * 0.2 + (1 - mask) * -3.4e38
    module = b.finish({"y": b.norm(b.softmax(scores) @ values + x)})
    kept = np.arange(20) < np.array([20, 7, 0]).reshape(3, 1, 1)
    inputs = {"x": normal(3, 20, 32), "mask": kept.astype(np.float32)}
    model = check(module, inputs, precision="f16", disable=disable, **options)
    assert "f16" in {node["precision"] for node in model.report()["nodes"]}


def test_attention_on_values_beyond_the_range_of_f16(device):
    b = clathe.Builder()
    x = b.input("x", (20, 16))
    module = b.finish({"y": b.attention(x, x, x * 1e6, scale=0.1)})
    model = check(module, **options_for("sm_80-f16", device))
    assert "mma-attention" in implementations(model)


def test_names_stay_out_of_the_source(options):
    name = 'sneaky */ "\n#error sneaky'
    b = clathe.Builder()
    x = b.input(name, (b.symbol("sneaky_size", range(1, 5)), 3))
    with b.named(name):
        y = b.generate(x.shape, "f32", lambda s, *index: s.load(0, index), [x], kind="sneaky")
    module = b.finish({name + "!": b.softmax(y)})
    model = check(module, {name: normal(2, 3)}, **options)
    assert not any("sneaky" in source for source in model.executable.plan.programs)


@pytest.mark.parametrize("configuration", ["own", "gpu", "sm_90-f16"])
@pytest.mark.parametrize("name", ["conv-symbols", "attention-symbols", "rows-blocked", "pool"])
def test_kernels_read_back_from_text_give_the_same_bits(name, configuration, device):
    module, options = build(CASES[name]), options_for(configuration, device)
    inputs = random_inputs(module, n=2, l=37)
    lowered = clathe.lower(
        module, to="kernel", **{k: v for k, v in options.items() if k != "device"}
    )
    text = str(lowered)
    parsed = Parser(pipeline.new_context(), text).parse_module()
    parsed.verify()
    assert str(parsed) == text
    first, second = (clathe.compile(each, **options).run(inputs) for each in (lowered, parsed))
    assert [y.tobytes() for y in first.values()] == [y.tobytes() for y in second.values()]
