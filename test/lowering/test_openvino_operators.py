"""Each OpenVINO operator against the CPU plugin, or its specification."""

import re
from importlib import import_module
from pathlib import Path

import openvino
import pytest

FILES = sorted(Path(__file__).parents[1].glob("openvino_*_cases.py"))
CASES = [case for file in FILES for case in import_module(file.stem).CASES]
MARKED = [pytest.param(case, marks=[pytest.mark.slow] * case.slow) for case in CASES]


@pytest.mark.parametrize("case", MARKED, ids=lambda case: f"{case.name}_")
def test_operator_matches(case, tmp_path, device):
    case.check(tmp_path, device=device)


def test_no_operator_of_opsets_1_to_7_is_without_a_case():
    """In any of its versions, by the tables that the openvino package ships."""
    headers = Path(openvino.__file__).parent / "include/openvino/opsets"
    versions = {}
    for opset in range(1, 8):
        table = (headers / f"opset{opset}_tbl.hpp").read_text()
        for kind, version in re.findall(r"^_OPENVINO_OP_REG\((\w+), ([\w:]+)\)", table, re.M):
            versions.setdefault((kind, version), set()).add(f"{kind}-{opset}")
    tested = {case.name for case in CASES}
    assert len(versions) > 160
    assert [min(names) for names in versions.values() if not names & tested] == []
