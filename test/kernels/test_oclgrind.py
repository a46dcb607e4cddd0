"""GPU schedules, portable and with twins, have no race and no stray access under Oclgrind.

Each test runs the device tests of this folder that it selects, in a process that Oclgrind starts.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kernel_cases import CASES, TILES

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")

FOLDER = Path(__file__).parent
CASE = "test_generators.py::test_case_matches_the_reference[{}-{}]"
QUICK = {
    ("conv-odd-groups", "gpu"),
    ("conv-strided", "sm_80-f16"),
    ("attention-bias-by-query", "sm_90-f16"),
    ("rows-middle-axis", "gpu"),
    ("rows-aligned", "sm_90"),
    ("pool", "gpu"),
}


def under_oclgrind(folder, *command):
    """The process, and what Oclgrind reported."""
    log = folder / "oclgrind.log"
    limits = ["--local-mem-size", str(256 << 10), "--max-wgsize", "1024", "--num-threads", "1"]
    process = subprocess.run(
        ["oclgrind", "--data-races", "--log", log, *limits, sys.executable, *command],
        env={**os.environ, "CLATHE_TEST_DEVICE": "oclgrind", "CLATHE_TEST_SEEDS": "0:80"},
        capture_output=True,
        text=True,
    )
    return process, log.read_text() if log.exists() else ""


def selections():
    for name in CASES:
        for configuration in ("gpu", "sm_80-f16", "sm_90-f16", "sm_90"):
            marks = () if (name, configuration) in QUICK else pytest.mark.slow
            yield pytest.param(CASE.format(name, configuration), marks=marks)
    for name in list(TILES)[::11]:
        test = f"test_generators.py::test_tile_matches_the_reference[{name}]"
        yield pytest.param(test, marks=pytest.mark.slow)
    yield "test_faults.py"
    yield pytest.param("test_random_graphs.py", marks=pytest.mark.slow)


@pytest.mark.parametrize("selection", list(selections()))
def test_nothing_is_reported(selection, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", "-m", "slow or not slow"]
    process, report = under_oclgrind(tmp_path, "-m", "pytest", *options, FOLDER / selection)
    assert not report, report[:3000]
    assert process.returncode == 0 and " passed" in process.stdout, process.stdout[-3000:]


def test_a_missing_barrier_is_reported(tmp_path):
    script = f"""if True:
        import sys
        sys.path.insert(0, {str(FOLDER.parent)!r})
        from clathe.lowering.kernels.builder import KernelBuilder
        from kernel_cases import CASES, check_case
        KernelBuilder.barrier = lambda self: None
        check_case(CASES["rows-aligned"], device="oclgrind", target="gpu")
    """
    assert "data race" in under_oclgrind(tmp_path, "-c", script)[1]
