"""clathe.Builder, checked through the interpreter against NumPy."""

import clathe
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.plain_op import origin
from device_checks import interpreted

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4, 5)).astype(np.float32)
ROW = RNG.normal(size=5).astype(np.float32)
PICKS = np.array([[3, -1], [0, -4]])


def interpreter(b, **outputs):
    module = b.finish(outputs)
    module.verify()
    return Interpreter(nn.graphs(module)[0])


def padded(mode):
    widths = (0, 5, 1), (2, 0, 7)
    return lambda b, x: b.pad(x, *widths, mode), lambda x: np.pad(x, list(zip(*widths)), mode)


MEANINGS = {
    "operators": (lambda b, x: 1 - ROW * x / 2, lambda x: 1 - ROW * x / 2),
    "select": (lambda b, x: (x > 0).select(x, -2), lambda x: np.where(x > 0, x, -2)),
    "cast": (lambda b, x: b.cast(x * 9, "i8"), lambda x: (x * 9).astype(np.int8)),
    "vector product": (lambda b, x: x @ ROW, lambda x: x @ ROW),
    "reshape": (lambda b, x: b.reshape(x, (-1, 10)), lambda x: x.reshape(-1, 10)),
    "transpose": (lambda b, x: b.transpose(x, (-1, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "slice": (lambda b, x: b.slice(x, -1, 4, 3, -2), lambda x: x[..., ::-2]),
    "split": (lambda b, x: b.concat(b.split(x, (1, 3), 1)[::-1], 1), lambda x: np.roll(x, -1, 1)),
    "gather": (lambda b, x: b.gather(x, b.constant(PICKS), 1), lambda x: x[:, PICKS]),
    "gather the last": (lambda b, x: b.gather(x, b.constant(-1)), lambda x: x[-1]),
    "reduce": (lambda b, x: b.reduce(x, "mean", (0, -1), keep=False), lambda x: x.mean((0, 2))),
    "reduce to rank 0": (lambda b, x: b.reduce(x, "max", keep=False), lambda x: x.max()),
    "softmax": (lambda b, x: b.softmax(x, [0]), lambda x: np.exp(x) / np.exp(x).sum(0)),
    "norm": (
        lambda b, x: b.norm(x, epsilon=0),
        lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
    ),
    **{f"pad {mode}": padded(mode) for mode in ("constant", "edge", "reflect", "wrap")},
}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(name, symbolic):
    build, reference = MEANINGS[name]
    b = clathe.Builder()
    x = b.input("x", (b.symbol("n", range(1, 9)) if symbolic else 3, 4, 5))
    actual = interpreter(b, y=build(b, x)).run({"x": X})["y"]
    np.testing.assert_allclose(actual, reference(X), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.input("x", (1,)), "already is an input"),
        (lambda b, x: b.input("z", (1,), "complex64"), "not supported"),
        (lambda b, x: x + np.ones(4), "do not broadcast"),
        (lambda b, x: x + b.cast(x, "i32"), "cannot combine f32 and i32"),
        (lambda b, x: b.cast(x, "i32") * 0.5, "i32 cannot hold 0.5"),
        (lambda b, x: b.cast(x, "u8") + 256, "u8 cannot hold 256"),
        (lambda b, x: x.apply("gamma"), "no function 'gamma'"),
        (lambda b, x: b.reshape(x, (7, -1)), "cannot reshape"),
        (lambda b, x: b.reduce(x, "sum", [3]), "axis 3 does not exist"),
        (lambda b, x: b.gather(x, b.constant(3)), "index 3 is outside axis 0"),
        (lambda b, x: b.generate([2], "f32", lambda s, i: s.load(0, [i]), [x]), "does not fit"),
        (lambda b, x: b.assign(x, x), "only a result of Builder.state"),
        (lambda b, x: x + clathe.Builder().input("z", (1,)), "another builder"),
        (lambda b, x: clathe.Builder().softmax(x), "another builder"),
        (lambda b, x: clathe.Builder().finish({"y": x}), "another builder"),
    ],
)
def test_mistakes_are_errors(build, message):
    b = clathe.Builder()
    with pytest.raises(clathe.Error, match=message):
        build(b, b.input("x", X.shape))


def test_an_index_beyond_a_size_that_varies_fails_the_run():
    b = clathe.Builder()
    x = b.input("x", [b.symbol("n", range(1, 9))])
    runner = interpreter(b, y=b.gather(x, b.constant(4)))
    assert runner.run({"x": ROW})["y"] == ROW[4]
    with pytest.raises(clathe.Error, match="out of range"):
        runner.run({"x": ROW[:4]})


def test_only_writeable_arrays_are_copied():
    b, changing, frozen = clathe.Builder(), ROW.copy(), ROW.copy()
    frozen.flags.writeable = False
    assert not np.shares_memory(b.known(b.constant(changing)), changing)
    assert np.shares_memory(b.known(b.constant(frozen)), frozen)


def test_state_lasts_between_runs():
    b = clathe.Builder()
    total = b.state("total", np.zeros(5, np.float32))
    b.assign(total, total + b.input("x", (5,)))
    runner = interpreter(b, before=total)
    seen = [runner.run({"x": ROW})["before"] for _ in range(3)]
    assert np.array_equal(seen, [0 * ROW, ROW, 2 * ROW])


def test_pinned_inputs_and_outputs_are_passed_in_their_physical_order():
    b = clathe.Builder()
    x = b.input("x", (1, 5, 3, 4), layout="nhwc")
    results = interpreter(b, plain=b.copy(x), pinned=b.pin(-x, "nhwc")).run({"x": X[None]})
    assert np.array_equal(results["plain"][0], X.transpose(2, 0, 1))
    assert np.array_equal(results["pinned"][0], -X)


def test_known_follows_dimensions_and_stops_at_inputs():
    b = clathe.Builder()
    n = b.symbol("n", range(2, 9))
    sizes = b.dimensions([n, 3])
    assert b.known(sizes * 2 + 1).tolist() == [2 * n + 1, 7]
    assert b.known(sizes > 1).tolist() == [True, True]
    assert b.known(sizes > 2) is None
    assert b.known(sizes + b.input("x", (2,), "i64")) is None


def test_names_reach_ops_and_survive_folding_while_dead_ops_go():
    b = clathe.Builder()
    x = b.input("x", (5,))
    with b.named("dead"):
        b.relu(x)
    with b.named("shape"):
        count = b.dimensions([5])
    with b.named("layer"), b.named("scale"):
        y = x * b.cast(count, "f32")
    op, _ = nn.graphs(b.finish({"y": y}))[0].body.block.ops
    assert origin(op) == ("layer", "scale", "shape")
    assert op.as_call() == ("mul", [op.operands[0], 5.0])


def test_window_sizes_may_be_numpy_integers():
    b, two = clathe.Builder(), np.int64(2)
    x = b.input("x", (1, 1, 8, 8))
    assert b.pool(x, "max", two, strides=two, pads=np.int64(1)).shape == (1, 1, 5, 5)
    assert b.pool(x, "max", pads=np.int64(0)).shape == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.input("z", (None, 4)), "Builder.symbol, not None"),
        (lambda b, x: b.input("z", ("batch", 4)), "not 'batch'"),
        (lambda b, x: b.resize(x, (1, 3, 8.5)), "whole number"),
        (lambda b, x: b.conv(x, np.ones((2, 3, 1)), pads="same"), "not 'same'"),
        (lambda b, x: b.conv_transpose(x, np.ones(3)), "do not fit"),
        (lambda b, x: b.symbol("n", 8), "must be a range"),
        (lambda b, x: b.finish(x), "a dict from name to tensor"),
        (lambda b, x: x + None, "None is not a number"),
        (lambda b, x: x + "1", "'1' is not a number"),
        (lambda b, x: b.concat([], 0), "at least one"),
        (lambda b, x: b.gather(x, x), "must be integers"),
        (lambda b, x: b.apply("exp", x, x), "exp takes 1 operand"),
        (lambda b, x: b.apply("select", x > 0, x), "select takes 3 operand"),
        (lambda b, x: b.map(lambda a: None, x), "not NoneType"),
        (lambda b, x: b.generate([4], "f32", lambda s, i: s.load(1, [i]), [x]), "no operand 1"),
    ],
)
def test_an_ordinary_mistake_is_named(build, message):
    b = clathe.Builder()
    with pytest.raises(clathe.Error, match=message):
        build(b, b.input("x", (1, 3, 4)))


def test_habits_from_numpy_work():
    b, data = clathe.Builder(), np.float32([[1, -2, 3], [4, 5, -6]])
    x, left = b.input("x", (2, 3)), np.float32([[1, 2]])
    cases = [
        (left @ x, left @ data),
        (x**2 + 2**x, data**2 + 2**data),
        (b.reduce(x, "sum", 1), data.sum(1, keepdims=True)),
        (b.reshape(x, -1), data.ravel()),
        (b.flip(x, -1), data[:, ::-1]),
        (b.gather(x, [2, 0], 1), data[:, [2, 0]]),
        (b.relu(data), data.clip(0)),
        (b.map(lambda _: 7, x), np.full((2, 3), 7)),
        (b.generate(3, "f32", lambda s, i: s.load(0, [1, i]), [x]), data[1]),
    ]
    module = b.finish({str(number): y for number, (y, _) in enumerate(cases)})
    results = interpreted(module, {"x": data})
    for actual, (_, expected) in zip(results.values(), cases, strict=True):
        np.testing.assert_array_equal(actual, np.float32(expected), strict=True)
