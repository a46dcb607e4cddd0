"""Each directed case in each configuration, and every tile that a GPU schedule can choose."""

import pytest
from device_checks import CONFIGURATIONS, implementations, options_for
from kernel_cases import CASES, TILES, check_case, check_tile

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
    ("name", "configuration", "expected"),
    [
        ("conv-tails", "4-lanes", "vectors"),
        ("conv-tails", "gpu", "register-tiles"),
        ("conv-tails", "sm_80-f16", "mma"),
        ("attention-guarded", "16-lanes", "vector-attention"),
        ("attention-guarded", "sm_90-bf16", "mma-attention"),
        ("attention-guarded", "gpu", "register-tiles"),
    ],
)
def test_case_reaches_its_generator(name, configuration, expected, device):
    model = check_case(CASES[name], **options_for(configuration, device))
    assert expected in implementations(model)
