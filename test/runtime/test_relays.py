"""On a CPU, a run of nodes gives the same bits in one launch as in a launch each."""

from dataclasses import replace

import clathe
import numpy as np
import pytest
from clathe.runtime.devices import select
from clathe.runtime.executable import Executable
from clathe.runtime.request import Request
from device_checks import check, normal


@pytest.fixture(autouse=True)
def on_a_cpu(device):
    if select(device).target.is_gpu:
        pytest.skip("relays are for CPUs")


def layers(count, rows=96):
    b = clathe.Builder()
    x = b.input("x", (rows, 48))
    for layer in range(count):
        x = b.norm(x + b.relu(x @ b.constant(normal(48, 48, scale=0.1 + layer / 999))))
    return b.finish({"y": x})


@pytest.mark.parametrize(("count", "launches"), [(4, 8), (6, 1), (45, 2)])
@pytest.mark.parametrize("threads", [None, 1])
def test_a_relay_changes_no_bit(count, launches, threads, device):
    x, module = normal(96, 48), layers(count)
    model = check(module, {"x": x}, {"x": -x}, device=device, threads=threads)
    apart = clathe.compile(module, device=device, disable=["chaining"])
    assert (model.report()["launches"], apart.report()["launches"]) == (launches, 2 * count)
    np.testing.assert_array_equal(model(x), apart(x))
    assert {node["launch"] for node in model.report()["nodes"]} == set(range(launches))


def test_sizes_may_vary(device):
    module = layers(6, clathe.Builder.symbol("rows", range(500)))
    runs = [{"x": normal(rows, 48)} for rows in (499, 1, 0, 77)]
    assert check(module, *runs, device=device).report()["launches"] == 1


def test_nodes_can_be_profiled_alone(device):
    model, x = clathe.compile(layers(6), device=device), normal(96, 48)
    before = model(x)
    assert all(node["time_us"] > 0 for node in model.profile({"x": x})["nodes"])
    np.testing.assert_array_equal(model(x), before)


@pytest.mark.parametrize(("groups", "patience"), [(1, 0), (2, 0), (2, 50)])
def test_the_work_is_done_whoever_leaves_or_never_comes(groups, patience, device):
    model, x = clathe.compile(layers(6, 3000), device=device), normal(3000, 48)
    plan = model.executable.plan
    (launch,) = plan.launches
    hasty = replace(launch, tiles=min(groups, launch.tiles), sizes=(*launch.sizes[:2], patience))
    request = Request(Executable(replace(plan, launches=[hasty]), model.queue))
    for _ in range(30):
        np.testing.assert_array_equal(request.run({"x": x}, {})["y"], model(x))


def test_a_printed_relay_runs(device, tmp_path):
    module = layers(6)
    clathe.write_module(clathe.lower(module, to="kernel"), path := tmp_path / "relay.mlir")
    assert "ocl.relay" in path.read_text()
    assert check(module, lowered=path, device=device).report()["launches"] == 1
