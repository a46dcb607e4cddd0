"""Each combination of Arm Compute Library's options for pooling and scaling, against plain NumPy.

The combinations of one type and layout are the outputs of one graph, which goes through a file.
"""

import itertools
import math
from fractions import Fraction

import clathe
import numpy as np
import pytest
from clathe.dialects.layout import Layout
from clathe.dialects.quantisation import dequantise, quantise
from clathe.runtime.dtypes import dtype_of
from clathe.tools.testing import TestCase, assert_close
from device_checks import interpreted, normal

SHAPE = (2, 5, 7, 10)
LAYOUTS = ("nchw", "nhwc", "nChw16c", "nChw4c")
QUANTISED = {"qu8": ((0.05, 120), (0.03, 90)), "qi8": ((0.04, -7), (0.06, 20))}
"""The scale and the zero point of the input, and those of the result."""


def settings(types):
    """By default three types run, each in one layout."""
    marks = [pytest.mark.slow] * 3 + [pytest.mark.exhaustive]
    return [
        pytest.param(name, layout, marks=() if i == j < 3 else marks[j])
        for (i, name), (j, layout) in itertools.product(enumerate(types), enumerate(LAYOUTS))
    ]


def check(cases, name, layout, device, folder):
    """A case has a function of the builder and a tensor, and one of an array of f64."""
    dtype, rng = dtype_of(name.removeprefix("q")), np.random.default_rng(0)
    x = normal(*SHAPE) if dtype.is_float else rng.integers(*dtype.limits, SHAPE, endpoint=True)
    x, physical, b = x.astype(dtype.numpy), Layout.parse(layout), clathe.Builder()
    (scale, zero), (new_scale, new_zero) = QUANTISED.get(name, ((1, 0), (1, 0)))
    inputs, outputs = {"x": physical.pack(x)}, {}
    given = b.input("x", SHAPE, dtype, layout)
    for label, (build, _) in cases.items():
        with b.named(label):
            if name in QUANTISED:
                y = build(b, dequantise(given, scale, zero))
                y = quantise(y, new_scale, new_zero, dtype)
            else:
                y = build(b, given)
        outputs[label] = b.pin(y, layout)
    module = b.finish(outputs)
    clathe.write_module(module, folder / "m.mlir")
    model = clathe.compile(folder / "m.mlir", device=device)
    for results in (model.run(inputs), interpreted(module, inputs)):
        for label, (_, define) in cases.items():
            exact = define((x.astype(float) - zero) * scale) / new_scale + new_zero
            assert results[label].dtype == x.dtype
            actual = physical.unpack(results[label], exact.shape).astype(float)
            # One rounding to the type, after arithmetic in f32.
            slack = 2e-6 * np.abs(x.astype(float)).max() + (0 if dtype.is_float else 0.5)
            relative = {"f16": 2**-11, "bf16": 2**-8}.get(name, 0)
            wanted = exact.clip(*dtype.limits)
            assert_close(actual, wanted, absolute=slack, relative=relative, name=label)


def pooled(x, kind, window=None, strides=(1, 1), pads=(0, 0, 0, 0), ceil=False):
    """For each axis, a span is the part of a window that lies in the padded input."""
    spans = []
    for n, size, stride, before, after in zip(
        x.shape[2:], window or x.shape[2:], strides, pads, pads[2:]
    ):
        count = (math.ceil if ceil else math.floor)((n + before + after - size) / stride) + 1
        starts = range(-before, count * stride - before, stride)
        spans.append([(start, min(start + size, n + after)) for start in starts])
    y = np.empty((*x.shape[:2], *map(len, spans)))
    for (i, (top, bottom)), (j, (left, right)) in itertools.product(*map(enumerate, spans)):
        part = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        count = (bottom - top) * (right - left) if "padded" in kind else part[0, 0].size
        if kind == "max":
            y[:, :, i, j] = part.max((2, 3))
        elif "mean" in kind:
            y[:, :, i, j] = part.sum((2, 3)) / count
        else:
            y[:, :, i, j] = np.sqrt((part**2).sum((2, 3)) / count)
    return y


def pooling(kind, **options):
    return lambda b, x: b.pool(x, kind, **options), lambda x: pooled(x, kind, **options)


WINDOWS = {
    "padded": {"window": (3, 3), "strides": (3, 2), "pads": (1, 1, 0, 1)},
    "unpadded": {"window": (2, 3), "strides": (2, 4)},
}


@pytest.mark.parametrize(("name", "layout"), settings(["f32", "f16", "qu8", "qi8", "u8", "i8"]))
def test_pooling(name, layout, device, tmp_path):
    cases = {}
    for kind in ("max", "mean", "padded_mean", "l2", "padded_l2")[: 3 if name[0] in "ui" else 5]:
        cases[f"{kind} whole"] = pooling(kind)
        for (label, window), ceil in itertools.product(WINDOWS.items(), (False, True)):
            cases[f"{kind} {label} ceil={ceil}"] = pooling(kind, **window, ceil=ceil)
    check(cases, name, layout, device, tmp_path)


def scaling_matrix(old, new, mode, sampling, enlarges):
    """For each new element, the weights of the old ones and of one beyond each end."""
    aligned, half = sampling == "aligned", Fraction(sampling == "centre", 2)
    step = Fraction(old - 1, new - 1) if aligned else Fraction(old, new)
    matrix = np.zeros((new, old + 2))
    for i, row in enumerate(matrix):
        if mode == "nearest" or (mode == "arm_area" and enlarges):
            row[1 + math.floor((i + half) * step + Fraction(aligned, 2))] = 1
        elif mode == "linear":
            row[:] = np.maximum(
                1 - abs(np.arange(-1, old + 1) - float((i + half) * step - half)), 0
            )
        elif mode == "area":
            row[1:-1] = np.repeat(np.eye(old), new, 0)[i * old : (i + 1) * old].mean(0)
        else:
            first, last = math.floor(i * step - Fraction(1, 2)), math.ceil((i + 1) * step - 0.5)
            row[1 + first : 2 + last] = 1 / (last - first + 1)
    return matrix


def scaling(size, mode, sampling, border):
    def define(x):
        fill = {"mode": "edge"} if border == "edge" else {"constant_values": border}
        enlarges = all(new >= old for old, new in zip(x.shape[2:], size))
        rows, columns = (
            scaling_matrix(old, new, mode, sampling, enlarges)
            for old, new in zip(x.shape[2:], size)
        )
        return rows @ np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], **fill) @ columns.T

    options = {
        "centre": {"coordinates": "half_pixel", "rounding": "round_prefer_ceil"},
        "top-left": {"coordinates": "asymmetric", "rounding": "floor"},
        "aligned": {"coordinates": "align_corners", "rounding": "round_prefer_ceil"},
    }[sampling]
    return lambda b, x: b.resize(x, (*x.shape[:2], *size), mode, border=border, **options), define


@pytest.mark.parametrize(("name", "layout"), settings(["f32", "f16", "qu8", "qi8", "u8", "i16"]))
def test_scaling(name, layout, device, tmp_path):
    """Corners are aligned for nearest and linear alone, and only these taps meet the border."""
    samplings, borders = ("centre", "top-left", "aligned"), ("edge", 3)
    combinations = [
        *itertools.product(["nearest"], samplings, [3]),
        *itertools.product(["linear"], samplings, borders),
        *itertools.product(["arm_area"], samplings[:2], borders),
        ("area", "centre", "edge"),
    ]
    every = itertools.product([(13, 15), (3, 4), (10, 5)], combinations)
    cases = {f"{size} {options}": scaling(size, *options) for size, options in every}
    check(cases, name, layout, device, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"), [(1021, 1019), (2003, 2011), (9001, 4001), (200_003, 66_667), (66_667, 200_003)]
)
def test_places_along_a_long_axis_are_exact(old, new, device):
    """The numerators need f32, with and without a correction, then i32, and then i64."""
    b, row, at = clathe.Builder(), normal(old), np.arange(new)
    x, centres = b.input("x", (old,)), (2 * at + 1) * old
    totals = np.append(0, np.cumsum(row, dtype=float))
    cases = {
        "nearest": (b.resize(x, [new]), row[(centres - 1) // (2 * new)]),
        "floor": (
            b.resize(x, [new], coordinates="asymmetric", rounding="floor"),
            row[at * old // new],
        ),
        "linear": (
            b.resize(x, [new], "linear"),
            np.interp(centres / (2 * new) - 0.5, np.arange(old), row),
        ),
        "aligned": (
            b.resize(x, [new], "linear", coordinates="align_corners"),
            np.interp(at * (old - 1) / (new - 1), np.arange(old), row),
        ),
        "area": (
            b.resize(x, [new], "area"),
            np.diff(np.interp(np.arange(new + 1) * old / new, np.arange(old + 1), totals))
            * (new / old),
        ),
    }
    module, inputs = b.finish({label: y for label, (y, _) in cases.items()}), {"x": row}
    model = clathe.compile(module, device=device)
    for results in (model.run(inputs), interpreted(module, inputs)):
        for label, (_, expected) in cases.items():
            slack = 2e-6 * np.abs(row).max()
            assert_close(results[label], np.float32(expected), absolute=slack, name=label)


@pytest.mark.parametrize(
    ("old", "scale", "symbolic"),
    [
        (1_100_000, Fraction(2), False),
        (48_000, Fraction(147, 160), True),
        (3000, Fraction(1, 3), False),
        (48_000, Fraction(float(np.float32(1.2345))), False),
        (4000, Fraction(float(np.float32(0.31234))), True),
        pytest.param(2**24 + 1001, Fraction(1, 3), False, marks=pytest.mark.slow),
    ],
)
def test_a_scale_or_a_region_picks_the_exact_neighbour(old, scale, symbolic, device):
    b, new, (p, q) = clathe.Builder(), int(old * scale), scale.as_integer_ratio()
    extent = b.symbol("n", range(1, old + 1)) if symbolic else old
    x, at = b.input("x", (extent,), "i32"), np.arange(new)
    places = {
        ("asymmetric", "floor"): at * q // p,
        ("asymmetric", "ceil"): -(-at * q // p),
        ("half_pixel", "round_prefer_floor"): ((2 * at + 1) * q - 1) // (2 * p),
        ("half_pixel_symmetric", "round_prefer_ceil"): ((2 * at + 1 - new) * q + old * p)
        // (2 * p),
        ("align_corners", "floor"): at * (old - 1) // (new - 1),
        ("tf_crop_and_resize", "floor"): (old - 1) * (9 * (new - 1) - 7 * at) // (10 * (new - 1)),
    }
    outputs = {}
    for rule, rounding in places:
        region = [np.float32([0.9, 0.2]).tolist()] if "crop" in rule else None
        options = {"coordinates": rule, "rounding": rounding, "region": region}
        outputs[f"{rule} {rounding}"] = b.resize(
            x, [extent * p // q], scales=[float(np.float32(scale))], **options
        )
    results = clathe.compile(b.finish(outputs), device=device).run({"x": np.arange(old)})
    for (label, actual), expected in zip(results.items(), places.values(), strict=True):
        np.testing.assert_array_equal(actual, expected.clip(0, old - 1), label)


def test_a_quantised_layer_is_one_node(device):
    b = clathe.Builder()
    x, outputs = b.input("x", SHAPE, "u8"), {}
    for number, (label, (build, _)) in enumerate(
        {
            "pool": pooling("mean", **WINDOWS["padded"]),
            "resize": scaling((9, 9), "linear", "centre", 3),
        }.items()
    ):
        outputs[label] = quantise(build(b, dequantise(x, 0.1, number)), 0.2, 5)
    nodes = clathe.compile(b.finish(outputs), device=device).report()["nodes"]
    assert [node["kind"] for node in nodes if node["kind"] != "reorder"] == ["pool", "resize"]


@pytest.mark.parametrize("precision", [None, "f16"])
def test_sums_are_wider_than_their_elements(precision, device):
    b, shape = clathe.Builder(), (1, 1, 70, 70)
    halves, signed = b.input("halves", shape, "f16"), b.input("signed", (1, 1, 2, 4), "i8")
    outputs = [b.pool(halves, kind, window) for kind in ("mean", "l2") for window in (70, None)]
    outputs.append(b.pool(signed, "mean", 2, strides=2))
    module = b.finish({f"y{number}": y for number, y in enumerate(outputs)})
    case = TestCase(module, device=device, precision=precision)
    case.add_input(np.full(shape, 300, np.float16), [127, 127, -128, -128, 127, 125, -128, -122])
    case.add_expected_output(*[300] * 4, [127, -127]).run(0)


def test_arguments_are_checked_before_anything_is_built():
    b = clathe.Builder()
    x = b.input("x", SHAPE, "u8")
    for build, message in (
        (lambda: b.pool(x, "l2", 2), "l2 pooling needs floats"),
        (lambda: b.pool(x, "l2"), "l2 pooling needs floats"),
        (lambda: b.pool(x, "median", 2), "unknown kind of pooling 'median'"),
        (lambda: b.pool(x, "max", pads=1), "takes no padding"),
        (lambda: b.resize(x, SHAPE, "lanczos"), "'lanczos' resizing is not supported"),
        (lambda: b.resize(x, SHAPE, border="wrap"), "a border is"),
        (lambda: b.resize(x, (3, 3)), "a value for each axis"),
    ):
        with pytest.raises(clathe.Error, match=message):
            build()
