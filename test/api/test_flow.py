"""Models with control flow, as callers build, run, print and save them."""

from concurrent.futures import ThreadPoolExecutor

import clathe
import numpy as np
import onnx
import pyopencl.array as cl_array
import pytest
from clathe.dialects import nn
from clathe.dialects.interpreter import Interpreter
from clathe.lowering.stages import STAGES
from device_checks import assert_close, normal
from flow_cases import CASES, Case, random_boxes
from onnx_cases import onnx_runtime

CACHE = CASES["a key-value cache"]


def assert_same(actual, expected, tolerance=2e-5):
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, name)


def halving():
    """Halves ``x`` until it is below 1, and gives each step's sum."""
    b = clathe.Builder()
    x = b.input("x", (4,))

    def body(step, h):
        with b.named("halve"):
            h = h * 0.5
        return clathe.Iteration([h], [b.reduce(h, "sum", keep=False)], b.reduce(h, "max") >= 1)

    with b.named("loop"):
        y, sums = b.loop(body, [x], condition=b.reduce(x, "max") >= 1)
    with b.named("scale"):
        return b.finish({"y": y, "sums": sums * 2})


def reference(module, inputs):
    return Interpreter(nn.networks(module)[0]).run(inputs)


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_reads_back_and_runs(stage, device, tmp_path):
    lowered = clathe.lower(CACHE.model(), to=stage, shapes=CACHE.shapes)
    clathe.write_module(lowered, tmp_path / "cache.mlir")
    model = clathe.compile(tmp_path / "cache.mlir", device=device)
    assert_same(model.run(CACHE.runs[1]), onnx_runtime(CACHE.model(), CACHE.runs[1]))


def test_a_saved_loop_runs_from_several_threads(device, tmp_path):
    module = halving()
    clathe.compile(module, device=device).save(tmp_path / "loop.clathe")
    runs = [{"x": np.float32([1, 2, 3, 2**power])} for power in range(-1, 40)]
    model = clathe.load(tmp_path / "loop.clathe", device=device)
    with model, ThreadPoolExecutor(4) as threads:
        for inputs, results in zip(runs, threads.map(model.run, runs)):
            assert_same(results, reference(module, inputs))


def test_results_stay_on_the_device_or_go_where_they_are_asked(device):
    model, x = clathe.compile(halving(), device=device), np.float32([0, 1, 2, 8])
    expected = model.run({"x": x})
    first, second = (model.run({"x": cl_array.to_device(model.queue, a)}) for a in (x, x * 0))
    assert_same({name: array.get() for name, array in first.items()}, expected)
    assert second["sums"].shape == (0,)
    out = {"sums": np.empty(4, np.float32), "y": cl_array.empty(model.queue, 4, np.float32)}
    model.run({"x": x}, out)
    assert_same({"y": out["y"].get(), "sums": out["sums"]}, expected)
    with pytest.raises(clathe.Error, match=r"out\['sums'\] must be .*\[5\]"):
        model.run({"x": x * 2}, out)


def test_the_report_and_the_profile(device):
    model = clathe.compile(halving(), device=device)
    report = model.profile({"x": np.zeros(4)}, runs=1)
    (loop,) = report["flow"]
    inside = [node for node in report["nodes"] if node["piece"] in loop["pieces"]]
    assert (loop["name"], loop["kind"]) == ("loop", "loop")
    assert any("halve" in node["original_names"] for node in inside)
    assert {node["time_us"] for node in inside} == {0}
    assert set(report["nodes"][-1]["after"]) & {node["name"] for node in inside}
    assert len({node["name"] for node in report["nodes"]}) == len(report["nodes"])


def test_an_unbounded_cache_reserves_no_memory_for_its_bound(device):
    model = clathe.compile(CACHE.model(), shapes=CACHE.shapes, device=device)
    assert model.report()["arena_bytes"] < 4096


def test_state_and_pinned_layouts_beside_a_branch(device):
    b = clathe.Builder()
    x, flag = b.input("x", (1, 3, 2, 2), layout="nhwc"), b.input("flag", (), "bool")
    one, other = (b.state(name, normal(1, 3, 2, 2) * n) for n, name in enumerate("ab", 1))
    new, old = b.branch(flag, lambda: [other, one], lambda: [one + x, x])
    b.assign(one, new)
    b.assign(other, old)
    module = b.finish({"y": b.pin(new, "nhwc"), "x": x})
    model, expected = clathe.compile(module, device=device), Interpreter(nn.graphs(module)[0])
    for value in (True, False, True):
        inputs = {"x": normal(1, 2, 2, 3), "flag": value}
        assert_same(model.run(inputs), expected.run(inputs))
        assert_same(dict(model.state), expected.state)


def test_the_time_to_compile_a_recurrent_layer_does_not_grow():
    def ops(steps):
        case = CASES["an LSTM over a sequence of any length"]
        return sum(1 for _ in clathe.lower(case.model(), to="graph", shapes={"T": steps}).walk())

    assert ops(20) == ops(2000)


def test_sizes_follow_the_inputs_too(device):
    case = CASES["an LSTM over a sequence of any length"]
    model = clathe.compile(case.model(), device=device)
    for steps in (9, 10, 11, 12, 13, 14):
        inputs = {"x": normal(steps, 3, 4), "lengths": np.int32([steps, 2, 5])}
        assert_same(model.run(inputs), onnx_runtime(case.model(), inputs))
    assert model.compilations <= 3


def test_branches_of_different_ranks_specialise_on_a_small_input(device):
    case = Case(
        """(float[1, 2] x, bool c) => (float y) {
          y = If(c) <then_branch = t () => (float[2] a) { a = Squeeze(x, v0) },
                     else_branch = e () => (float[1, 2] b) { b = Neg(x) }> }""",
        [],
    )
    model = clathe.compile(case.model(), device=device)
    assert [model(normal(1, 2), c).shape for c in (True, False)] == [(2,), (1, 2)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n = Neg(x)  k = Less(n, f0)  b = Compress(x, m)  c = Compress(x, k)  d = Not(m)"
         "  e = Compress(x, d)  y = Add(c, e)", "y: a value has shape"),
        ("c = Compress(x, m)  y = Gather(c, v2)", "y: an index is out of range"),
        ("c = Cast<to = 7>(x)  n = ReduceMin(c)  y = ConstantOfShape(n)", "y: a size .* is -3"),
        ("""n = Size(x)  y = Loop(n, yes) <body = g (int64 i, bool c) => (bool d, float[?] r) {
            d = Identity(c)  e = Unsqueeze(i, v0)  r = Slice(x, v0, e) }>""", "y: the shape of a"),
    ],
)  # fmt: skip
def test_sizes_that_do_not_fit_name_their_node(body, message, device):
    case = Case(f"(float[5] x) => (float[?] y) {{ m = Greater(x, f0)  {body} }}", [])
    module, inputs = clathe.lower(case.model(), to="import"), {"x": np.float32([1, 2, -1, -2, -3])}
    with pytest.raises(clathe.Error, match=message):
        reference(module, inputs)
    with pytest.raises(clathe.Error, match=message):
        clathe.compile(module, device=device).run(inputs)


@pytest.mark.parametrize("sizes", [range(2), range(9)])
def test_a_row_past_the_end_is_an_error(sizes, device):
    b = clathe.Builder()
    x, count = b.input("x", (b.symbol("n", sizes), 2)), b.input("count", (), "i64")
    with b.named("rows"):
        (y,) = b.loop(lambda step: clathe.Iteration([], [b.row(x, step) + 1]), count=count)
    model = clathe.compile(b.finish({"y": y}), device=device)
    assert model(np.zeros((1, 2)), 1).tolist() == [[1, 1]]
    with pytest.raises(clathe.Error, match=r"rows: .* out of range"):
        model(np.zeros((1, 2)), 2)


def test_what_the_builder_refuses():
    b = clathe.Builder()
    x, flag = b.input("x", (3,)), b.input("flag", (), "bool")
    with pytest.raises(clathe.Error, match="never end"):
        b.loop(lambda step, h: clathe.Iteration([h + 1]), [x])
    with pytest.raises(clathe.Error, match="one bool"):
        b.branch(x > 0, lambda: [x], lambda: [x])
    with pytest.raises(clathe.UnsupportedError, match="differ in rank"):
        b.branch(flag, lambda: [x], lambda: [b.reshape(x, (1, 3))])
    leaked = []
    b.branch(flag, lambda: leaked.append(x + 1) or leaked, lambda: [x])
    with pytest.raises(clathe.Error, match="used outside it"):
        b.finish({"y": leaked[0]})


def test_unused_sizes_and_loops_are_dropped():
    b = clathe.Builder()
    x = b.input("x", (3,))
    b.loop(lambda step, h: clathe.Iteration([h + 1]), [x], count=b.nonzero(x).shape[1])
    assert not nn.has_flow(nn.graphs(b.finish({"y": x + 1}))[0].body.block)


@pytest.mark.slow
def test_large_inputs(device):
    case = Case(
        """(float[1000000] x, float[1, 8400, 4] boxes, float[1, 4, 8400] scores)
          => (int64[1, ?] at, float[?] values, int64[?] first, int64[?, 3] kept) {
          r = Relu(x)  at = NonZero(r)  values, first = Unique(x)
          most = Unsqueeze(forever, v0)  kept = NonMaxSuppression(boxes, scores, most, half) }""",
        [],
    )
    x, boxes, scores = normal(10**6).round(3) + 0, random_boxes(1, 8400), normal(1, 4, 8400)
    inputs = {"x": x, "boxes": boxes, "scores": scores}
    assert_same(
        clathe.compile(case.model(), device=device).run(inputs), onnx_runtime(case.model(), inputs)
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"precision": "f16", "target": "sm_90"}, {"threads": 1}])
def test_other_options(options, device, tmp_path):
    onnx.save(CACHE.model(), tmp_path / "cache.onnx")
    model = clathe.compile(tmp_path / "cache.onnx", shapes=CACHE.shapes, device=device, **options)
    assert_same(model.run(CACHE.runs[0]), onnx_runtime(CACHE.model(), CACHE.runs[0]), 8e-3)
