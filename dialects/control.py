"""The builder's methods for control flow, and for sizes that depend on data.

A loop's body is built for shapes that hold in every step. Each extent of a carried value is first
taken as fixed, then as growing by the same amount in each step, and at last as a symbol, which it
shares with the extents that start and change alike. The body is built anew until the guess holds.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.ir import Block, Region

from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.dtypes import DType
from ..runtime.expr import Dim, Dims, Var
from ..runtime.sizes import UNBOUNDED
from . import nn
from .builder import CoreBuilder, Operand, Tensor
from .nn.flow import live_ops, symbols_of

T = TypeVar("T")


@dataclass(frozen=True)
class Iteration:
    """What one step of a loop gives."""

    carried: Sequence[Tensor]
    rows: Sequence[Tensor] = ()
    """Those of all steps are stacked along a new first axis."""
    proceed: Tensor | None = None
    """Whether another step may follow."""


class ControlBuilder(CoreBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._late: dict[Var, int] = {}
        """The symbols that a run defines, numbered in order."""
        self._steps: list[Dim] = []
        """Of the loops whose bodies are being built."""
        self._open = [self._entry]
        self._made = ChainMap[Hashable, Any]()

    def measure(self, x: Tensor, sizes: range = range(UNBOUNDED + 1)) -> Dims:
        """Each integer of ``x`` as a dimension. The run fails if one is outside ``sizes``."""
        count = expr.product(x.shape)
        if x.dtype.is_float or not isinstance(count, int):
            raise Error(f"only a fixed number of integers can be measured, and not {x}")
        if len(sizes) < 2 or sizes.step != 1:
            raise Error(f"{sizes} must hold two or more numbers in a row")
        known = self.known(x)
        values: list[Dim] = [] if known is None else known.ravel().tolist()
        if known is not None and all(n in sizes for v in values for n in expr.bounds(v)):
            return tuple(n if isinstance(n, expr.Expr) else int(n) for n in values)
        symbols = tuple(self._fresh("size", sizes[0], sizes[-1]) for _ in range(count))
        vector = self.reshape(self.convert(x, dtypes.i64), [count])
        self._append(nn.MeasureOp.make([self._plain(vector).value], sizes=symbols))
        return symbols

    def fit(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        """``x``, whose shape the run checks to be ``shape``."""
        dims = tuple(shape)
        if dims == x.shape:
            return x
        if len(dims) != x.rank:
            raise Error(f"{x} cannot have the shape {list(dims)}")
        return self._append(nn.FitOp.make([self._plain(x).value], [_type(x.dtype, dims)]))[0]

    def branch(
        self,
        condition: Tensor,
        then: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
    ) -> list[Tensor]:
        """The results of one of two functions, which may differ in their extents."""
        if (decided := self._decided(condition)) is not None:
            return list(then() if decided else otherwise())
        condition, start = self._condition(condition), len(self._late)
        regions: list[Region] = []
        sides: list[list[Tensor]] = []
        for function in (then, otherwise):
            with self._region() as block:
                sides.append([self._plain(x) for x in function()])
            regions.append(_closed(block, sides[-1]))
        _require_alike(sides[0], sides[1], "the two branches")
        merged: dict[tuple[Dim, Dim], Dim] = {}

        def either(a: Dim, b: Dim) -> Dim:
            if a == b and not self._is_newer(a, start):
                return a
            if (a, b) not in merged:
                ends = (*expr.bounds(a), *expr.bounds(b))
                merged[a, b] = self._fresh("size", max(min(ends), 0), max(ends))
            return merged[a, b]

        types = [_type(a.dtype, tuple(map(either, a.shape, b.shape))) for a, b in zip(*sides)]
        sizes = tuple(merged.values()) or None
        return self._append(nn.IfOp.make([condition.value], types, regions, sizes=sizes))

    def loop(
        self,
        body: Callable[..., Iteration],
        initial: Sequence[Tensor] = (),
        *,
        count: Dim | Tensor | None = None,
        condition: Tensor | None = None,
    ) -> list[Tensor]:
        """The last carried values of ``body(step, *carried)``, followed by its stacked rows.

        ``step`` is a dimension. The loop ends after ``count`` steps, or once ``condition`` or the
        body's ``proceed`` is false. ``body`` may be called several times, with other shapes.
        """
        initial, limit = [self._plain(x) for x in initial], self._limit(count)
        entry = self._open_condition(condition)
        most = UNBOUNDED if limit is None else min(expr.upper(limit), UNBOUNDED)
        start = len(self._late)
        step = self._fresh("step", 0, most - 1)
        extents = _Extents(initial, step, self._fresh, lambda n: self._is_newer(n, start))
        while True:
            types = [_type(x.dtype, shape) for x, shape in zip(initial, extents.shapes())]
            with self._region(types, [step]) as block:
                made = body(step, *(Tensor(self, argument) for argument in block.args))
                carried, rows = ([self._plain(x) for x in xs] for xs in (made.carried, made.rows))
                ending = self._open_condition(made.proceed)
            _require_alike(initial, carried, "a loop's first and next values")
            if extents.hold_for(carried):
                break
            block.drop_all_references()
        if limit is None and not ending:
            raise Error("this loop has no count and no condition, and would never end")
        counted = limit is not None and not entry and not ending
        steps = limit if counted and limit is not None else self._fresh("steps", 0, most)
        varying = {
            n: self._fresh("size", 0, expr.upper(n))
            for n in dict.fromkeys(n for row in rows for n in row.shape)
            if self._is_newer(n, start)
        }
        types = [_type(x.dtype, shape) for x, shape in zip(initial, extents.shapes(steps))]
        types += [_type(x.dtype, (steps, *(varying.get(n, n) for n in x.shape))) for x in rows]
        op = nn.LoopOp.make(
            (x.value for x in (*initial, *entry)),
            types,
            [_closed(block, [*carried, *rows, *ending])],
            count=limit,
            step=step,
            steps=None if counted else steps,
            sizes=(*extents.symbols, *varying.values()) or None,
        )
        return self._append(op)

    def row(self, x: Tensor, position: Dim, axis: int = 0) -> Tensor:
        """``x`` at one position of an axis, such as a loop's step."""
        shape = list(x.shape)
        if shape.pop(axis) == 0:
            return self.broadcast(self.constant(0, x.dtype), shape)
        return self.reshape(self.slice(x, axis, position, 1), shape)

    def tensor(self, operand: Operand, like: DType | None = None) -> Tensor:
        x = super().tensor(operand, like)
        owner = x.value.owner
        if (owner if isinstance(owner, Block) else owner.parent) not in self._open:
            raise Error("a tensor of a branch or of a loop's body is used outside it")
        return x

    def is_late(self, dim: Dim) -> bool:
        """Whether only a run can tell a dimension, even once the inputs' shapes are known."""
        return self._is_newer(dim, 0)

    def _is_newer(self, dim: Dim, start: int) -> bool:
        return any(self._late.get(var, -1) >= start for var in expr.variables(dim))

    def _fresh(self, stem: str, lo: int, hi: int) -> Dim:
        """A new symbol, which stays one even if the bounds leave it no choice."""
        shapes = (nn.info(argument).shape for argument in self._entry.args)
        taken = {var.name for shape in shapes for var in symbols_of(shape)}
        name = f"{stem}#{len(self._late)}"
        while name in taken:
            name += "'"
        variable = Var(name, lo, max(hi, lo + 1))
        self._late[variable] = len(self._late)
        return expr.of(variable)

    def _limit(self, count: Dim | Tensor | None) -> Dim | None:
        if not isinstance(count, Tensor):
            return None if count is None else expr.maximum(count, 0)
        if expr.product(count.shape) != 1:
            raise Error(f"a loop's count must be one integer, and not {count}")
        # One more than any loop may take, so that reaching it is an error.
        clamped = self.convert(count, dtypes.i64).max(0).min(UNBOUNDED + 1)
        return self.measure(clamped, range(UNBOUNDED + 2))[0]

    def _decided(self, condition: Tensor) -> bool | None:
        known = self.known(condition)
        return None if known is None or known.size != 1 else bool(known.item())

    def _open_condition(self, x: Tensor | None) -> list[Tensor]:
        return [] if x is None or self._decided(x) else [self._condition(x)]

    def _condition(self, x: Tensor) -> Tensor:
        if x.dtype is not dtypes.boolean or any(isinstance(n, int) and n != 1 for n in x.shape):
            raise Error(f"a condition must be one bool, and not {x}")
        return self._plain(self.reshape(self.fit(x, [1] * x.rank), ()) if x.rank else x)

    def _plain(self, x: Tensor) -> Tensor:
        return self.copy(x) if nn.info(self.tensor(x).value).layout else x

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What was made for the key in this block or one around it, or else made now."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _append(self, op: nn.FlowOp) -> list[Tensor]:
        self._block.add_op(op)
        self._added.append(op)
        return [Tensor(self, result) for result in op.results]

    @contextmanager
    def _region(
        self, arguments: Sequence[nn.TensorType] = (), steps: Sequence[Dim] = ()
    ) -> Generator[Block]:
        outer = self._block, self._steps, self._made
        self._made = self._made.new_child()
        self._block, self._steps = Block(arg_types=arguments), [*self._steps, *steps]
        self._open.append(self._block)
        try:
            yield self._block
        finally:
            self._open.pop()
            self._block, self._steps, self._made = outer


def _type(dtype: DType, shape: Dims) -> nn.TensorType:
    return nn.TensorType(nn.TensorInfo(dtype, shape))


def _closed(block: Block, results: Sequence[Tensor]) -> Region:
    values = [x.value for x in results]
    live = set(live_ops(block, values))
    for op in [op for op in reversed(block.ops) if op not in live]:
        block.erase_op(op, safe_erase=False)
    block.add_op(nn.YieldOp.make(values))
    return Region(block)


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor], what: str) -> None:
    if [x.dtype for x in first] != [x.dtype for x in second]:
        raise Error(f"{what} differ in number or element type: {first} and {second}")
    if [x.rank for x in first] != [x.rank for x in second]:
        raise UnsupportedError(f"{what} differ in rank: {first} and {second}")


class _Extents:
    """The guess at the extents of a loop's carried values, which are numbered across all values."""

    def __init__(
        self,
        initial: Sequence[Tensor],
        step: Dim,
        fresh: Callable[[str, int, int], Dim],
        varies: Callable[[Dim], bool],
    ) -> None:
        self._ranks = [x.rank for x in initial]
        self._first = [n for x in initial for n in x.shape]
        self._growth: list[Dim] = [0] * len(self._first)
        self._symbols: dict[int, Dim] = {}
        self._step, self._fresh, self._varies = step, fresh, varies

    @property
    def symbols(self) -> Dims:
        return tuple(dict.fromkeys(self._symbols.values()))

    def shapes(self, step: Dim | None = None) -> list[Dims]:
        extents = iter(self._at(self._step if step is None else step))
        return [tuple(next(extents) for _ in range(rank)) for rank in self._ranks]

    def _at(self, step: Dim) -> list[Dim]:
        pairs = enumerate(zip(self._first, self._growth))
        return [self._symbols.get(place, first + more * step) for place, (first, more) in pairs]

    def hold_for(self, carried: Sequence[Tensor]) -> bool:
        """Whether a step that gives these keeps to the guess. If not, the guess is loosened."""
        found, guess = [n for x in carried for n in x.shape], self._at(self._step)
        groups: dict[tuple[Dim, Dim, Dim], list[int]] = {}
        for place, expected in enumerate(self._at(self._step + 1)):
            more = found[place] - guess[place]
            steady = not self._varies(more) and expr.lower(more) >= 0
            if place not in self._symbols and found[place] == expected:
                continue
            if place not in self._symbols and self._growth[place] == 0 and steady:
                self._growth[place] = more
            else:
                groups.setdefault((self._first[place], guess[place], found[place]), []).append(
                    place
                )
        for (first, old, new), places in groups.items():
            sharers = [place for place, symbol in self._symbols.items() if symbol == old]
            if sorted(sharers) != places:
                most = max(map(expr.upper, (first, old, new)))
                most = max(expr.upper(first), min(most, UNBOUNDED))
            elif expr.upper(old) < min(expr.upper(new), UNBOUNDED):
                most = UNBOUNDED
            else:
                continue
            self._symbols |= dict.fromkeys(places, self._fresh("size", 0, most))
        return self._at(self._step) == guess
