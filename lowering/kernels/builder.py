"""Builds kernel bodies, so that a generator reads like the kernel it makes.

Indices are expressions. One that holds the variable of ``KernelBuilder.vector`` stands for a whole
vector of indices: a load or store there becomes as few accesses as the addresses turn out to allow.
So a generator is right in every layout.
A condition is an expression too, and holds when it is not negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects import ocl
from ...dialects.functions import COMPARISONS
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims, Var
from ...runtime.target import Target
from . import small_types
from .pointers import Pointer
from .values import VECTOR, Value, at_lane, vector_variable

_LOCAL_ALIGNMENT = 128
_DISPOSABLE = (
    *(ocl.ConstantOp, ocl.IndexOp, ocl.HoldsOp, ocl.ApplyOp, ocl.ExtractOp),
    *(ocl.LoadOp, ocl.PrivateOp, ocl.LocalOp),
)


@dataclass
class _Scope:
    block: Block
    shared: dict[Hashable, Value] = field(default_factory=dict[Hashable, Value])
    facts: Sequence[Dim] = ()


@cache
def _value_type(dtype: DType, width: int) -> ocl.ValueType:
    return ocl.ValueType(ocl.Vector(dtype, width))


class KernelBuilder:
    def __init__(self, target: Target, lanes: int, tiles: Dim, backwards: bool = False) -> None:
        self.target, self.lanes, self.tiles, self._backwards = target, lanes, tiles, backwards
        self.symbols: list[Var] = []
        """The dimensions that the kernel takes as its last arguments."""
        self._entry = Block(arg_types=[IndexType(), IndexType()])
        self._scopes = [_Scope(self._entry)]
        self._bound: dict[str, SSAValue] = {}
        self._indices: dict[tuple[SSAValue, int, int], Dim] = {}
        self._masks: list[Dim] = []
        self._decoded: dict[tuple[SSAValue, DType], Value] = {}
        self._local_bytes = self._local_peak = 0
        self._wide = False
        self.tile = self._bind(self._entry.args[0], 0, expr.upper(tiles) - 1, "tile")
        self.lane = self._bind(self._entry.args[1], 0, lanes - 1, "lane")
        self.tile = self.in_order(self.tile, tiles)

    def in_order(self, turn: Dim, count: Dim) -> Dim:
        """Which of so many pieces of work has a turn, in the kernel's direction."""
        if not self._backwards:
            return turn
        return self.as_index(self.index_value(count - 1 - turn), 0, expr.upper(count) - 1)

    def finish(self, key: str) -> ocl.KernelOp:
        for op in list(self._entry.walk(reverse=True)):
            if isinstance(op, _DISPOSABLE) and op.results[0].first_use is None and op.parent:
                op.parent.erase_op(op)
        return ocl.KernelOp.make(
            regions=[Region(self._entry)],
            key=key,
            lanes=self.lanes,
            local_bytes=max(self._local_bytes, self._local_peak) or None,
            wide=1 if self._wide else None,
        )

    # Memory

    def argument(self, space: str, dtype: DType, alignment: int, unchanging: bool) -> Pointer:
        per_byte = dtype.per_byte if space == "constant" else 1
        element = ocl.Vector(dtypes.u8 if per_byte > 1 else dtype)
        position = len(self._entry.args) - len(self.symbols)
        ssa = self._entry.insert_arg(ocl.PointerType((space, element)), position)
        return Pointer(self, ssa, ocl.Vector(dtype), alignment, unchanging, per_byte)

    def private(self, dtype: DType, count: int = 1, width: int = 1) -> Pointer:
        element = ocl.Vector(dtype, width)
        op = self.emit(ocl.PrivateOp, result=ocl.PointerType(("private", element)), count=count)
        return Pointer(self, op.results[0], element, _LOCAL_ALIGNMENT)

    def filled(self, value: float, dtype: DType, count: int = 1, width: int = 1) -> Pointer:
        """Private variables that start with ``value``."""
        variables = self.private(dtype, count, width)
        with self.unrolled(count) as position:
            variables[position] = value
        return variables

    def local(self, dtype: DType, count: int, width: int = 1) -> Pointer:
        element, offset = ocl.Vector(dtype, width), self._local_bytes
        size = count * (4 * width if dtype is dtypes.boolean else element.bytes)
        self._local_bytes += math.ceil(size / _LOCAL_ALIGNMENT) * _LOCAL_ALIGNMENT
        op = self.emit(ocl.LocalOp, result=ocl.PointerType(("local", element)), offset=offset)
        return Pointer(self, op.results[0], element, _LOCAL_ALIGNMENT)

    def reuse_local(self) -> None:
        """After a barrier: what is allocated from here on takes the place of all before it."""
        self._local_peak, self._local_bytes = max(self._local_peak, self._local_bytes), 0

    @staticmethod
    def vector(width: int) -> Dim:
        """The lanes of a vector, as an index."""
        return expr.symbol(VECTOR, 0, width - 1)

    # Control

    @contextmanager
    def loop(self, count: Dim, unroll: int | None = None) -> Generator[Dim]:
        if count == 1:
            yield 0
            return
        block = Block(arg_types=[IndexType()])
        with self._inside(block):
            yield self._bind(block.args[0], 0, expr.upper(count) - 1)
        if expr.upper(count) > 0:
            self.emit(ocl.ForOp, at=[count], regions=[Region(block)], unroll=unroll)
        else:
            block.drop_all_references()

    @contextmanager
    def loops(self, counts: Sequence[Dim], unroll: int | None = None) -> Generator[Dims]:
        """Nested loops, of which ``unroll`` applies to the innermost, or to all if it is 1."""
        with ExitStack() as stack:
            hints = [*[1 if unroll == 1 else None] * (len(counts) - 1), unroll]
            yield tuple(stack.enter_context(self.loop(n, hint)) for n, hint in zip(counts, hints))

    @contextmanager
    def unrolled(self, count: int) -> Generator[Dim]:
        with self.loop(count, unroll=0) as position:
            yield position

    @contextmanager
    def when(self, *conditions: Dim) -> Generator[None]:
        undecided = self._simplified(conditions)
        with self._branch(undecided, undecided is not None, unless=False):
            yield

    @contextmanager
    def unless(self, *conditions: Dim) -> Generator[None]:
        """Runs when any of the conditions fails."""
        undecided = self._simplified(conditions)
        with self._branch(undecided, undecided != [], unless=True):
            yield

    @contextmanager
    def given(self, condition: Value) -> Generator[None]:
        with self._inside(block := Block()):
            yield
        self.emit(ocl.IfOp, [condition.ssa], regions=[Region(block)])

    @contextmanager
    def masked(self, *conditions: Dim) -> Generator[None]:
        """Where a condition fails, global loads inside give zero and global stores do nothing."""
        with self._replacing_masks([*self._masks, *conditions]):
            yield

    @contextmanager
    def loosened(self, needed: Sequence[Dim]) -> Generator[None]:
        """Keep only the ``needed`` masks, provided that all of them are masks now."""
        wanted, present = self._simplified(needed), self._simplified(self._masks)
        enough = wanted is not None and present is not None and set(wanted) <= set(present)
        with self._replacing_masks(wanted or [] if enough else self._masks):
            yield

    def barrier(self) -> None:
        self.emit(ocl.BarrierOp)

    def holds(self, *conditions: Dim) -> Value:
        undecided = self._simplified(conditions)
        if not undecided:
            return self.constant(undecided is not None, dtypes.boolean)
        if var := vector_variable(*undecided):
            result = self.holds(*(c for c in undecided if not vector_variable(c)))
            for condition in filter(vector_variable, undecided):
                result = result & (self.index_value(condition) >= 0)
            return self.widen(result, var.hi + 1)
        return self.pure(ocl.HoldsOp, [], dtypes.boolean, 1, undecided)

    def unmasked(self) -> Value:
        """Whether all masks hold."""
        return self.holds(*self._masks)

    # Values

    def constant(self, number: float, dtype: DType, width: int = 1) -> Value:
        number = float(number) if dtype.is_float else int(number)
        ssa = self.pure(ocl.ConstantOp, [], dtype, width, value=number).ssa
        small = dtype is dtypes.i32 and width == 1
        return Value(self, ssa, dtype, width, int(number) if small else None, number)

    def index_value(self, index: Dim) -> Value:
        """An index as an i32."""
        if isinstance(index, int):
            return self.constant(index, dtypes.i32)
        var = vector_variable(index)
        if var is None:
            value = self.pure(ocl.IndexOp, [], dtypes.i32, 1, [index])
        elif (parts := expr.linear_in(index, var)) and parts[0] != 0:
            first, steps = self.index_value(parts[0]), self.index_value(index - parts[0])
            operands = [self.widen(first, steps.width).ssa, steps.ssa]
            value = self.pure(ocl.ApplyOp, operands, dtypes.i32, steps.width, f="add")
        else:
            value = self.pack([self.index_value(at_lane(index, i)) for i in range(var.hi + 1)])
        return Value(self, value.ssa, value.dtype, value.width, index)

    def as_index(self, value: Value, lo: int, hi: int) -> Dim:
        """A scalar integer that is known to lie between ``lo`` and ``hi``."""
        ssa = value.to(dtypes.i32).ssa
        key = ssa, lo, hi
        if key not in self._indices:
            self._indices[key] = self._bind(ssa, lo, hi)
        return self._indices[key]

    def assume_below(self, position: Dim, extent: Dim) -> Dim:
        """A position that a surrounding test keeps below ``extent``, with bounds that say so."""
        if expr.upper(position) < expr.upper(extent) or expr.upper(position) >= 2**31:
            return position
        return self.as_index(self.index_value(position), 0, expr.upper(extent) - 1)

    def at_most(self, position: Dim, limit: Dim) -> Dim:
        return expr.minimum(position, expr.maximum(limit, 0))

    @staticmethod
    def placeholder(name: str) -> Dim:
        """Any index at all, for finding out how an address would behave."""
        return expr.symbol(f"~{name}", 0, 1 << 16)

    @staticmethod
    def width_of(*index: Dim) -> int:
        var = vector_variable(*index)
        return var.hi + 1 if var else 1

    def apply(self, function: str, *arguments: Value | float) -> Value:
        first = int(function == "select")
        dtype = next((a.dtype for a in arguments[first:] if isinstance(a, Value)), dtypes.f32)
        width = max(a.width for a in arguments if isinstance(a, Value))
        values = [a if isinstance(a, Value) else self.constant(a, dtype) for a in arguments]
        if first and values[0].number is not None:
            return values[1] if values[0].number else values[2]
        if function == "and" and dtype is dtypes.boolean and values[0].number:
            return values[1]
        if function in ("add", "sub", "mul"):
            a, b = values[0].index, values[1].index
            if a is not None and b is not None:
                index = a + b if function == "add" else a - b if function == "sub" else a * b
                if max(map(abs, expr.bounds(index))) < 2**31:
                    return self.index_value(index)
        if dtype is dtypes.boolean and function not in ("and", "or", "xor", "eq", "ne", "select"):
            return self.apply(function, *(value.to(dtypes.u8) for value in values)).to(dtype)
        # A scalar condition selects between whole vectors.
        operands = [v if i < first else self.widen(v, width) for i, v in enumerate(values)]
        result = dtypes.boolean if function in COMPARISONS else dtype
        return self.pure(ocl.ApplyOp, [v.ssa for v in operands], result, width, f=function)

    def convert(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        if value.dtype.is_small:
            decoded = small_types.decode(value)
            self._decoded[decoded.ssa, value.dtype] = value
            return decoded.to(dtype)
        if dtype.is_small:
            known = self._decoded.get((value.ssa, dtype))
            return small_types.encode(value, dtype) if known is None else known
        op = value.ssa.owner
        if value.dtype is dtypes.f32 and isinstance(op, ocl.ApplyOp) and op.f.data == "convert":
            source = op.operands[0]
            if dtype.compute is dtypes.f32 and ocl.vector_of(source).dtype is dtype:
                return Value(self, source, dtype, value.width)
        if dtypes.f32 not in (value.dtype, dtype) and (
            value.dtype.compute is not value.dtype or dtype.compute is not dtype
        ):
            return value.to(dtypes.f32).to(dtype)
        if dtype is dtypes.boolean:
            return value.ne(0)
        if value.dtype.is_float and not dtype.is_float and dtype.size < 4:
            # Out of range, GPUs would saturate where CPUs and NumPy wrap around.
            return value.to(dtypes.i32).to(dtype)
        if value.dtype is dtypes.boolean:
            return value.select(self.constant(1, dtype), 0)
        return self.pure(ocl.ApplyOp, [value.ssa], dtype, value.width, f="convert")

    def bitcast(self, value: Value, dtype: DType) -> Value:
        return self.pure(ocl.ApplyOp, [value.ssa], dtype, value.width, f="bitcast")

    def widen(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if value.number is not None:
            return self.constant(value.number, value.dtype, width)
        return self.pure(ocl.ApplyOp, [value.ssa], value.dtype, width, f="splat")

    def pack(self, lanes: Sequence[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        width = sum(part.width for part in lanes)
        return self.pure(ocl.ApplyOp, [v.ssa for v in lanes], lanes[0].dtype, width, f="pack")

    def each_lane(self, width: int, scalar: Callable[[int], Value]) -> Value:
        """A vector of what ``scalar`` gives for each lane, under that lane's masks."""
        lanes: list[Value] = []
        for lane in range(width):
            with self.at_lane(lane):
                lanes.append(scalar(lane))
        return self.pack(lanes)

    # Ops

    def emit(
        self,
        kind: type[ocl.BodyOp],
        operands: Sequence[SSAValue] = (),
        at: Sequence[Dim] = (),
        result: Attribute | None = None,
        regions: Sequence[Region] = (),
        **properties: object,
    ) -> ocl.BodyOp:
        expressions = tuple(at)
        self._wide |= any(expr.magnitude(e) >= 2**31 for e in expressions)
        indices = [self._lookup(var) for var in ocl.index_order(expressions)]
        types = [] if result is None else [result]
        op = kind.make([*operands, *indices], types, regions, at=expressions or None, **properties)
        self._scopes[-1].block.add_op(op)
        return op

    def pure(
        self,
        kind: type[ocl.BodyOp],
        operands: Sequence[SSAValue],
        dtype: DType,
        width: int,
        at: Sequence[Dim] = (),
        share: bool = True,
        **properties: object,
    ) -> Value:
        """An op with one value as its result. An equal one that is in scope is reused."""
        key = (kind, *operands, dtype, width, *at, repr(properties))
        if share:
            for scope in self._scopes:
                if key in scope.shared:
                    return scope.shared[key]
        op = self.emit(kind, operands, at, _value_type(dtype, width), (), **properties)
        self._scopes[-1].shared[key] = value = Value(self, op.results[0], dtype, width)
        return value

    def _bind(self, ssa: SSAValue, lo: int, hi: int, hint: str | None = None) -> Dim:
        name = f"~{len(self._bound):05}"
        self._bound[name] = ssa
        ssa.name_hint = hint
        return expr.symbol(name, lo, hi)

    def _lookup(self, var: Var) -> SSAValue:
        if var.name not in self._bound:
            assert var.name != VECTOR, "a vector of indices reached a scalar op"
            self.symbols.append(var)
            self._bound[var.name] = self._entry.insert_arg(IndexType(), len(self._entry.args))
        return self._bound[var.name]

    @contextmanager
    def _inside(self, block: Block, facts: Sequence[Dim] = ()) -> Generator[None]:
        self._scopes.append(_Scope(block, facts=facts))
        yield
        self._scopes.pop()

    @contextmanager
    def _branch(self, conditions: list[Dim] | None, reached: bool, unless: bool) -> Generator[None]:
        if reached and not conditions:
            yield
            return
        with self._inside(block := Block(), () if unless else conditions or ()):
            yield
        if conditions and block.first_op:
            test = self.holds(*conditions).ssa
            self.emit(ocl.IfOp, [test], regions=[Region(block)], unless=1 if unless else None)
        else:
            block.drop_all_references()

    @contextmanager
    def _replacing_masks(self, masks: list[Dim]) -> Generator[None]:
        outer, self._masks = self._masks, masks
        yield
        self._masks = outer

    @contextmanager
    def at_lane(self, lane: Dim) -> Generator[None]:
        """Inside, the masks are those of one lane of a vector."""
        with self._replacing_masks([at_lane(mask, lane) for mask in self._masks]):
            yield

    def open_masks(self) -> list[Dim] | None:
        """Those that are not known to hold, or None if one is known to fail."""
        return self._simplified(self._masks)

    def _simplified(self, conditions: Sequence[Dim]) -> list[Dim] | None:
        """The conditions that are not known to hold, or None if one is known to fail."""
        kept: list[Dim] = []
        facts = [fact for scope in self._scopes for fact in scope.facts]
        for condition in conditions:
            if expr.upper(condition) < 0:
                return None
            if expr.lower(condition) >= 0:
                continue
            var = vector_variable(condition)
            if var and not vector_variable(coarse := condition // (var.hi + 1)):
                condition = coarse
            if not any(expr.lower(condition - fact) >= 0 for fact in (*facts, *kept)):
                kept.append(condition)
        return kept

    def for_all_lanes(self, conditions: Sequence[Dim]) -> list[Dim] | None:
        """Scalar conditions under which every lane passes, if there are such and they can hold."""
        whole: list[Dim] = []
        for condition in conditions:
            var = vector_variable(condition)
            parts = expr.linear_in(condition, var) if var else (condition, 0)
            if parts is None:
                return None
            whole.append(parts[0] + min(parts[1], 0) * (var.hi if var else 0))
        return None if self._simplified(whole) is None else whole
