"""A small model in each form that can be saved and cached."""

from pathlib import Path

import clathe
import numpy as np
import onnx
from small_models import convnet, noise, parsed, python

FORMATS = Path(__file__).parent / "api" / "formats"
IMAGES = {"x": noise(2, 3, 6, 5)}
XML = """<net name="scale" version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="?,80" element_type="f32"/>
<output><port id="0" precision="FP32" names="x"><dim>-1</dim><dim>80</dim></port></output></layer>
<layer id="1" name="w" type="Const" version="opset1">
<data element_type="f32" shape="1,80" offset="0" size="320"/>
<output><port id="0" precision="FP32"><dim>1</dim><dim>80</dim></port></output></layer>
<layer id="2" name="y" type="Multiply" version="opset1"><data auto_broadcast="numpy"/>
<input><port id="0"><dim>-1</dim><dim>80</dim></port><port id="1"><dim>1</dim><dim>80</dim></port>
</input><output><port id="2" precision="FP32" names="y"><dim>-1</dim><dim>80</dim></port></output>
</layer><layer id="3" name="out" type="Result" version="opset1">
<input><port id="0"><dim>-1</dim><dim>80</dim></port></input></layer></layers><edges>
<edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
<edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
<edge from-layer="2" from-port="2" to-layer="3" to-port="0"/></edges></net>"""


def _onnx(folder, model, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def _external(folder):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return _onnx(folder, convnet("n"), **options), {}, IMAGES


def _printed(folder):
    clathe.write_module(clathe.lower(convnet(), to="import"), folder / "model.mlir")
    return folder / "model.mlir", {}, IMAGES


def _openvino(folder, **options):
    (folder / "model.xml").write_text(XML)
    (folder / "model.bin").write_bytes(noise(80).tobytes())
    return folder / "model.xml", options, {"x": noise(2, 80, seed=1)}


def _deciding(_):
    model = parsed("g (float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape (x, s) }")
    return model, {}, {"x": noise(6), "s": np.array([3, 2])}


def _looping(_):
    model = parsed(
        """g (float[100] x, int64 n) => (float[100] y, int64[1, k] at) {
            y = Loop <body = b (int64 i, bool c, float[100] v) => (bool d, float[100] u) {
                d = Identity (c)
                u = Add (v, w)
            }> (n, , x)
            positive = Relu (y)
            at = NonZero (positive)
        }""",
        w=noise(100, seed=1),
    )
    return model, {}, {"x": noise(100), "n": np.array(3)}


def _quantised(_):
    builder = clathe.Builder()
    weights = builder.constant(np.arange(101) % 15 - 7, "i4")
    y = builder.input("x", (101,)) * builder.cast(weights, "f32")
    return builder.finish({"y": y}), {"precision": "bf16"}, {"x": noise(101)}


SOURCES = {
    "looping": _looping,
    "four bits": _quantised,
    "fixed": lambda folder: (_onnx(folder, convnet()), {}, IMAGES),
    "following": lambda folder: (_onnx(folder, convnet("n")), {}, IMAGES),
    "deciding": _deciding,
    "external": _external,
    "printed": _printed,
    "module": lambda _: (clathe.lower(convnet(), to="import"), {}, IMAGES),
    "kernels": lambda _: (clathe.lower(convnet(), to="kernel", target="gpu"), {}, IMAGES),
    "openvino": _openvino,
    "openvino fixed": lambda folder: _openvino(folder, shapes={"x": (2, 80)}),
}
"""Each writes its files to a folder, and gives the source, its options and inputs."""


def without_compiler(opening, inputs, folder, **variables):
    """The outputs in a new process, which must import none of the slow packages."""
    np.savez(folder / "inputs.npz", **inputs)
    code = f"""if True:
        import sys, numpy, clathe
        model = {opening}
        numpy.savez("outputs.npz", **model.run(dict(numpy.load("inputs.npz"))))
        assert not {{"xdsl", "onnx", "ml_dtypes"}} & set(sys.modules)"""
    python(code, cwd=folder, **{name: str(value) for name, value in variables.items()})
    return dict(np.load(folder / "outputs.npz"))
