"""The package as pip builds and installs it."""

import shutil
import site
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import onnx
import pytest
from small_models import CHECKOUT, difference, output_of, python

NOT_SHIPPED = {"benchmarks", "docs", "examples", "test", "setup.py", "pyproject.toml"}
RUN = """
import sys, clathe
assert clathe.__file__.startswith(sys.prefix), clathe.__file__
print(clathe.compile("model.onnx", device=sys.argv[1])([5, 7], [1, 2]))
"""


def project_files():
    listed = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    return [Path(name) for name in listed.split("\0") if (CHECKOUT / name).is_file()]


def shipped_files():
    return [
        path
        for path in project_files()
        if path.parts[0] not in NOT_SHIPPED and not path.parts[0].startswith(".")
        if path.suffix != ".md"
    ]


def pip(*arguments, interpreter=sys.executable):
    output_of(interpreter, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation")


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A git repository with the files of the checkout."""
    folder = tmp_path_factory.mktemp("copy")
    for path in project_files():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / path, folder / path)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        output_of("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(copy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", copy, "--wheel-dir", folder)
    return next(folder.glob("clathe-*.whl"))


def test_every_package_is_listed():
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {".".join(("clathe", *p.parent.parts)) for p in shipped_files() if p.suffix == ".py"}
    assert set(listed["packages"]) == found


def test_python_runs_from_the_root_of_the_checkout(device):
    code = """
import sys, clathe
b = clathe.Builder()
print(clathe.compile(b.finish({"y": b.input("x", (2,)) + 1}), device=sys.argv[1])([1, 2]))
"""
    assert python(code, device, cwd=CHECKOUT) == "[2. 3.]\n"


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert names == {f"clathe/{path.as_posix()}" for path in shipped_files()}


@pytest.mark.slow
@pytest.mark.usefixtures("wheel")
def test_building_leaves_no_build_folder(copy):
    assert not (copy / "build").exists()
    assert output_of("git", "status", "--porcelain", cwd=copy) == ""


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_model(origin, copy, wheel, device, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv" / "bin"
    # The dependencies are borrowed. A folder listed in a .pth file has its own .pth files left
    # unread, so an editable install of the checkout stays out of sight.
    packages = next(tmp_path.glob("venv/lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    requirement = wheel if origin == "wheel" else f"git+{copy.as_uri()}"
    pip("install", "--ignore-installed", requirement, interpreter=programs / "python")
    onnx.save(difference("2"), tmp_path / "model.onnx")
    assert output_of(programs / "python", "-c", RUN, device, cwd=tmp_path) == "[4. 5.]\n"
    assert "y" in output_of(programs / "clathe", "run", "model.onnx", cwd=tmp_path)
    assert "ocl.kernel" in output_of(
        programs / "clathe-opt", "model.onnx", "--compile-to", "kernel", cwd=tmp_path
    )
