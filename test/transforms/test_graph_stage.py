"""The graph stage as a whole, on seeded random graphs, against the reference interpreter."""

import numpy as np
import pytest
from clathe import Builder, Error
from clathe.dialects import nn
from clathe.dialects.attributes import TextAttr, TextsAttr
from clathe.dialects.interpreter import Interpreter
from clathe.dialects.plain_op import origin
from clathe.lowering.stages import PASSES, STAGES
from xdsl.context import Context


def run_stage(module, passes=STAGES["graph"]):
    for name in passes:
        PASSES[name]()().apply(Context(), module)
        module.verify()
    return nn.graphs(module)[0]


def source_names(module):
    return {name for op in module.walk() for name in origin(op)}


class RandomGraph:
    """Values of rank 4, with a batch that may be symbolic, which later steps pick from freely."""

    def __init__(self, seed):
        self.rng, self.b = np.random.default_rng(seed), Builder()
        batch = self.pick([1, 2, self.b.symbol("n", range(1, 4))])
        shape = (batch, self.pick([1, 3, 4]), 4, 4)
        self.values = [self.b.input("x", shape), self.b.input("y", shape)]
        size = batch if isinstance(batch, int) else 3
        self.inputs = {name: self.array(size, *shape[1:]) for name in "xy"}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for number in range(self.rng.integers(1, 25)):
            x = self.values[-1] if self.rng.random() < 0.6 else self.pick(self.values)
            with self.b.named(f"node{number}"):
                self.values.append(self.pick(steps)(x))
        outputs = [self.values[-1], *(self.pick(self.values) for _ in range(self.pick([0, 1, 3])))]
        self.module = self.b.finish({f"out{i}": x for i, x in enumerate(outputs)})

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def array(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def like(self, x):
        return self.pick([other for other in self.values if other.shape == x.shape])

    def stretching(self, x):
        return self.array(1, *(self.pick([1, n]) for n in x.shape[1:]))

    def step_unary(self, x):
        return self.pick([self.b.relu, self.b.sigmoid, self.b.copy, lambda v: v * 1])(x)

    def step_binary(self, x):
        return self.b.apply(self.pick(["add", "sub", "max"]), self.like(x), x)

    def step_affine(self, x):
        for _ in range(self.pick([1, 2, 3])):
            x = self.b.apply(self.pick(["add", "mul", "sub"]), x, self.stretching(x))
        return x

    def step_broadcast(self, x):
        small = self.pick([self.b.constant(self.stretching(x)), self.b.reduce(x, "max", [2])])
        return self.b.relu(self.b.broadcast(small, x.shape)) + self.pick([1, x])

    def step_conv(self, x):
        size, outputs = self.pick([1, 3]), self.pick([3, 4])
        weights = self.array(outputs, x.shape[1], size, size) / size
        return self.b.conv(x, weights, self.pick([None, self.array(outputs)]), pads=size // 2)

    def step_projections(self, x):
        parts = [x @ self.array(x.shape[3], 4) for _ in range(2)]
        parts = [self.pick([part, part + self.array(4)]) for part in parts]
        return self.b.apply("add", *(self.b.transpose(part, (0, 1, 3, 2)) for part in parts))

    def step_transpose(self, x):
        return self.b.transpose(x, (0, *(1 + self.rng.permutation(3))))

    def step_reshape(self, x):
        flat = self.b.reshape(x, (x.shape[0], 1, 1, -1))
        return self.b.reshape(flat, (x.shape[0], *self.rng.permutation(x.shape[1:])))

    def step_slice(self, x):
        axis = self.pick([1, 2, 3])
        n = x.shape[axis]
        return self.b.slice(x, axis, *self.pick([(0, n), (n - 1, n, -1), (0, (n + 1) // 2, 2)]))

    def step_concat(self, x):
        constant = self.b.broadcast(self.b.constant(self.stretching(x)), x.shape)
        other = self.pick([self.like(x), constant, self.b.slice(x, 1, 0, 0)])
        return self.b.concat([x, other], 1)

    def step_rows(self, x):
        return self.pick([self.b.softmax(x), self.b.reduce(x, "mean", [2, 3])])

    def step_norm(self, x):
        c = self.pick([x, x - self.b.reduce(x, "mean", [3])])
        self.values.append(c)
        return c / (self.b.reduce(c * c, "mean", [3]) + 0.5).apply("sqrt")

    def step_attention(self, x):
        key = self.b.transpose(self.like(x) * self.pick([1, 0.5]), (0, 1, 3, 2))
        scores = (x @ key) / self.pick([1, 3])
        mask = self.b.constant(np.tri(x.shape[2], dtype=bool))
        masked = [mask.select(scores, -np.inf), scores + mask.select(0.0, -3.4e38)]
        weights = self.b.softmax(self.pick([scores, *masked]))
        self.values.append(self.pick([weights, scores, x, x]))
        return self.pick([weights, weights.ne(weights).select(0, weights)]) @ self.like(x)

    def step_pin(self, x):
        return self.b.pin(x, self.pick(["nhwc", "nchw"]))


def check_random_graph(seed, attributes, tolerance):
    case = RandomGraph(seed)
    module = case.module
    module.attributes.update(attributes)
    largest = [1.0]

    def observe(_, array):
        largest.append(np.abs(array[np.abs(array) < 1e30]).max(initial=0))

    expected = Interpreter(nn.graphs(module)[0]).run(case.inputs, observe)
    names = source_names(module)
    pins = sum(isinstance(op, nn.PinOp) for op in module.walk())
    graph = run_stage(module)
    for name, result in Interpreter(graph).run(case.inputs).items():
        np.testing.assert_allclose(
            result, expected[name], rtol=0, atol=tolerance * max(largest), strict=True
        )
    assert source_names(module) == names
    assert sum(isinstance(op, nn.PinOp) for op in module.walk()) == pins
    outside = (nn.FusedOp, nn.ViewOp, nn.ConcatOp, nn.ReorderOp, nn.ConstantOp, nn.OutputOp)
    assert all(isinstance(op, outside) for op in graph.body.block.ops)
    settled = module.clone()
    run_stage(module)
    assert module.is_structurally_equivalent(settled)


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    check_random_graph(seed, {}, 1e-5)


@pytest.mark.parametrize("seed", range(40, 70))
def test_random_graph_in_f16(seed):
    check_random_graph(seed, {"nn.precision": TextAttr("f16")}, 5e-3)


@pytest.mark.parametrize("seed", range(70, 80))
def test_random_graph_without_fusion(seed):
    check_random_graph(seed, {"nn.disable": TextsAttr(("fusion",))}, 1e-5)


def test_a_convolution_and_its_bias_keep_both_names():
    b = Builder()
    with b.named("conv"):
        y = b.conv(b.input("x", (1, 2, 4, 4)), np.ones((3, 2, 1, 1), np.float32))
    with b.named("add"):
        y = y + np.arange(3, dtype=np.float32).reshape(3, 1, 1)
    assert origin(run_stage(b.finish({"y": y})).output.values[0].owner) == ("add", "conv")


def test_a_folded_view_of_weights_copies_and_hashes_nothing():
    b = Builder()
    weights = np.arange(1 << 14, dtype=np.float32).reshape(64, 256)
    weights.flags.writeable = False
    module = b.finish({"y": b.input("x", (2, 256)) @ b.transpose(b.constant(weights), (1, 0))})
    (constant,) = (op for op in run_stage(module).walk() if isinstance(op, nn.ConstantOp))
    assert np.shares_memory(constant.array, weights)
    assert "digest" not in vars(constant.data.data)


def test_constants_that_differ_in_one_element_stay_apart():
    b = Builder()
    x, first = b.input("x", (1000,)), np.full(1000, 2, np.float32)
    second = first.copy()
    second[1] = 3
    graph = run_stage(b.finish({"a": x + first, "b": x + second, "c": x + first}))
    one, other, same = graph.output.values
    assert one is same and one is not other


def test_groups_have_a_largest_size():
    b = Builder()
    long = wide = b.input("x", (4,))
    for number in range(100):
        long = long.apply("sin")
        wide = wide + b.input(f"x{number}", (4,))
    graph = run_stage(b.finish({"long": long, "wide": wide}))
    groups = [op for op in graph.walk() if isinstance(op, nn.FusedOp)]
    assert max(len(nn.Group(op.body).ops) for op in groups) == 64
    assert max(len(op.operands) for op in groups) == 16


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(shape):
    b = Builder()
    x = b.input("x", shape)
    y = b.reshape((b.reshape(x + 1, (*shape, 1)) + 2) * 3, shape) * b.full(shape, 2)
    module = b.finish({"y": b.reduce(y, "sum")})
    module.attributes["nn.precision"] = TextAttr("f16")
    result = Interpreter(run_stage(module)).run({"x": np.ones(shape, np.float32)})
    assert result["y"].item() == 24 * np.prod(shape)


def test_an_unknown_precision_is_an_error():
    b = Builder()
    module = b.finish({"y": b.input("x", (4,)) + 1})
    module.attributes["nn.precision"] = TextAttr("f8")
    with pytest.raises(Error, match="unknown precision 'f8'"):
        run_stage(module)
