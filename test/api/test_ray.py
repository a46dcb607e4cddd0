"""The example of Ray Data, on a real local Ray that can reach nothing but loopback."""

import re
import sys
import tempfile

import pytest
from small_models import CHECKOUT, output_of

ISOLATED = """
ip link set lo up && [ "$(ip -o link | cut -d' ' -f2)" = lo: ] && exec timeout 600 "$@"
"""


@pytest.mark.slow
def test_a_model_runs_on_two_ray_workers(device):
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        printed = output_of(
            *("unshare", "--map-root-user", "--net", "sh", "-c", ISOLATED, "sh"),
            *(sys.executable, CHECKOUT / "examples" / "score_with_ray.py", device),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_TMPDIR=folder,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=str(200 << 20),
            # Both workers start before the first block is handed out.
            RAY_DATA_DEFAULT_WAIT_FOR_MIN_ACTORS_S="300",
        )
    rows, workers, error = re.search(r"(\d+) rows on (\d+) workers, error (\S+)", printed).groups()
    assert (int(rows), int(workers)) == (4000, 2) and float(error) < 1e-4
