"""Random graphs against the reference, twice in a row, on an arena that is filled with NaN.

``CLATHE_TEST_SEEDS=0:10000`` picks the seeds. Each runs with one configuration, in rotation.
"""

import os

import pytest
from device_checks import CONFIGURATIONS, check, options_for
from random_graphs import random_case

DISABLED = [(), ("fusion",), (), ("layouts",), (), ("sharing",), (), ("vendor",), ("chaining",)]
"""Its length shares no factor with the number of configurations, so that all pairs occur."""


def seeds():
    if chosen := os.environ.get("CLATHE_TEST_SEEDS"):
        return range(*map(int, chosen.split(":")))
    return [*range(72), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(72, 240))]


@pytest.mark.parametrize("seed", seeds())
def test_random_graph_matches_the_reference(seed, device):
    options = options_for(list(CONFIGURATIONS)[seed % len(CONFIGURATIONS)], device)
    module, inputs = random_case(seed, wide=seed % 5 < 2)
    check(module, inputs, inputs, disable=DISABLED[seed % len(DISABLED)], **options)
