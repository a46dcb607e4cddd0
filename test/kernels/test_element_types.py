"""Every element type through every kind of kernel, and the accuracy of the scalar functions."""

import math
from functools import partial

import clathe
import numpy as np
import pytest
from clathe.runtime import dtypes
from clathe.runtime.devices import select
from device_checks import check, normal, options_for, random_inputs
from kernel_cases import build

pytestmark = pytest.mark.parametrize("configuration", ["own", "sm_90"])
TOLERANCES = {"f64": 1e-13, "f32": 2e-5, "f16": 2e-3, "bf16": 2e-2}


def run(case, dtype, configuration, device):
    if dtype == "f64" and not select(device).handle.double_fp_config:
        pytest.skip("the device has no f64")
    module, options = build(partial(case, dtype=dtype)), options_for(configuration, device)
    check(module, tolerance=TOLERANCES.get(dtype, 0), **options)


def contractions(b, dtype):
    x, w = b.input("x", (2, 9, 6, 21), dtype), b.input("w", (18, 9, 3, 3), dtype)
    each, matrix = b.input("each", (9, 1, 3, 3), dtype), b.input("matrix", (21, 19), dtype)
    constant = normal(21, 35, scale=3, dtype=np.int32).astype(x.dtype.numpy)
    return [b.conv(x, w, pads=1), b.conv(x, each, pads=1, groups=9), x @ matrix, x @ constant]


def reductions(b, dtype):
    x = b.input("x", (3, 21, 35), dtype)
    kinds = ("max", "min") if dtype == "bool" else ("max", "min", "sum", "mean")
    folds = [b.reduce(x, kind, [axis]) for kind in kinds for axis in (1, 2)]
    if dtype == "bool":
        return [*folds, b.reduce(x, "max", [0]), b.reduce(x, "min", [0])]
    return [*folds, b.reduce(x, "prod", [0]), b.pool(x, "max", 3, pads=1)]


def rows_and_attention(b, dtype):
    x = b.input("x", (2, 21, 32), dtype)
    bias = b.input("bias", (21, 21), "f64" if dtype == "f64" else "f32")
    attended = b.attention(x, x, x, bias, scale=0.1)
    return [b.softmax(x), b.norm(x, [1]), b.gelu(x), b.sigmoid(x), b.pool(x, "mean", 3), attended]


def movement(b, dtype):
    x = b.input("x", (5, 19), dtype)
    chosen = b.input("mask", (5, 19), "bool").select(x, b.slice(x, 1, 18, 19, -1))
    moved = [b.transpose(x, (1, 0)), b.pad(x, (1, 2), (0, 1)), b.concat([chosen, x], 1)]
    return [*moved, x.eq(chosen), b.cast(x, "f32"), b.cast(x, "bool"), b.cast(x.max(x), "i64")]


@pytest.mark.parametrize("dtype", ["i8", "u8", "i32", "u32", "i64", "f16", "bf16", "f64"])
def test_contractions(dtype, configuration, device):
    run(contractions, dtype, configuration, device)


@pytest.mark.parametrize("dtype", ["bool", "i8", "u8", "i16", "i32", "i64", "u64", "f16", "f64"])
def test_reductions(dtype, configuration, device):
    run(reductions, dtype, configuration, device)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64"])
def test_rows_and_attention(dtype, configuration, device):
    run(rows_and_attention, dtype, configuration, device)


@pytest.mark.parametrize("dtype", dtypes.BY_NAME)
def test_movement(dtype, configuration, device):
    run(movement, dtype, configuration, device)


def test_nested_loops(configuration, device):
    b = clathe.Builder()
    x = b.input("x", (b.symbol("n", range(1, 9)), 19))

    def body(s, row, column):
        def outer(i, total, count):
            inner = s.total(3, dtypes.f32, lambda j: s.load(0, [i, column + j]) * total.max(0.5))
            return [inner * 0.25 + s.load(0, [row, count]), count + (inner > 0).to(dtypes.i32)]

        start = [s.constant(0, dtypes.f32), s.constant(0, dtypes.i32)]
        return s.repeat(x.shape[0], start, outer)[0]

    module = b.finish({"y": b.generate(x.shape, "f32", body, [x])})
    runs = (random_inputs(module, n=n) for n in (8, 1))
    check(module, *runs, **options_for(configuration, device))


def test_empty_axes(configuration, device):
    b = clathe.Builder()
    n = b.symbol("n", range(20))
    x, query = b.input("x", (n, 16)), b.input("query", (3, 16))
    results = [b.reduce(x, kind, [0]) for kind in ("sum", "max", "prod")]
    results += [b.transpose(x, (1, 0)) @ x, b.softmax(x, [0]), b.attention(query, x, x, scale=1)]
    module = b.finish({f"y{number}": y for number, y in enumerate(results)})
    runs = (random_inputs(module, n=n) for n in (19, 0, 1))
    check(module, *runs, **options_for(configuration, device))


def test_special_values_pass_through(configuration, device):
    b = clathe.Builder()
    x = b.input("x", (6, 20))
    data = normal(6, 20)
    data[0, 3], data[1, 19], data[2, 0], data[3] = math.nan, math.inf, -math.inf, -math.inf
    results = [b.relu(x), b.sigmoid(x), x.apply("exp"), x.apply("erf"), b.softmax(x), -x]
    results += [b.reduce(x, kind, [1]) for kind in ("max", "min", "sum")]
    results.append(b.pool(b.with_rank(x, 3), "max", 3, pads=1))
    module = b.finish({f"y{number}": y for number, y in enumerate(results)})
    check(module, {"x": data}, **options_for(configuration, device))


@pytest.mark.parametrize(
    ("function", "low", "high"), [("exp", -86, 88.7), ("erf", -6, 6), ("tanh", -12, 12)]
)
def test_approximations_are_as_accurate_as_stated(function, low, high, configuration, device):
    small = np.geomspace(1e-30, 1, 20_000)
    x = np.concatenate([np.linspace(low, high, 400_000), small, -small]).astype(np.float32)
    b = clathe.Builder()
    module = b.finish({"y": b.input("x", x.shape).apply(function)})
    actual = clathe.compile(module, **options_for(configuration, device))(x)
    expected = np.array([getattr(math, function)(value) for value in x.tolist()])
    np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=0)


@pytest.mark.parametrize("function", ["log", "log1p"])
def test_logarithms_are_as_accurate_as_stated(function, configuration, device):
    sizes, special = np.geomspace(1e-37, 3e38, 100_000), [0, -1, np.inf, -np.inf, np.nan]
    tiny = [1e-45, 3e-41] * (function == "log")
    x = np.concatenate([np.linspace(-1, 3, 300_000), sizes, -sizes, special, tiny], dtype="f4")
    b = clathe.Builder()
    module = b.finish({"y": b.input("x", x.shape).apply(function)})
    actual = clathe.compile(module, **options_for(configuration, device))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, getattr(np, function)(x.astype("f8")), rtol=5e-7, atol=0)


def test_quotients_that_are_ties_are_exact(configuration, device):
    b = clathe.Builder()
    x, scale = b.input("x", (64, 200)), b.input("scale", (64, 1))
    scales = np.arange(3, 131, 2, dtype=np.float32)[:, None]
    halves = np.arange(-100, 100, dtype=np.float32) + 0.5
    module = b.finish({"y": (x / scale).apply("round")})
    inputs = {"x": halves * scales, "scale": scales}
    check(module, inputs, tolerance=0, **options_for(configuration, device))
