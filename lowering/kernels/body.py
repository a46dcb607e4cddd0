"""A fused group inside a kernel: its loaders, its epilogue, and the memory behind them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Protocol

from xdsl.ir import BlockArgument, SSAValue

from ...dialects import nn, ocl
from ...dialects.algebra import run_region
from ...dialects.layout import at_index
from ...dialects.nn.base import broadcast_index
from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims
from . import approximations
from .added_zeros import without_added_zeros
from .builder import KernelBuilder
from .pointers import Pointer
from .values import Value, at_lane, consecutive, inside, vector_variable
from .whole_numbers import WholeNumbers

_STREAMED_BYTES = 4 << 20


@dataclass(frozen=True)
class Operand:
    """What a kernel is specialised to, of the memory that it reads or writes."""

    info: nn.TensorInfo
    address: Dim
    """Elements from the pointer, over ``index_variables``."""
    alignment: int
    is_constant: bool
    is_whole: bool


class Memory:
    def __init__(self, k: KernelBuilder, operand: Operand, written: bool) -> None:
        self.operand, self.info = operand, operand.info
        stored = dtypes.u8 if self.info.dtype is dtypes.boolean else self.info.dtype
        space = "constant" if operand.is_constant else "global"
        self.pointer = k.argument(space, stored, operand.alignment, unchanging=not written)

    @property
    def is_streamed(self) -> bool:
        """Whether it is too large to be in a CPU's cache, so that fetching it ahead pays."""
        return self.info.elements * self.info.dtype.size >= _STREAMED_BYTES

    def address(self, index: Sequence[Dim]) -> Dim:
        return expr.recombine(at_index(self.operand.address, index))

    def __getitem__(self, index: Sequence[Dim]) -> Value:
        return self.pointer[self.address(index)].to(self.info.dtype.compute)

    def overreading(self, index: Sequence[Dim]) -> Value:
        """A vector whose masked lanes hold anything. It is one load if all lanes lie in memory."""
        k, info, address = self.pointer.builder, self.info, self.address(index)
        start, width = consecutive(address), k.width_of(address)
        if start is None or not self.operand.is_whole or self.pointer.per_byte > 1:
            return self[index]
        result = k.private(info.dtype.compute, 1, width)
        within = start, info.physical.size(info.shape) - width - start
        with k.when(*within), k.loosened([]):
            result[0] = self[index]
        with k.unless(*within):
            result[0] = self[index]
        return result[0]

    def __setitem__(self, index: Sequence[Dim], value: Value) -> None:
        self.pointer[self.address(index)] = value


class Extras(Protocol):
    def faults(self, k: KernelBuilder) -> Pointer:
        """The word to set on finding an index out of range."""
        ...


class Body:
    def __init__(
        self, k: KernelBuilder, group: nn.Group, operands: Sequence[Operand], extras: Extras
    ) -> None:
        self.k, self.group, self.extras = k, group, extras
        self.whole_numbers = WholeNumbers()
        reads = len(group.arguments)
        self.inputs = [Memory(k, operand, written=False) for operand in operands[:reads]]
        self.outputs = [Memory(k, operand, written=True) for operand in operands[reads:]]
        self.stores_halves = {x.info.dtype for x in self.outputs} <= {dtypes.f16, dtypes.bf16}

    def direct(self, value: SSAValue) -> Memory | None:
        """The memory that holds a value as it is, if no arithmetic stands between."""
        argument = self.group.direct_argument(value)
        return None if argument is None else self.inputs[argument.index]

    def read(
        self, value: SSAValue, index: Sequence[Dim], given: Mapping[SSAValue, Value] = {}
    ) -> Value:
        """An element of any value of the group. ``given`` has those that are at hand."""
        return self._element(value, tuple(index), dict(given))

    def read_or(
        self,
        fill: float,
        value: SSAValue,
        index: Sequence[Dim],
        conditions: Sequence[Dim],
        given: Mapping[SSAValue, Value] = {},
    ) -> Value:
        """As ``read`` where the conditions hold, and ``fill`` elsewhere."""
        memory = None if given else self.direct(value)
        conditions = [condition for condition in conditions if expr.lower(condition) < 0]
        with self.k.masked(*conditions):
            if memory and not self.k.target.is_gpu and vector_variable(*conditions):
                element = memory.overreading(index)
            elif memory and fill == 0:
                return memory[index]
            else:
                element = self.read(value, index, given)
        return self.k.holds(*conditions).select(element, fill)

    def results(
        self, index: Sequence[Dim], anchor: Value | None, given: Mapping[SSAValue, Value] = {}
    ) -> list[Value]:
        """The epilogue: each result's element, from the anchor's."""
        known = dict(given)
        if self.group.anchor and anchor is not None:
            known[self.group.anchor.value] = anchor
        return [self._element(result, tuple(index), known) for result in self.group.results]

    def write(self, index: Sequence[Dim], results: Sequence[Value]) -> None:
        for output, result in zip(self.outputs, results):
            output[index] = result

    def finish(self, index: Sequence[Dim], anchor: Value | None) -> None:
        self.write(index, self.results(index, without_added_zeros(self, index, (), anchor)))

    def finish_all(
        self,
        elements: Sequence[tuple[Dims, Sequence[Dim], Value | None]],
        given: Sequence[Mapping[SSAValue, Value]] = (),
    ) -> None:
        """Each is an index, its conditions and the anchor's value. Loads precede all stores."""
        elements = [(i, c, without_added_zeros(self, i, c, sums)) for i, c, sums in elements]
        results: list[list[Value]] = []
        for (index, conditions, anchor), known in zip(elements, given or repeat({})):
            with self.k.masked(*conditions):
                results.append(self.results(index, anchor, known))
        for (index, conditions, _), values in zip(elements, results):
            with self.k.masked(*conditions):
                self.write(index, values)

    def preload(self, index: Sequence[Dim], operand: SSAValue | None = None) -> None:
        """Load now what the epilogue reads at an index, or the constants of an operand's prologue.
        The builder hands out the same values when they are asked for later."""
        anchor, needed = self.group.anchor, self.group.epilogue
        if anchor and operand is not None:
            prologue = self.group.prologues[list(anchor.operands).index(operand)]
            needed = set(filter(self.group.is_constant, prologue))
        for argument in self.group.arguments:
            if argument in needed:
                self.stored(argument, index)

    def generated(self, op: nn.GenerateOp, index: Dims) -> Value:
        arguments = [self.k.index_value(position) for position in index]
        (result,) = run_region(op.body, arguments, _Algebra(self, op, index))
        return result.to(op.info.dtype.compute)

    def checked_index(self, value: Value, extent: Dim, checked: bool) -> Dim:
        """A scalar from data, clamped to ``extent``. One outside it is a fault if ``checked``."""
        return self.index_below(self.clamped(value, extent, checked), extent)

    def clamped(self, value: Value, extent: Dim, checked: bool) -> Value:
        """As ``checked_index`` for each lane, as i32."""
        k = self.k
        wide = value if value.dtype is dtypes.i32 else value.to(dtypes.i64)
        clamped = wide.min(k.index_value(extent - 1).to(wide.dtype)).max(0)
        if checked:
            faulty = k.unmasked() & k.holds(extent - 1).select(clamped.ne(wide), True)
            with k.given(faulty.any()):
                self.extras.faults(k)[0] = 1
        return clamped.to(dtypes.i32)

    def index_below(self, value: Value, extent: Dim) -> Dim:
        return self.k.as_index(value, 0, max(expr.upper(extent) - 1, 0))

    def stored(self, argument: BlockArgument, index: Sequence[Dim]) -> Value:
        """An element of an argument, in the type that memory holds it in."""
        memory = self.inputs[argument.index]
        own = broadcast_index(tuple(index), memory.info.shape)
        bounds = [c for i, n in zip(own, memory.info.shape) for c in inside(i, n)]
        # Under no more masks than keep it in bounds, a constant's load serves more elements.
        with self.k.loosened(bounds) if memory.operand.is_constant else self.k.masked():
            return memory.pointer[memory.address(own)]

    def _element(self, value: SSAValue, index: Dims, known: dict[SSAValue, Value]) -> Value:
        if value in known:
            return known[value]
        op, tensor = value.owner, nn.info(value)
        if isinstance(value, BlockArgument):
            result = self.stored(value, index)
        elif isinstance(op, nn.MapOp):
            arguments = [self._element(operand, index, known) for operand in op.inputs]
            (result,) = run_region(op.body, arguments, _Algebra(self, None, index))
        else:
            assert isinstance(op, nn.ReorderOp)
            result = self._element(op.input, index, known)
            if tensor.dtype is not nn.info(op.input).dtype:
                result = result.to(tensor.dtype)
        if tensor.dtype.is_small:
            # Rounding to so few bits is part of the result, whether or not it is stored.
            result = result.to(tensor.dtype)
        known[value] = result.to(tensor.dtype.compute)
        return known[value]


def _inexact(x: Value) -> Value:
    """A product for a quotient by a constant, where the last bit is about to be lost anyway."""
    op = x.ssa.owner
    if not isinstance(op, ocl.ApplyOp) or op.f.data != "div" or x.dtype is not dtypes.f32:
        return x
    dividend, divisor = op.operands[0], op.operands[1].owner
    if not isinstance(divisor, ocl.ConstantOp) or not 1e-30 < abs(divisor.value.data) < 1e30:
        return x
    return Value(x.builder, dividend, x.dtype, x.width) * (1 / divisor.value.data)


class _Algebra:
    """Turns a scalar region into kernel ops."""

    def __init__(self, body: Body, op: nn.GenerateOp | None, index: Dims) -> None:
        self._body, self._k, self._op, self._index = body, body.k, op, index
        self._powers: set[SSAValue] = set()

    def dtype(self, value: Value) -> DType:
        return value.dtype

    def constant(self, value: float, dtype: DType) -> Value:
        return self._k.constant(value, dtype)

    def convert(self, value: Value, dtype: DType) -> Value:
        return self._body.whole_numbers.converted(value, dtype)

    def bitcast(self, value: Value, dtype: DType) -> Value:
        return self._k.bitcast(value, dtype)

    def size(self, value: Dim) -> Value:
        return self._k.index_value(value)

    def apply(self, function: str, *arguments: Value) -> Value:
        x = arguments[0]
        if function == "round":
            return self._body.whole_numbers.rounded(x)
        if function in ("add", "sub") and (number := arguments[1].number) is not None:
            by = number if function == "add" else -number
            return self._body.whole_numbers.moved(x, by, self._k.apply(function, *arguments))
        if function == "exp":
            power = (approximations.coarse_exp if self._is_coarse(x) else approximations.exp)(x)
            self._powers.add(power.ssa)
            return power
        if function == "div" and self._is_logistic(arguments[1]):
            return approximations.divide(x, arguments[1])
        # These two lose their relative accuracy near 0, which a product's sums have lost already.
        coarse = self._is_coarse(x) and isinstance(self._body.group.anchor, nn.ProductOp)
        if function == "tanh":
            return approximations.coarse_tanh(x) if coarse else approximations.tanh(x)
        if function == "erf":
            return (approximations.coarse_erf if coarse else approximations.erf)(_inexact(x))
        if function in ("log", "log1p"):
            return approximations.log(x) if function == "log" else approximations.log1p(x)
        if function == "pow" and arguments[1].number in (2, 3):
            return x * x if arguments[1].number == 2 else x * x * x
        return self._k.apply(function, *arguments)

    def _is_coarse(self, x: Value) -> bool:
        """Whether a GPU computes it in f32 for results that are stored in 16 bits."""
        return self._k.target.is_gpu and x.dtype is dtypes.f32 and self._body.stores_halves

    def _is_logistic(self, divisor: Value) -> bool:
        """Whether it is ``1 + exp(x)``, which is inexact already, and huge only in a far tail."""
        op = divisor.ssa.owner
        if not isinstance(op, ocl.ApplyOp) or op.f.data != "add":
            return False
        one = self._k.constant(1, divisor.dtype, divisor.width).ssa
        return one in op.operands and not self._powers.isdisjoint(op.operands)

    def load(self, tensor: int, indices: Sequence[Value], checked: bool) -> Value:
        assert self._op is not None
        k, source = self._k, self._op.inputs[tensor]
        shape = nn.info(source).shape
        own = list(zip(self._index, self._op.info.shape))

        def safe(value: Value, extent: Dim) -> bool:
            """The op's own index is within its extent wherever the masks hold."""
            if value.index is None:
                return False
            if expr.lower(value.index) >= 0 and expr.upper(value.index - extent) < 0:
                return True
            return any(value.index == i and expr.upper(n - extent) <= 0 for i, n in own)

        body = self._body
        clamped = {
            axis: body.clamped(value, extent, checked)
            for axis, (value, extent) in enumerate(zip(indices, shape))
            if not safe(value, extent)
        }

        def read(lane: int | None, given: Mapping[int, Dim] = {}) -> Value:
            index: list[Dim] = []
            for axis, (value, extent) in enumerate(zip(indices, shape)):
                if axis in given:
                    index.append(given[axis])
                elif axis in clamped:
                    index.append(body.index_below(clamped[axis][lane or 0], extent))
                elif value.index is not None:
                    index.append(value.index if lane is None else at_lane(value.index, lane))
            with k.masked(*(extent - 1 for extent in shape)):
                return body.read(source, index)

        width = max((value.width for value in clamped.values()), default=1)
        if width == 1:
            return read(None)
        axis, *others = (axis for axis, value in enumerate(indices) if value.width > 1)
        stored, dtype = body.direct(source), nn.info(source).dtype.compute
        along = stored is not None and stored.info.physical.innermost(shape) == axis
        if (
            k.target.is_gpu
            or others
            or not along
            or dtype.size != 4
            or expr.lower(shape[axis]) < width
        ):
            return k.each_lane(width, read)
        # Indices that lie close together, as in padding and enlarging, take one load and a shuffle.
        start = clamped[axis][0].min(k.index_value(shape[axis] - width))
        offsets, result = (clamped[axis] - start).to(dtypes.u32), k.private(dtype, 1, width)
        apart = (offsets >= width).any()
        with k.given(apart):
            result[0] = k.each_lane(width, read)
        with k.given(apart.eq(False)), k.at_lane(0):
            window = read(
                0, {axis: body.index_below(start, shape[axis] - width + 1) + k.vector(width)}
            )
            result[0] = k.pure(ocl.ApplyOp, [window.ssa, offsets.ssa], dtype, width, f="shuffle")
        return result[0]

    def repeat(
        self,
        count: Dim,
        initial: list[Value],
        body: Callable[[list[Value]], list[Value]],
        limit: Value | None,
    ) -> list[Value]:
        k = self._k
        if limit is not None:
            most = limit.folded("max").min(k.index_value(count))
            count = k.as_index(most.max(0), 0, expr.upper(count))
        carried = [k.private(value.dtype, 1, k.width_of(*self._index)) for value in initial]
        for variable, value in zip(carried, initial):
            variable[0] = value
        with k.loop(count) as step:
            results = body([k.index_value(step), *(variable[0] for variable in carried)])
            for variable, value in zip(carried, results):
                variable[0] = value
        return [variable[0] for variable in carried]
