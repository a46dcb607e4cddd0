"""Makes an OpenCL driver that pip installed known to the OpenCL loader."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from importlib import metadata

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_THREAD_LIBRARY = "libtbb.so.12"


def _installed(package: str, names: tuple[str, ...]) -> list[str]:
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        return []
    return [os.path.normpath(str(file.locate())) for file in files if file.name in names]


def announce_intel_runtime() -> None:
    """Its ``.icd`` file holds a wrong path. The loader reads the variable only once."""
    if found := _installed("intel-opencl-rt", _INTEL_LIBRARIES):
        listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        paths = dict.fromkeys(path for path in (*listed, *found) if path)
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(paths)
        load_intel_threads()


def load_intel_threads() -> None:
    """OpenVINO brings an older library of this name, with which Intel's runtime cannot start."""
    if sys.platform == "linux" and "openvino" in sys.modules:
        with suppress(OSError):
            for path in _installed("tbb", (_THREAD_LIBRARY,)):
                ctypes.CDLL(path, os.RTLD_GLOBAL)
