"""One model, many threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import clathe
import numpy as np
import pyopencl.array as cl_array
import pytest
from clathe.runtime.executable import Executable
from small_models import convnet, difference, noise, parsed

equal = np.testing.assert_array_equal


def in_threads(function, count=8):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def counter(device):
    """Each run gives the state, and then scales it and adds the input."""
    builder = clathe.Builder()
    total = builder.state("total", np.zeros(1, np.int64))
    builder.assign(
        total, total * builder.input("scale", (1,), "i64") + builder.input("x", (1,), "i64")
    )
    return clathe.compile(builder.finish({"y": total + 0}), device=device)


@pytest.mark.parametrize(
    ("shapes", "runs"), [({"n": range(1, 4)}, 500), (None, 50)], ids=["range", "following"]
)
def test_eight_threads_get_the_serial_results(shapes, runs, device):
    model = clathe.compile(convnet("n"), device=device, shapes=shapes)
    inputs = [[noise(1 + n % 3, 3, 6, 5, seed=t * runs + n) for n in range(runs)] for t in range(8)]

    def work(thread):
        if thread:
            return [model(x) for x in inputs[thread]]
        results = (model(cl_array.to_device(model.queue, x)) for x in inputs[thread])
        return [tuple(array.get() for array in arrays) for arrays in results]

    for given, results in zip(inputs, in_threads(work)):
        for x, result in zip(given, results, strict=True):
            assert [a.tobytes() for a in result] == [a.tobytes() for a in model(x)]


def test_runs_in_flight_have_their_own_arenas_and_share_the_weights(device, monkeypatch):
    model, together, seen = clathe.compile(convnet(), device=device), threading.Barrier(4), []
    enqueue = Executable.enqueue

    def waiting(self):
        seen.append((self.memory("arena").int_ptr, self.memory("constant").int_ptr))
        together.wait(60)
        return enqueue(self)

    monkeypatch.setattr(Executable, "enqueue", waiting)
    for _ in range(2):
        in_threads(lambda n: model(noise(2, 3, 6, 5)), 4)
    assert [len(set(column)) for column in zip(*seen)] == [4, 1]


def test_a_bad_index_fails_only_its_own_run(device):
    graph = "g (int64[1] i) => (float[1] y) { y = Gather (table, i) }"
    model = clathe.compile(parsed(graph, table=np.arange(100, dtype="f4")), device=device)

    def work(thread):
        for _ in range(50):
            if thread % 2:
                with pytest.raises(clathe.Error, match="out of range"):
                    model([100])
            else:
                assert model([thread]).tolist() == [thread]

    in_threads(work)


def test_no_update_of_state_is_lost(device):
    model = counter(device)
    seen = in_threads(lambda _: [int(model([1], [1])[0]) for _ in range(50)])
    assert sorted(np.ravel(seen)) == list(range(400))


def test_runs_with_state_keep_the_order_of_the_calls(device):
    model, bits = counter(device), np.random.default_rng(0).integers(0, 2, 60)
    for number, bit in enumerate(bits):
        (model.submit if number % 7 else model.run)({"scale": [2], "x": [bit]})
    assert model.state["total"].tolist() == [int("".join(map(str, bits)), 2)]


def test_closing_under_running_threads_ends_them_with_an_error(device):
    model, started = clathe.compile(difference("2"), device=device), threading.Barrier(8)

    def work(thread):
        started.wait(60)
        with pytest.raises(clathe.Error, match="closed"):
            while True:
                assert model([thread, 3], [0, 1]).tolist() == [thread, 2]
                if not thread:
                    model.close()

    in_threads(work)


def test_submit_writes_into_out(device):
    model, out = clathe.compile(difference("2"), device=device), np.zeros(2, np.float32)
    model.submit({"b": [5, 7], "a": [1, 2]}, out={"y": out}).result()
    assert out.tolist() == [4, 5]


def test_outputs_that_overlap_are_refused(device):
    model = clathe.compile(difference("64"), device=device, outputs=["a", "y"])
    inputs, memory = {"a": noise(64), "b": noise(64, seed=1)}, np.zeros(100, np.float32)
    with pytest.raises(clathe.Error, match="'y' overlaps 'a'"):
        model.run(inputs, out={"a": memory[:64], "y": memory[36:]})
    whole = cl_array.zeros(model.queue, 2048, np.float32)
    part = cl_array.Array(model.queue, 64, np.float32, data=whole.data.get_sub_region(4096, 256))
    with pytest.raises(clathe.Error, match="'y' overlaps 'b'"):
        model.run(inputs | {"b": whole[1024:1088]}, out={"y": part})
    model.run(inputs | {"b": whole[:64]}, out={"y": part})
    equal(part.get(), -inputs["a"])
    expected = inputs["b"] - inputs["a"]
    equal(model.run(inputs, out={"y": inputs["b"]})["y"], expected)


def test_anything_with_an_array_method_is_an_input(device):
    class Wrapped:
        def __array__(self, dtype=None, copy=None):
            return np.broadcast_to(np.float64(3), 2)

    assert clathe.compile(difference("n"), device=device)(Wrapped(), [1, 2]).tolist() == [2, 1]
