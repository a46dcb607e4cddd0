"""Removes the reorders that stand between nodes, and says why the others stay.

The graph is swept until nothing changes. These rules cost nothing:

- a reorder whose operand is already the same memory is dropped;
- a reorder of a constant becomes a constant;
- a reorder of a reorder reads the first one's operand, unless the first one rounds;
- equal reorders of one value become one.

Then a reorder may move into the group that produces its operand, or into all the groups that use
it, whichever the implementations find cheaper, if that is no slower than the copy. The rules look
through views wherever the layouts compose, and never through a pin.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import nn
from ..dialects.attributes import TextAttr
from ..dialects.interpreter import evaluate
from ..dialects.plain_op import add_origin, origin
from ..runtime.target import Target
from .implementation import Implementation, reorder_cost, traffic_cost
from .layout_rules import (
    LayoutPass,
    accepting,
    hand_operand,
    make_reorder,
    reads_in_place,
    record,
    view_result,
    view_source,
)
from .rewriting import erase, insert_before, replace

_MOST_VIEWS = 8
"""How far a rule looks up a chain of views, which keeps the pass linear."""
_ROLES: dict[type[Operation], str] = {
    nn.OutputOp: "an output",
    nn.StateOp: "state",
    nn.AssignOp: "state",
    nn.PinOp: "a pinned value",
    nn.ReorderOp: "a reorder that a lossy cast keeps apart",
}


@dataclass(frozen=True)
class EliminateReorders(LayoutPass):
    """Remove reorders, or move them into their neighbours where that is no slower."""

    name = "eliminate-reorders"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        target, plain = nn.module_target(module), nn.is_disabled(module, "layouts")
        rules = _Rules(self.implementations, target, plain)
        while rules.simplify(graph) or rules.absorb(graph):
            pass
        rules.refresh_schedules()


@dataclass(frozen=True)
class _Source:
    """A value above a reorder, the type that it would need, and the views between the two."""

    value: SSAValue
    wanted: nn.TensorInfo
    views: tuple[tuple[nn.ViewOp, nn.TensorInfo], ...] = ()


@dataclass(frozen=True)
class _Move:
    """A way to do without a reorder, and the microseconds that it adds elsewhere."""

    cost: float
    obstacle: str
    """What to say if the move is not made."""
    make: Callable[[], None] | None = None


def _reorders(graph: nn.GraphOp) -> Iterator[nn.ReorderOp]:
    found = [op for op in graph.body.block.ops if isinstance(op, nn.ReorderOp)]
    return (op for op in found if op.parent is not None)


def _role(op: object) -> str:
    if not isinstance(op, Operation):
        return "an input"
    return _ROLES.get(type(op), f"an {op.name}")


def _is_exact(op: nn.ReorderOp) -> bool:
    stored = nn.info(op.input).dtype
    return op.info.dtype in (stored, stored.compute)


def _takes(op: Operation, index: int, given: nn.TensorInfo) -> bool:
    """Whether an op can be handed ``given`` for an operand, and stay as it is."""
    usual = nn.info(op.operands[index])
    result = nn.info(op.results[0]).physical if op.results else None
    return given.dtype is usual.dtype and reads_in_place(
        op, index, given.physical, usual.physical, result
    )


def _read_through_reorder(op: nn.FusedOp, index: int, given: nn.TensorInfo) -> None:
    """Have a body take ``given`` for an argument, and convert it as it loads."""
    block = op.body.block
    usual = nn.info(block.args[index])
    argument = nn.retype(block.args[index], given)
    reorder = make_reorder(argument, usual)
    argument.replace_uses_with_if(reorder.value, lambda use: use.operation is not reorder)
    insert_before(next(iter(block.ops)), reorder)


def _writing_through_reorder(
    op: nn.FusedOp, index: int, wanted: nn.TensorInfo, place: int
) -> nn.FusedOp:
    """A copy of a group that converts result ``index`` as it stores, and gives it at ``place``."""
    body = op.body.clone()
    *_, last = body.block.ops
    reorder = make_reorder(last.operands[index], wanted)
    insert_before(last, reorder)
    last.operands = [*last.operands[:place], reorder.value, *last.operands[place + 1 :]]
    copy = nn.FusedOp.make(op.operands, last.operand_types, [body])
    copy.properties.update(op.properties)
    copy.attributes.update(op.attributes)
    return copy


class _Rules:
    def __init__(
        self, implementations: Sequence[Implementation], target: Target, plain: bool
    ) -> None:
        self._implementations, self._target, self._plain = implementations, target, plain
        self._changed: dict[nn.FusedOp, None] = {}

    def simplify(self, graph: nn.GraphOp) -> bool:
        """One sweep of the rules that cost nothing. Tells whether any fired."""
        fired = False
        earlier: dict[tuple[SSAValue, nn.TensorInfo], nn.ReorderOp] = {}
        for op in _reorders(graph):
            sibling = earlier.get((op.input, op.info))
            if op.value.first_use is None:
                erase(op)
            elif sibling and sibling.parent:
                self._substitute(op, _Source(op.input, op.info), sibling.value)
            elif not any(self._shorten(op, source) for source in self._sources(op)):
                earlier[op.input, op.info] = op
                continue
            fired = True
        return fired

    def absorb(self, graph: nn.GraphOp) -> bool:
        """One sweep that moves reorders into groups. Tells whether any moved."""
        fired = False
        for op in _reorders(graph):
            if self._plain:
                op.reason = TextAttr("layout choice is switched off")
                continue
            moves = [self._into_producer(op), self._into_users(op)]
            best = min(moves, key=lambda move: move.cost)
            if best.make and best.cost <= self._copy_cost(op):
                best.make()
                fired = True
            else:
                op.reason = TextAttr(", and ".join(move.obstacle for move in moves))
        return fired

    def refresh_schedules(self) -> None:
        for op in self._changed:
            if op.parent and op.implementation:
                for implementation in accepting(op, self._implementations, self._target):
                    record(op, implementation, self._target)

    def _sources(self, op: nn.ReorderOp) -> list[_Source]:
        """The operand, and each value above it from which views could give the reorder's result."""
        sources = [_Source(op.input, op.info)]
        while isinstance(view := (last := sources[-1]).value.owner, nn.ViewOp):
            layout = view_source(view, last.wanted.physical)
            closed = isinstance(view, nn.PinOp) or self._plain or len(sources) > _MOST_VIEWS
            if layout is None or closed:
                break
            wanted = view.source.with_layout(layout).with_dtype(op.info.dtype)
            sources.append(_Source(view.input, wanted, ((view, last.wanted), *last.views)))
        return sources

    def _shorten(self, op: nn.ReorderOp, source: _Source) -> bool:
        """Drop a reorder, or one before it, if what ``source`` is allows that."""
        value, wanted, owner = source.value, source.wanted, source.value.owner
        given = nn.info(value)
        if source.views:
            view, result = source.views[0]
            fits = reads_in_place(view, 0, given.physical, wanted.physical, result.physical)
            usable = fits and given.dtype is wanted.dtype
        else:
            usable = all(_takes(use.operation, use.index, given) for use in op.value.uses)
        if usable:
            self._substitute(op, source, value)
        elif isinstance(owner, nn.ConstantOp):
            constant = owner.clone()
            if given.dtype not in (wanted.dtype, owner.data.data.dtype):
                # The constant's own type rounds its data, and that must still happen.
                constant.data = nn.ConstantOp.of(evaluate(owner, (), {})).data
            insert_before(op, constant)
            self._substitute(op, source, nn.retype(constant.value, wanted))
        elif isinstance(owner, nn.ReorderOp) and _is_exact(owner) and _is_whole(source):
            reorder = make_reorder(owner.input, wanted)
            insert_before(op, reorder)
            self._substitute(op, source, reorder.value)
        else:
            return False
        return True

    def _substitute(self, op: nn.ReorderOp, source: _Source, value: SSAValue) -> None:
        """Replace a reorder by the views of ``source``, taken of ``value``."""
        for view, result in source.views:
            copy = view.clone({view.input: value})
            insert_before(op, copy)
            value = nn.retype(copy.value, result)
        uses = list(op.value.uses)
        replace(op, [value])
        for use in uses:
            self._hand(use.operation, use.index, value)

    def _hand(self, op: Operation, index: int, value: SSAValue) -> None:
        hand_operand(op, index, value)
        if isinstance(op, nn.FusedOp):
            self._changed[op] = None

    def _into_producer(self, op: nn.ReorderOp) -> _Move:
        source = [source for source in self._sources(op) if _is_whole(source)][-1]
        value = source.value
        if not (isinstance(value, OpResult) and isinstance(group := value.op, nn.FusedOp)):
            return _Move(math.inf, f"it copies {_role(value.owner)}")
        # If anything else needs the result as it is, the group writes both.
        alone = value.has_one_use() and all(view.value.has_one_use() for view, _ in source.views)
        place = value.index if alone else len(group.results)

        def variant() -> nn.FusedOp:
            return _writing_through_reorder(group, value.index, source.wanted, place)

        def make() -> None:
            new = variant()
            Rewriter.replace_op(group, new, new.results[: len(group.results)])
            self._changed[new] = None
            add_origin(new, origin(op))
            self._substitute(op, source, new.results[place])

        cost = self._surcharge(group, variant())
        return _Move(cost, "its producer would lose more by writing this type", make)

    def _into_users(self, op: nn.ReorderOp) -> _Move:
        views: list[tuple[nn.ViewOp, nn.TensorInfo]] = []
        converted: dict[nn.FusedOp, list[tuple[int, nn.TensorInfo]]] = {}
        readers: list[tuple[Operation, int]] = []
        obstacles: list[str] = []
        pending = [(op.value, nn.info(op.input))]
        for value, given in pending:
            for use in value.uses:
                user = use.operation
                passes = isinstance(user, nn.ReorderOp) and _is_exact(op)
                if passes or _takes(user, use.index, given):
                    readers.append((user, use.index))
                elif isinstance(user, nn.FusedOp):
                    readers.append((user, use.index))
                    converted.setdefault(user, []).append((use.index, given))
                elif (
                    isinstance(user, nn.ViewOp)
                    and not isinstance(user, nn.PinOp)
                    and (layout := view_result(user, given.physical))
                ):
                    views.append((user, user.info.with_layout(layout).with_dtype(given.dtype)))
                    pending.append((user.value, views[-1][1]))
                else:
                    obstacles.append(_role(user))
        if obstacles:
            # Not the first, since the order of a value's uses is an accident.
            return _Move(math.inf, f"{min(obstacles)} needs this type")

        def convert(group: nn.FusedOp, like: nn.FusedOp) -> nn.FusedOp:
            for index, given in converted[like]:
                _read_through_reorder(group, index, given)
            return group

        def make() -> None:
            for group in converted:
                convert(group, group)
            for view, result in views:
                nn.retype(view.value, result)
            op.value.replace_all_uses_with(op.input)
            names = erase(op)
            for user, index in readers:
                self._hand(user, index, user.operands[index])
                add_origin(user, names)

        cost = sum(self._surcharge(group, convert(group.clone(), group)) for group in converted)
        return _Move(cost, "its users would lose more by reading the other", make)

    def _surcharge(self, op: nn.FusedOp, variant: nn.FusedOp) -> float:
        """How much slower a variant of a group is. The variant is thrown away."""
        before, after = self._group_cost(op), self._group_cost(variant)
        variant.drop_all_references()
        return after - before if math.isfinite(before) else math.inf

    def _group_cost(self, op: nn.FusedOp) -> float:
        group = nn.Group(op.body)
        placement = {x: nn.info(x).physical for x in (*group.arguments, *group.results)}
        found = accepting(op, self._implementations, self._target)
        return min((i.cost(group, self._target, placement) for i in found), default=math.inf)

    def _copy_cost(self, op: nn.ReorderOp) -> float:
        given, result, target = nn.info(op.input), op.info, self._target
        cast = sum(
            traffic_cost(tensor, tensor.physical, None, target) for tensor in (given, result)
        )
        cost = reorder_cost(given, given.physical, result.physical, target)
        return max(cost, target.launch_ns / 1e3 + cast)


def _is_whole(source: _Source) -> bool:
    """Whether converting the source is no more work than converting what the views show of it."""
    return all(isinstance(view, nn.BijectiveOp) for view, _ in source.views)
