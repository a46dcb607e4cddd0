"""A model past a limit is refused, with the size that it needs."""

import re

import clathe
import numpy as np
import onnx
import pytest
from clathe.dialects import limits
from clathe.lowering.kernels import gpu_schedules
from clathe.lowering.kernels.schedule_checks import require_tiling
from onnx import helper
from saved_models import SOURCES
from small_models import CHECKOUT, convnet, difference, parsed


def refused(source, message, **options):
    with pytest.raises(clathe.Error, match=message):
        clathe.lower(source, to="graph", **options)


def calling(levels, calls):
    """Each function calls the next so many times."""
    model = parsed("g (float[2] x) => (float[2] y) { y = vendor.F0 (x) }")
    for level in range(levels):
        kind, domain = (f"F{level + 1}", "vendor") if level + 1 < levels else ("Relu", "")
        nodes = [
            helper.make_node(kind, [f"v{n}"], [f"v{n + 1}"], domain=domain) for n in range(calls)
        ]
        ports = ["v0"], [f"v{calls}"]
        model.functions.append(
            helper.make_function("vendor", f"F{level}", *ports, nodes, model.opset_import)
        )
    return model


def test_nodes_are_counted_as_inlined():
    clathe.lower(calling(3, 2), to="graph")
    refused(calling(30, 2), "needs 2,147,483,647 nodes, and the limit is 200,000")


def test_the_layers_of_openvino_ir_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", limits.NODES._replace(most=2))
    refused(SOURCES["openvino"](tmp_path)[0], "needs 3 nodes")


def test_ops_are_counted_in_models_and_modules(monkeypatch):
    module = clathe.lower(convnet(), to="import")
    monkeypatch.setattr(limits, "OPS", limits.OPS._replace(most=5))
    for source in (convnet(), module):
        refused(source, r"needs \d+ ops")


def test_nesting(tmp_path):
    clathe.lower(calling(32, 1), to="graph")
    refused(calling(2000, 1), "needs 33 levels of nesting")
    (tmp_path / "deep.mlir").write_text("builtin.module {" * 5000 + "}" * 5000)
    refused(tmp_path / "deep.mlir", "nested too deeply")


def test_rank(device):
    ones = np.ones((1,) * 25 + (2,))
    assert clathe.compile(difference("1, " * 25 + "2"), device=device)(3 * ones, ones).sum() == 4
    refused(difference("1, " * 26 + "2"), "needs 27 dimensions")


def test_elements():
    refused(difference(f"{2**40}, {2**40}"), f"needs {2**80:,} elements")


def test_a_large_constant_is_not_folded_and_cannot_decide_a_shape():
    graph = """g (float[n] x) => (float[m] y) {{
        steps = Range (zero, count, one)
        least = ReduceMin (steps)
        {}
    }}"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "count": np.int64(2**31 - 1)}
    computed = parsed(graph.format("f = Cast <to = 1> (least) y = Add (x, f)"), **numbers)
    assert "nn.reduce" in str(clathe.lower(computed, to="graph", shapes={"n": 2}))
    deciding = parsed(graph.format("y = Unsqueeze (x, least)"), **numbers)
    refused(deciding, "needs 2,147,483,647 elements computed at compile time", shapes={"n": 2})


def test_sparse_and_splat_constants(tmp_path):
    model = parsed("g (float[1] x) => (float[n] y) { y = Add (x, w) }")
    parts = (onnx.numpy_helper.from_array(a, "w") for a in (np.ones(1, "f4"), np.zeros(1, "i8")))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**40]))
    refused(model, f"needs {2**40:,} elements")
    splat = f"nn.graph inputs=[] () {{ %0 = nn.constant data=f32[{2**40}] splat 1.0"
    (tmp_path / "splat.mlir").write_text(splat)
    refused(tmp_path / "splat.mlir", f"needs {2**40:,} elements")


def test_a_model_past_the_memory_of_the_device(device):
    with pytest.raises(clathe.Error, match=f"needs a buffer of {2**42:,} bytes"):
        clathe.compile(difference(f"{2**20}, {2**20}"), device=device)
    handle = clathe.compile(difference(), device=device).queue.device
    elements, builder = min(handle.max_mem_alloc_size // 4, 2**30), clathe.Builder()
    count = handle.global_mem_size // (4 * elements) + 1
    outputs = {f"y{n}": -builder.input(f"x{n}", (elements,)) for n in range(count)}
    with pytest.raises(clathe.Error, match=r"needs [\d,]+ bytes of memory"):
        clathe.compile(builder.finish(outputs), device=device)


def test_a_string_that_never_ends_is_refused(tmp_path):
    (tmp_path / "open.mlir").write_text('nn.graph inputs=["' + "x" * 200)
    with pytest.raises(clathe.Error, match="closing string"):
        clathe.lower(tmp_path / "open.mlir", to="import")


@pytest.mark.parametrize(
    ("target", "setting", "value"),
    [
        *(("cpu", "width", 3), ("cpu", "rows", 2**31), ("cpu", "sm", 80), ("cpu", "lanes", 5)),
        *(("gpu", name, 3) for name in ("rows", "columns", "depth", "down", "slices")),
        *(("gpu", "stages", 1), ("gpu", "stages", 1000)),
    ],
)
def test_a_schedule_or_target_without_a_kernel_is_refused(target, setting, value, tmp_path):
    graph = "g (float[20, 900] x, float[900, 40] w) => (float[20, 40] y) { y = MatMul (x, w) }"
    described = (
        clathe.Target("cpu", 3, 8, 16, 1 << 19, 100, 60, 3000) if target == "cpu" else target
    )
    text = str(clathe.lower(parsed(graph), to="layout", target=described))
    (tmp_path / "m.mlir").write_text(re.sub(rf"\b{setting} = \d+", f"{setting} = {value}", text))
    with pytest.raises(clathe.Error, match=r"schedule of|does not describe a target"):
        clathe.lower(tmp_path / "m.mlir", to="kernel")


@pytest.mark.parametrize("primitive", gpu_schedules.UNITS)
def test_every_schedule_that_can_be_chosen_is_accepted(primitive):
    table = gpu_schedules._table(primitive)
    for schedule in map(table.at, range(len(table.rows))):
        require_tiling(primitive, schedule, 10_000, 2)


def test_the_docs_state_each_limit():
    page = (CHECKOUT / "docs" / "applications.md").read_text()
    for limit in (value for value in vars(limits).values() if isinstance(value, limits.Limit)):
        assert f"| {limit.most:,} |" in page
