"""Loops whose steps are enqueued without the host's walking them."""

from concurrent.futures import ThreadPoolExecutor

import clathe
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.lowering.export_plan import export_plan
from clathe.lowering.operators.recurrent import Cell
from clathe.runtime import expr
from clathe.runtime.flow import FlowRequest
from clathe.runtime.repeats import RepeatedLaunches
from device_checks import assert_close, normal

WAYS = {
    "on one core": {},
    "launch by launch": {"disable": ["chaining"]},
    "as NVIDIA's chain": {"target": "sm_90"},
}
TIME = expr.symbol("time", 0, 600)


@pytest.fixture
def repeats(monkeypatch):
    """The turns of each batch of steps that was enqueued whole."""
    seen, repeat = [], RepeatedLaunches.repeat

    def counted(self, tracks, sizes, step, turns):
        seen.append(turns)
        repeat(self, tracks, sizes, step, turns)

    monkeypatch.setattr(RepeatedLaunches, "repeat", counted)
    return seen


def assert_right(model, module, inputs):
    expected, actual = Interpreter(nn.networks(module)[0]).run(inputs), model.run(inputs)
    for name in expected:
        assert_close(actual[name], expected[name], 2e-5, name)


def recurrence(width):
    """Has a value that is carried and stacked, one only carried, one handed on, and two rows."""
    b = clathe.Builder()
    x, start = b.input("x", (TIME, 2, width)), b.input("start", (2, width))
    weights = b.constant(normal(width, 2 * width) / width)

    def body(step, hidden, total, same):
        first, second = b.split(hidden @ weights, [width, width], 1)
        hidden = (first + b.row(x, x.shape[0] - 1 - step) * same).apply("tanh")
        total = total * 0.5 + second
        return clathe.Iteration([hidden, total, same], [hidden, hidden - total, hidden])

    results = b.loop(body, [start, start * 2, start + 1], count=x.shape[0])
    return b.finish({f"y{number}": y for number, y in enumerate(results)})


def sequence(time, width):
    return {"x": normal(time, 2, width), "start": normal(2, width)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("width", [16, 5])
def test_each_kind_of_value_at_each_length(way, width, device, repeats):
    module = recurrence(width)
    model = clathe.compile(module, device=device, **WAYS[way])
    for time in (3, 0, 1, 259, 2, 2):
        assert_right(model, module, sequence(time, width))
    assert repeats == [range(3), range(1), range(256), range(256, 259), range(2), range(2)]


@pytest.mark.parametrize("way", WAYS)
def test_results_are_those_of_the_walk(way, device, monkeypatch):
    model, inputs = clathe.compile(recurrence(16), device=device, **WAYS[way]), sequence(9, 16)
    repeated = model.run(inputs)
    monkeypatch.setattr(FlowRequest, "_steady_call", lambda *_: None)
    for name, walked in model.run(inputs).items():
        np.testing.assert_array_equal(repeated[name], walked)


@pytest.mark.parametrize("target", [None, "sm_90"])
def test_a_body_of_one_node_inside_another_loop(target, device, repeats):
    b = clathe.Builder()
    x, weights = b.input("x", (3, 2, 32)), b.constant(normal(32, 32) / 8)

    def outer(i, value):
        def inner(j, h):
            h = (h @ weights + b.row(x, i)).apply("tanh")
            return clathe.Iteration([h], [h])

        last, rows = b.loop(inner, [value], count=5)
        return clathe.Iteration([last], [rows])

    module = b.finish(dict(zip("yz", b.loop(outer, [b.row(x, 0)], count=3))))
    assert_right(
        clathe.compile(module, device=device, target=target), module, {"x": normal(3, 2, 32)}
    )
    assert repeats == [range(5)] * 3


UNSTEADY = {
    "values swap": lambda b, x, step, p, q: clathe.Iteration([q, p + 1]),
    "two values become one": lambda b, x, step, p, q: clathe.Iteration([p + q] * 2),
    "a row is an argument": lambda b, x, step, p, q: clathe.Iteration([p + q, q], [p]),
    "a condition": lambda b, x, step, p, q: clathe.Iteration(
        [p + q, q], [], b.reduce(p, "sum") < 9
    ),
}


@pytest.mark.parametrize("name", UNSTEADY)
def test_other_loops_are_walked(name, device, repeats):
    b = clathe.Builder()
    x = b.input("x", (6, 4))
    results = b.loop(lambda *old: UNSTEADY[name](b, x, *old), [b.row(x, 0), b.row(x, 1)], count=5)
    module = b.finish({f"y{number}": y for number, y in enumerate(results)})
    assert_right(clathe.compile(module, device=device), module, {"x": normal(6, 4)})
    assert not repeats


@pytest.mark.parametrize("way", WAYS)
def test_work_that_grows_with_the_step(way, device):
    b = clathe.Builder()
    x = b.input("x", (40, 64))

    def body(step, total):
        seen = b.softmax(b.slice(x, 0, 0, step + 1) * total, [1])
        return clathe.Iteration([b.reduce(seen, "mean", axes=[0])])

    module = b.finish({"y": b.loop(body, [b.slice(x, 0, 0, 1)], count=40)[0]})
    assert_right(clathe.compile(module, device=device, **WAYS[way]), module, {"x": normal(40, 64)})


def test_a_bad_index_in_a_late_step_is_an_error(device, repeats):
    b = clathe.Builder()
    at, table = b.input("at", (300,), "i64"), b.constant(normal(8, 16))

    def body(step, total):
        return clathe.Iteration([total + b.gather(table, b.row(at, step))])

    module = b.finish({"y": b.loop(body, [b.row(table, 0)], count=300)[0]})
    model, indices = clathe.compile(module, device=device), np.arange(300) % 8
    with pytest.raises(clathe.Error, match="out of range"):
        model.run({"at": np.where(np.arange(300) == 290, 8, indices)})
    assert len(repeats) == 2
    assert_right(model, module, {"at": indices})


def test_saved_and_from_several_threads(device, tmp_path, repeats):
    module = recurrence(16)
    clathe.compile(module, device=device).save(tmp_path / "steady.clathe")
    model = clathe.load(tmp_path / "steady.clathe", device=device)
    with model, ThreadPoolExecutor(4) as threads:
        list(
            threads.map(lambda time: assert_right(model, module, sequence(time, 16)), range(1, 13))
        )
    assert len(repeats) == 12


@pytest.mark.parametrize(("width", "chained"), [(16, True), (2048, False)])
def test_one_core_takes_only_short_steps(width, chained):
    assert (
        "ocl.chain" in str(clathe.lower(recurrence(width), to="kernel", target="cpu"))
    ) == chained


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_step_of_a_recurrent_layer_is_two_nodes_of_one_chain(kind, gates):
    b = clathe.Builder()
    weights = b.constant(normal(gates * 64, 16)), b.constant(normal(gates * 64, 64))
    activations = [b.sigmoid, *[lambda x: x.apply("tanh")] * 2]
    cell = Cell(kind, weights, (None, None), activations, linear_before_reset=True)
    state = [b.input(f"state{number}", (8, 64)) for number in range(gates - 2)]
    y = cell.run(b, b.input("x", (20, 8, 16)), state, False, None)[0]
    plan = export_plan(clathe.lower(b.finish({"y": y}), to="kernel", target="sm_90"), 90)
    (launch,) = plan.flow.pieces[1].launches
    assert launch.repeats is not None and len(plan.flow.pieces[1].nodes) == 2


def test_a_straight_chain_reads_the_last_row(device):
    b = clathe.Builder()
    x = b.input("x", (expr.symbol("length", 1, 9), 16, 16))
    module = b.finish({"y": b.softmax(b.softmax(b.row(x, x.shape[0] - 1), [1]), [0])})
    model = clathe.compile(module, device=device, target="sm_90")
    assert_right(model, module, {"x": normal(3, 16, 16)})
