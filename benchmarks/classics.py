"""The nine networks that the onnx package ships without weights, with random ones."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NAMES = sorted(path.stem.removeprefix("light_") for path in FOLDER.glob("*.onnx"))


def picture(seed: int, size: int = 224) -> np.ndarray:
    """Blocks of colour at many scales. Noise alone would give each network one answer."""
    rng, image = np.random.default_rng(seed), np.zeros((1, 3, size, size))
    for block in (1, 4, 16, 64, 128):
        cells = rng.standard_normal((3, *[math.ceil(size / block)] * 2)) * rng.uniform(0.1, 0.8)
        image += cells.repeat(block, 1).repeat(block, 2)[:, :size, :size]
    return image.astype(np.float32)


def with_weights(name: str) -> onnx.ModelProto:
    """It takes ``x``, and returns the scores before a last softmax too."""
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (image,) = [value.name for value in graph.input if value.name not in arrays]
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    uses = {name: (node.op_type, at) for node in nodes for at, name in enumerate(node.input)}
    uses |= {n.input[0]: uses[n.output[0]] for n in nodes if n.op_type == "Unsqueeze"}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            arrays[node.output[0]] = _drawn(rng, arrays[node.input[0]], uses[node.output[0]])
    arrays = {name: array for name, array in arrays.items() if name in uses}
    nodes.insert(0, helper.make_node("Identity", ["x"], [image]))
    outputs = [graph.output[0].name, *nodes[-1].input[: nodes[-1].op_type == "Softmax"]]
    _calibrate(model, nodes, arrays)
    return _assembled(model, nodes, arrays, outputs)


def _drawn(rng: np.random.Generator, shape: np.ndarray, use: tuple[str, int]) -> np.ndarray:
    if use in (("BatchNormalization", 1), ("Mul", 1)):
        return rng.uniform(0.4, 1, shape).astype(np.float32)
    fan_in = math.prod(shape[1:] if use[0] == "Conv" else shape[-1:])
    spread = 0.1 if len(shape) == 1 else math.sqrt(2 / fan_in)
    return rng.standard_normal(shape, np.float32) * np.float32(spread)


def _calibrate(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], arrays: dict[str, np.ndarray]
) -> None:
    """Give each batch norm the statistics of a picture, found with instance norms in its place."""
    norms = [node for node in nodes if node.op_type == "BatchNormalization"]
    if not norms:
        return
    training = [
        helper.make_node("InstanceNormalization", n.input[:3], n.output) if n in norms else n
        for n in nodes
    ]
    probe = _assembled(model, training, arrays, [node.input[0] for node in norms])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options)
    for node, x in zip(norms, session.run([node.input[0] for node in norms], {"x": picture(9)})):
        arrays[node.input[3]], arrays[node.input[4]] = x.mean((0, 2, 3)), x.var((0, 2, 3))


def _assembled(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    arrays: dict[str, np.ndarray],
    outputs: list[str],
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        model.graph.name,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 3, 224, 224))],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)
