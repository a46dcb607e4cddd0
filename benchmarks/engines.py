"""Each engine under test, as a function that loads a model and returns the ways to run it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import models
import numpy as np


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    precision: str
    random: bool
    path: Path
    device: str
    threads: int

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return models.inputs(self.model, self.batch)


@dataclass
class Engine:
    step: Callable[[], Any]
    """One run, up to synchronisation. This is what is timed."""
    fetch: Callable[[Any], np.ndarray] = np.asarray


def clathe(case: Case, name: str = "clathe", **options: Any) -> dict[str, Engine]:
    import pyopencl.array
    from clathe import compile

    inputs = case.inputs
    model = compile(
        case.path,
        device=case.device,
        precision=None if case.precision == "f32" else case.precision,
        shapes={key: array.shape for key, array in inputs.items()},
        **options,
    )
    host = Engine(lambda: model.run(inputs), lambda outputs: next(iter(outputs.values())))
    if case.device.startswith("cpu"):
        return {name: host}
    resident = {key: pyopencl.array.to_device(model.queue, x) for key, x in inputs.items()}

    def step() -> Any:
        outputs = model.run(resident)
        model.queue.finish()
        return outputs

    def fetch(outputs: dict[str, Any]) -> np.ndarray:
        array = next(iter(outputs.values()))
        result = array.get()
        # Its memory serves a later run, which has to write all of it.
        array.set(np.full_like(result, np.nan))
        return result

    return {name: Engine(step, fetch)} | ({} if options else {"clathe-host": host})


def onnxruntime(case: Case) -> dict[str, Engine]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = case.threads
    session, inputs = (
        ort.InferenceSession(case.path, options, ["CPUExecutionProvider"]),
        case.inputs,
    )
    return {"onnxruntime": Engine(lambda: session.run(None, inputs)[0])}


def openvino(case: Case) -> dict[str, Engine]:
    import openvino as ov

    core, inputs = ov.Core(), case.inputs
    network = core.read_model(case.path)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_PRECISION_HINT": case.precision, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return {"openvino": Engine(lambda: request.infer(inputs)[0])}


def pytorch(case: Case, channels_last: bool = True) -> dict[str, Engine]:
    """Channels-last, with cuDNN's search and TF32 off, replayed as a CUDA graph."""
    import torch
    import torch._inductor.config

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch._inductor.config.freezing = True
    torch.set_grad_enabled(False)
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[case.precision]
    last = torch.channels_last if channels_last else torch.preserve_format
    network = models.network(case.model, case.random).to("cuda", dtype)
    network = network.to(memory_format=last) if channels_last else network
    inputs = [torch.from_numpy(array).cuda() for array in case.inputs.values()]
    inputs = [x.to(dtype, memory_format=last) if x.is_floating_point() else x for x in inputs]

    def captured(function: Any) -> Engine:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                function(*inputs)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = function(*inputs)

        def step() -> Any:
            graph.replay()
            torch.cuda.synchronize()
            # The graph reads the memory of the last two.
            return output, function, inputs

        return Engine(step, lambda kept: kept[0].float().cpu().numpy())

    return {"torch-eager": captured(network), "torch-compile": captured(torch.compile(network))}


ENGINES: dict[str, Callable[[Case], dict[str, Engine]]] = {
    "clathe": clathe,
    "clathe-portable": lambda case: clathe(case, "clathe-portable", disable=["vendor"]),
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "pytorch": pytorch,
}


def default_engines(gpu: bool, precision: str) -> list[str]:
    if not gpu:
        return ["clathe", "openvino", *["onnxruntime"] * (precision == "f32")]
    return ["clathe", "pytorch", *["clathe-portable"] * (precision == "f32")]
