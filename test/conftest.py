"""The device that tests run on, a cache of their own, and the markers."""

from __future__ import annotations

import os
import sys
import tempfile

import pytest

# openvino reports its use through this package, and does without it if the import fails.
sys.modules["openvino_telemetry"] = None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "device: runs kernels on the device CLATHE_TEST_DEVICE")
    config.addinivalue_line("markers", "slow: a long run, left out unless -m names it")
    config.addinivalue_line("markers", "exhaustive: as slow, but too long for CI on a CPU")
    config.addinivalue_line("markers", "cached: uses the cache of whole models")
    if "CLATHE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="clathe-test-", ignore_cleanup_errors=True)
        os.environ["CLATHE_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if "device" in getattr(item, "fixturenames", ()):
            item.add_marker("device")
    for marker in ("slow", "exhaustive"):
        if marker not in config.option.markexpr:
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(autouse=True)
def compile_anew(request, monkeypatch):
    """Tests patch and watch the compiler, which a cached model would go round."""
    if not request.node.get_closest_marker("cached"):
        monkeypatch.setattr("clathe.model_cache.room_in", lambda _: 0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of a cache that starts empty."""
    monkeypatch.setenv("CLATHE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def device() -> str:
    return os.environ.get("CLATHE_TEST_DEVICE", "auto")
