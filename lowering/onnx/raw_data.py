"""Parses a model, but leaves the ``raw_data`` of its initializers where it lies in the file.

Protobuf would copy each weight twice, once to parse it and once to hand it over. So the fields on
the way to the weights are stepped through here, and protobuf gets all that lies between them.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError, Message

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
"""By wire type."""


def parse_apart(data: memoryview) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model without that data, and the data by the position of its initializer."""
    model, raw = onnx.ModelProto(), dict[int, memoryview]()
    for graph in _merge_all_but("graph", model, data):
        for tensor in _merge_all_but("initializer", model.graph, graph):
            for part in _merge_all_but("raw_data", model.graph.initializer.add(), tensor):
                raw[len(model.graph.initializer) - 1] = part
    return model, raw


def _merge_all_but(field: str, message: Message, data: memoryview) -> Iterator[memoryview]:
    """Gives the bytes of each occurrence of the field."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _SIZED
    merged = end = 0
    while (head := end) < len(data):
        tag, start = _varint(data, head)
        if tag & 7 in (_VARINT, _SIZED):
            number, start = _varint(data, start)
            end = start + number * (tag & 7 == _SIZED)
        elif tag & 7 in _FIXED_BYTES:
            end = start + _FIXED_BYTES[tag & 7]
        else:
            break
        if tag < 8 or end > len(data):
            break
        if tag == wanted:
            message.MergeFromString(bytes(data[merged:head]))
            yield data[start:end]
            merged = end
    # This also refuses whatever made the loop stop early.
    message.MergeFromString(bytes(data[merged:]))


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for place, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise DecodeError
