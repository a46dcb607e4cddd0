"""Each kind of source, and each option of compile and lower."""

import json

import clathe
import numpy as np
import onnx
import pyopencl as cl
import pytest
from clathe.lowering.pipeline import stage_of
from clathe.lowering.stages import STAGES
from clathe.runtime.devices import select
from onnx_cases import onnx_runtime
from small_models import assert_close, convnet, noise, relative_error

INPUTS = {"x": noise(2, 3, 6, 5)}
EXPECTED = onnx_runtime(convnet(), INPUTS)


def saved(folder, **options):
    onnx.save(convnet(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def written(folder):
    clathe.write_module(clathe.lower(convnet(), to="import"), folder / "model.mlir")
    return folder / "model.mlir"


SOURCES = {
    "path": saved,
    "text-path": lambda folder: str(saved(folder)),
    "external-data": lambda folder: saved(folder, save_as_external_data=True, size_threshold=0),
    "bytes": lambda _: convnet().SerializeToString(),
    "bytearray": lambda _: bytearray(convnet().SerializeToString()),
    "proto": lambda _: convnet(),
    "module": lambda _: clathe.lower(convnet(), to="import"),
    "mlir": written,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_sources(kind, device, tmp_path):
    assert_close(clathe.compile(SOURCES[kind](tmp_path), device=device).run(INPUTS), EXPECTED)


@pytest.mark.parametrize("stage", STAGES)
def test_a_module_is_at_its_stage_and_is_not_changed_by_compiling(stage, device):
    module = clathe.lower(convnet(), to=stage, target=select(device))
    before = str(module)
    assert_close(clathe.compile(module, device=device).run(INPUTS), EXPECTED)
    assert (stage_of(module), str(module)) == (stage, before)


@pytest.mark.parametrize("target", ["cpu", "gpu", "sm_80", "sm_90"])
def test_any_target_runs_on_the_device(target, device):
    assert_close(clathe.compile(convnet(), device=device, target=target).run(INPUTS), EXPECTED)


@pytest.mark.parametrize("target", ["gpu", "sm_80", "sm_90"])
def test_lower_records_the_target(target):
    assert f"#nn.target<{target}>" in str(clathe.lower(convnet(), to="layout", target=target))


@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 5e-3), ("bf16", 2e-2)])
def test_precision_rounds_inside_and_keeps_the_outer_types(precision, tolerance, device):
    model = clathe.compile(convnet(), device=device, precision=precision)
    assert 1e-5 < relative_error(model.run(INPUTS)["y"], EXPECTED["y"]) < tolerance
    assert precision in {node["precision"] for node in model.report()["nodes"]}
    assert {port.dtype for port in (*model.inputs, *model.outputs)} == {np.dtype("f4")}


@pytest.mark.parametrize("feature", ["fusion", "layouts", "sharing", "chaining", "vendor"])
def test_a_disabled_feature_leaves_the_result(feature, device):
    assert_close(clathe.compile(convnet(), device=device, disable=[feature]).run(INPUTS), EXPECTED)


def test_disabled_features_show_in_the_report(device):
    def report(*disable):
        return clathe.compile(convnet(), device=device, disable=disable).report()

    assert len(report("fusion")["nodes"]) > len(report()["nodes"])
    assert report("sharing")["arena_bytes"] >= report()["arena_bytes"]
    assert not any(buffer["in_place"] for buffer in report("sharing")["buffers"])
    assert {node["layout"] for node in report("layouts")["nodes"]} == {"nchw"}


def test_disabled_features_add_to_those_of_a_module():
    module = clathe.lower(convnet(), to="import", disable="sharing")
    assert '["fusion", "sharing"]' in str(clathe.lower(module, to="graph", disable=["fusion"]))


@pytest.mark.parametrize("as_module", [False, True])
def test_pinned_values_are_passed_in_their_physical_order(as_module, device):
    source = clathe.lower(convnet(), to="import") if as_module else convnet()
    layouts = {"x": "nhwc", "y": "nhwc", "second": "nChw4c"}
    model = clathe.compile(source, device=device, layouts=layouts)
    assert [model.inputs[0].shape, model.outputs[0].shape] == [(2, 6, 5, 3), (2, 6, 5, 8)]
    results = model.run({"x": INPUTS["x"].transpose(0, 2, 3, 1)})
    assert_close(results, EXPECTED | {"y": EXPECTED["y"].transpose(0, 2, 3, 1)})
    assert "nChw4c" in {node["layout"] for node in model.report()["nodes"]}


@pytest.mark.parametrize("as_module", [False, True])
def test_outputs_may_be_inner_values_in_any_order(as_module, device):
    source = clathe.lower(convnet(), to="import") if as_module else convnet()
    model = clathe.compile(source, device=device, outputs=["relu", "mean", "add"])
    results = model.run(INPUTS)
    assert list(results) == [port.name for port in model.outputs] == ["relu", "mean", "add"]
    assert results["add"].min() < 0
    np.testing.assert_array_equal(results["relu"], np.maximum(results["add"], 0))
    assert relative_error(results["mean"], EXPECTED["mean"]) < 1e-5


def test_one_output_may_be_named_without_a_list(device):
    assert list(clathe.compile(convnet(), device=device, outputs="mean").run(INPUTS)) == ["mean"]


def test_threads_limit_the_cores(device):
    model = clathe.compile(convnet(), device=device, threads=1)
    assert_close(model.run(INPUTS), EXPECTED)
    groups = {launch.tiles for launch in model.executable.plan.launches}
    assert select(device).target.is_gpu or groups == {1}


def test_more_threads_than_cores_use_them_all(device):
    model = clathe.compile(convnet(), device=device, threads=10_000)
    unlimited = clathe.compile(convnet(), device=device)
    assert model.executable.plan.launches == unlimited.executable.plan.launches


def test_threads_reach_the_target_of_lower():
    assert "units = 1," in str(clathe.lower(convnet(), to="graph", threads=1))


def test_a_queue_of_the_callers_is_used(device):
    context = cl.Context([select(device).handle])
    queue = cl.CommandQueue(context)
    with clathe.compile(convnet("n"), queue=queue) as model:
        del context
        assert model.queue is queue
        assert_close(model.run(INPUTS), EXPECTED)
    assert_close(clathe.compile(convnet(), queue=queue).run(INPUTS), EXPECTED)


def test_the_report(device):
    model = clathe.compile(convnet(), device=device, disable=["chaining"])
    report = model.report()
    assert json.loads(json.dumps(report)) == report
    keys = {"name", "original_names", "kind", "implementation", "shape", "layout", "precision"}
    assert all(keys <= set(node) for node in report["nodes"])
    assert len({node["name"] for node in report["nodes"]}) == len(report["nodes"])
    sources = [node["original_names"] for node in report["nodes"]]
    assert ["add", "conv", "relu"] in sources
    assert {name for names in sources for name in names} == {n.name for n in convnet().graph.node}
    assert report["launches"] == sum(len(node["kernels"]) for node in report["nodes"])
    assert report["copies"] == sum(node["kind"] == "reorder" for node in report["nodes"])
    assert report["arena_bytes"] >= report["peak_live_bytes"] > 0
    report["nodes"][0].clear()
    assert model.report()["nodes"][0]


def test_run_passes_changes_the_module_in_place():
    module = clathe.lower(convnet(), to="graph")
    assert clathe.run_passes(module, ",".join(STAGES["layout"] + STAGES["buffer"])) is module
    assert str(module) == str(clathe.lower(convnet(), to="buffer"))


@pytest.mark.parametrize("count", range(1, 6))
def test_a_module_left_between_passes_compiles(count, device):
    module = clathe.lower(convnet(), to="graph", target=select(device))
    clathe.run_passes(module, ",".join((STAGES["layout"] + STAGES["buffer"])[:count]))
    assert_close(clathe.compile(module, device=device).run(INPUTS), EXPECTED)


def test_every_public_name_resolves():
    assert all(getattr(clathe, name) for name in clathe.__all__)
    assert set(clathe.__all__) <= set(dir(clathe))
    assert not hasattr(clathe, "absent")
