"""Both layout passes on whole graphs, checked against the interpreter."""

import math
import random

import clathe
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.attributes import TargetAttr, TextsAttr
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.layout import Layout
from clathe.dialects.plain_op import origin
from clathe.lowering.layout_passes import AssignLayouts, EliminateReorders
from clathe.runtime import dtypes, expr
from clathe.runtime.target import TARGETS
from clathe.transforms import pbqp
from clathe.transforms.fuse_elementwise import FuseElementwise
from clathe.transforms.recognise_attention import RecogniseAttention
from test_pbqp import exhaustive
from xdsl.context import Context
from xdsl.utils.exceptions import VerifyException

PINS = ["nchw", "nhwc", "nhwc", "nChw4c", "nChw16c", "cnwh", "nh[1,1]w[1,1]c", "(NHW)c8(nhw)"]
BATCH = 2


def random_step(b, rng, values):
    x = rng.choice(values[-3:] if rng.random() < 0.7 else values)
    n, c, h, w = x.shape
    alike = rng.choice([v for v in values if v.shape == x.shape])

    def weights(*shape):
        data = np.random.default_rng(rng.randrange(99)).standard_normal(shape) / 4
        return b.constant(data, x.dtype)

    def sliced():
        axis = rng.randint(1, 3)
        start, step = rng.randrange(x.shape[axis]), rng.choice([1, 1, 2])
        return b.slice(x, axis, start, -((start - x.shape[axis]) // step), step)

    def stored_as_f16():
        narrow = b.emit(nn.ReorderOp, [x], dtype=dtypes.f16)
        return b.emit(nn.ReorderOp, [narrow], dtype=x.dtype)

    steps = [
        lambda: b.conv(x, weights(rng.choice([3, 8, 16]), c, 3, 3), pads=1),
        lambda: b.conv(x, weights(rng.choice([4, 8]), c, 1, 1)),
        lambda: b.pool(x, "max", 3, strides=rng.choice([1, 2]), pads=1),
        lambda: b.resize(x, (n, c, h + 1, w + 1)),
        lambda: b.relu(x),
        lambda: x + alike,
        lambda: x * weights(1, c, 1, 1),
        lambda: x - b.reduce(x, "mean", rng.choice([[2, 3], [1]])),
        lambda: x + b.reduce(x, "max", keep=False),
        lambda: x + b.broadcast(weights(1, c, 1, w), x.shape),
        lambda: b.softmax(x, [rng.randint(1, 3)]),
        lambda: b.matmul(x, weights(w, 4)),
        lambda: b.transpose(x, [0, *rng.sample([1, 2, 3], 3)]),
        lambda: b.reshape(x, rng.choice([(n, c, w, h), (n, c * h, 1, w), (n, 1, c, h * w)])),
        lambda: b.concat([x, alike, b.relu(x)][: rng.randint(1, 3)], rng.randint(1, 3)),
        lambda: b.pin(x, rng.choice(PINS)),
        lambda: b.copy(x),
        sliced,
        stored_as_f16,
    ]
    return rng.choice(steps)()


def random_module(seed, size):
    rng, b = random.Random(seed), clathe.Builder()
    batch = rng.choice([1, BATCH, b.symbol("n", range(1, 5))])
    shape = (batch, rng.choice([1, 3, 8]), rng.choice([1, 4, 5]), 4)
    values = [b.input("x", shape, layout=rng.choice([None, None, None, *PINS[1:4]]))]
    for number in range(size):
        with b.named(f"node{number}"):
            values.append(random_step(b, rng, values))
    if batch == 1 and rng.random() < 0.3:
        state = b.state("sum", np.zeros(values[-1].shape, np.float32))
        values.append(values[-1] + state)
        b.assign(state, values[-1])
    module = b.finish({"y": values[-1], "z": rng.choice(values), "w": rng.choice(values)})
    module.attributes["nn.target"] = TargetAttr(TARGETS[rng.choice(["cpu", "sm_90"])])
    if rng.random() < 0.7:
        FuseElementwise().apply(Context(), module)
    return module


def run(module):
    (graph,) = nn.graphs(module)
    x = nn.info(graph.body.block.args[0])
    shape = [expr.evaluate(extent, {"n": BATCH}) for extent in x.shape]
    inputs = {"x": x.physical.pack(np.random.default_rng(0).standard_normal(shape, np.float32))}
    interpreter = Interpreter(graph)
    return [interpreter.run(inputs) for _ in range(2)]


def top_level(module, kind):
    return [op for op in nn.graphs(module)[0].body.block.ops if isinstance(op, kind)]


def check_stage(module):
    """Run the stage, check what must always hold, and give the reorders that stay."""

    def kept():
        pins = [op.info for op in top_level(module, nn.PinOp)]
        return pins, {name for op in nn.graphs(module)[0].body.block.ops for name in origin(op)}

    expected, before = run(module), kept()
    for step in (AssignLayouts(), EliminateReorders()):
        step.apply(Context(), module)
        module.verify()
        for got, wanted in zip(run(module), expected):
            for name in wanted:
                np.testing.assert_allclose(got[name], wanted[name], rtol=1e-5, atol=1e-6)
        assert kept() == before
        for op in module.walk():
            for kind in (*op.operand_types, *op.result_types):
                assert not isinstance(kind, nn.TensorType) or kind.data.layout or not kind.data.rank
        text = str(module)
        AssignLayouts().apply(Context(), module)
        step.apply(Context(), module)
        assert str(module) == text
    assert all(op.implementation for op in top_level(module, nn.FusedOp))
    assert all(op.reason for op in top_level(module, nn.ReorderOp))
    return top_level(module, nn.ReorderOp)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    check_stage(random_module(seed, 4 + seed % 12))


@pytest.mark.parametrize("seed", range(100, 120))
def test_random_graphs_with_layouts_disabled(seed):
    module = random_module(seed, 10)
    module.attributes["nn.disable"] = TextsAttr(("layouts",))
    check_stage(module)
    pins = {op.info.layout for op in top_level(module, nn.PinOp)}
    for op in top_level(module, nn.FusedOp):
        for result in map(nn.info, op.results):
            assert result.physical in {Layout.plain(result.rank), *pins}


@pytest.mark.parametrize("seed", range(40))
def test_the_choice_is_optimal(seed):
    for size in (9, 7, 5, 3):
        module = random_module(seed, size)
        problem = AssignLayouts().search(nn.graphs(module)[0], module).problem
        if math.prod(map(len, problem.nodes.values())) < 2e6:
            break
    assert problem.cost(pbqp.solve(problem)) == pytest.approx(exhaustive(problem), rel=1e-12)


@pytest.mark.parametrize("order", [("pool", "resize"), ("resize", "pool")])
@pytest.mark.parametrize("pins", [("nhwc", "nChw4c"), ("nchw", "nhwc"), ("nChw4c", "nchw")])
def test_users_of_one_tensor_keep_their_own_layouts(order, pins):
    b = clathe.Builder()
    x = b.input("x", (1, 6, 8, 8))
    makers = {"pool": lambda: b.pool(x, "max", 2), "resize": lambda: b.resize(x, (1, 6, 16, 16))}
    layouts = dict(zip(makers, pins))
    module = b.finish({name: b.pin(makers[name](), layouts[name]) for name in order})
    check_stage(module)
    groups = [nn.Group(op.body) for op in top_level(module, nn.FusedOp)]
    assert {group.kind: str(group.anchor.info.layout) for group in groups} == layouts


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.relu(x),
        lambda b, x: b.pool(x, "max", 2),
        lambda b, x: b.softmax(x),
        lambda b, x: b.concat([x, x], 1),
        lambda b, x: b.slice(x, 1, 0, 2),
        lambda b, x: b.reshape(x, (1, 2, 8, 4)),
        lambda b, x: b.transpose(x, (0, 1, 3, 2)),
    ],
)
def test_a_layout_cannot_change_without_a_reorder(make):
    b = clathe.Builder()
    module = b.finish({"y": make(b, b.input("x", (1, 4, 4, 4), layout="nhwc"))})
    nn.relayout(nn.graphs(module)[0].output.values[0], Layout.plain(4))
    with pytest.raises(VerifyException, match="without a reorder"):
        module.verify()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0, 4, 4)])
def test_scalars_and_empty_tensors(shape):
    b = clathe.Builder()
    x = b.transpose(b.input("x", shape), reversed(range(len(shape))))
    assert not check_stage(b.finish({"y": b.reshape(b.relu(b.copy(x)), [math.prod(shape)])}))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("batch", [1, 4])
def test_a_stem_a_concat_and_attention_heads_need_no_copies(target, batch):
    b, rng = clathe.Builder(), np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / 8

    stem = b.conv(b.input("x", (batch, 3, 16, 16)), weights(32, 3, 2, 2), strides=2)
    image = b.concat([stem, b.conv(b.relu(stem), weights(32, 32, 3, 3), pads=1)], 1)
    tokens = b.transpose(b.reshape(image, (batch, 64, 64)), (0, 2, 1))
    heads = [b.reshape(tokens @ weights(64, 64), (batch, 64, 2, 32)) for _ in range(3)]
    query, key, values = (b.transpose(x, (0, 2, 1, 3)) for x in heads)
    mixed = b.softmax(query @ b.transpose(key, (0, 1, 3, 2))) @ values
    merged = b.reshape(b.transpose(mixed, (0, 2, 1, 3)), (batch, 64, 64))
    module = b.finish({"y": merged @ weights(64, 16)})
    module.attributes["nn.target"] = TargetAttr(TARGETS[target])
    RecogniseAttention().apply(Context(), module)
    assert not check_stage(module)
