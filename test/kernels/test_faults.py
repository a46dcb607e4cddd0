"""An index that is out of range names its node, and reaches no memory outside its tensor."""

import clathe
import numpy as np
import pytest
from device_checks import check, normal, options_for
from onnx_variants import single

BAD = [7, -8, 2**31, 2**32 + 1, -(2**40), 2**63 - 1, -(2**63)]
pytestmark = pytest.mark.parametrize("configuration", ["own", "gpu"])


def gather(b, x, indices):
    return b.gather(x, indices, 0)


def gather_columns(b, x, indices):
    return b.gather(x, indices, 1)


def scatter(b, x, indices):
    places = b.broadcast(b.along(indices, 0, 2), (5, 7))
    return b.scatter(x, places, b.slice(x, 0, 0, 5) + 1, 0)


@pytest.mark.parametrize("form", [gather, gather_columns, scatter])
def test_a_bad_index_raises_and_the_next_run_is_right(form, configuration, device):
    b = clathe.Builder()
    x, indices = b.input("x", (7, 7)), b.input("i", (5,), "i64")
    with b.named("lookup"):
        y = form(b, x, indices)
    good = {"x": normal(7, 7), "i": np.array([6, -7, 3, -2, 1])}
    model = check(b.finish({"y": y}), good, **options_for(configuration, device))
    expected = model.run(good)["y"]
    for position, bad in enumerate(BAD):
        wrong = np.where(np.arange(5) == position % 5, bad, good["i"])
        with pytest.raises(clathe.Error, match=r"lookup.*out of range"):
            model.run({**good, "i": wrong})
        np.testing.assert_array_equal(model.run(good)["y"], expected)


@pytest.mark.parametrize(
    ("dtype", "bad"), [("u8", 255), ("i8", -128), ("u32", 2**32 - 1), ("u64", 2**64 - 1)]
)
def test_indices_of_any_integer_type(dtype, bad, configuration, device):
    b = clathe.Builder()
    x, indices = b.input("x", (7, 7)), b.input("i", (5,), dtype)
    good = {"x": normal(7, 7), "i": np.arange(5, dtype=indices.dtype.numpy)}
    model = check(b.finish({"y": b.gather(x, indices)}), good, **options_for(configuration, device))
    good["i"][2] = bad
    with pytest.raises(clathe.Error, match="out of range"):
        model.run(good)


def test_a_narrow_index_counts_from_the_end_of_a_long_axis(configuration, device):
    b = clathe.Builder()
    x, indices = b.input("x", (300,)), b.input("i", (2,), "i8")
    y = b.scatter(x, indices, b.gather(x, indices) + 1, 0)
    inputs = {"x": normal(300), "i": np.array([-1, -128], np.int8)}
    check(b.finish({"y": y}), inputs, **options_for(configuration, device))


def test_no_index_fits_an_empty_axis(configuration, device):
    b = clathe.Builder()
    x, indices = b.input("x", (b.symbol("n", range(4)), 3)), b.input("i", (2,), "i32")
    zeros = np.zeros(2, np.int32)
    module = b.finish({"y": b.gather(x, indices)})
    model = check(module, {"x": normal(2, 3), "i": zeros}, **options_for(configuration, device))
    with pytest.raises(clathe.Error, match="out of range"):
        model.run({"x": normal(0, 3), "i": zeros})


ROWS, PAIRS = np.int64([0, 1, 2]), np.int64([[0, 1], [2, 3], [1, 1]])
INDEXED = {
    "GatherElements": (13, [(4, 4), PAIRS], {}),
    "GatherND": (13, [(4, 4), PAIRS], {}),
    "ScatterElements": (18, [(4, 4), PAIRS, (3, 2)], {"reduction": "add"}),
    "ScatterND": (18, [(4, 4), PAIRS, (3,)], {}),
    "TensorScatter": (24, [(3, 4, 2), (3, 2, 2), ROWS], {}),
    "ReverseSequence": (13, [(4, 3), ROWS], {}),
    "MaxUnpool": (13, [(1, 3, 2), PAIRS[None]], {"kernel_shape": [2], "strides": [2]}),
    "NegativeLogLikelihoodLoss": (13, [(3, 4), ROWS], {}),
    "SoftmaxCrossEntropyLoss": (13, [(3, 4), ROWS], {}),
    "RoiAlign": (16, [(3, 1, 4, 4), (3, 4), ROWS], {}),
}


@pytest.mark.parametrize("operator", INDEXED)
def test_onnx_operators_name_the_node_of_a_forbidden_index(operator, configuration, device):
    opset, inputs, attributes = INDEXED[operator]
    source, good = single(operator, opset, *inputs, **attributes)
    model = clathe.compile(source, **options_for(configuration, device))
    (name,) = (name for name, array in good.items() if array.dtype == np.int64)
    expected = model.run(good)["y0"]
    for bad in (99, -99, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)):
        wrong = good[name].copy()
        wrong.flat[-1] = bad
        with pytest.raises(clathe.Error, match=r"node.*: an index is out of range"):
            model.run(good | {name: wrong})
    np.testing.assert_array_equal(model.run(good)["y0"], expected)
