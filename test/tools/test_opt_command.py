"""``clathe-opt`` with ONNX models and files. The lit tests beside this cover its other options."""

import codecs

import clathe
import numpy as np
import pytest
from small_models import noise

NET = ("net.onnx", "--shape", "batch=2")
INVALID = """nn.graph inputs=["x"] (%x: !nn.tensor<f32[2]>) {
  %y = nn.softmax %x axes=[3] : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}"""


@pytest.mark.parametrize("stage", ["import", "graph", "layout", "buffer", "kernel"])
def test_agrees_with_lower(clathe_opt, stage):
    options = "--layout x=nhwc --precision f16 --disable sharing --result relu -t sm_80"
    module = clathe.lower(
        "net.onnx",
        to=stage,
        shapes={"batch": 2},
        layouts={"x": "nhwc"},
        precision="f16",
        disable=["sharing"],
        outputs=["relu"],
        target="sm_80",
    )
    assert clathe_opt(*NET, *options.split(), "--compile-to", stage).out.strip() == str(module)


def test_a_file_is_rewritten_in_place_with_its_weights(clathe_opt, folder, cache, device):
    x = noise(2, 3, 6, 5)
    expected = clathe.compile("net.onnx", device=device)(x)
    clathe_opt(*NET, "-o", "net.mlir")
    (folder / "net.onnx").unlink()
    for stage in ("graph", "buffer", "kernel"):
        assert clathe_opt("net.mlir", "--compile-to", stage, "-o", "net.mlir").status == 0
    assert sorted(path.name for path in folder.glob("net*")) == ["net.mlir", "net.mlir.weights"]
    assert not (cache / "weights").exists()
    for actual, wanted in zip(clathe.compile("net.mlir", device=device)(x), expected):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_split_modules_share_one_file_of_weights(clathe_opt, folder):
    texts = [clathe_opt(*NET, "--result", name).out for name in ("y", "conv")]
    (folder / "two.mlir").write_text("// -----\n".join(texts))
    clathe_opt("two.mlir", "--split-input-file", "-o", "out.mlir")
    assert "out.mlir.weights" in (folder / "out.mlir").read_text()
    again = clathe_opt("out.mlir", "--split-input-file")
    assert again.out == clathe_opt("two.mlir", "--split-input-file").out != ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("net.onnx", "pass --shape batch=1"),
        ("none.mlir", "cannot read none.mlir"),
        ("notes.txt", "-f mlir"),
        ("garbled.mlir", "garbled.mlir:1"),
        ("binary.mlir", "error"),
        ("empty.mlir", "empty.mlir is empty"),
        ("invalid.mlir", "not distinct axes"),
        ("late.mlir -p no-such-pass", "no-such-pass"),
        ("late.mlir -p fold-constants{", "error"),
        ("late.mlir -p fold-constants{speed=1}", "speed"),
        ("late.mlir -t opencl{speed=1}", "speed"),
        ("late.mlir --compile-to graph", "already at the buffer stage"),
        ("late.mlir --compile-for sm_90", "the target"),
        ("late.mlir --precision f16", "the precision"),
        ("net.onnx --shape batch=1 -p generate-kernels --disable speed", "'speed'"),
    ],
)
def test_errors_leave_all_files_alone(clathe_opt, folder, cache, arguments, cause):
    clathe_opt(*NET, "--compile-to", "buffer", "-o", "late.mlir")
    clathe_opt(*NET, "-o", "invalid.mlir")
    with open("invalid.mlir", "a") as stream:
        stream.write(INVALID)
    for name in ("notes.txt", "garbled.mlir", "out.mlir"):
        (folder / name).write_text("kept")
    (folder / "binary.mlir").write_bytes(b"\xff\xfe\x00a")
    (folder / "empty.mlir").touch()
    before = sorted(folder.rglob("*"))
    done = clathe_opt(*arguments.split(), "-o", "out.mlir")
    assert done.status == 1 and cause in done.err
    assert (folder / "out.mlir").read_text() == "kept"
    assert sorted(folder.rglob("*")) == before


def test_unwritable_output(clathe_opt):
    done = clathe_opt(*NET, "-o", "none/out.mlir")
    assert done.status == 1 and "cannot write none/out.mlir" in done.err


def test_text_as_windows_saves_it(clathe_opt, folder):
    text = clathe_opt(*NET).out
    (folder / "a.MLIR").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert clathe_opt("a.MLIR").out == text != ""


def test_names_read_back(clathe_opt):
    clathe_opt("hostile.onnx", "-o", "hostile.mlir")
    text = clathe_opt("hostile.mlir").out
    assert text == clathe_opt("hostile.onnx").out
    assert "window.broken" in text and "\x1b" not in text
