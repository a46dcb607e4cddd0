"""Makes shapes agree where only a run can tell that they do, and reads shapes out of data.

Two sizes that depend on data are two symbols, even if they always turn out equal. Where an op needs
them to agree, the run checks that they do, and where it would broadcast one, the run does that.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.ir import Operation

from ..runtime import dtypes, expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dim, Dims
from ..runtime.sizes import UNBOUNDED
from . import nn
from .algebra import dimension_array
from .builder import Tensor
from .control import ControlBuilder
from .interpreter import fold
from .nn.flow import own_dimensions
from .scalar import INDEX, Scalar, ScalarBuilder

DECIDING_ELEMENTS = 64
"""A larger input is data: fixing its value would move the model's arithmetic to the host."""


class ConformingBuilder(ControlBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._covered: dict[Dim, set[Dim]] = {}
        """For the result of broadcasting extents, those extents."""

    def emit(
        self, kind: type[nn.TensorOp], operands: Sequence[Tensor], /, **options: Any
    ) -> Tensor:
        if self._late and len({x.rank for x in operands}) == 1:
            operands, options = self._conformed(kind, list(operands), options)
        return super().emit(kind, operands, **options)

    def is_data(self, x: Tensor) -> bool:
        """Whether ``x`` takes a run to compute, and not just the values of small inputs."""
        pending, seen = [x.value], {x.value}
        for value in pending:
            op, tensor = value.owner, nn.info(value)
            if self.known(Tensor(self, value)) is not None:
                if self._holds_late(Tensor(self, value)):
                    return True
            elif not isinstance(op, Operation):
                if op is not self._entry or tensor.elements > DECIDING_ELEMENTS:
                    return True
            elif _is_heavy(op) or any(map(self.is_late, own_dimensions(op))):
                return True
            else:
                pending += [operand for operand in op.operands if operand not in seen]
                seen.update(op.operands)
        return False

    def sizes_in(self, x: Tensor, signed: bool = False) -> Array:
        """As ``known``, for integers. Those that only a run can tell are measured.

        If ``signed``, they are positions, and are clamped to what an index can hold.
        """
        if (known := self.known(x)) is not None:
            return known
        op = x.value.owner
        if isinstance(op, nn.ViewOp | nn.ReorderOp | nn.ConcatOp):
            parts = [Tensor(self, operand) for operand in op.operands]
            if all(expr.upper(expr.product(part.shape)) <= DECIDING_ELEMENTS for part in parts):
                folded = fold(op, [self.sizes_in(part, signed) for part in parts])
                if folded is not None:
                    return folded

        def measured() -> Array:
            most, wide = int(INDEX.limits[1]), self.convert(x, dtypes.i64)
            if signed:
                sizes = self.measure(wide.min(most).max(-most), range(-most, most + 1))
            else:
                sizes = self.measure(wide, range(UNBOUNDED + 1))
            return dimension_array(sizes, tuple(map(expr.upper, x.shape)))

        return self._once((x.value, signed), measured)

    def _holds_late(self, x: Tensor) -> bool:
        known = self.known(x)
        return (
            known is not None and known.dtype == object and any(map(self.is_late, np.ravel(known)))
        )

    def _conformed(
        self, kind: type[nn.TensorOp], operands: list[Tensor], options: dict[str, Any]
    ) -> tuple[list[Tensor], dict[str, Any]]:
        first, shapes = operands[0], [x.shape for x in operands]
        if kind is nn.MapOp:
            common = self._common(shapes)
            operands = [self._stretched(x, common) for x in operands]
        elif kind is nn.BroadcastOp:
            common = self._common([first.shape, options["shape"]])
            shape = tuple(old if new is None else new for old, new in zip(options["shape"], common))
            operands, options = [self._stretched(first, common)], options | {"shape": shape}
        elif kind is nn.ReshapeOp:
            old, new = expr.product(first.shape), expr.product(options["shape"])
            if self._undecided([old, new]):
                operands = [self.fit(self.reshape(first, [old]), [new])]
        elif kind is nn.ConcatOp:
            agreed = list(map(self._agreed, zip(*shapes)))
            agreed[options["axis"]] = None
            operands = [self._fitted(x, agreed) for x in operands]
        elif kind is nn.MatmulOp and first.rank >= 2:
            common = [*self._common([shape[:-2] for shape in shapes]), None, None]
            depth, batch = self._agreed([shapes[0][-1], shapes[1][-2]]), [None] * (first.rank - 2)
            fitted = map(self._fitted, operands, ([*batch, None, depth], [*batch, depth, None]))
            operands = [self._stretched(x, common) for x in fitted]
        elif kind is nn.ScatterOp:
            agreed = list(map(self._agreed, zip(*shapes[1:])))
            operands[1:] = [self._fitted(x, agreed) for x in operands[1:]]
        return operands, options

    def _undecided(self, extents: Sequence[Dim]) -> bool:
        return len(set(extents)) > 1 and any(map(self.is_late, extents))

    def _agreed(self, extents: Sequence[Dim]) -> Dim | None:
        """The one of these that the others must equal, or None if a run has nothing to decide."""
        if not self._undecided(extents):
            return None
        return min(extents, key=lambda n: (self.is_late(n), expr.upper(n)))

    def _fitted(self, x: Tensor, extents: Sequence[Dim | None]) -> Tensor:
        return self.fit(x, (old if new is None else new for old, new in zip(x.shape, extents)))

    def _common(self, shapes: Sequence[Dims]) -> list[Dim | None]:
        """For each axis, the extent that a run broadcasts to, if that takes a run."""
        common: list[Dim | None] = []
        for extents in zip(*shapes):
            wide = [n for n in dict.fromkeys(extents) if n != 1]
            if not self._undecided(wide):
                common.append(None)
                continue
            never_one = [n for n in wide if not expr.lower(n) <= 1 <= expr.upper(n)]
            covering = [n for n in wide if self._covered.get(n, set()) >= set(wide) - {n}]
            widest = reduce(expr.maximum, wide) * reduce(expr.minimum, wide, 1)
            common.append(chosen := (*never_one, *covering, widest)[0])
            if not never_one and not covering:
                self._covered[chosen] = set(wide).union(*(self._covered.get(n, ()) for n in wide))
        return common

    def _stretched(self, x: Tensor, common: Sequence[Dim | None]) -> Tensor:
        shape = tuple(old if new is None or old == 1 else new for old, new in zip(x.shape, common))
        if shape == x.shape:
            return x

        def allowed(old: Dim, new: Dim) -> Dim:
            """1 where ``old`` is 1, and ``new`` elsewhere."""
            differs = expr.minimum(expr.maximum(old - 1, 1 - old), 1)
            return old if old == new else expr.maximum(new * differs + 1 - differs, 0)

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            # A load clamps its indices, which repeats a lone element.
            return s.load(0, index)

        checked = self.fit(x, map(allowed, x.shape, shape))
        return (
            checked
            if checked.shape == shape
            else self.generate(shape, x.dtype, body, [checked], "broadcast")
        )


def _is_heavy(op: Operation) -> bool:
    """Whether an op does more than the little arithmetic that shapes are computed with."""
    light = nn.ViewOp | nn.ReorderOp | nn.ConcatOp | nn.MapOp | nn.GenerateOp | nn.ScatterOp
    return not (isinstance(op, light) or (isinstance(op, nn.ReduceOp) and op.kind.data == "prod"))
