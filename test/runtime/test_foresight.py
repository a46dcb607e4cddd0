"""Runs that were prepared ahead give what any other would, whether or not the guess was right."""

import gc
import weakref

import clathe
import numpy as np
import pyopencl.array as cl_array
import pytest
from clathe.runtime.request import Request
from small_models import noise

equal = np.testing.assert_array_equal


@pytest.fixture
def model(device):
    b = clathe.Builder()
    past = b.symbol("past", range(12))
    cache, new, mask = (
        b.input("cache", (past, 3)),
        b.input("new", (1, 3)),
        b.input("mask", (past, 1)),
    )
    return clathe.compile(b.finish({"y": b.concat([cache * mask, new], 0)}), device=device)


@pytest.fixture
def resumed(monkeypatch):
    """For each run that found one prepared, whether it could use it."""
    outcomes, resume = [], Request._resume

    def watched(*arguments):
        outcomes.append((results := resume(*arguments)) is not None)
        return results

    monkeypatch.setattr(Request, "_resume", watched)
    return outcomes


def step(model, cache, seed, place=lambda x: x):
    new, mask = noise(1, 3, seed=seed), noise(len(cache), 1, seed=seed)
    result = model(cache, place(new), mask)
    equal(result.get(), np.vstack([cache.get() * mask, new]))
    return result


@pytest.mark.parametrize("new_on_device", [False, True])
def test_a_cache_grows_to_its_bound(new_on_device, model, resumed):
    caches = [cl_array.to_device(model.queue, noise(1, 3))]
    for seed in range(11):
        place = (lambda x: cl_array.to_device(model.queue, x)) if new_on_device else np.asarray
        caches.append(step(model, caches[-1], seed, place))
    assert resumed == [False] + [True] * 9
    with pytest.raises(clathe.Error, match="from 0 to 11"):
        step(model, caches[-1], 0)


def test_a_wrong_guess_changes_nothing(model):
    caches = [cl_array.to_device(model.queue, noise(1, 3))]
    for seed, source in enumerate([0, 1, 2, 3, 3, 3, 1, 7, 4, 9, 10]):
        caches.append(step(model, caches[source], seed))
    copies = [cache.get() for cache in caches]
    step(model, cl_array.to_device(model.queue, noise(*caches[-1].shape)), 0)
    for cache, copy in zip(caches, copies):
        equal(cache.get(), copy)


def test_host_arrays_give_host_arrays_after_a_guess(model):
    cache = cl_array.to_device(model.queue, noise(2, 3))
    for seed in range(3):
        step(model, cache, seed)
    assert isinstance(model(noise(2, 3), noise(1, 3), noise(2, 1)), np.ndarray)


def test_an_unexpected_input_is_checked(model):
    cache = cl_array.to_device(model.queue, noise(2, 3))
    for seed in range(3):
        step(model, cache, seed)
    with pytest.raises(clathe.Error, match="must be float32"):
        model(cl_array.to_device(model.queue, np.zeros((2, 3), np.int32)), noise(1, 3), noise(2, 1))


def test_no_array_is_kept_alive(model):
    cache = cl_array.to_device(model.queue, noise(1, 3))
    for seed in range(4):
        cache = step(model, cache, seed)
    alive, cache = weakref.ref(cache), None
    gc.collect()
    assert alive() is None
