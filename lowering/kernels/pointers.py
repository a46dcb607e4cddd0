"""Loads and stores, each in as few accesses as its addresses and the builder's masks allow.

A vector is one access where its addresses are consecutive and one mask covers all lanes. On a GPU,
which cannot access a vector that is not aligned, it may be cut into pieces that are. What remains
is an access for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from ...dialects import ocl
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from .values import Value, at_lane, consecutive, vector_variable

if TYPE_CHECKING:
    from .builder import KernelBuilder

_LEAST_PIECE_BYTES = 4


@dataclass(frozen=True, eq=False)
class Pointer:
    builder: KernelBuilder
    ssa: SSAValue
    element: ocl.Vector
    alignment: int
    """Bytes."""
    unchanging: bool = False
    per_byte: int = 1
    """Above 1 for a packed constant. Addresses count elements all the same."""

    def __getitem__(self, address: Dim) -> Value:
        """Zero where a mask fails. Masks do not apply to private and local memory."""
        k, conditions = self.builder, self._conditions()
        var = vector_variable(address, *(conditions or ()))
        dtype, width = self.element.dtype, var.hi + 1 if var else self.element.width
        if conditions is None:
            return k.constant(0, dtype, width)
        if 1 < (size := self.piece(address)) < width:
            return k.pack([self._load_lanes(address, x) for x in self._pieces(width, size)])
        start = consecutive(address) if var else address
        if var and start is not None and (start % self.per_byte != 0 or width < self.per_byte):
            start = None
        if start is not None and not vector_variable(*conditions):
            if self.per_byte > 1:
                return self._load_packed(start, width)
            operands, align = [self.ssa, *self._mask(conditions)], self._alignment(start, width)
            return k.pure(ocl.LoadOp, operands, dtype, width, [start], self.unchanging, align=align)

        def by_lane() -> Value:
            return k.each_lane(width, lambda lane: self[at_lane(address, lane)])

        whole = k.for_all_lanes(conditions)
        if start is None or whole is None:
            return by_lane()
        result = k.private(dtype, 1, width)
        with k.when(*whole), k.loosened([]):
            result[0] = self[address]
        with k.unless(*whole):
            result[0] = by_lane()
        return result[0]

    def __setitem__(self, address: Dim, value: Value | float) -> None:
        k, conditions = self.builder, self._conditions()
        if conditions is None:
            return
        var = vector_variable(address, *conditions)
        dtype, width = self.element.dtype, var.hi + 1 if var else self.element.width
        stored = value.to(dtype) if isinstance(value, Value) else k.constant(value, dtype, width)
        if 1 < self.piece(address) < width:
            for lanes, half in zip(
                self._pieces(width, width // 2), k.widen(stored, width).halves()
            ):
                self._store_lanes(address, lanes, half)
            return
        start = consecutive(address) if var else address
        if start is not None and not vector_variable(*conditions):
            operands = [self.ssa, k.widen(stored, width).ssa, *self._mask(conditions)]
            k.emit(ocl.StoreOp, operands, [start], align=self._alignment(start, width))
            return
        whole = None if start is None else k.for_all_lanes(conditions)
        if whole is not None:
            with k.when(*whole), k.loosened([]):
                self[address] = stored
        with k.unless(*(whole or [-1])):
            for lane in range(width):
                self._store_lanes(address, lane, stored[lane])

    def prefetch(self, address: Dim) -> None:
        self.builder.emit(ocl.PrefetchOp, [self.ssa], [address // self.per_byte])

    def is_one_access(self, address: Dim, align: int = 1) -> bool:
        """Whether the vector at ``address`` is consecutive, so aligned, and under one mask."""
        start = consecutive(address)
        return (
            start is not None
            and (self._alignment(start, align) or 1) == align
            and not vector_variable(*(self._conditions() or ()))
        )

    def piece(self, address: Dim) -> int:
        """On a GPU, the most lanes of the vector that are each one aligned access. Else 1."""
        k = self.builder
        if not k.target.is_gpu or not self._is_masked or self.per_byte > 1:
            return 1

        def suits(lanes: Dim) -> bool:
            with k.at_lane(lanes):
                return self.is_one_access(at_lane(address, lanes), size)

        size = width = k.width_of(address)
        while size > 1 and size * self.element.bytes >= _LEAST_PIECE_BYTES:
            if all(map(suits, self._pieces(width, size))):
                return size
            size //= 2
        return 1

    def copy_to(self, target: Pointer, to: Dim, address: Dim) -> None:
        """Start to copy a vector that has pieces into local memory."""
        k, size = self.builder, self.piece(address)
        count = size * self.element.bytes
        for lanes in self._pieces(k.width_of(address), size):
            with k.at_lane(lanes):
                conditions = self._conditions()
            operands = [
                target.ssa,
                self.ssa,
                *self._mask([-1] if conditions is None else conditions),
            ]
            starts = [at_lane(at, at_lane(lanes, 0)) for at in (to, address)]
            k.emit(ocl.CopyAsyncOp, operands, starts, bytes=count if count < 16 else None)

    def _pieces(self, width: int, size: int) -> list[Dim]:
        return [first + self.builder.vector(size) for first in range(0, width, size)]

    def _load_lanes(self, address: Dim, lanes: Dim) -> Value:
        with self.builder.at_lane(lanes):
            return self[at_lane(address, lanes)]

    def _store_lanes(self, address: Dim, lanes: Dim, value: Value) -> None:
        with self.builder.at_lane(lanes):
            self[at_lane(address, lanes)] = value

    def _load_packed(self, start: Dim, width: int) -> Value:
        """One element, or whole bytes. Each lane shifts the word that holds its element."""
        k, dtype, count = self.builder, self.element.dtype, max(width // self.per_byte, 1)
        plain = replace(self, element=ocl.Vector(dtypes.u8), per_byte=1)
        data = plain[start // self.per_byte + k.vector(count)]
        word = dtypes.integer(8 * min(count, 4), signed=False)
        words = k.pure(ocl.ApplyOp, [data.ssa], word, count // word.size, f="bitcast")
        lanes = [words[i * dtype.bits // 32].to(dtypes.u32) for i in range(width)]
        places = k.index_value((start % self.per_byte + k.vector(width)) * dtype.bits % 32)
        codes = k.pack(lanes) >> places.to(dtypes.u32) & (1 << dtype.bits) - 1
        return k.bitcast(codes.to(dtypes.u8), dtype)

    @property
    def _is_masked(self) -> bool:
        return ocl.pointee_of(self.ssa)[0] in ("global", "constant")

    def _conditions(self) -> list[Dim] | None:
        return self.builder.open_masks() if self._is_masked else []

    def _mask(self, conditions: Sequence[Dim]) -> list[SSAValue]:
        return [self.builder.holds(*conditions).ssa] if conditions else []

    def _alignment(self, start: Dim, width: int) -> int | None:
        if width == self.element.width:
            return None
        return math.gcd(expr.known_factor(start), self.alignment // self.element.bytes, width)
