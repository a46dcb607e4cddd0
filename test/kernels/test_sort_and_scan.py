"""Sorts, scans and long reductions give what NumPy gives, with each kind of schedule."""

import clathe
import numpy as np
import pytest
from clathe.lowering.operators.reductions import position_of_extreme, running_total
from clathe.runtime import dtypes, expr
from clathe.runtime.target import TARGETS
from device_checks import check, implementations, interpreted, normal, options_for

on_targets = pytest.mark.parametrize(
    "configuration",
    [
        "own",
        pytest.param("gpu", marks=pytest.mark.slow),
        pytest.param("sm_90", marks=pytest.mark.exhaustive),
    ],
)


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table)


def awkward(shape, dtype):
    """With many ties, and the ends of the type's range."""
    dtype, random = dtypes.dtype_of(dtype), np.random.default_rng(0)
    if dtype.is_float:
        x = (random.standard_normal(shape) * 200).round() / 7
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = list(dtype.limits)
        x = random.integers(*special, shape, dtype.numpy, endpoint=True)
    x = x.astype(dtype.numpy)
    x.flat[random.integers(0, x.size, 18)] = np.resize(np.array(special, dtype.numpy), 18)
    return x


def compiled(build, x, options, axis=None, most=None):
    b, shape = clathe.Builder(), list(x.shape)
    if most:
        shape[axis] = expr.symbol("n", 1, most)
    module = b.finish({"y": build(b, b.input("x", shape, x.dtype))})
    return module, clathe.compile(module, **options)


def stable_order(x, axis, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


SORTS = {
    "short": ((70, 5), "f32", 1, None, None),
    "row": ((3, 300), "f32", 1, None, None),
    "outer": ((40, 19), "f16", 0, None, None),
    "few": ((5, 700), "i8", 1, 3, None),
    "top": ((2, 5000), "f32", 1, 50, None),
    "top-of-long": ((70001,), "u32", 0, 20, None),
    "many-of-long": ((20000,), "i32", 0, 2500, None),
    "long": ((2, 17001), "f32", 1, None, None),
    "f64": ((3, 100), "f64", 1, 7, None),
    "f64-top": ((3, 900), "f64", 1, 30, None),
    "i64-top": ((3, 900), "i64", 1, 9, 1000),
    "u64": ((3, 100), "u64", 1, None, None),
    "bool": ((3, 100), "bool", 1, None, None),
    "symbolic": ((2, 9001), "f32", 1, None, 20000),
    "symbolic-top": ((2, 4100), "f32", 1, 30, 100000),
}


@on_targets
@cases("shape, dtype, axis, needed, most", SORTS)
def test_sort(shape, dtype, axis, needed, most, configuration, device):
    x, descending = awkward(shape, dtype), needed is not None
    options = options_for(configuration, device)
    _, model = compiled(lambda b, x: b.argsort(x, axis, descending, needed), x, options, axis, most)
    for part in (x, x[:, :7]) if most else (x, np.sort(x, axis)):
        wanted = stable_order(part, axis, descending)[(*[slice(None)] * axis, slice(needed))]
        np.testing.assert_array_equal(model.run({"x": part})["y"], wanted)


EXTREMES = {
    "rows": ((30, 333), "f32", 1, "max", False),
    "outer": ((50, 300), "f32", 0, "min", False),
    "last": ((30, 700), "u8", 1, "max", True),
    "long": ((2, 70001), "i16", 1, "min", False),
    "wide": ((9, 70), "i64", 1, "min", True),
}


@on_targets
@cases("shape, dtype, axis, kind, last", EXTREMES)
def test_extreme(shape, dtype, axis, kind, last, configuration, device):
    x, options = awkward(shape, dtype), options_for(configuration, device)
    _, model = compiled(lambda b, x: position_of_extreme(b, x, kind, axis, last), x, options)
    wanted = getattr(np, f"arg{kind}")(np.flip(x, axis) if last else x, axis, keepdims=True)
    wanted = shape[axis] - 1 - wanted if last else wanted
    np.testing.assert_array_equal(model.run({"x": x})["y"], wanted)


SCANS = {
    "short": ((300, 3), "f32", 1, None),
    "rows": ((5, 301), "i64", 1, None),
    "outer": ((2, 21, 300), "f32", 1, None),
    "long": ((70001,), "i32", 0, None),
    "long-outer": ((2001, 40), "f32", 0, None),
    "symbolic": ((2, 17000), "f32", 1, 100000),
}


@on_targets
@pytest.mark.parametrize("backwards", [False, True])
@cases("shape, dtype, axis, most", SCANS)
def test_scan(shape, dtype, axis, most, backwards, configuration, device):
    x = normal(*shape, scale=9).round().astype(dtypes.dtype_of(dtype).numpy)
    _, model = compiled(
        lambda b, x: running_total(b, x, "CumSum", axis, backwards, backwards),
        *(x, options_for(configuration, device), axis, most),
    )
    assert "scan" in implementations(model)
    wanted = x.sum(axis, keepdims=True) - x.cumsum(axis) if backwards else x.cumsum(axis)
    np.testing.assert_array_equal(model.run({"x": x})["y"], wanted)


ROWS = {
    "sum": ((2, 7, 101, 100), lambda b, x: b.reduce(x * x, "sum", [1, 2, 3]), None),
    "mean": ((70001, 1), lambda b, x: b.reduce(x, "mean"), 200000),
    "outer": ((2001, 70), lambda b, x: b.reduce(x, "max", [0]), None),
    "pinned": ((1, 300, 15, 17), lambda b, x: b.reduce(b.pin(x, "nhwc"), "sum"), None),
    "softmax": ((1, 270001), lambda b, x: b.softmax(x), None),
    "norm": ((1, 3, 300, 301), lambda b, x: b.norm(x + 5, [1, 2, 3]), None),
}


@on_targets
@cases("shape, build, most", ROWS)
def test_long_rows_are_split(shape, build, most, configuration, device):
    x = normal(*shape)
    module, model = compiled(build, x, options_for(configuration, device), 0, most)
    assert sum(node["kind"] == "reduce" for node in model.report()["nodes"]) > 1
    wanted = interpreted(module, {"x": x})["y"]
    scale = np.abs(wanted).max()
    np.testing.assert_allclose(model.run({"x": x})["y"], wanted, rtol=0, atol=2e-5 * scale)


@cases(
    ["build"],
    {
        "sort": (lambda b, x: b.argsort(x, 1),),
        "top": (lambda b, x: b.argsort(x, 1, True, 20),),
        "scan": (lambda b, x: running_total(b, x, "CumProd", 1, True, False),),
    },
)
def test_empty_rows(build, device):
    b = clathe.Builder()
    module = b.finish({"y": build(b, b.input("x", (2, expr.symbol("n", 0, 40000))))})
    check(module, {"x": normal(2, 0)}, {"x": normal(2, 1)}, {"x": normal(2, 33)}, device=device)


def test_best_of_wide_keys_whose_halves_tie():
    random, b = np.random.default_rng(0), clathe.Builder()
    high = random.choice([-1, 0, 1], (2000, 64), p=[0.03, 0.07, 0.9])
    x = high << 32 | random.choice([0, 1 << 31, (1 << 32) - 1], high.shape, p=[0.1, 0.1, 0.8])
    module = b.finish({"y": b.argsort(b.input("x", x.shape, "i64"), needed=4)})
    found = interpreted(module, {"x": x})["y"]
    np.testing.assert_array_equal(found, np.argsort(x, kind="stable")[:, :4])


def test_sums_do_not_depend_on_the_cores(device):
    options_for("4-lanes", device)
    x, targets = normal(300001), (TARGETS["cpu"], TARGETS["cpu"].with_cores(1))
    models = [
        compiled(lambda b, x: b.reduce(x, "sum"), x, {"device": device, "target": target})[1]
        for target in targets
    ]
    assert len({model.run({"x": x})["y"].tobytes() for model in models}) == 1
