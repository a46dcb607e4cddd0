"""clathe.tools.testing."""

import clathe
import numpy as np
import pytest
from clathe.runtime.dtypes import dtype_of
from clathe.tools.testing import Mismatch, TestCase, assert_close
from small_models import difference, parsed

FLOATS = ["f16", "bf16", "f32", "f64"]
EXACT = ["bool", *(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64))]


def identity(types, count, device):
    b = clathe.Builder()
    return TestCase(b.finish({f"y_{t}": b.input(t, (count,), t) for t in types}), device=device)


def stepped(array, steps):
    for _ in range(abs(steps)):
        array = np.nextafter(array, np.array(np.inf if steps > 0 else -np.inf, array.dtype))
    return array


@pytest.mark.parametrize("name", FLOATS)
def test_it_passes_at_its_tolerance_and_fails_one_step_past_it(name, device):
    case = identity([name], 5, device)
    # Steps from these cross a power of two, and zero.
    x = np.array([1, -2, 0, 0.3, -1000], dtype_of(name).numpy)
    for bits, allowed in ((None, 4), (0, 1), (2, 4), (5, 32)):
        for sign in (1, -1):
            case.add_input(x).add_expected_output(stepped(x, sign * allowed)).run(bits)
            for position in range(len(x)):
                expected = stepped(x, sign * allowed)
                expected[position] = stepped(x, sign * (allowed + 1))[position]
                message = rf"1 of 5 elements; the worst is at \[{position}\].*\({allowed + 1} steps"
                with pytest.raises(Mismatch, match=message):
                    case.add_input(x).add_expected_output(expected).run(bits)
    far = x[:3] + x.dtype.type(0.5)
    assert_close(x[:3], far, absolute=0.5)
    with pytest.raises(Mismatch, match=r"1 of 1 elements"):
        assert_close(x[:1], stepped(far[:1], 1), absolute=0.5)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("tolerance", [{}, {"tolerance_bits": 70}, {"relative": 1e30}])
def test_special_values(name, tolerance):
    dtype = dtype_of(name)

    def compare(actual, expected):
        assert_close(np.array(actual, dtype.numpy), np.array(expected, dtype.numpy), **tolerance)

    compare([np.nan, 0.0, np.inf, -np.inf], [-np.nan, -0.0, np.inf, -np.inf])
    compare([], [])
    for pair in ((np.nan, 1), (np.inf, dtype.limits[1]), (np.inf, -np.inf), (np.nan, np.inf)):
        for actual, expected in (pair, pair[::-1]):
            with pytest.raises(Mismatch):
                compare(actual, expected)


def test_steps_are_counted_through_zero():
    tiny = stepped(np.float32(0), 2)
    assert_close(tiny, -tiny)
    with pytest.raises(Mismatch, match="5 steps"):
        assert_close(stepped(tiny, 1), -tiny)


def test_integers_and_bools_are_exact_whatever_the_tolerance(device):
    case = identity(EXACT, 2, device)
    arrays = [np.array(dtype_of(name).limits, dtype_of(name).numpy) for name in EXACT]
    case.add_input(*arrays).add_expected_output(*arrays).run()
    changed = [x ^ np.array([0, 1], x.dtype) for x in arrays]
    with pytest.raises(Mismatch) as failure:
        case.add_input(*arrays).add_expected_output(*changed).run(absolute=10)
    for name, line, x in zip(EXACT, str(failure.value).splitlines(), arrays, strict=True):
        assert f"output 'y_{name}' differs in 1 of 2 elements; the worst is at [1]: {x[1]}," in line


def test_a_failure_shows_the_worst_element():
    expected = np.ones((2, 3), np.float32)
    with pytest.raises(
        AssertionError, match=r"2 of 6.*at \[1, 2\]: 3.0, and the reference has 1.0"
    ):
        assert_close(expected + np.float32([[1, 0, 0], [0, 0, 2]]), expected, absolute=0.1)


def test_lists_take_the_type_and_shape_of_the_model(device):
    case = TestCase(difference(), device=device).add_input([1, 2, 3, 4, 5, 6], [[1] * 3] * 2)
    assert case.add_expected_output(range(6)).run()["y"].shape == (2, 3)


def test_refusals(device):
    case, x = TestCase(difference(), device=device), np.zeros((2, 3), np.float32)
    for inputs, outputs, message in (
        ([x], [x], "got 1 inputs, and the model has 2"),
        ([x, x, x], [x], "got 3 inputs, and the model has 2"),
        ([x, x], [], "got 0 expected outputs, and the model has 1"),
        ([x, x.astype(np.float16)], [x], "input 'a' has type float16, and the model takes float32"),
        ([x, x], [x.astype(np.float64)], "has type float32, and the reference has float64"),
        ([x, x], [x.T], r"has shape \[2, 3\], and the reference has \[3, 2\]"),
    ):
        with pytest.raises(clathe.Error, match=message):
            case.add_input(*inputs).add_expected_output(*outputs).run()
    for tolerance in ({"tolerance_bits": -1}, {"absolute": np.nan}):
        with pytest.raises(clathe.Error, match="tolerance"):
            assert_close(x, x, **tolerance)
    with pytest.raises(clathe.Error, match="not both"):
        assert_close(x, x, tolerance_bits=1, absolute=1)
    with pytest.raises(clathe.UnsupportedError, match=r"vendor\.Mystery"):
        TestCase(parsed("g (float[1] x) => (float[1] y) { y = vendor.Mystery (x) }"), device=device)
