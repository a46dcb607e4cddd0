"""Running a compiled model."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import clathe
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from small_models import accumulator, convnet, difference, noise, parsed

A, B = noise(2, 3), noise(2, 3, seed=1)
INPUTS = {"a": A, "b": B}
equal = np.testing.assert_array_equal


@pytest.fixture
def model(device):
    with clathe.compile(difference(), device=device) as compiled:
        yield compiled


@pytest.fixture
def counter(device):
    return accumulator(device)


def on_device(queue, arrays):
    return {name: cl_array.to_device(queue, array) for name, array in arrays.items()}


def test_ports_have_names_types_and_shapes(model):
    ports = [(p.name, p.dtype, p.shape) for p in (*model.inputs, *model.outputs)]
    assert ports == [(name, np.float32, (2, 3)) for name in ("b", "a", "y")]
    assert "b: f32[2, 3]" in repr(model)


def test_a_call_takes_inputs_in_the_models_order(model):
    equal(model(B, A), B - A)


def test_a_call_gives_several_outputs_as_a_tuple(device):
    y, mean = clathe.compile(convnet(), device=device)(noise(2, 3, 6, 5))
    np.testing.assert_allclose(mean, y.mean((2, 3), keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, np.ndarray.tolist, lambda x: x.astype(">f4"), lambda x: x.astype("f8")],
    ids=["strided", "list", "big-endian", "f64"],
)
def test_host_inputs_are_converted(model, form):
    equal(model(form(B), A), B - A)


def test_later_runs_leave_results_and_inputs_alone(model):
    b = B.copy()
    host, resident = model(b, A), model.run(on_device(model.queue, INPUTS))["y"]
    for _ in range(3):
        model(A, B)
        model.run(on_device(model.queue, {"a": B, "b": A}))
    equal(host, B - A)
    equal(resident.get(), B - A)
    equal(b, B)


def test_an_input_that_is_an_output_comes_back_as_a_copy(device):
    model = clathe.compile(difference(), device=device, outputs=["a", "y"])
    result = model.run(INPUTS)["a"]
    equal(result, A)
    assert not np.shares_memory(result, A)


def test_device_arrays_stay_on_the_device(model, monkeypatch):
    arrays = on_device(model.queue, INPUTS)
    with monkeypatch.context() as patch:
        patch.delattr(cl, "enqueue_copy")
        result = model(model.run(arrays)["y"], arrays["a"])
    assert isinstance(result, cl_array.Array)
    equal(result.get(), B - A - A)


def test_host_and_device_inputs_mix(model):
    equal(model(cl_array.to_device(model.queue, B), A).get(), B - A)


def test_a_device_array_may_come_from_another_queue(model):
    other = cl.CommandQueue(model.queue.context)
    equal(model(cl_array.to_device(other, B) * 2, A).get(other), B * 2 - A)


def test_a_device_array_may_be_an_aligned_part_of_a_buffer(model):
    whole = noise(16, 2, 3)
    equal(model(cl_array.to_device(model.queue, whole)[8], A).get(), whole[8] - A)


@pytest.mark.parametrize("inputs_on_device", [False, True])
def test_out_is_written_and_returned(model, inputs_on_device):
    inputs = on_device(model.queue, INPUTS) if inputs_on_device else INPUTS
    host, resident = np.zeros_like(A), cl_array.zeros(model.queue, A.shape, A.dtype)
    assert model.run(inputs, out={"y": host})["y"] is host
    assert model.run(inputs, out={"y": resident})["y"] is resident
    model(A, B)
    equal(host, B - A)
    equal(resident.get(), B - A)


def test_scalars_and_empty_tensors(device):
    graph = "g (float s, float[0, 2] e) => (float y, float[0, 2] z) { y = Neg (s) z = Add (e, s) }"
    y, z = clathe.compile(parsed(graph), device=device)(2.0, np.empty((0, 2)))
    assert (y.shape, y, z.shape) == ((), -2, (0, 2))


def test_submitted_runs_each_get_their_own_result(model):
    futures = [model.submit({"a": A, "b": B * step}) for step in range(8)]
    for step, future in enumerate(futures):
        equal(future.result()["y"], B * step - A)


def test_a_submitted_run_fails_through_its_future(model):
    assert isinstance(model.submit({"a": A}).exception(), clathe.Error)
    equal(model.submit(INPUTS).result()["y"], B - A)


def test_runs_from_several_threads(model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda step: model(B * step, A), range(64)))
    equal(results, [B * step - A for step in range(64)])


def test_profile_times_every_node(device):
    model = clathe.compile(convnet(), device=device)
    report = model.profile({"x": noise(2, 3, 6, 5)})
    assert all(node.pop("time_us") > 0 for node in report["nodes"])
    assert report == model.report()


def test_close_finishes_submitted_runs_and_frees_the_model(model):
    resident = model.run(on_device(model.queue, INPUTS))["y"]
    executable, future = weakref.ref(model.executable), model.submit(INPUTS)
    model.close()
    model.close()
    gc.collect()
    assert executable() is None
    equal(future.result(0)["y"], B - A)
    equal(resident.get(), B - A)


def test_a_callback_may_close_the_model(model):
    closed = threading.Event()
    model.submit(INPUTS).add_done_callback(lambda _: (model.close(), closed.set()))
    assert closed.wait(60)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.run(INPUTS),
        lambda model: model.submit(INPUTS),
        lambda model: model.profile(INPUTS),
        lambda model: model.report(),
        lambda model: model.reset_state(),
    ],
)
def test_a_closed_model_says_so(model, use):
    with model:
        pass
    with pytest.raises(clathe.Error, match="closed"):
        use(model)


def test_state_lasts_and_can_be_read_set_and_reset(counter):
    x = np.arange(3, dtype=np.float32)
    counter(x)
    seen = counter.state["total"]
    equal(counter(x), 1 + 2 * x)
    equal(seen, 1 + x)
    counter.state["total"] = [5, 5, 5]
    equal(counter(x), 5 + x)
    counter.reset_state()
    assert list(counter.state) == ["total"]
    equal(counter.state["total"], np.ones(3))


def test_profile_leaves_the_state(counter):
    counter.profile({"x": np.ones(3)})
    equal(counter.state["total"], np.ones(3))


def test_bad_state_is_refused(counter):
    with pytest.raises(clathe.Error, match=r"no state 'sum', only \['total'\]"):
        counter.state["sum"] = np.ones(3)
    with pytest.raises(clathe.Error, match=r"'total' has shape \[4\]"):
        counter.state["total"] = np.ones(4)
    with pytest.raises(clathe.Error, match="reset_state"):
        del counter.state["total"]
