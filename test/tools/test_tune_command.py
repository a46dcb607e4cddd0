"""``clathe tune``, with a timer that says what each test wants to hear."""

import json

import clathe
import onnx
import pytest
from clathe.lowering.kernels.contraction_cpu import VectorContraction
from clathe.runtime import devices
from clathe.runtime.executable import Executable
from clathe.runtime.programs import BuildError
from clathe.tools import trials
from small_models import assert_close, noise, parsed

INPUTS = {"x": noise(40, 32)}


def layers(seed=0):
    graph = """g (float[rows, 32] x) => (float[rows, 32] y) {
        a = MatMul (x, u)
        b = MatMul (a, v)
        y = MatMul (b, u)
    }"""
    return parsed(graph, u=noise(32, 32, seed=seed + 1) / 6, v=noise(32, 32, seed=seed + 2) / 6)


def is_tuned(executable):
    return any("tuned" in node.report for node in executable.plan.nodes)


class FakeTimer:
    """Defaults take 1. Other schedules take the next of ``launches``, and then its last."""

    def __init__(self):
        self.launches, self.whole, self.plans = [0.5], 0.5, []

    def launch(self, executable):
        self.plans.append(executable.plan)
        if not is_tuned(executable):
            return 1
        return self.launches.pop(0) if len(self.launches) > 1 else self.launches[0]

    def model(self, executable):
        return self.whole if is_tuned(executable) else 1


@pytest.fixture
def timer(monkeypatch):
    fake = FakeTimer()
    monkeypatch.setattr(trials, "Timer", lambda: fake)
    return fake


@pytest.fixture
def tune(command, cache):
    onnx.save(layers(), "layers.onnx")

    def run(*options, rows="40", target="cpu"):
        common = f"layers.onnx --shape rows={rows} --candidates 3 --json --compile-for {target}"
        done = command("tune", *common.split(), *options)
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run


@pytest.fixture
def compiled(device):
    defaults = {"device": device, "shapes": {"rows": 40}, "target": "cpu"}
    return lambda source="layers.onnx", **options: clathe.compile(source, **defaults | options)


def tuned_nodes(model):
    return [node["name"] for node in model.report()["nodes"] if node.get("tuned")]


def test_trials_keep_to_the_threads(tune, timer, compiled):
    tune("--threads", "1")
    assert {plan.cores for plan in timer.plans} == {compiled(threads=1).executable.plan.cores}


def test_later_compilations_use_the_winners(tune, timer, compiled, command):
    assert tuned_nodes(compiled()) == []
    result = tune()
    assert result["kept_in"] and result["finished"] and result["after_ms"] < result["before_ms"]
    assert sum(node["count"] for node in result["nodes"]) == 3
    model, plain = compiled(), compiled(disable=["tuning"])
    assert (tuned_nodes(model), tuned_nodes(plain)) == (["a", "b", "y"], [])
    assert model.executable.plan.programs != plain.executable.plan.programs
    assert_close(model.run(INPUTS), plain.run(INPUTS))
    assert tuned_nodes(compiled(layers(seed=5))) == ["a", "b", "y"]
    assert tuned_nodes(compiled(shapes={"rows": 41})) == tuned_nodes(compiled(target="gpu")) == []
    shown = command("explain", "layers.onnx", "--shape", "rows=40", "--compile-for", "cpu").out
    assert shown.count("(tuned)") == 3
    assert tune()["nodes"] == [] and tuned_nodes(compiled()) == ["a", "b", "y"]


def test_symbolic_sizes(tune, timer, compiled):
    assert tune(rows="1..40")["kept_in"]
    model = compiled(shapes={"rows": range(1, 41)})
    assert tuned_nodes(model) == ["a", "b", "y"]
    assert_close(model.run({"x": noise(7, 32)}), compiled(shapes={}).run({"x": noise(7, 32)}))


@pytest.mark.parametrize(
    ("launches", "whole"),
    [([0.99], 0.5), ([0.5, 0.1, 0.1, 1], 0.5), ([0.5], 1.01)],
    ids=["barely faster", "faster only once", "slower as a whole"],
)
def test_doubtful_winners_are_not_kept(tune, timer, compiled, launches, whole):
    timer.launches, timer.whole = launches, whole
    result = tune()
    assert result["candidates"]["timed"] > 0 and result["kept_in"] is None
    assert tuned_nodes(compiled()) == []


def test_no_time_means_no_trials(tune, timer):
    result = tune("--seconds", "0")
    assert (result["finished"], result["kept_in"], timer.plans) == (False, None, [])


def test_wrong_candidates_are_skipped(tune, timer, monkeypatch):
    generate = VectorContraction.generate

    def forgetful(self, job):
        if job.schedule == self.schedule(job.group, job.target):
            generate(self, job)
        else:
            job.kernel(1, 1)

    monkeypatch.setattr(VectorContraction, "generate", forgetful)
    result = tune()
    assert result["candidates"]["wrong"] > 0 and result["nodes"] == []


def test_refused_candidates_are_skipped(tune, timer, monkeypatch):
    load = trials.Trial.load

    def refusing(self, plan):
        if "tuned" in plan.nodes[0].report:
            raise BuildError("refused")
        return load(self, plan)

    monkeypatch.setattr(trials.Trial, "load", refusing)
    result = tune()
    assert list(result["candidates"]) == ["refused"] and result["kept_in"] is None


def test_entries_that_the_driver_refuses_are_dropped(tune, timer, compiled, monkeypatch):
    tune()
    load = Executable.__init__

    def refusing(self, plan, *rest):
        if "tuned" in plan.nodes[0].report:
            raise BuildError("refused")
        load(self, plan, *rest)

    monkeypatch.setattr(Executable, "__init__", refusing)
    assert tuned_nodes(compiled()) == []


def test_unusable_entries_are_ignored(tune, timer, compiled, folder):
    tune()
    files = list(folder.glob("cache/tuning/*/*.json"))
    entry = json.loads(files[0].read_text())
    changes = [{"format": 0}, {"implementation": "mma"}, {"schedule": {"rows": 0}}]
    texts = [json.dumps(entry | change).encode() for change in changes]
    for text in [b"", b"\xff{", b"[1]", *texts]:
        for path in files:
            path.write_bytes(text)
        assert tuned_nodes(compiled()) == []


def test_chained_nodes_are_timed_in_chains_and_stay_there(tune, timer, compiled, device):
    if not devices.runs_chains(devices.select(device).handle):
        pytest.skip("the device runs no chains")
    assert tune("--precision", "f16", "--candidates", "4", target="sm_90")["kept_in"]
    assert all(len(plan.nodes) > len(plan.launches) == 1 for plan in timer.plans)
    model = compiled(target="sm_90", precision="f16")
    assert tuned_nodes(model) and model.report()["launches"] == 1
    assert_close(model.run(INPUTS), compiled().run(INPUTS), 1e-2)


def test_the_real_timer_and_the_text(tune, command):
    done = command("tune", "net.onnx", "--candidates", "2")
    assert done.status == 0 and all(word in done.out for word in ("timed", "before"))


def test_a_module_with_kernels_is_refused(command):
    clathe.write_module(clathe.lower("net.onnx", to="kernel", shapes={"batch": 1}), "late.mlir")
    done = command("tune", "late.mlir")
    assert done.status == 1 and "kernel stage" in done.err
