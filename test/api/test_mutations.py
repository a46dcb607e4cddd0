"""Damaged model files run or raise clathe.Error; see mutations.py."""

import json
import sys
from collections import Counter

import pytest
from mutations import KINDS
from small_models import CHECKOUT, output_of


@pytest.mark.parametrize(
    "count",
    [pytest.param(80, marks=pytest.mark.slow), pytest.param(500, marks=pytest.mark.exhaustive)],
)
@pytest.mark.parametrize("kind", KINDS)
def test_mutations(kind, count, device, tmp_path):
    script = CHECKOUT / "test" / "mutations.py"
    lines = output_of(sys.executable, script, kind, 0, count, tmp_path, device).splitlines()
    results = list(map(json.loads, lines))
    print(outcomes := Counter(outcome for _, outcome, _ in results))
    assert [result for result in results if result[1] == "failed"] == []
    assert len(results) == count and set(outcomes) == {"ran", "refused"}
