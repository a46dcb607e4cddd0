"""The random operators, by their distribution. Bounds lie six standard deviations out."""

import math

import clathe
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.control import Iteration
from clathe.dialects.interpreter import Interpreter
from device_checks import interpreted
from onnx import TensorProto
from onnx_variants import single

COUNT = 1 << 16


def run(device, *arguments, **attributes):
    model, inputs = single(*arguments, **attributes)
    return list(clathe.compile(model, device=device).run(inputs).values())


def assert_share(hits, chance):
    assert abs(hits.mean() - chance) <= 6 * math.sqrt(chance * (1 - chance) / hits.size)


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 6 / math.sqrt(a.size)


def drawing(**options):
    b = clathe.Builder()
    return b.finish({name: b.uniform((256, 256), **options) for name in "ab"})


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16])
def test_uniform(dtype, device):
    (y,) = run(device, "RandomUniformLike", 22, (COUNT,), low=-1.0, high=3.0, dtype=dtype)
    assert y.min() >= -1 and y.max() < 3
    for edge in (-0.9, 0, 1, 2.5):
        assert_share(y < edge, (edge + 1) / 4)
    assert_unrelated(y[1:], y[:-1])


def test_normal(device):
    (y,) = run(device, "RandomNormalLike", 22, (COUNT,), mean=2.0, scale=3.0)
    for z in (-3, -1, 0, 0.5, 2):
        assert_share(y < 2 + 3 * z, (1 + math.erf(z / math.sqrt(2))) / 2)


@pytest.mark.parametrize("operator", ["RandomUniform", "RandomNormal"])
def test_a_shape_as_an_attribute(operator, device):
    model, _ = single(f"{operator}Like", 22, (1,))
    model.graph.node[0].op_type = operator
    del model.graph.node[0].input[:], model.graph.input[:]
    model.graph.node[0].attribute.add(name="shape", type=7, ints=[8, 9])
    y = clathe.compile(model, device=device)()
    assert y.shape == (8, 9) and y.dtype == np.float32 and len(np.unique(y)) > 70


def test_bernoulli(device):
    chances = np.float32([0, 0.2, 0.9, 1])
    (y,) = run(device, "Bernoulli", 22, np.tile(chances, (COUNT, 1)), dtype=TensorProto.BOOL)
    for column, chance in zip(y.T, chances):
        assert_share(column, chance)


def test_multinomial(device):
    chances = np.float32([[0, 0.5, 0.125, 0.375, 0], [0.25, 0, 0, 0, 0.75]])
    with np.errstate(divide="ignore"):
        (y,) = run(device, "Multinomial", 22, np.log(chances) + 90, sample_size=COUNT)
    assert y.dtype == np.int32
    for row, at in np.ndindex(chances.shape):
        assert_share(y[row] == at, chances[row, at])


def test_dropout_follows_its_inputs(device):
    model, inputs = single("Dropout", 22, (COUNT,), np.float32(0.75), np.True_, outputs=2)
    compiled = clathe.compile(model, device=device)
    y, kept = compiled.run(inputs).values()
    assert_share(kept, 0.25)
    np.testing.assert_allclose(y, inputs["x0"] * kept * 4, 1e-6)
    y, kept = compiled.run(inputs | {"x2": np.False_}).values()
    assert kept.all() and np.array_equal(y, inputs["x0"])
    assert compiled.compilations == 1


def test_dropout_that_never_trains_has_no_state(device):
    model, _ = single("Dropout", 22, (8,), [0.5], [False])
    assert not clathe.compile(model, device=device).state


@pytest.mark.parametrize("target", [None, "gpu"])
def test_a_seed_fixes_the_sequence_of_runs(target, device):
    model = clathe.compile(drawing(seed=3), device=device, target=target)
    reference = Interpreter(nn.graphs(drawing(seed=3))[0])
    first, second = (model.run({})["a"] for _ in range(2))
    assert_unrelated(first, second)
    np.testing.assert_array_equal(first, reference.run({})["a"])
    np.testing.assert_array_equal(second, reference.run({})["a"])
    assert_unrelated(first, Interpreter(nn.graphs(drawing(seed=4))[0]).run({})["a"])
    model.reset_state()
    np.testing.assert_array_equal(model.run({})["a"], first)


def test_without_a_seed_nodes_and_models_differ(device):
    one, other = (clathe.compile(drawing(), device=device).run({}) for _ in range(2))
    assert_unrelated(one["a"], one["b"])
    assert_unrelated(one["a"], other["a"])


def test_each_step_of_a_loop_draws_anew(device):
    b = clathe.Builder()
    (rows,) = b.loop(lambda _: Iteration([], [b.normal([COUNT], seed=1)]), count=2)
    module = b.finish({"y": rows})
    assert_unrelated(*interpreted(module, {})["y"])
    assert_unrelated(*clathe.compile(module, device=device)())
