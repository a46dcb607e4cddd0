"""The extension of the tutorial. One stays for a whole process, so each test starts its own."""

import shutil
import sys

import onnx
import pytest
from clathe import extend
from clathe.errors import Error
from clathe.lowering.kernels.pointwise import Pointwise
from clathe.runtime import extensions
from clathe.transforms.fold_pads import FoldPads
from small_models import CHECKOUT, difference, output_of, python

EXAMPLE = CHECKOUT / "examples" / "extension"
PEAKS = """<ir_version: 10, opset_import: ["": 20, "com.example": 1]>
    peaks (float[%s] x) => (float[%s] y) { y = com.example.RunningMax (x) }"""
RUN = """
import sys, clathe, numpy as np
print(clathe.compile("peaks.onnx", device=sys.argv[1])(np.float32([2, 1, 3])).tolist())
print("xdsl" in sys.modules or "running_max" in sys.modules)
"""
USE = "from clathe import extend; extend.use('running_max.py')\n"


@pytest.fixture
def folder(tmp_path, cache):
    shutil.copytree(EXAMPLE, work := tmp_path / "work")
    for name, size in (("peaks", "3"), ("following", "n")):
        onnx.save(onnx.parser.parse_model(PEAKS % (size, size)), work / f"{name}.onnx")
    onnx.save(difference(), work / "plain.onnx")
    return work


def make_it_a_minimum(path):
    path.write_text(path.read_text().replace("best[0].max(x)", "best[0].min(x) "))


def test_the_kernel_fuses_and_matches_numpy(folder, device):
    code = """
import sys, clathe, numpy as np
from running_max import RunningMaxOp
from clathe.tools.testing import assert_close

rng = np.random.default_rng(0)
for options in ({}, {"target": "gpu", "precision": "f16"}):
    b = clathe.Builder()
    x = b.input("x", (b.symbol("n", range(0, 9)), 20, 3, 5))
    k = b.input("k", (7,), "i64")
    peak = b.emit(RunningMaxOp, [b.pin(x * 2, "nChw8c")], axis=1)
    known = b.emit(RunningMaxOp, [b.constant([1.0, 0.0, 2.0])], axis=0)
    outputs = {"y": b.emit(RunningMaxOp, [peak + x], axis=0), "known": known}
    module = b.finish(outputs | {"whole": b.emit(RunningMaxOp, [k], axis=0)})
    open("printed.mlir", "w").write(str(clathe.lower(module, to="graph")))
    model = clathe.compile("printed.mlir", device=sys.argv[1], **options)
    assert [n["implementation"] for n in model.report()["nodes"]].count("running-max") == 3
    for n in (0, 5):
        x, k = rng.integers(-99, 99, (n, 20, 3, 5)).astype("f4"), rng.integers(-2**60, 2**60, 7)
        y, known, whole = model(x, k)
        assert_close(y, np.maximum.accumulate(np.maximum.accumulate(x * 2, 1) + x, 0))
        assert_close(whole, np.maximum.accumulate(k))
        assert known.tolist() == [1, 1, 2]
"""
    python(USE + code, device, cwd=folder)


def test_an_edit_to_a_loaded_extension_takes_effect(folder, device):
    assert python(USE + RUN, device, cwd=folder).startswith("[2.0, 2.0, 3.0]")
    make_it_a_minimum(folder / "running_max.py")
    assert python(USE + RUN, device, cwd=folder).startswith("[2.0, 1.0, 1.0]")


def test_an_installed_extension_is_found_and_keys_the_cache(folder, device):
    site = folder.parent / "site"
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    output_of(sys.executable, "-m", "pip", "install", *offline, "--target", site, folder)
    (folder / "running_max.py").unlink()
    shutil.rmtree(folder / "running_max.egg-info")

    def run():
        # At the end of the path, as site-packages is.
        return python(f"import sys; sys.path.append({str(site)!r})" + RUN, device, cwd=folder)

    assert run() == "[2.0, 2.0, 3.0]\nTrue\n"
    assert run() == "[2.0, 2.0, 3.0]\nFalse\n"
    make_it_a_minimum(site / "running_max.py")
    assert run() == "[2.0, 1.0, 1.0]\nTrue\n"
    # A module of the same name takes the place of the installed one.
    shutil.copy(EXAMPLE / "running_max.py", folder)
    assert run() == "[2.0, 2.0, 3.0]\nTrue\n"


def test_a_saved_file_names_the_extension_that_it_needs(folder, device):
    save = """
import sys, clathe
for name in ("peaks", "following", "plain"):
    clathe.compile(f"{name}.onnx", device=sys.argv[1]).save(f"{name}.clathe")
"""
    python(USE + save, device, cwd=folder)
    make_it_a_minimum(folder / "running_max.py")
    load = """
import clathe, numpy as np, pytest
assert clathe.load("plain.clathe")(np.ones((2, 3)), np.ones((2, 3))).sum() == 0
with pytest.raises(clathe.UnsupportedError, match="com.example.RunningMax"):
    clathe.compile("peaks.onnx")
for name in ("peaks", "following"):
    with pytest.raises(clathe.UnsupportedError, match="needs the extension running-max"):
        clathe.load(f"{name}.clathe")
from clathe import extend
extend.use("running_max")
for name in ("peaks", "following"):
    assert clathe.load(f"{name}.clathe")(np.float32([2, 1, 3])).tolist() == [2, 1, 1]
"""
    python(load, cwd=folder)


def test_passes_run_in_their_order_and_a_faulty_one_is_named(folder):
    code = """
import clathe, pytest
from clathe import extend

class Says(extend.GraphPass):
    name = "says"
    def run(self, graph, module):
        print(self.name)

class Breaks(Says):
    name = "breaks"
    def run(self, graph, module):
        del graph.output.properties["names"]

class Unstaged(Says):
    name = "unstaged"

passes = [extend.After("fold-pads", Says), extend.After("fold-pads", Breaks), Unstaged]
extend.use(extend.Extension("passes", passes=passes))
with pytest.raises(clathe.Error, match="after the pass breaks"):
    clathe.lower("plain.onnx", to="graph")
clathe.run_passes(clathe.lower("plain.onnx", to="import"), "unstaged")
"""
    assert python(code, cwd=folder).split() == ["says", "unstaged"]


class Idle(extend.GraphPass):
    name = "idle"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"ops": [extend.nn.ConvOp]}, "already is an op named 'nn.conv'"),
        ({"ops": [extend.TensorOp]}, "under @irdl_op_definition"),
        ({"kernels": [Pointwise()]}, "already is a kernel named 'pointwise'"),
        ({"kernels": [Pointwise]}, "must be an instance"),
        ({"passes": [FoldPads]}, "already is a pass named 'fold-pads'"),
        ({"passes": [Idle()]}, "must be a subclass"),
        ({"passes": [extend.After("nothing", Idle)]}, "no stage has a pass named 'nothing'"),
        ({"onnx": [extend.OnnxOperator("", "Relu", print)]}, "ONNX operator named 'Relu'"),
    ],
)
def test_a_faulty_extension_is_refused(parts, message):
    with pytest.raises(Error, match=f"extension 'faulty': .*{message}"):
        extend.use(extend.Extension("faulty", **parts))
    assert "faulty" not in extensions.names()


@pytest.mark.parametrize("source", ["no_such_module", "no/such/file.py", "json"])
def test_what_holds_no_extension_is_refused(source):
    with pytest.raises(Error, match=f"cannot load the extension {source}"):
        extend.use(source)
