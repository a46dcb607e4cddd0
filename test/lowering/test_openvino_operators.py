"""Each OpenVINO operator against the CPU plugin, or its specification."""

from importlib import import_module
from pathlib import Path

import pytest

FILES = sorted(Path(__file__).parents[1].glob("openvino_*_cases.py"))
CASES = [case for file in FILES for case in import_module(file.stem).CASES]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}_")
def test_operator_matches(case, tmp_path, device):
    case.check(tmp_path, device=device)
