"""ONNX tensors whose data lies outside the model's own file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import deepcopy

import onnx
from google.protobuf.message import EncodeError

from ...errors import Error
from ...runtime.dtypes import Array
from ...runtime.files import Content, ModelFiles


def external_bytes(tensor: onnx.TensorProto, size: int, files: ModelFiles) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    data = files.companion(location)
    if int(entries.get("length", size)) != size or not 0 <= offset <= data.size - size:
        raise Error(f"{location!r} does not hold its {size} bytes at offset {offset}")
    return data[offset : offset + size]


def external_attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    """The tensors in nodes and their graphs that have external data."""
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        graph = attribute.g
        sparse = (attribute.sparse_tensor, *graph.sparse_initializer)
        parts = (part for each in sparse for part in (each.values, each.indices))
        tensors = (attribute.t, *graph.initializer, *parts)
        yield from (t for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL)
        yield from external_attributes(graph.node)


def proto_files(model: onnx.ModelProto) -> ModelFiles:
    try:
        return ModelFiles("onnx", model.SerializeToString())
    except (EncodeError, ValueError):
        return _split(deepcopy(model))


def _split(model: onnx.ModelProto) -> ModelFiles:
    """Protobuf writes at most 2 GB."""
    weights: dict[str, Content] = {}
    for number, tensor in enumerate(model.graph.initializer):
        if tensor.HasField("raw_data"):
            weights[str(number)] = Content(tensor.raw_data)
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=str(number))
    return ModelFiles("onnx", model.SerializeToString(), None, weights)
