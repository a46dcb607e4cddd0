"""Each directed case in each configuration, and every tile that a GPU schedule can choose."""

from dataclasses import replace
from functools import partial

import clathe
import numpy as np
import pytest
from clathe.lowering.kernels.gpu_schedules import Schedule
from clathe.runtime.target import TARGETS
from device_checks import CONFIGURATIONS, check, implementations, normal, options_for
from kernel_cases import (
    CASES,
    TILES,
    check_case,
    check_choice,
    check_schedule,
    check_tile,
    conv,
    elementwise,
)

MARKS = {"own": (), "sm_90-f16": (), "16-lanes": pytest.mark.slow, "gpu": pytest.mark.slow}


@pytest.mark.parametrize(
    "configuration",
    [pytest.param(c, marks=MARKS.get(c, pytest.mark.exhaustive)) for c in CONFIGURATIONS],
)
@pytest.mark.parametrize("name", CASES)
def test_case_matches_the_reference(name, configuration, device):
    check_case(CASES[name], **options_for(configuration, device))


@pytest.mark.parametrize(
    "name",
    [pytest.param(t, marks=pytest.mark.exhaustive) if n % 11 else t for n, t in enumerate(TILES)],
)
def test_tile_matches_the_reference(name, device):
    check_tile(name, device)


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(64, 128, 16, 8, 16, 1, 2),
        Schedule(16, 32, 64, 4, 8, 8, 2),
        Schedule(32, 32, 8, 8, 8, 1, 3, resident=1),
    ],
)
@pytest.mark.parametrize("primitive", ["row-tiles", "register-tiles"])
def test_transposed_operands_match_the_reference(primitive, schedule, device):
    check_schedule(CASES["matmul-transposed"], primitive, schedule, device)


@pytest.mark.parametrize(("lanes", "rows", "keys"), [(128, 8, 16), (256, 2, 32), (128, 4, 64)])
@pytest.mark.parametrize("configuration", ["gpu", "sm_90"])
def test_tiled_attention_matches_the_reference(lanes, rows, keys, configuration, device):
    settings, options = {"lanes": lanes, "rows": rows, "keys": keys}, CONFIGURATIONS[configuration]
    check_choice(
        CASES["attention-odd-lengths"], "tiled-attention", settings, device=device, **options
    )


@pytest.mark.parametrize(
    ("name", "warps", "keys"),
    [
        ("attention", 4, 64),
        ("attention-odd-lengths", 8, 48),
        ("attention-finite-mask", 4, 128),
        ("attention-guarded", 12, 32),
        ("attention-symbols", 8, 64),
        ("attention-uneven-heads", 4, 16),
        ("attention-wide-heads", 4, 32),
    ],
)
def test_group_attention_matches_the_reference(name, warps, keys, device):
    settings, options = {"warps": warps, "slices": 1, "keys": keys}, CONFIGURATIONS["sm_90-f16"]
    check_choice(CASES[name], "wgmma-attention", settings, device=device, **options)


@pytest.mark.parametrize("precision", [None, "f16"])
@pytest.mark.parametrize("shape", [(104, 96), (3, 67, 45)])
def test_a_gpu_transposes_large_tensors_in_blocks(shape, precision, device):
    target = replace(TARGETS["gpu"], units=2)
    check_case(partial(elementwise, shape=shape), device=device, target=target, precision=precision)


def test_a_long_attention_takes_wgmma(device):
    options = CONFIGURATIONS["sm_90-f16"] | {"target": replace(TARGETS["sm_90"], units=2)}
    model = check_case(CASES["attention-odd-lengths"], device=device, **options)
    assert "wgmma-attention" in implementations(model)


@pytest.mark.parametrize("name", ["depthwise", "depthwise-large", "depthwise-square", "pool"])
def test_lanes_take_strips_of_a_window_on_a_small_gpu(name, device):
    options = {"target": replace(TARGETS["gpu"], units=1), "precision": "f16"}
    check_case(CASES[name], device=device, **options)


def test_a_gpu_spells_out_the_norm_of_a_large_image(device):
    b = clathe.Builder()
    y = b.norm(b.conv(b.input("x", (1, 8, 260, 256)), normal(16, 8, 1, 1)) + 3, [2, 3])
    module = b.finish({"y": b.conv(y, normal(8, 16, 1, 1))})
    nodes = check(module, device=device, target="gpu", precision="f16").report()["nodes"]
    assert "norm" not in {node["kind"] for node in nodes}
    # The count of pixels is beyond f16, but dividing by it takes no value out of range.
    lowered = clathe.lower(module, to="layout", target="sm_90", precision="f16")
    assert "register-tiles" not in str(lowered)


@pytest.mark.parametrize("function", ["exp", "tanh", "erf"])
def test_coarse_functions_reach_their_limits(function, device):
    b = clathe.Builder()
    y = (b.input("x", (9, 1), "f16") @ np.ones((1, 8), np.float16)).apply(function)
    x = np.array([-np.inf, -6e4, -9, -0.01, 0, 0.3, 6e4, np.inf, np.nan], np.float16)
    check(b.finish({"y": y}), {"x": x[:, None]}, tolerance=1e-3, device=device, target="gpu")


def test_rows_share_the_positions_of_their_columns(device):
    b = clathe.Builder()
    x = b.input("x", (2, 19, 21))
    check(
        b.finish({"y": b.pad(x, (0, 3, 2), (0, 1, 5), mode="reflect")}), tolerance=0, device=device
    )


def test_a_mean_moves_before_its_convolution(device):
    b = clathe.Builder()
    mixed = b.conv(b.input("x", (2, 24, 9, 8)), normal(16, 24, 1, 1), normal(16))
    model = check(b.finish({"y": b.pool(mixed, "mean", 2, strides=2)}), device=device)
    assert [node["kind"] for node in model.report()["nodes"]] == ["pool", "conv"]


def test_an_exported_group_norm_is_one_node(device):
    b = clathe.Builder()
    x = b.input("x", (2, 12, 50, 47))
    normed = b.reshape(b.norm(b.reshape(x, (2, 3, 9400))) * normal(1, 3, 1), x.shape)
    model = check(
        b.finish({"y": normed * normal(1, 12, 1, 1) + normal(1, 12, 1, 1)}), device=device
    )
    assert [node["kind"] for node in model.report()["nodes"]] == ["norm"]


PATCHED = {
    "two-blocks": {"shape": (3, 128, 7, 6), "taps": (3, 3), "pads": 1},
    "strips": {"shape": (1, 64, 3, 131), "taps": (3, 3), "pads": 1},
    "unpadded": {"shape": (2, 64, 9, 8), "taps": (2, 3)},
    "lopsided": {"shape": (2, 64, 6, 9), "taps": (3, 2), "pads": (2, 0, 0, 3), "dilations": (1, 2)},
    "overpadded": {"shape": (2, 64, 4, 5), "taps": (2, 2), "pads": 3},
    "groups-3d": {"shape": (1, 128, 3, 4, 5), "taps": (2, 1, 3), "pads": 1, "groups": 2},
}


@pytest.mark.parametrize(
    ("primitive", "schedule"),
    [
        ("wgmma", Schedule(64, 32, 64, 1, 1, 1, 4, patches=1)),
        ("wgmma", Schedule(64, 32, 64, 1, 1, 1, 9, patches=1, resident=1)),
        pytest.param("mma", Schedule(32, 16, 32, 2, 1, 2, 3, patches=1), marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", PATCHED)
def test_patches_match_the_reference(name, primitive, schedule, device):
    check_schedule(partial(conv, outputs=48, **PATCHED[name]), primitive, schedule, device)


@pytest.mark.parametrize(
    ("name", "configuration", "expected"),
    [
        ("conv-tails", "4-lanes", "vectors"),
        ("winograd-tails", "4-lanes", "winograd"),
        ("winograd-dilated", "4-lanes", "winograd"),
        ("conv-few-outputs", "16-lanes", "dot-products"),
        ("conv-few-in-groups", "4-lanes", "dot-products"),
        ("winograd", "16-lanes", "winograd"),
        ("winograd-symbols", "4-lanes", "winograd"),
        ("conv-tails", "gpu", "register-tiles"),
        ("conv-tails", "sm_80-f16", "mma"),
        ("attention-guarded", "16-lanes", "vector-attention"),
        ("attention-guarded", "sm_90-bf16", "mma-attention"),
        ("matmul-transposed", "gpu", "row-tiles"),
        ("attention-guarded", "gpu", "tiled-attention"),
    ],
)
def test_case_reaches_its_generator(name, configuration, expected, device):
    model = check_case(CASES[name], **options_for(configuration, device))
    assert expected in implementations(model)


def test_winograd_can_be_disabled(device):
    model = check_case(CASES["winograd"], disable=["winograd"], **options_for("16-lanes", device))
    assert "vectors" in implementations(model)


def test_winograd_keeps_an_infinity_within_its_window(device):
    b = clathe.Builder()
    module = b.finish({"y": b.conv(b.input("x", (2, 32, 12, 16)), normal(64, 32, 3, 3), pads=1)})
    x = normal(2, 32, 12, 16)
    x[0, 3, 4, 4], x[1, 0, 9, 0], x[1, 5, 2, 13] = np.inf, np.nan, -np.inf
    model = check(module, {"x": x}, **options_for("16-lanes", device))
    assert "winograd" in implementations(model)
