"""The layouts inside a fused body, and what a group costs with them.

Layouts flow backwards from the results. A map asks its operands for its own layout, or for that
layout's unblocked order where they stretch. The anchor asks for what its implementation wants.
A value takes the first layout that is asked of it; any other is served by a reorder in the body.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import BlockArgument, Operation, SSAValue

from ..dialects import nn
from ..dialects.layout import Layout
from ..runtime.target import Target
from .implementation import Implementation
from .layout_rules import make_reorder
from .rewriting import insert_before

Layouts: TypeAlias = tuple[Layout, ...]


@dataclass(frozen=True)
class BodyPlan:
    arguments: Layouts
    steps: tuple[tuple[Layouts, Layout], ...]
    """For each op of the body, the layouts that it reads and the one that it writes."""
    results: Layouts


def has_layout(value: SSAValue) -> bool:
    return nn.info(value).layout is not None or nn.info(value).rank == 0


class GroupModel:
    """Plans and costs for a group, remembered so that equal groups can share them."""

    def __init__(
        self, op: nn.FusedOp, implementations: list[Implementation], target: Target, plain: bool
    ) -> None:
        """With ``plain``, only constants follow the wishes of an implementation."""
        self.group, self.implementations = nn.Group(op.body), implementations
        self._target, self._plain = target, plain
        values = [*self.group.arguments, *(inner.value for inner in self.group.ops)]
        self._settled = all(map(has_layout, values))
        self._plans: dict[tuple[str, Layouts], BodyPlan] = {}
        self._costs: dict[tuple[str, Layouts, Layouts], float] = {}

    def wishes(self) -> list[Layout]:
        return [
            layout
            for implementation in self.implementations
            for layout in implementation.result_layouts(self.group, self._target)
        ]

    def cost(self, implementation: Implementation, arguments: Layouts, results: Layouts) -> float:
        key = (implementation.name, arguments, results)
        if key not in self._costs:
            values = [*self.group.arguments, *self.group.results]
            placement = dict(zip(values, arguments + results))
            self._costs[key] = implementation.cost(self.group, self._target, placement)
        return self._costs[key]

    def plan(self, implementation: Implementation, results: Layouts) -> BodyPlan:
        key = (implementation.name, results)
        if key not in self._plans:
            self._plans[key] = self._plan(implementation, results)
        return self._plans[key]

    def _plan(self, implementation: Implementation, results: Layouts) -> BodyPlan:
        asked: dict[SSAValue, Layout] = {}

        def ask(values: Sequence[SSAValue], layouts: Layouts) -> None:
            for value, layout in zip(values, layouts, strict=True):
                asked.setdefault(value, layout)

        def layout_of(value: SSAValue) -> Layout:
            kept = nn.info(value).physical
            if not isinstance(value, BlockArgument):
                return kept if has_layout(value) else asked.get(value, kept)
            free = not self._settled and (not self._plain or self.group.is_constant(value))
            return asked.get(value, kept) if free else kept

        ask(self.group.results, results)
        steps: list[tuple[Layouts, Layout]] = []
        for op in reversed(self.group.ops):
            written = layout_of(op.value)
            read = self._read_by(op, implementation, written)
            ask(op.operands, read)
            steps.append((read, written))
        return BodyPlan(tuple(map(layout_of, self.group.arguments)), tuple(steps[::-1]), results)

    def _read_by(self, op: nn.TensorOp, implementation: Implementation, written: Layout) -> Layouts:
        if self._settled:
            return tuple(nn.info(operand).physical for operand in op.operands)
        if op is not self.group.anchor:
            return tuple(
                written if nn.info(x).shape == op.info.shape else Layout.ordered(written.order)
                for x in op.operands
            )
        read = list(implementation.operand_layouts(self.group, self._target, written))
        for index, operand in enumerate(op.operands):
            if operand in op.layout_operands():
                read[index] = written
            elif self._plain and not self.group.is_constant(operand):
                read[index] = nn.info(operand).physical
        return tuple(read)


def apply_plan(op: nn.FusedOp, plan: BodyPlan) -> None:
    """Lay out a body whose arguments already have their types, and the group's results."""
    reorders: dict[tuple[SSAValue, Layout], SSAValue] = {}

    def supply(user: Operation, layouts: Layouts, exact: bool) -> None:
        for index, (value, layout) in enumerate(zip(user.operands, layouts)):
            given = nn.info(value)
            if given.physical == layout or (
                not exact and given.physical.same_memory(layout, given.shape)
            ):
                continue
            if (value, layout) not in reorders:
                reorder = make_reorder(value, given.with_layout(layout))
                insert_before(user, reorder)
                reorders[value, layout] = reorder.value
            user.operands[index] = reorders[value, layout]

    *body, last = op.body.block.ops
    for inner, (read, written) in zip(body, plan.steps, strict=True):
        if not isinstance(inner, nn.ReorderOp):
            supply(inner, read, exact=False)
        nn.relayout(inner.results[0], written)
    supply(last, plan.results, exact=True)
    for result, layout in zip(op.results, plan.results):
        nn.relayout(result, layout)
