"""Forms of operators that the cases of the onnx package leave out: old opsets, long axes, options.

``VARIANTS`` maps a name to a function that returns a model and its inputs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from pitfalls import Case

VARIANTS: dict[str, Callable[[], Case]] = {}


def single(operator: str, opset: int, *inputs: Any, outputs: int = 1, **attributes: Any) -> Case:
    """One node. A tuple is the shape of a random input, an array an input, a list a constant."""
    rng = np.random.default_rng(0)
    names = ["" if value is None else f"x{position}" for position, value in enumerate(inputs)]
    feeds, constants = {}, []
    for name, value in zip(names, inputs):
        if isinstance(value, list):
            array = np.array(value)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            constants.append(numpy_helper.from_array(array, name))
        elif isinstance(value, tuple):
            feeds[name] = rng.normal(size=value).astype(np.float32)
        elif value is not None:
            feeds[name] = np.asarray(value)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [f"y{position}" for position in range(outputs)]
    node = helper.make_node(operator, names, results, "node", **attributes)
    graph = helper.make_graph([node], "single", declared, [], constants)
    versions = {"": 21, node.domain: opset}
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    types = {v.name: v.type for v in onnx.shape_inference.infer_shapes(model).graph.value_info}
    for name in results:
        code = types.get(name, declared[0].type).tensor_type.elem_type
        model.graph.output.append(helper.make_tensor_value_info(name, code, None))
    return model, feeds


def add(operator: str, opset: int, *inputs: Any, **attributes: Any) -> None:
    count = sum(name.startswith(f"{operator}-{opset}-") for name in VARIANTS)
    VARIANTS[f"{operator}-{opset}-{count}"] = partial(
        single, operator, opset, *inputs, **attributes
    )


_RNG = np.random.default_rng(1)
IMAGE = (2, 4, 7, 6)
POSITIVE = _RNG.uniform(0.5, 2, 4).astype(np.float32)
LAST = 2**63 - 1

for operator, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (7, 11, 13)):
    add(operator, opset, (2, 3, 4))
for operator in ("Sum", "Mean", "Max", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
    add(f"Reduce{operator}", 11, IMAGE, axes=[-1, 1], keepdims=0)
    add(f"Reduce{operator}", 18, IMAGE, [2])
for operator in ("Selu", "Elu", "LeakyRelu", "HardSigmoid", "Softplus", "Softsign", "Sign"):
    add(operator, 9, np.array([-200, -3, -1e-3, 0, 0.5, 200], np.float32))
add("Clip", 10, IMAGE, min=0.1)
add("Shrink", 9, IMAGE, bias=0.25)
add("Dropout", 7, IMAGE)
add("Squeeze", 7, (2, 1, 3, 1), axes=[3])
add("Unsqueeze", 11, (2, 3), axes=[-1, 0])
add("Split", 7, (2, 6), axis=1, split=[2, 4], outputs=2)
add("Split", 18, (2, 7), axis=1, num_outputs=3, outputs=3)
add("Tile", 13, (2, 3, 2), [2, 1, 3])
add("Slice", 9, IMAGE, starts=[1, -4], ends=[100, -1], axes=[1, 2])
for start, end, step in ((-1, -LAST, -1), (5, 0, -2), (-100, LAST, 3), (4, 2, 1), (1, 5, 1000)):
    add("Slice", 13, IMAGE, [start], [end], [2], [step])
add("Pad", 10, IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)
for mode in ("constant", "edge", "reflect", "wrap"):
    add("Pad", 19, IMAGE, [2, -1, -1, 3], None, [2, -1], mode=mode)
add("DepthToSpace", 7, IMAGE, blocksize=2)
add("BatchNormalization", 7, IMAGE, (4,), (4,), (4,), POSITIVE)
add("BatchNormalization", 15, (3, 4), (4,), (4,), (4,), POSITIVE)
add("InstanceNormalization", 7, (2, 4, 5), (4,), (4,))
add("GroupNormalization", 21, IMAGE, (4,), (4,), num_groups=2)
add("MeanVarianceNormalization", 9, IMAGE)
add("LRN", 7, IMAGE, size=3, alpha=0.5)
add("Gemm", 7, (3, 2), (4, 3), (4,), transA=1, transB=1, alpha=0.5, beta=2.0)
add("MatMul", 13, (3,), (2, 3, 4))

for mode, scales in itertools.product(("nearest", "linear"), ([2.0, 1.5], [0.6, 0.5], [0.5, 3.0])):
    add("Resize", 10, IMAGE, [1.0, 1.0, *scales], mode=mode)
    add("Resize", 13, IMAGE, None, [1.0, 1.0, *scales], mode=mode)
add("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 3.0], mode="linear")
add("Upsample", 9, IMAGE, [1.0, 1.0, 2.5, 2.0])
add("Resize", 11, IMAGE, [], [], [2, 4, 9, 4], mode="cubic", exclude_outside=1)
for mode in ("linear", "cubic"):
    add("Resize", 18, IMAGE, None, None, [3, 4], axes=[2, 3], mode=mode, antialias=1)
for mode, padding, corners in itertools.product(
    ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
):
    add(
        "GridSample",
        16,
        IMAGE,
        (2, 5, 3, 2),
        mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )
REGIONS = np.array([[0, 1, 4.5, 5], [-3, 2, 9, 2.5]], np.float32), np.array([1, 0])
for opset, mode in itertools.product((10, 16), ("avg", "max")):
    add("RoiAlign", opset, IMAGE, *REGIONS, output_height=2, sampling_ratio=2, mode=mode)

for padding in ("SAME_UPPER", "SAME_LOWER", "VALID"):
    window = {"auto_pad": padding, "strides": [2, 3]}
    add("Conv", 11, IMAGE, _RNG.normal(size=(6, 2, 2, 4)).tolist(), [0.5] * 6, group=2, **window)
    add("ConvTranspose", 11, IMAGE, _RNG.normal(size=(4, 2, 3, 4)).tolist(), **window)
    add("AveragePool", 11, IMAGE, kernel_shape=[2, 4], **window)
    add("MaxPool", 12, IMAGE, kernel_shape=[2, 4], outputs=2, **window)
add("MaxPool", 12, IMAGE, kernel_shape=[3, 2], pads=[1, 0, 1, 1], storage_order=1, outputs=2)
add("LpPool", 18, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, p=3)
add("MaxUnpool", 11, (1, 2, 2), np.array([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2])

TIES = _RNG.integers(0, 20, (3, 77, 2)).astype(np.float32)
add("TopK", 7, (3, 9), k=4, outputs=2)
for largest in (0, 1):
    add("TopK", 11, TIES, [50], axis=1, largest=largest, outputs=2)
    add("ArgMax", 13, TIES, axis=1, select_last_index=largest)
for exclusive, reverse in itertools.product((0, 1), (0, 1)):
    add("CumSum", 14, _RNG.integers(-9, 9, (2, 300)), [-1], exclusive=exclusive, reverse=reverse)
for reduction in ("add", "mul", "max", "min"):
    indices = _RNG.integers(-5, 5, (2, 8))
    add("ScatterElements", 18, (3, 5), indices, (2, 8), axis=1, reduction=reduction)
    add("ScatterND", 18, (5, 5, 2), indices.reshape(8, 2), (8, 2), reduction=reduction)
add("GatherND", 13, IMAGE, _RNG.integers(-4, 4, (2, 3, 2)), batch_dims=1)
add("OneHot", 11, np.array([[0, -1], [7, 2]]), [4], [0.5, 2.0], axis=1)
for equation, *shapes in (
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
    ("...ij,...j->i...", (2, 3, 4), (2, 4)),
    ("iij,k->kj", (3, 3, 2), (4,)),
    ("ij,ij->", (2, 3), (2, 3)),
):
    add("Einsum", 12, *shapes, equation=equation)

WIDE = np.array([1e30, -3e12, 7.5, 1e-3, -0.0], np.float32)
add("Mod", 13, WIDE, np.array([0.7, 1.1, -2.5, 3e-9, 2], np.float32), fmod=1)
add("Pow", 15, np.array([2, -3, 7, -1, 0]), np.array([40, 5, 0, 101, 3]))
add("Pow", 15, (3, 2), np.array([2, 3]))
add(
    "BitShift",
    11,
    np.array([2**63 + 5, 77], np.uint64),
    np.array([60, 2], np.uint64),
    direction="RIGHT",
)
BYTES = _RNG.integers(0, 256, (2, 3, 4), np.uint8)
add("DequantizeLinear", 13, BYTES, POSITIVE, BYTES[0, 0], axis=-1)
add("QuantizeLinear", 13, IMAGE, POSITIVE / 100, BYTES[0, 0])

LENGTHS = np.array([4, 2, 3], np.int32)
for operator, gates, options in (
    ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
    ("GRU", 3, {}),
    ("GRU", 3, {"linear_before_reset": 1}),
    ("LSTM", 4, {"clip": 1.5}),
    ("LSTM", 4, {"input_forget": 1}),
):
    weights = (2, gates * 2, 5), (2, gates * 2, 2), (2, gates * 4)
    options |= {"direction": "bidirectional", "hidden_size": 2, "outputs": 2}
    add(operator, 14, (4, 3, 5), *weights, LENGTHS, (2, 3, 2), **options)
