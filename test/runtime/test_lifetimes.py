"""Memory over many runs and models, the end of a process, and forks."""

import ctypes
import gc
import subprocess
import sys

import clathe
import psutil
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from clathe.runtime import devices
from small_models import CHECKOUT, convnet, noise, parsed, python

FULL = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def saved(tmp_path_factory, device):
    path = tmp_path_factory.mktemp("lifetimes") / "model.clathe"
    clathe.compile(convnet(2, 64, 64), device=device).save(path)
    return path


def memory(context):
    """The bytes of the process, which include a CPU's buffers, and counts of what is on the device.
    PoCL counts the buffers, programs and queues of a context among its references."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss, context.reference_count, len(devices.residents)


def assert_flat(before, after, allowed):
    print(f"grew by {(after[0] - before[0]) / 1e6:.2f} MB; objects {before[1:]} to {after[1:]}")
    assert after[0] - before[0] < allowed and after[1:] == before[1:]


@pytest.mark.parametrize("runs", [4000, pytest.param(100_000, marks=FULL)])
def test_memory_is_flat_over_runs(runs, device):
    model = clathe.compile(convnet("n"), device=device, shapes={"n": range(1, 4)})
    inputs = [noise(1 + n % 3, 3, 6, 5) for n in range(4)]

    def work(count):
        for number in range(count):
            x = inputs[number % 4]
            if number % 5 == 0:
                model(cl_array.to_device(model.queue, x))[0].get()
            elif number % 50 == 1:
                model.submit({"x": x}).result()
            else:
                model(x)
        model.queue.finish()
        return memory(model.queue.context)

    assert_flat(work(2000), work(runs), 4e6)


@pytest.mark.parametrize("cycles", [20, pytest.param(500, marks=FULL)])
def test_memory_is_flat_over_models(cycles, device):
    """Each has 4 MB of weights of its own, and stays referenced once it is closed."""
    graph, closed = "g (float[n, 1024] x) => (float[n, 1024] y) { y = MatMul (x, w) }", []
    weights = noise(1024, 1024)

    def work(count):
        for _ in range(count):
            source, shapes = (
                parsed(graph, w=weights + len(closed)),
                {"n": 2} if len(closed) % 2 else {},
            )
            with clathe.compile(source, device=device, shapes=shapes, queue=queue) as model:
                model(weights[:2])
            closed.append(model)
        return memory(context)

    context = cl.Context([devices.select(device).handle])
    queue = cl.CommandQueue(context)
    assert_flat(work(10), work(cycles), 20e6)


def test_models_share_one_context_for_each_device(saved):
    assert clathe.load(saved).queue.context == clathe.load(saved).queue.context


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(3)),
        pytest.param(range(3, 16), marks=pytest.mark.slow),
        pytest.param(range(200), marks=FULL),
    ],
    ids=["3", "13", "200"],
)
def test_processes_end_cleanly(seeds, saved, device):
    def ending(seed):
        command = [sys.executable, CHECKOUT / "test" / "teardowns.py", str(seed), saved, device]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, done.stderr

    unclean = {seed: end for seed in seeds if (end := ending(seed)) != (0, "done\n", "")}
    assert not unclean, "\n".join(map(str, unclean.items()))


def test_use_after_a_fork_is_an_error_and_leaves_the_parent_whole(saved):
    code = """if True:
        import os, pickle, signal, sys, warnings, clathe, numpy
        warnings.simplefilter("ignore")
        model = clathe.load(sys.argv[1])
        inputs = {"x": numpy.ones(model.inputs[0].shape)}
        before = model.submit(inputs).result()["y"]
        if not (child := os.fork()):
            signal.alarm(60)
            uses = model.run, model.submit, model.profile, model.prepare
            for use in (*uses, lambda _: pickle.dumps(model), lambda _: clathe.load(sys.argv[1])):
                try:
                    use(inputs)
                except clathe.Error as error:
                    print("fork" in str(error))
            model.close()
            del model, uses, use
            sys.exit()
        print(os.waitpid(child, 0)[1], (model.run(inputs)["y"] == before).all())"""
    assert python(code, saved).split() == ["True"] * 6 + ["0", "True"]


def test_a_fork_before_any_use_works(saved):
    code = """if True:
        import os, sys, clathe
        if child := os.fork():
            os.waitpid(child, 0)
        print(len(clathe.load(sys.argv[1]).inputs))"""
    assert python(code, saved).split() == ["1", "1"]
