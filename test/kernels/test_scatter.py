"""Updates that meet apply in order, on every target."""

import clathe
import numpy as np
import pytest
from device_checks import interpreted, normal

TARGETS = pytest.mark.parametrize("target", [None, "gpu"])
FUNCTIONS = {None: lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum}


def one_by_one(x, indices, updates, combine):
    result = x.copy()
    for (row, column), place in np.ndenumerate(np.broadcast_to(indices, updates.shape)):
        result[place, column] = FUNCTIONS[combine](result[place, column], updates[row, column])
    return result


def scatter_of(inputs, combine=None):
    b = clathe.Builder()
    operands = (b.input(name, array.shape, array.dtype) for name, array in inputs.items())
    with b.named("place"):
        y = b.scatter(*operands, 0, combine)
    return b.finish({"y": y})


def crowded(count, columns, dtype=np.float32):
    indices = np.random.default_rng(0).integers(-6, 4, (count, columns))
    x, updates = (normal(rows, 3, scale=1 if dtype == np.float32 else 99) for rows in (11, count))
    return {"x": x.astype(dtype), "indices": indices, "updates": updates.astype(dtype)}


@TARGETS
@pytest.mark.parametrize(
    ("combine", "count", "columns", "dtype"),
    [
        (None, 40, 3, np.float32),
        (None, 20000, 3, np.float32),
        (None, 20000, 1, np.int8),
        ("add", 20000, 1, np.float32),
        ("mul", 40, 3, np.int64),
        ("max", 2000, 3, np.int32),
        ("add", 40, 3, np.bool_),
    ],
)
def test_updates_apply_in_order(combine, count, columns, dtype, target, device):
    inputs = crowded(count, columns, dtype)
    module = scatter_of(inputs, combine)
    with np.errstate(over="ignore"):
        expected = one_by_one(*inputs.values(), combine)
    np.testing.assert_array_equal(interpreted(module, inputs)["y"], expected)
    model = clathe.compile(module, device=device, target=target)
    for _ in range(3):
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
    inputs["indices"][count // 2] = 11
    with pytest.raises(clathe.Error, match=r"place.*: an index is out of range"):
        model.run(inputs)


def test_sums_of_f16_round_once(device):
    inputs = {"x": np.zeros((1, 1), np.float16), "i": np.zeros((4096, 1), np.int32)}
    inputs["updates"] = np.ones((4096, 1), np.float16)
    assert clathe.compile(scatter_of(inputs, "add"), device=device).run(inputs)["y"] == 4096


def test_a_long_scatter_gives_each_update_a_lane_on_a_gpu():
    def lowered(count, target):
        return str(clathe.lower(scatter_of(crowded(count, 1)), to="kernel", target=target))

    assert "ocl.atomic_max" in lowered(5000, "gpu")
    assert "ocl.atomic_max" not in lowered(5000, "cpu") + lowered(5, "gpu")


@pytest.mark.parametrize(("indices", "distinct"), [([0, 2], True), ([3, -1], False)])
def test_constant_indices_are_looked_at(indices, distinct):
    b = clathe.Builder()
    y = b.scatter(b.input("x", (4,)), b.constant(indices), b.input("updates", (2,)), 0)
    assert bool(y.value.owner.distinct) == distinct
