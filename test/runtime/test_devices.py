"""Finding devices, and what the runtime imports."""

import gc
from importlib.metadata import distributions

import clathe
import pytest
from clathe.runtime import devices
from clathe.runtime.host_cpu import cpu_target
from small_models import convnet, python


def test_a_device_is_found_by_id_kind_and_name(device):
    found = devices.select(device)
    assert devices.select(found.id) == devices.select(found) == found
    assert devices.select(found.target.kind).target.kind == found.target.kind
    assert devices.select(found.platform.upper()).platform == found.platform
    assert devices.select("auto") == clathe.devices()[0]


def test_models_share_constants_on_the_device_until_the_last_is_closed(device):
    gc.collect()
    before = len(devices.residents)
    first = clathe.compile(convnet(), device=device, threads=1)
    held = len(devices.residents)
    second = clathe.compile(convnet(), device=device, threads=1)
    first.close()
    assert len(devices.residents) == held > before
    second.close()
    assert len(devices.residents) == before


def test_with_no_device_lower_works_and_compile_says_how_to_get_one(tmp_path):
    code = """
import os, clathe
os.environ.pop("OCL_ICD_FILENAMES", None)
b = clathe.Builder()
module = clathe.lower(b.finish({"y": b.input("x", (2,)) + 1}), to="kernel")
try:
    clathe.compile(module)
except clathe.Error as error:
    print(error)
"""
    message = python(code, OCL_ICD_VENDORS=str(tmp_path))
    assert "no OpenCL device" in message and "[cpu]" in message and "pocl-opencl-icd" in message


@pytest.mark.skipif(not [*distributions(name="intel-opencl-rt")], reason="needs the cpu extra")
@pytest.mark.parametrize(
    "imports", ["clathe, pyopencl", "pyopencl, clathe", "openvino, clathe, pyopencl"]
)
def test_intels_runtime_needs_no_set_up(imports, monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    code = f"import sys; sys.modules['openvino_telemetry'] = None; import {imports}; "
    code += "print(pyopencl.get_platforms()); print(clathe.devices())"
    assert ["Intel(R) OpenCL" in line for line in python(code).splitlines()] == [True, True]


def test_the_runtime_imports_neither_xdsl_nor_onnx():
    code = """
import importlib, pkgutil, sys, clathe.model, clathe.runtime
for module in pkgutil.iter_modules(clathe.runtime.__path__):
    importlib.import_module(f"clathe.runtime.{module.name}")
print(sorted({"xdsl", "onnx", "pyopencl"} & set(sys.modules)))
"""
    assert python(code) == "['pyopencl']\n"


def test_lowering_for_a_named_target_imports_no_opencl(tmp_path):
    code = """
import sys, clathe
from clathe.tools.opt import main
b = clathe.Builder()
module = b.finish({"y": b.relu(b.input("x", (4,)))})
clathe.write_module(module, "m.mlir")
for target in ("cpu", "gpu", "sm_90"):
    clathe.lower(module, to="kernel", target=target)
    sys.argv[1:] = ["m.mlir", "--compile-for", target, "-t", "opencl", "-o", f"{target}.cl"]
    main()
print("pyopencl" in sys.modules)
"""
    assert python(code, cwd=tmp_path) == "False\n"
    assert "kernel" in (tmp_path / "sm_90.cl").read_text()


def test_the_cpu_target_has_the_vectors_that_drivers_report(device):
    found = devices.select(device).target
    if found.is_gpu:
        pytest.skip("needs a CPU")
    assert cpu_target().with_cores(1) == found.with_cores(1)


def test_none_and_small_numbers_are_not_parts_of_names():
    assert devices.select(None) == devices.select("auto")
    for number in (0, "0", "1"):
        with pytest.raises(clathe.Error, match="no device matches"):
            devices.select(number)
