"""Reads ONNX files and the tensors in them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...errors import Error, UnsupportedError
from ...runtime import dtypes
from ...runtime.dtypes import Array, DType

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"

ELEMENT_CODES: dict[DType, int] = {
    dtype: code
    for code in onnx.helper.get_all_tensor_dtypes()
    for dtype in dtypes.BY_NAME.values()
    if onnx.helper.tensor_dtype_to_np_dtype(code) == dtype.numpy
}
_ELEMENT_TYPES = {code: dtype for dtype, code in ELEMENT_CODES.items()}


def element_type(code: int) -> DType:
    if code in _ELEMENT_TYPES:
        return _ELEMENT_TYPES[code]
    if not code or code not in onnx.TensorProto.DataType.values():
        raise Error(f"{code} is not an ONNX element type")
    name = onnx.TensorProto.DataType.Name(code).lower()
    raise UnsupportedError(f"element type {name} is not supported")


def parse(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The model, and the file that it came from."""
    path, label = None, "the model"
    if isinstance(source, str | os.PathLike):
        path, label = Path(source), os.fspath(source)
        try:
            source = path.read_bytes()
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {label}: {getattr(error, 'strerror', error)}") from None
    if isinstance(source, bytes):
        if not source:
            raise Error(f"{label} is empty")
        if source.startswith(b"version https://git-lfs"):
            raise Error(f"{label} is a Git LFS pointer; fetch the model with `git lfs pull`")
        try:
            source = onnx.ModelProto.FromString(source)
        except DecodeError:
            raise Error(f"{label} is not an ONNX model, or it is truncated") from None
    if not source.HasField("graph") or not source.opset_import:
        raise Error(f"{label} is not an ONNX model, or it is truncated: it lacks a graph or opset")
    if not all(isinstance(name, str) for name in _names(source.graph)):
        raise Error(f"{label} is damaged: a name in it is not UTF-8")
    return source, path


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    """Protobuf gives bytes for a string that it cannot decode."""
    for value in (*graph.input, *graph.output):
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.output)
        for attribute in node.attribute:
            yield from _names(attribute.g)


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    """The tensor as a read-only array. External data is memory-mapped."""
    try:
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise Error(f"{list(shape)} is not a shape")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = _map_external(tensor, dtype, model_path)
        elif tensor.HasField("raw_data"):
            array = _elements(np.frombuffer(tensor.raw_data, np.uint8), dtype, math.prod(shape))
        else:
            array = onnx.numpy_helper.to_array(tensor)
        array = array.reshape(shape)
    except Error as error:
        raise type(error)(f"tensor {tensor.name!r}: {error}") from None
    except (OSError, ValueError) as error:
        raise Error(f"tensor {tensor.name!r}: cannot read its data: {error}") from None
    array.flags.writeable = False
    return array


def read_sparse(tensor: onnx.SparseTensorProto, model_path: Path | None) -> Array:
    values, indices = (read_tensor(part, model_path) for part in (tensor.values, tensor.indices))
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.flat[flat] = values
    except (IndexError, ValueError) as error:
        raise Error(f"sparse tensor {tensor.values.name!r}: {error}") from None
    dense.flags.writeable = False
    return dense


def read_initializers(graph: onnx.GraphProto, model_path: Path | None) -> dict[str, Array]:
    dense = {tensor.name: read_tensor(tensor, model_path) for tensor in graph.initializer}
    return dense | {t.values.name: read_sparse(t, model_path) for t in graph.sparse_initializer}


def _map_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model_path is None:
        raise Error(f"its data is in {location!r}, so the model must be given as a path")
    path = Path(os.path.realpath(model_path.parent / location))
    # In a download cache the model and its data are both links into one folder of blobs.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    climbs = Path(location).is_absolute() or Path(os.path.normpath(location)).parts[:1] == ("..",)
    if climbs or not any(path.is_relative_to(folder) for folder in folders):
        raise Error(f"its data is in {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise Error(f"its data is in {location!r}, which is missing from {model_path.parent}")
    count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
    size = -(-count * dtype.bits // 8) if dtype.is_small else count * dtype.size
    if int(entries.get("length", size)) != size or not 0 <= offset <= path.stat().st_size - size:
        raise Error(f"{location!r} does not hold its {size} bytes at offset {offset}")
    if count == 0:
        return np.empty(0, dtype.numpy)
    return _elements(np.asarray(np.memmap(path, np.uint8, "r", offset, (size,))), dtype, count)


def _elements(data: Array, dtype: DType, count: int) -> Array:
    return dtypes.unpack_bits(data, dtype, count) if dtype.is_small else data.view(dtype.numpy)
