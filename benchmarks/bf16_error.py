"""How far clathe's bf16 is from f32, beside OpenVINO's bf16.

    python benchmarks/bf16_error.py [MODEL ...] [--device cpu] [--batch 8]

OpenVINO's CPU plugin computes in bf16 only where the CPU has instructions for it. Elsewhere its
rounding is emulated in ONNX Runtime, with all arithmetic in f32. Rounded are the operands of each
convolution and matmul, and each result that a node of the plugin's own fused graph stores, up to
the last convolution or matmul: the plugin keeps the tail of a model in f32.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx
import platformdirs
from quantised import error

CONTRACTIONS = ("Conv", "MatMul", "Gemm")
FLOAT, BFLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16


def openvino(path: Path, inputs: dict[str, np.ndarray], precision: str) -> Any:
    import openvino as ov

    core = ov.Core()
    network = core.read_model(path)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    return core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": precision})


def has_bf16() -> bool:
    import openvino as ov

    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def stored_values(graph: onnx.GraphProto, compiled: Any) -> set[str]:
    """The result of the last ONNX node in each node of the plugin that a contraction needs."""
    places = {name: i for i, node in enumerate(graph.node) for name in (node.name, *node.output)}
    stored: set[str] = set()
    for node in compiled.get_runtime_model().get_ops():
        names = node.get_rt_info()["originalLayersNames"].astype(str).split(",")
        known = [places[name] for name in names if name in places]
        kind = node.get_rt_info()["layerType"].astype(str)
        if known and kind not in ("Const", "Input", "Output"):
            stored.add(graph.node[max(known)].output[0])
    needed: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in CONTRACTIONS or needed.intersection(node.output):
            needed.update(node.input)
    floats = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == FLOAT}
    return stored & needed & floats


def emulated(path: Path, compiled: Any, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime as ort

    model = onnx.load(path)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)  # For Cast to bf16.
    model = onnx.shape_inference.infer_shapes(model)
    stored, nodes, rounded = stored_values(model.graph, compiled), [], set()
    for node in model.graph.node:
        for position, name in enumerate(node.input):
            if name in stored or (node.op_type in CONTRACTIONS and position < 2):
                steps = name, f"{name}/bf16", f"{name}/rounded"
                kinds = () if name in rounded else (BFLOAT16, FLOAT)
                for source, result, kind in zip(steps, steps[1:], kinds):
                    nodes.append(onnx.helper.make_node("Cast", [source], [result], to=kind))
                rounded.add(name)
                node.input[position] = steps[-1]
        nodes.append(node)
    graph = model.graph
    graph = onnx.helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    model = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=9)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def main() -> int:
    import clathe

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=models.SUITE)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("clathe-bench"))
    options, passed = parser.parse_args(), True
    peer = "OpenVINO's bf16" if has_bf16() else "OpenVINO's rounding, emulated"
    for name in options.models:
        path, inputs = (
            models.export(name, False, options.folder),
            models.inputs(name, options.batch),
        )
        floats = openvino(path, inputs, "f32")
        expected = floats(inputs)[0]
        if has_bf16():
            theirs = error(openvino(path, inputs, "bf16")(inputs)[0], expected)
        else:
            theirs = error(emulated(path, floats, inputs), expected)
        shapes = {key: array.shape for key, array in inputs.items()}
        with clathe.compile(path, device=options.device, precision="bf16", shapes=shapes) as model:
            ours = error(next(iter(model.run(inputs).values())), expected)
        print(
            f"{name:<12} clathe {ours:.5f}, {peer} {theirs:.5f}, ratio {ours / theirs:.2f}",
            flush=True,
        )
        passed &= ours <= theirs
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
