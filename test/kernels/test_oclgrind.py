"""GPU schedules, portable and with twins, have no race and no stray access under Oclgrind.

Each test runs the device tests of this folder that it selects, in a process that Oclgrind starts.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kernel_cases import ATTENTIONS, SWEEPS, TILES

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")

FOLDER = Path(__file__).parent
QUICK = [
    *("conv-odd-groups-gpu", "matmul-batched-weights-sm_80-f16", "conv-strided-sm_90-f16"),
    *("attention-guarded-sm_90-f16", "rows-middle-axis-gpu", "rows-aligned-sm_90", "pool-gpu"),
    "attention-uneven-heads-gpu",
]


def generators(test, names):
    return [f"test_generators.py::test_{test}_matches_the_reference[{name}]" for name in names]


# The simulator takes minutes for a large tile, so these are the small ones.
SMALL_TILES = [name for name, (_, s) in TILES.items() if s.rows * s.columns * s.depth <= 1 << 15]
SELECTIONS = {
    "quick": [*generators("case", QUICK), "test_faults.py"],
    "tiles": generators("tile", SMALL_TILES[::8]),
    "lines": [
        *(f"test_sort_and_scan.py::test_sort[{name}-gpu]" for name in ("row", "few", "top")),
        *(f"test_sort_and_scan.py::test_scan[{name}-True-gpu]" for name in ("rows", "symbolic")),
    ],
    "random": ["test_random_graphs.py"],
    "portable": generators("case", (f"{name}-gpu" for name in SWEEPS)),
    "twins": generators("case", (f"{name}-sm_90-f16" for name in ATTENTIONS | SWEEPS)),
}


def under_oclgrind(folder, *command):
    """The process, and what Oclgrind reported."""
    log = folder / "oclgrind.log"
    limits = ["--local-mem-size", str(256 << 10), "--max-wgsize", "1024", "--num-threads", "1"]
    process = subprocess.run(
        ["oclgrind", "--data-races", "--log", log, *limits, sys.executable, *command],
        env={**os.environ, "CLATHE_TEST_DEVICE": "oclgrind", "CLATHE_TEST_SEEDS": "3:8"},
        capture_output=True,
        text=True,
    )
    return process, log.read_text() if log.exists() else ""


@pytest.mark.parametrize(
    "name", [n if n == "quick" else pytest.param(n, marks=pytest.mark.slow) for n in SELECTIONS]
)
def test_nothing_is_reported(name, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", "-m", "slow or exhaustive or not slow"]
    tests = [FOLDER / test for test in SELECTIONS[name]]
    process, report = under_oclgrind(tmp_path, "-m", "pytest", *options, *tests)
    assert report[:3000] == ""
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
