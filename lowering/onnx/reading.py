"""Reads ONNX files and the tensors in them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...dialects import limits
from ...errors import Error, UnsupportedError
from ...runtime import dtypes
from ...runtime.dtypes import Array, DType
from ...runtime.files import ModelFiles
from ..imported import refuse_lfs_pointer
from .external import external_bytes
from .raw_data import parse_apart

Source: TypeAlias = "str | os.PathLike[str] | bytes | ModelFiles | onnx.ModelProto"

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


def parse(source: Source) -> tuple[onnx.ModelProto, ModelFiles, Mapping[int, memoryview]]:
    """The model, the files that it came from, and what ``read_initializers`` needs beside them."""
    if isinstance(source, str | os.PathLike):
        source = ModelFiles.read(source, "onnx")
    files, raw = ModelFiles("onnx", b""), dict[int, memoryview]()
    if isinstance(source, ModelFiles):
        files, source = source, source.main
    label = files.label
    if isinstance(source, bytes):
        if not source:
            raise Error(f"{label} is empty")
        refuse_lfs_pointer(label, source)
        try:
            source, raw = parse_apart(memoryview(source))
        except DecodeError:
            raise Error(f"{label} is not an ONNX model, or it is truncated") from None
    if not source.HasField("graph") or not source.opset_import:
        raise Error(f"{label} is not an ONNX model, or it is truncated: it lacks a graph or opset")
    if not all(isinstance(name, str) for name in _names(source.graph)):
        raise Error(f"{label} is damaged: a name in it is not UTF-8")
    return source, files, raw


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    """Protobuf gives bytes for a string that it cannot decode."""
    for value in (*graph.input, *graph.output):
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.output)
        for attribute in node.attribute:
            yield from _names(attribute.g)


def read_tensor(
    tensor: onnx.TensorProto, files: ModelFiles, raw: memoryview | None = None
) -> Array:
    """As a read-only array. External data is memory-mapped. ``raw`` stands for its ``raw_data``."""
    try:
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise Error(f"{list(shape)} is not a shape")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = _map_external(tensor, dtype, files)
        elif raw is not None or tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data if raw is None else raw, np.uint8)
            array = _elements(data, dtype, math.prod(shape))
        else:
            array = onnx.numpy_helper.to_array(tensor)
        array = array.reshape(shape)
    except Error as error:
        raise type(error)(f"tensor {tensor.name!r}: {error}") from None
    except (OSError, ValueError) as error:
        raise Error(f"tensor {tensor.name!r}: cannot read its data: {error}") from None
    array.flags.writeable = False
    return array


def read_sparse(tensor: onnx.SparseTensorProto, files: ModelFiles) -> Array:
    values, indices = (read_tensor(part, files) for part in (tensor.values, tensor.indices))
    limits.EXPANDED.check(math.prod(tensor.dims), f"sparse tensor {tensor.values.name!r}")
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.flat[flat] = values
    except (IndexError, ValueError) as error:
        raise Error(f"sparse tensor {tensor.values.name!r}: {error}") from None
    dense.flags.writeable = False
    return dense


def read_initializers(
    graph: onnx.GraphProto, files: ModelFiles, raw: Mapping[int, memoryview] = {}
) -> dict[str, Array]:
    dense = {t.name: read_tensor(t, files, raw.get(at)) for at, t in enumerate(graph.initializer)}
    return dense | {t.values.name: read_sparse(t, files) for t in graph.sparse_initializer}


def _map_external(tensor: onnx.TensorProto, dtype: DType, files: ModelFiles) -> Array:
    count = math.prod(tensor.dims)
    size = -(-count * dtype.bits // 8) if dtype.is_small else count * dtype.size
    return _elements(external_bytes(tensor, size, files), dtype, count)


def _elements(data: Array, dtype: DType, count: int) -> Array:
    return dtypes.unpack_bits(data, dtype, count) if dtype.is_small else data.view(dtype.numpy)
