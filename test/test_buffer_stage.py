"""The buffer stage on whole graphs, run on a dirty arena and compared with the interpreter."""

import itertools

import clathe
import numpy as np
import pytest
from buffer_machine import BufferMachine
from clathe.dialects import buf, nn
from clathe.dialects.attributes import IntAttr, TextsAttr
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.plain_op import origin
from clathe.lowering.stages import PASSES, STAGES
from random_graphs import random_case
from xdsl.context import Context
from xdsl.utils.exceptions import VerifyException


def apply(module, *stages):
    for stage in stages:
        for name in STAGES[stage]:
            PASSES[name]()().apply(Context(), module)
    module.verify()


def names_in(module):
    return {name for op in module.walk() for name in origin(op)}


def check(module, inputs, before=(), runs=3):
    """Gives the launches."""
    (graph,) = nn.graphs(module.clone())
    apply(module, *before)
    names = names_in(module)
    apply(module, "buffer")
    (program,) = buf.programs(module)
    reference, machine = Interpreter(graph), BufferMachine(program)
    for _ in range(runs):
        expected, found = reference.run(inputs), machine.run(inputs)
        assert list(found) == list(expected)
        for name, kind in zip(expected, graph.output.declared):
            packed = kind.physical.pack(found[name])
            np.testing.assert_allclose(packed, expected[name], 1e-4, 1e-4, equal_nan=False)
        for key, value in reference.state.items():
            np.testing.assert_allclose(machine.state[key], value, 1e-4, 1e-4, equal_nan=False)
    launches = [op for op in program.body.ops if isinstance(op, buf.LaunchOp)]
    assert {name for op in (program, *launches) for name in origin(op)} == names
    return launches


def copies(launches):
    return [op.reason.data for op in launches if nn.Group(op.body).is_copy]


def data(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    module, inputs = random_case(seed)
    if seed % 10 == 9:
        module.attributes["nn.disable"] = TextsAttr(("sharing",))
    check(module, inputs, ("graph", "layout") if seed % 2 else ())


def test_the_verifier_rejects_each_damaged_plan_that_gives_other_results():
    rejected = 0
    for seed in range(30):
        module, inputs = random_case(seed)
        apply(module, "buffer")
        (program,) = buf.programs(module)
        expected = BufferMachine(program).run(inputs)
        for alloc in (op for op in program.body.ops if isinstance(op, buf.AllocOp)):
            planned, alloc.offset = alloc.offset, IntAttr(0)
            try:
                program.verify_()
            except VerifyException:
                rejected += 1
            else:
                np.testing.assert_equal(BufferMachine(program).run(inputs), expected)
            alloc.offset = planned
    assert rejected > 20


def test_adam_updates_its_three_states_in_place():
    b = clathe.Builder()
    gradient = b.input("gradient", (5, 3))
    weights, mean, square = (b.state(key, abs(data(5, 3))) for key in ("w", "m", "v"))
    new_mean, new_square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient * gradient
    b.assign(mean, new_mean)
    b.assign(square, new_square)
    b.assign(weights, weights - 0.01 * new_mean / (new_square.apply("sqrt") + 1e-8))
    module = b.finish({"loss": b.reduce(weights * weights, "sum")})
    assert not copies(check(module, {"gradient": data(5, 3)}, ["graph"], runs=10))


def test_a_convolution_adds_into_its_state():
    b = clathe.Builder()
    total = b.state("total", data(1, 4, 5, 5))
    new = b.conv(b.input("x", (1, 3, 5, 5)), data(4, 3, 3, 3), pads=1) + total
    b.assign(total, new)
    module = b.finish({"y": b.reduce(new, "mean", [2, 3])})
    launches = check(module, {"x": data(1, 3, 5, 5)}, ["graph"], runs=10)
    assert [nn.Group(op.body).kind for op in launches] == ["conv", "reduce"]


@pytest.mark.parametrize("sources", list(itertools.product(range(5), repeat=3)))
def test_states_assigned_from_one_another(sources):
    b = clathe.Builder()
    states = [b.state(f"s{n}", data(2, 2) + n) for n in range(3)]
    values = [*states, b.transpose(states[0], (1, 0)), states[1] + b.input("x", (2, 2))]
    for state, source in zip(states, sources):
        b.assign(state, values[source])
    check(b.finish({"old": states[1], "sum": values[4]}), {"x": data(2, 2)})


@pytest.mark.parametrize("batch", [1, 3, range(1, 5)])
def test_a_growing_list_of_parts_needs_no_copy(batch):
    b = clathe.Builder()
    extent = b.symbol("n", batch) if isinstance(batch, range) else batch
    parts = [b.relu(b.input("x", (extent, 3, 4, 4)))]
    for _ in range(4):
        joined = b.concat(parts, 1)
        parts.append(b.conv(joined, data(2, joined.shape[1], 1, 1)))
    module = b.finish({"y": b.softmax(b.concat(parts, 1))})
    assert not copies(check(module, {"x": data(1 if batch == 1 else 3, 3, 4, 4)}))


def test_empty_parts_and_sums():
    b = clathe.Builder()
    x, none = b.input("x", (2, 3)), b.input("none", (2, 0))
    joined = b.concat([-none, -x, none], 1)
    module = b.finish({"y": joined, "zeros": b.reduce(-none, "sum", [1]), "empty": -none})
    assert len(check(module, {"x": data(2, 3), "none": data(2, 0)})) == 2
