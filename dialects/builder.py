"""Builds nn modules from Python. The importers build through it too."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from ..runtime import dtypes, expr
from ..runtime.dtypes import Array, DType, dtype_of
from ..runtime.expr import Dim, Dims
from . import limits, nn
from .interpreter import fold, fold_size
from .layout import Layout
from .nn.flow import live_ops
from .operators import Operators
from .plain_op import add_origin, origin
from .scalar import INDEX, Scalar, ScalarBuilder
from .weights import Blob

TypeLike: TypeAlias = DType | str | npt.DTypeLike
Operand: TypeAlias = "Tensor | Array | float"
Axes: TypeAlias = Iterable[int] | int


@dataclass(frozen=True, eq=False)
class Tensor(Operators):
    """A value under construction. Python's operators broadcast as NumPy's do."""

    builder: CoreBuilder
    value: SSAValue

    @property
    def shape(self) -> Dims:
        return nn.info(self.value).shape

    @property
    def dtype(self) -> DType:
        return nn.info(self.value).dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def call(self, function: str, *arguments: Any) -> Tensor:
        return self.builder.apply(function, *arguments)

    def __matmul__(self, other: Tensor | Array) -> Tensor:
        return self.builder.matmul(self, other)

    def __rmatmul__(self, other: Array) -> Tensor:
        return self.builder.matmul(self.builder.tensor(other, self.dtype), self)

    def __repr__(self) -> str:
        return f"Tensor({nn.info(self.value)})"


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def as_dims(values: Iterable[Any] | Dim) -> Dims:
    """As in NumPy, one number is a shape too."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(map(_as_dim, values))
    return (_as_dim(values),)


def _as_dim(value: Any) -> Dim:
    if isinstance(value, expr.Expr):
        return value
    with suppress(TypeError, ValueError, OverflowError):
        if int(value) == value:
            return int(value)
    raise Error(f"a size is a whole number or a result of Builder.symbol, not {value!r}")


def _numbers(data: Any, dtype: np.dtype[Any] | None = None) -> Array:
    # NumPy would make NaN of the one, and parse the other.
    if data is None or isinstance(data, str):
        raise Error(f"{data!r} is not a number or an array of numbers")
    return np.asarray(data, dtype)


class CoreBuilder:
    """One method for each op of the dialect. ``Builder`` adds the layers that are made of them."""

    def __init__(self) -> None:
        self._entry = self._block = Block()
        self._inputs: dict[str, SSAValue] = {}
        self._states: dict[SSAValue, str] = {}
        self._known: dict[SSAValue, Array | None] = {}
        self._origin: set[str] = set()
        self._added: list[Operation] = []
        self._op_count = 0

    @contextmanager
    def named(self, name: str) -> Generator[None]:
        """Ops built inside are recorded as coming from the source node ``name``."""
        outer = self._origin, self._added
        self._origin, self._added = {name} if name else set(), []
        try:
            yield
            for op in self._added:
                add_origin(op, filter(None, [name]))
                add_origin(op, self._origin)
            outer[1].extend(self._added)
        finally:
            self._origin, self._added = outer

    @staticmethod
    def symbol(name: str, sizes: range) -> Dim:
        """A dimension that may take any size in ``sizes``."""
        if not isinstance(sizes, Sequence):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise Error(f"the sizes of {name!r} must be a range, not {sizes!r}")
        if not sizes or min(sizes[0], sizes[-1]) < 0:
            raise Error(f"{sizes} holds no sizes for {name!r}")
        return expr.symbol(name, *sorted((sizes[0], sizes[-1])))

    def input(
        self, name: str, shape: Iterable[Dim], dtype: TypeLike = "f32", layout: str | None = None
    ) -> Tensor:
        """An input with this logical shape, passed in the physical order of ``layout``."""
        if name in self._inputs:
            raise Error(f"there already is an input named {name!r}")
        info = nn.TensorInfo(dtype_of(dtype), as_dims(shape))
        kind = self._type(info.with_layout(Layout.parse(layout) if layout else None))
        self._inputs[name] = self._entry.insert_arg(kind, len(self._entry.args))
        return Tensor(self, self._inputs[name])

    def constant(self, data: npt.ArrayLike, dtype: TypeLike | None = None) -> Tensor:
        """Python floats become f32. An array that can still be written to is copied."""
        array = _numbers(data, None if dtype is None else dtype_of(dtype).numpy)
        if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
            array = array.astype(np.float32)
        op = nn.ConstantOp.of(array.copy() if array.flags.writeable else array)
        self._block.add_op(op)
        return Tensor(self, op.value)

    def dimensions(self, values: Sequence[Dim]) -> Tensor:
        """A vector of i64 that holds these dimensions."""
        if all(isinstance(value, int) for value in values):
            return self._add(nn.ConstantOp.of(np.array(values, np.int64)))

        def body(scalars: ScalarBuilder, position: Scalar) -> Scalar:
            result = scalars.size(values[0], dtypes.i64)
            for place, value in enumerate(values[1:], 1):
                result = position.eq(place).select(scalars.size(value, dtypes.i64), result)
            return result

        return self.generate([len(values)], dtypes.i64, body, kind="shape")

    def state(self, name: str, initial: npt.ArrayLike) -> Tensor:
        """A value that lasts between runs. The result is what it holds when a run begins."""
        array = self.known(self.constant(initial))
        assert array is not None
        blob = Blob(array)
        kind = self._type(nn.TensorInfo(blob.dtype, array.shape))
        op = nn.StateOp.make((), [kind], key=name, initial=blob)
        self._block.add_op(op)
        self._states[op.result] = name
        return Tensor(self, op.result)

    def assign(self, state: Tensor, value: Tensor) -> None:
        """Have ``state`` hold ``value`` from the next run on."""
        if state.value not in self._states:
            raise Error("only a result of Builder.state can be assigned to")
        value = self.copy(value) if nn.info(value.value).layout else value
        self._block.add_op(nn.AssignOp.make([value.value], key=self._states[state.value]))

    def finish(self, outputs: Mapping[str, Tensor]) -> ModuleOp:
        """The module with these outputs. One that is pinned is returned in its physical order."""
        if not isinstance(outputs, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise Error("finish takes a dict from name to tensor, such as {'y': y}")
        values = [self.tensor(tensor).value for tensor in outputs.values()]
        layouts = tuple(str(nn.info(value).layout or "") for value in values)
        block = Block(arg_types=self._block.arg_types)
        copies: dict[SSAValue, SSAValue] = dict(zip(self._block.args, block.args))
        block.add_ops(op.clone(copies) for op in live_ops(self._block, values))
        results = (copies.get(value, value) for value in values)
        pinned = layouts if any(layouts) else None
        block.add_op(nn.OutputOp.make(results, names=tuple(outputs), layouts=pinned))
        graph = nn.GraphOp.make(regions=[Region(block)], inputs=tuple(self._inputs))
        with _as_errors():
            graph.verify_()
            for op in graph.walk() if nn.has_flow(block) else ():
                if isinstance(op, nn.FlowOp):
                    op.verify_()
        return ModuleOp([graph])

    def known(self, tensor: Tensor) -> Array | None:
        """The tensor's value if constants and shapes decide it, as objects where it holds symbols.

        The nodes that computed it count as sources of the node that is being built.
        """
        pending, seen = [tensor.value], {tensor.value}
        while pending:
            value = pending[-1]
            if value in self._known or not isinstance(value, OpResult):
                self._known.setdefault(pending.pop(), None)
                continue
            operands = [self._known.get(x) for x in value.op.operands if x in self._known]
            arrays = [array for array in operands if array is not None]
            if len(arrays) < len(operands) or isinstance(value.op, nn.PinOp):
                self._known[value] = None
            elif len(arrays) == len(value.op.operands):
                self._known[value] = fold(value.op, arrays)
            else:
                pending.append(next(x for x in value.op.operands if x not in self._known))
        if self._known[tensor.value] is not None:
            pending = [tensor.value]
            while pending:
                owner = pending.pop().owner
                if isinstance(owner, Operation):
                    self._origin.update(origin(owner))
                    pending += set(owner.operands) - seen
                    seen.update(owner.operands)
        return self._known[tensor.value]

    def require_foldable(self, tensor: Tensor) -> None:
        """Raises if ``known`` gave no value because an op on the way is too large to fold."""
        for op in live_ops(self._block, [tensor.value]):
            arrays = [array for x in op.operands if (array := self._known.get(x)) is not None]
            fixed = isinstance(op, nn.TensorOp) and not any(map(expr.variables, op.info.shape))
            if isinstance(op, nn.TensorOp) and fixed and len(arrays) == len(op.operands):
                limits.FOLDED.check(fold_size(op, arrays), "a value that decides a shape")

    def inputs_behind(self, tensor: Tensor) -> list[str]:
        """The inputs whose values a tensor is computed from."""
        pending, seen = [tensor.value], {tensor.value}
        while pending:
            if isinstance(owner := pending.pop().owner, Operation):
                pending += set(owner.operands) - seen
                seen.update(owner.operands)
        return [name for name, value in self._inputs.items() if value in seen]

    def emit(
        self, kind: type[nn.TensorOp], operands: Sequence[Tensor], /, **options: Any
    ) -> Tensor:
        """Add any op; see ``TensorOp.infer``."""
        with _as_errors():
            return self._add(kind.infer([self.tensor(x).value for x in operands], **options))

    def map(
        self, function: Callable[..., Scalar], *operands: Operand, dtype: TypeLike | None = None
    ) -> Tensor:
        """Apply a Python function of scalars to each element."""
        typed = [x for x in operands if isinstance(x, Tensor) and x.dtype is not dtypes.boolean]
        like = typed[0].dtype if typed else None
        tensors = [self.tensor(x, like) for x in operands]
        rank = max(tensor.rank for tensor in tensors)
        numbers = [self._number(tensor) for tensor in tensors]
        if None not in numbers:
            numbers[0] = None
        passed = [self.with_rank(x, rank) for x, n in zip(tensors, numbers) if n is None]
        scalars = ScalarBuilder([tensor.dtype for tensor in passed])
        arguments = iter(scalars.arguments)
        result = function(
            *(
                next(arguments) if number is None else scalars.constant(number, tensor.dtype)
                for tensor, number in zip(tensors, numbers)
            )
        )
        result = scalars.scalar(result, like or dtypes.f32)
        stored = like if like and like.compute is result.dtype else result.dtype
        stored = stored if dtype is None else dtype_of(dtype)
        return self.emit(nn.MapOp, passed, dtype=stored, regions=[scalars.finish(result)])

    def apply(self, function: str, *operands: Operand) -> Tensor:
        """An elementwise function by name, such as ``exp``, ``max`` or ``select``."""

        def body(*scalars: Scalar) -> Scalar:
            return scalars[0].call(function, *scalars)

        return self.map(body, *operands)

    def cast(self, x: Tensor, dtype: TypeLike) -> Tensor:
        wanted = dtype_of(dtype)

        def body(scalar: Scalar) -> Scalar:
            return scalar.to(wanted)

        return self.copy(x) if x.dtype is wanted else self.map(body, x, dtype=wanted)

    def convert(self, x: Tensor, dtype: TypeLike) -> Tensor:
        """As ``cast``, but a tensor that has the type already is returned as it is."""
        return x if x.dtype is dtype_of(dtype) else self.cast(x, dtype)

    def generate(
        self,
        shape: Iterable[Dim],
        dtype: TypeLike,
        body: Callable[..., Scalar],
        operands: Sequence[Tensor] = (),
        kind: str | None = None,
    ) -> Tensor:
        """The general op. ``body(s, *index)`` reads operand i with ``s.load(i, ...)``."""
        dims = as_dims(shape)
        scalars = ScalarBuilder([INDEX] * len(dims), [operand.dtype for operand in operands])
        region = scalars.finish(scalars.scalar(body(scalars, *scalars.arguments), dtype_of(dtype)))
        options = {"shape": dims, "dtype": dtype_of(dtype), "regions": [region], "kind": kind}
        result = self.emit(nn.GenerateOp, operands, **options)
        with _as_errors():
            self._added[-1].verify_()
        return result

    def copy(self, x: Tensor) -> Tensor:
        """The same value. The compiler removes the copy wherever it can."""
        return self.emit(nn.ReorderOp, [x])

    def pin(self, x: Tensor, layout: str) -> Tensor:
        """The same value, held in ``layout``."""
        kind = self._type(nn.info(x.value).with_layout(Layout.parse(layout)))
        source = self.copy(x) if nn.info(x.value).layout else x
        return self._add(nn.PinOp.make([source.value], [kind]))

    def reshape(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        """One dimension may be -1, and then takes what is left."""
        dims = as_dims(shape)
        if dims.count(-1) == 1 and (rest := expr.product(n for n in dims if n != -1)) != 0:
            dims = tuple(expr.product(x.shape) // rest if n == -1 else n for n in dims)
        return self.emit(nn.ReshapeOp, [x], shape=dims)

    def transpose(self, x: Tensor, permutation: Iterable[int]) -> Tensor:
        order = tuple(positive_axis(axis, x.rank) for axis in permutation)
        return self.emit(nn.TransposeOp, [x], permutation=order)

    def broadcast(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        dims = as_dims(shape)
        x = self.with_rank(x, len(dims))
        return self.emit(nn.BroadcastOp, [x], shape=(1,) * (x.rank - len(dims)) + dims)

    def slice(self, x: Tensor, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
        """``count`` elements along an axis."""
        axis = positive_axis(axis, x.rank)
        return self.emit(
            nn.SliceOp,
            [x],
            shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]),
            starts=tuple(start if dim == axis else 0 for dim in range(x.rank)),
            steps=tuple(step if dim == axis else 1 for dim in range(x.rank)),
        )

    def flip(self, x: Tensor, axis: int) -> Tensor:
        extent = x.shape[positive_axis(axis, x.rank)]
        return self.slice(x, axis, extent - 1, extent, -1)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if not parts:
            raise Error("concat needs at least one tensor")
        return self.emit(nn.ConcatOp, parts, axis=positive_axis(axis, parts[0].rank))

    def matmul(self, a: Tensor, b: Tensor | Array) -> Tensor:
        """As ``numpy.matmul``."""
        b = self.tensor(b, a.dtype)
        if b.rank == 1:
            product = self.matmul(a, self.reshape(b, (*b.shape, 1)))
            return self.reshape(product, product.shape[:-1])
        rank = max(a.rank, b.rank)
        product = self.emit(nn.MatmulOp, [self.with_rank(a, rank), self.with_rank(b, rank)])
        if a.rank == 1:
            return self.reshape(product, product.shape[:-2] + product.shape[-1:])
        return product

    def reduce(self, x: Tensor, kind: str, axes: Axes | None = None, keep: bool = True) -> Tensor:
        """``sum``, ``mean``, ``prod``, ``max`` or ``min``, over all axes if none are given."""
        chosen = self._axes(x, range(x.rank) if axes is None else axes)
        result = self.emit(nn.ReduceOp, [x], kind=kind, axes=chosen)
        if keep:
            return result
        return self.reshape(result, (n for axis, n in enumerate(x.shape) if axis not in chosen))

    def softmax(self, x: Tensor, axes: Axes = (-1,)) -> Tensor:
        return self.emit(nn.SoftmaxOp, [x], axes=self._axes(x, axes))

    def norm(
        self, x: Tensor, axes: Axes = (-1,), epsilon: float = 1e-5, centre: bool = True
    ) -> Tensor:
        """Layer normalisation without scale and shift; with ``centre`` off, RMS normalisation."""
        options = {"epsilon": float(epsilon), "centre": int(centre)}
        return self.emit(nn.NormOp, [x], axes=self._axes(x, axes), **options)

    def tensor(self, operand: Operand, like: DType | None = None) -> Tensor:
        """A tensor as it is; a number or an array as a constant of type ``like``."""
        if isinstance(operand, Tensor):
            if operand.builder is not self:
                raise Error("this tensor belongs to another builder")
            return operand
        array = _numbers(operand)
        if like is None or array.dtype == bool:
            return self.constant(operand)
        with np.errstate(invalid="ignore"):
            if not like.is_float and not np.array_equal(array.astype(like.numpy), array):
                raise Error(f"{like} cannot hold {operand}; cast the tensor that it is used with")
        return self.constant(operand, like)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return x if x.rank >= rank else self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def _number(self, x: Tensor) -> float | None:
        array = self.known(x) if all(extent == 1 for extent in x.shape) else None
        return None if array is None or array.dtype == object else array.item()

    def _add(self, op: nn.TensorOp) -> Tensor:
        self._op_count += 1
        limits.OPS.check(self._op_count)
        self._block.add_op(op)
        self._added.append(op)
        return Tensor(self, op.value)

    @staticmethod
    def _axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
        several = axes if isinstance(axes, Iterable) else [axes]
        return tuple(sorted({positive_axis(axis, x.rank) for axis in several}))

    @staticmethod
    def _type(info: nn.TensorInfo) -> nn.TensorType:
        with _as_errors():
            return nn.TensorType(info)


@contextmanager
def _as_errors() -> Generator[None]:
    try:
        yield
    except VerifyException as error:
        raise Error(str(error)) from None
