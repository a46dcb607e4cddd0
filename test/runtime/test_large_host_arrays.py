"""Large NumPy arrays, which a CPU uses where they are."""

import gc
import weakref

import clathe
import numpy as np
import pytest

SHAPE = (300, 512)


@pytest.fixture(scope="module")
def model(device):
    b = clathe.Builder()
    x, y = b.input("x", SHAPE), b.input("y", SHAPE)
    with clathe.compile(
        b.finish({"sum": x + y, "peak": b.reduce(x, "max", [0])}), device=device
    ) as m:
        yield m


def placed_at(offset):
    memory = np.zeros(4 * 300 * 512 + 256, np.uint8)
    start = -memory.ctypes.data % 128 + offset
    x = memory[start : start + 4 * 300 * 512].view(np.float32).reshape(SHAPE)
    x[:] = np.random.default_rng(offset).standard_normal(SHAPE)
    return x


@pytest.mark.parametrize("offset", [0, 1, 4, 16, 64, 124])
def test_an_input_may_start_anywhere(model, offset):
    x = placed_at(offset)
    x.flags.writeable = False
    results = model.run({"x": x, "y": x})
    np.testing.assert_array_equal(results["sum"], 2 * x)
    np.testing.assert_array_equal(results["peak"].ravel(), x.max(0))


def test_results_are_the_callers_own(model):
    x, y = placed_at(0), placed_at(4)
    first = model.run({"x": x, "y": y})["sum"]
    expected = x + y
    x += 1
    second = model.run({"x": x, "y": first[::-1]})["sum"]
    np.testing.assert_array_equal(first, expected)
    np.testing.assert_array_equal(second, x + expected[::-1])
    assert first.flags.writeable


def test_the_model_keeps_no_array_alive(model):
    x = np.ones(SHAPE, np.float32)
    result = model.run({"x": x, "y": x})["sum"]
    watched = weakref.ref(x), weakref.ref(result if result.base is None else result.base)
    del x, result
    gc.collect()
    assert [each() for each in watched] == [None, None]
