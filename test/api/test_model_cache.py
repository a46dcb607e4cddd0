"""The cache of whole models, and the bound on all folders."""

import os
import subprocess
import sys
import time

import clathe
import numpy as np
import pytest
from clathe import model_cache
from clathe.lowering import for_device
from clathe.runtime import identity
from clathe.runtime.cache import room_in, storing
from saved_models import IMAGES, SOURCES, without_compiler
from small_models import assert_close, convnet, difference, noise

pytestmark = [pytest.mark.cached, pytest.mark.usefixtures("cache")]
DAY = 24 * 3600


@pytest.fixture
def compilations(monkeypatch):
    seen, load = [], for_device.load_module
    monkeypatch.setattr(for_device, "load_module", lambda *given: seen.append(1) or load(*given))
    return seen


def check(device, **options):
    model = clathe.compile(difference("2"), device=device, **options)
    assert model.run({"b": [5, 7], "a": [1, 2]})["y"].tolist() == [4, 5]


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_model_is_compiled_once_and_a_hit_can_be_saved(kind, tmp_path, device, compilations):
    source, options, inputs = SOURCES[kind](tmp_path)
    first = clathe.compile(source, device=device, **options)
    expected, count = first.run(inputs), len(compilations)
    second = clathe.compile(source, device=device, **options)
    assert_close(second.run(inputs), expected, 0)
    assert len(compilations) == count and second.report() == first.report()
    second.save(tmp_path / "model.clathe")
    assert_close(clathe.load(tmp_path / "model.clathe").run(inputs), expected, 0)


@pytest.mark.parametrize("kind", ["fixed", "external"])
def test_a_hit_needs_no_compiler(kind, tmp_path, device):
    source, _, inputs = SOURCES[kind](tmp_path)
    expected = clathe.compile(source, device=device).run(inputs)
    opening = f"clathe.compile({str(source)!r}, device={device!r})"
    assert_close(without_compiler(opening, inputs, tmp_path), expected, 0)


def test_variants_are_those_that_compiling_gives(device, compilations):
    def plans(sizes, **options):
        model = clathe.compile(difference("n"), device=device, **options)
        for size in sizes:
            assert model(np.ones(size), np.zeros(size)).tolist() == [1] * size
            yield model.executable.plan.inputs

    list(plans([2, 3, 5]))
    assert list(plans([2, 3, 5, 9, 40])) == list(plans([2, 3, 5, 9, 40], disable="cache"))
    assert list(plans([9])) == list(plans([9], disable="cache"))


def test_a_variant_is_not_taken_for_other_values(tmp_path, device):
    source, _, inputs = SOURCES["deciding"](tmp_path)
    for shape in ((3, 2), (2, 3), (3, 2)):
        assert clathe.compile(source, device=device)(inputs["x"], shape).shape == shape


@pytest.mark.parametrize(("kind", "name"), [("external", "weights.bin"), ("openvino", "model.bin")])
def test_a_changed_weight_file_is_never_answered_from_the_cache(kind, name, tmp_path, device):
    source, _, inputs = SOURCES[kind](tmp_path)
    before = clathe.compile(source, device=device).run(inputs)
    weights, status = tmp_path / name, (tmp_path / name).stat()
    weights.write_bytes(np.float32(9).tobytes() + weights.read_bytes()[4:])
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = clathe.compile(source, device=device).run(inputs)
    assert not np.array_equal(after["y"], before["y"])
    assert_close(after, clathe.compile(source, device=device, disable="cache").run(inputs), 0)
    weights.unlink()
    with pytest.raises(clathe.Error, match="missing"):
        clathe.compile(source, device=device)


def test_changed_weights_of_a_printed_module_are_refused(tmp_path, device):
    source, _, _ = SOURCES["printed"](tmp_path)
    clathe.compile(source, device=device)
    weights = tmp_path / "model.mlir.weights"
    weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(clathe.Error, match="does not hold the weights"):
        clathe.compile(source, device=device)


def test_changed_weights_in_memory_are_seen(device):
    for seed in (0, 1):
        builder = clathe.Builder()
        module = builder.finish({"y": builder.input("x", (100,)) + noise(100, seed=seed)})
        result = clathe.compile(module, device=device)(np.zeros(100))
        np.testing.assert_array_equal(result, noise(100, seed=seed))


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "f16"},
        {"outputs": ["y", "a"]},
        {"disable": ["fusion"]},
        {"threads": 1},
        {"target": "gpu"},
        {"shapes": {"a": np.array([2])}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_option_is_in_the_key(options, device, compilations):
    for each in ({}, options, {}, options):
        check(device, **each)
    assert len(compilations) == 2


def test_code_and_tuning_are_in_the_key(cache, device, compilations, monkeypatch):
    check(device)
    with storing("tuning", "device/launch.json") as stream:
        stream.write(b"{}")
    check(device)
    monkeypatch.setattr(identity, "_code", lambda: "edited")
    check(device)
    assert len(compilations) == 3


def test_each_device_has_its_own_entry(compilations):
    for device in clathe.devices() * 2:
        check(device)
    assert len(compilations) == len(clathe.devices())


def test_the_cache_can_be_disabled(cache, device):
    check(device, disable=["cache"])
    assert not (cache / "models").exists()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-30], lambda data: data[:200] + b"?" * 9 + data[209:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_entries_are_replaced(damage, cache, tmp_path, device, compilations):
    source, _, inputs = SOURCES["external"](tmp_path)
    expected = clathe.compile(source, device=device).run(inputs)
    for entry in (cache / "models").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert_close(clathe.compile(source, device=device).run(inputs), expected, 0)
    assert len(compilations) == 2


def test_an_entry_under_another_name_is_not_taken(cache, device):
    check(device)
    (entry,) = (cache / "models").iterdir()
    clathe.compile(difference("3"), device=device)
    (other,) = set((cache / "models").iterdir()) - {entry}
    other.replace(entry)
    check(device)


def test_a_folder_that_cannot_be_made_costs_only_speed(cache, device):
    cache.write_text("a file")
    check(device)
    assert "nn.conv" in str(clathe.lower(convnet(), to="import"))


def test_a_full_disk_costs_only_speed(cache, device, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(model_cache.archive.Writer, "add", full)
    check(device)
    assert not list((cache / "models").iterdir())


def test_processes_share_the_cache_and_one_may_be_killed(cache, tmp_path, device, compilations):
    source, _, _ = SOURCES["fixed"](tmp_path)
    compiling = "import sys, clathe; clathe.compile(sys.argv[1], device=sys.argv[2])"
    dying = "import os, clathe.runtime.codec as c; "
    dying += "c.Encoder.write = lambda *_: os.kill(os.getpid(), 9); "

    def start(code):
        return subprocess.Popen([sys.executable, "-c", code, source, device])

    assert start(dying + compiling).wait() == -9
    assert [process.wait() for process in [start(compiling), start(compiling)]] == [0, 0]
    result = clathe.compile(source, device=device).run(IMAGES)
    assert not compilations
    assert_close(result, clathe.compile(convnet(), device=device, disable="cache").run(IMAGES), 0)


@pytest.mark.parametrize("name", ["models", "kernels", "weights", "tuning"])
def test_a_folder_keeps_its_newest_files_within_its_share(name, cache, monkeypatch):
    monkeypatch.setenv("CLATHE_CACHE_MB", "1")
    for number in range(10):
        with storing(name, str(number)) as stream:
            stream.write(bytes(room_in(name) // 4))
        age(cache / name / str(number), (50 - number) * DAY)
    assert sorted(path.name for path in (cache / name).iterdir()) == ["7", "8", "9"]


def test_a_hit_keeps_an_entry_and_abandoned_files_go(cache, device, compilations, monkeypatch):
    monkeypatch.setenv("CLATHE_CACHE_MB", "2")
    check(device)
    (entry,) = (cache / "models").iterdir()
    (abandoned := cache / "models" / "old.partial").touch()
    (other := cache / "models" / "other").write_bytes(bytes(room_in("models") // 2))
    for path, days in ((entry, 3), (abandoned, 2), (other, 1)):
        age(path, days * DAY)
    check(device)
    with storing("models", "new") as stream:
        stream.write(bytes(room_in("models") // 2))
    assert {path.name for path in (cache / "models").iterdir()} == {entry.name, "new"}


def test_weights_of_a_printed_module_are_spared_and_repaired(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CLATHE_CACHE_MB", "0")
    module = clathe.lower(convnet(), to="import")
    (path := tmp_path / "model.mlir").write_text(str(module))
    next((cache / "weights").iterdir()).write_bytes(b"damaged")
    str(module)
    for weights in (cache / "weights").iterdir():
        age(weights, 40 * DAY)
    clathe.lower(path, to="import")
    with storing("weights", "new") as stream:
        stream.write(b"weights")
    assert str(clathe.lower(path, to="import")) == path.read_text()
