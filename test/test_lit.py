"""Runs each lit file as a test, so that one command runs everything."""

import sys
from pathlib import Path

import pytest
from small_models import output_of

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("name", sorted(str(p.relative_to(FOLDER)) for p in FOLDER.rglob("*.mlir")))
def test_lit(name):
    assert "Passed: 1" in output_of(Path(sys.executable).with_name("lit"), "-v", FOLDER / name)
