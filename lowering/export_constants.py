"""Decides which buffers the constants of a module lie in."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from ..dialects import buf, nn, ocl
from ..dialects.weights import Blob
from ..runtime.dtypes import Array, pack_bits, raw_bytes
from ..runtime.plan import Address, Constant

_ALIGNMENT = 256
_BUNDLE_BYTES = 256 << 20
_TABLE_BYTES = 1 << 20


class Constants:
    """Each has a buffer of its own, unless ``bundle`` has put it into one with others."""

    def __init__(self) -> None:
        self.buffers: list[Constant] = []
        self.weights: set[int] = set()
        """The buffers whose constants are read whole, and lie in the order of their first use."""
        self._addresses: dict[Hashable, Address] = {}

    def address(self, op: buf.ConstantOp) -> Address:
        constant = _constant(op)
        if constant.key not in self._addresses:
            self._addresses[constant.key] = Address("constant", len(self.buffers), 0)
            self.buffers.append(constant)
        return self._addresses[constant.key]

    def bundle(self, nodes: Sequence[ocl.NodeOp]) -> None:
        """A chain cannot take an argument for each constant. Weights and large tables are kept
        apart from the rest, which may depend on shapes, so that a model's variants share them."""
        weights, tables, rest = (dict[Hashable, Constant]() for _ in range(3))
        for node in nodes:
            for root in (memory.owner for launch in node.launches for memory in launch.memory):
                if isinstance(root, buf.ConstantOp):
                    constant = _constant(root)
                    other = tables if constant.size >= _TABLE_BYTES else rest
                    kind = weights if node.kind.data in ("conv", "matmul") else other
                    kind[constant.key] = constant
        first = len(self.buffers)
        self._pack(list(weights.values()))
        self.weights = set(range(first, len(self.buffers)))
        for kind in (tables, rest):
            self._pack([constant for key, constant in kind.items() if key not in weights])

    def _pack(self, constants: Sequence[Constant]) -> None:
        parts, size = list[tuple[int, Constant]](), 0
        for constant in constants:
            if parts and size + constant.size > _BUNDLE_BYTES:
                self.buffers.append(_bundle(parts, size))
                parts, size = [], 0
            self._addresses[constant.key] = Address("constant", len(self.buffers), size)
            parts.append((size, constant))
            size += constant.size + -constant.size % _ALIGNMENT
        if parts:
            self.buffers.append(_bundle(parts, size))


def _bundle(parts: Sequence[tuple[int, Constant]], size: int) -> Constant:
    def pack() -> Array:
        whole = np.zeros(size, np.uint8)
        for offset, part in parts:
            data = raw_bytes(part.pack())
            whole[offset : offset + data.size] = data
        return whole

    return Constant(tuple((offset, part.key) for offset, part in parts), pack, size)


def packed(blob: Blob, tensor: nn.TensorInfo) -> Array:
    with np.errstate(over="ignore"):
        return tensor.physical.pack(blob.array.astype(tensor.dtype.numpy, copy=False))


def stored_bytes(op: buf.ConstantOp) -> int:
    tensor = buf.held(op.result)
    return math.ceil(tensor.bytes / tensor.dtype.per_byte)


def _constant(op: buf.ConstantOp) -> Constant:
    blob, tensor = op.data.data, buf.held(op.result)
    key = blob.key, tensor.dtype.name, str(tensor.physical)
    return Constant(key, lambda: pack_bits(packed(blob, tensor)), stored_bytes(op))
