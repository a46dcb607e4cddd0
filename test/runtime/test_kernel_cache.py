"""Built kernels are kept on disk."""

import clathe
import pyopencl as cl
import pytest
from clathe.runtime.cache import cache_folder, replacing
from small_models import difference, python


@pytest.fixture
def builds(monkeypatch):
    """The sources that the driver has been asked to compile."""
    sources, program = [], cl.Program

    def spy(context, first, *rest):
        if isinstance(first, str):
            sources.append(first)
        return program(context, first, *rest)

    monkeypatch.setattr(cl, "Program", spy)
    return sources


def check(device):
    assert clathe.compile(difference("2"), device=device)([5, 7], [1, 2]).tolist() == [4, 5]


def test_a_kernel_is_built_once(cache, builds, device):
    check(device)
    check(device)
    assert len(builds) == len(list((cache / "kernels").iterdir())) == 1
    clathe.compile(difference("3"), device=device)
    assert len(builds) == len(list((cache / "kernels").iterdir())) == 2


def test_another_process_fills_the_cache(cache, builds, device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(difference("2").SerializeToString())
    code = "import sys, clathe; clathe.compile('model.onnx', device=sys.argv[1])"
    python(code, device, cwd=tmp_path)
    check(device)
    assert not builds


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:100], lambda data: data[:40] + bytes(len(data) - 40)],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_replaced(damage, cache, builds, device):
    check(device)
    (entry,) = (cache / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    check(device)
    check(device)
    assert len(builds) == 2


def test_a_read_only_folder(cache, device):
    cache.mkdir(mode=0o555)
    check(device)


def test_a_folder_that_not_even_root_can_make(cache, builds, device):
    cache.write_text("a file")
    check(device)
    check(device)
    assert len(builds) == 2


def test_the_usual_place(monkeypatch):
    monkeypatch.delenv("CLATHE_CACHE_DIR", raising=False)
    assert "clathe" in cache_folder("kernels").parts


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(InterruptedError), replacing(tmp_path / "file") as stream:
        stream.write(b"new")
        raise InterruptedError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
