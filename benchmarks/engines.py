"""Each engine under test, as a function that loads a model and returns how to run it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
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

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return models.inputs(self.model, self.batch)


@dataclass
class Engine:
    step: Callable[[], Any]
    """One run, up to synchronisation. This is what is timed."""
    fetch: Callable[[Any], np.ndarray] = np.asarray


def _compile(case: Case, **options: Any) -> Any:
    import clathe

    shapes = {name: array.shape for name, array in case.inputs.items()}
    precision = None if case.precision == "f32" else case.precision
    return clathe.compile(
        case.path, device=case.device, precision=precision, shapes=shapes, **options
    )


def clathe_host(case: Case) -> Engine:
    model, inputs = _compile(case), case.inputs
    return Engine(lambda: model.run(inputs), lambda outputs: next(iter(outputs.values())))


def clathe_device(case: Case, **options: Any) -> Engine:
    import pyopencl.array

    model = _compile(case, **options)
    inputs = {name: pyopencl.array.to_device(model.queue, x) for name, x in case.inputs.items()}

    def step() -> Any:
        outputs = model.run(inputs)
        model.queue.finish()
        return outputs

    return Engine(step, lambda outputs: next(iter(outputs.values())).get())


def onnxruntime(case: Case) -> Engine:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = case.threads
    session, inputs = (
        ort.InferenceSession(case.path, options, ["CPUExecutionProvider"]),
        case.inputs,
    )
    return Engine(lambda: session.run(None, inputs)[0])


def openvino(case: Case) -> Engine:
    import openvino as ov

    core, inputs = ov.Core(), case.inputs
    network = core.read_model(case.path)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_PRECISION_HINT": case.precision, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return Engine(lambda: request.infer(inputs)[0])


def pytorch(case: Case, compiled: bool) -> Engine:
    """Channels-last, with cuDNN's search and TF32 off, replayed as a CUDA graph."""
    import torch
    import torch._inductor.config

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch._inductor.config.freezing = True
    torch.set_grad_enabled(False)
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[case.precision]
    last = torch.channels_last
    network = models.network(case.model, case.random).to("cuda", dtype, memory_format=last)
    inputs = [torch.from_numpy(array).cuda() for array in case.inputs.values()]
    inputs = [x.to(dtype, memory_format=last) if x.is_floating_point() else x for x in inputs]
    network = torch.compile(network) if compiled else network
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            network(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = network(*inputs)

    def step() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return output, network, inputs

    return Engine(step, lambda kept: kept[0].float().cpu().numpy())


ENGINES: dict[str, Callable[[Case], Engine]] = {
    "clathe": clathe_device,
    "clathe-host": clathe_host,
    "clathe-portable": lambda case: clathe_device(case, disable=["vendor"]),
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "torch-compile": lambda case: pytorch(case, compiled=True),
    "torch-eager": lambda case: pytorch(case, compiled=False),
}
CPU_ENGINES = ("clathe-host", "onnxruntime", "openvino")
GPU_ENGINES = ("clathe", "clathe-host", "torch-compile", "torch-eager")
