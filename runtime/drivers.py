"""Makes an OpenCL driver that pip installed known to the OpenCL loader."""

from __future__ import annotations

import os
from importlib import metadata

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")


def announce_intel_runtime() -> None:
    """Its ``.icd`` file holds a wrong path. The loader reads the variable only once."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    found = (os.path.normpath(str(f.locate())) for f in files if f.name in _INTEL_LIBRARIES)
    paths = dict.fromkeys(path for path in (*listed, *found) if path)
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(paths)
