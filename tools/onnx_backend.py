"""clathe behind ``onnx.backend``. The module itself can be passed as the backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx
from onnx.backend import base

from ..compiler import compile
from ..errors import Error
from ..lowering.onnx import read_model
from ..model import Model
from ..runtime.devices import select


class Representation(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs by name or in order. The outputs can be indexed by name or by position."""
        results = self.model.run(_by_name([port.name for port in self.model.inputs], inputs))
        return base.namedtupledict("Outputs", list(results))(*results.values())


class Backend(base.Backend):
    """A device is ``CPU``, ``CUDA`` for a GPU of any maker, or one that ``compile`` takes."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model's operators and types are supported."""
        try:
            read_model(model).checked_outputs((), None)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Representation:
        """``kwargs`` are options of ``compile``."""
        # onnx's runner hands a case's own tolerances to the backend too.
        options = {name: x for name, x in kwargs.items() if name not in ("rtol", "atol")}
        return Representation(compile(model, device=_device(device), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """``opset_version`` picks the operator's version; it is the newest by default."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(x) for name, x in given.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in arrays.items()
        ]
        newest = max(
            (s.since_version for s in onnx.defs.get_all_schemas() if s.domain == node.domain),
            default=1,
        )
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        graph = onnx.helper.make_graph([node], "node", declared, [])
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        outputs = [name for name in node.output if name]
        return cls.run_model(model, arrays, device, outputs=outputs, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            select(_device(device))
        except Error:
            return False
        return True


def _device(name: str) -> str:
    kind, colon, number = name.partition(":")
    return {"CPU": "cpu", "CUDA": "gpu"}.get(kind, kind) + colon + number


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return cast("Mapping[str, Any]", inputs)
    arrays = cast("Sequence[Any]", inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise Error(f"got {len(arrays)} inputs, but the model takes {list(names)}")
    return dict(zip(names, arrays))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
