"""Chooses an implementation for each group and a layout for each value, in one minimisation.

Each op is a node of a PBQP whose choices come from ``layout_choices``. A choice costs what its
implementation estimates. Where a producer and a user disagree, their edge costs the least of a
reorder, of the user reading the other layout, and of the producer writing it, since
eliminate-reorders takes whichever is cheapest. Constants are packed for each user at no cost.
Every disagreement that the solution keeps becomes an ``nn.reorder``.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import nn
from ..dialects.layout import Layout
from ..runtime.target import Target
from . import pbqp
from .group_layouts import BodyPlan, Layouts, apply_plan, has_layout
from .implementation import reorder_cost
from .layout_choices import Choice, LayoutChoices, is_constant
from .layout_rules import LayoutPass, hand_operand, make_reorder, reads_in_place, record
from .rewriting import insert_before, is_computation, wrap

# Microseconds that only break ties: towards agreement, and then towards simple layouts.
_DISAGREEMENT = 1e-3
_INTRICACY = 1e-6


@dataclass(frozen=True)
class AssignLayouts(LayoutPass):
    """Give every tensor a layout and every group an implementation, at the least total cost."""

    name = "assign-layouts"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        search = self.search(graph, module)
        picks = pbqp.solve(search.problem)
        chosen = {op: search.choices[op][picks[node]] for op, node in search.nodes.items()}
        # Equal groups share a model, so all plans are read before any body changes.
        plans = {op: search.plan(op, choice) for op, choice in chosen.items()}
        for argument in graph.body.block.args:
            nn.relayout(argument, nn.info(argument).physical)
        supplier = _Supplier(graph)
        for op, choice in chosen.items():
            supplier.supply(op, choice)
            if isinstance(op, nn.FusedOp) and choice.implementation and (plan := plans[op]):
                apply_plan(op, plan)
                record(op, choice.implementation, nn.module_target(module))
            elif op.results:
                nn.relayout(op.results[0], choice.results[0])
        supplier.finish()

    def search(self, graph: nn.GraphOp, module: ModuleOp) -> LayoutSearch:
        """Put each computation in a group, and state the problem."""
        for op in list(graph.body.block.ops):
            if is_computation(op):
                wrap(op)
            elif isinstance(op, nn.ViewOp) and not has_layout(op.input):
                _split_unreachable_layout(op)
        target, plain = nn.module_target(module), nn.is_disabled(module, "layouts")
        allowed = [each for each in self.implementations if not nn.is_disabled(module, each.name)]
        return LayoutSearch(LayoutChoices(graph, allowed, target, plain), target)


def _split_unreachable_layout(op: nn.ViewOp) -> None:
    """Move a written layout that no layout of the operand gives to a reorder after the view."""
    written = op.info
    if written.layout and op.source_layout(written.layout) is None:
        value = nn.relayout(op.value, None)
        reorder = make_reorder(value, written)
        value.replace_uses_with_if(reorder.value, lambda use: use.operation is not reorder)
        Rewriter.insert_op(reorder, InsertPoint.after(op))


class LayoutSearch:
    """The PBQP of a graph."""

    def __init__(self, options: LayoutChoices, target: Target) -> None:
        self._models, self._target = options.models, target
        self.choices = {op: options.of(op) for op in options.ops}
        self.problem = pbqp.Problem()
        self.nodes: dict[Operation, int] = {}
        inputs = self.problem.add_node([0])
        for op, choices in self.choices.items():
            node = self.problem.add_node([self._node_cost(op, choice) for choice in choices])
            self.nodes[op] = node
            for index, value in enumerate(op.operands):
                if is_constant(value):
                    continue
                if isinstance(value, OpResult):
                    producer = self.nodes[value.op]
                    sources = [(c, c.results[value.index]) for c in self.choices[value.op]]
                else:
                    producer, sources = inputs, [(None, nn.info(value).physical)]
                costs = [
                    [self._edge_cost(source, given, op, index, choice) for choice in choices]
                    for source, given in sources
                ]
                self.problem.add_edge(producer, node, costs)

    def plan(self, op: Operation, choice: Choice) -> BodyPlan | None:
        implementation = choice.implementation
        return self._models[op].plan(implementation, choice.results) if implementation else None

    def _node_cost(self, op: Operation, choice: Choice) -> float:
        cost = sum(
            _INTRICACY * ((layout != Layout.plain(layout.rank)) + (not layout.is_order))
            for layout in choice.results
        )
        if choice.implementation:
            cost += self._models[op].cost(choice.implementation, choice.operands, choice.results)
        return cost

    def _edge_cost(
        self, source: Choice | None, given: Layout, op: Operation, index: int, choice: Choice
    ) -> float:
        value, wanted = op.operands[index], choice.operands[index]
        if reads_in_place(op, index, given, wanted, next(iter(choice.results), None)):
            return 0
        copy = reorder_cost(nn.info(value), given, wanted, self._target)
        costs = [copy or self._target.launch_ns / 1e3]
        if choice.implementation:
            operands = _with(choice.operands, index, given)
            costs.append(self._surcharge(op, choice, operands, choice.results))
        if source and source.implementation and isinstance(value, OpResult) and value.has_one_use():
            results = _with(source.results, value.index, wanted)
            costs.append(self._surcharge(value.op, source, source.operands, results))
        return max(min(costs), 0) + _DISAGREEMENT

    def _surcharge(
        self, op: Operation, choice: Choice, operands: Layouts, results: Layouts
    ) -> float:
        """What a group costs with these layouts in memory, beyond the cost of its choice."""
        model, implementation = self._models[op], choice.implementation
        assert implementation is not None
        usual = model.cost(implementation, choice.operands, choice.results)
        return model.cost(implementation, operands, results) - usual


def _with(layouts: Layouts, index: int, layout: Layout) -> Layouts:
    return (*layouts[:index], layout, *layouts[index + 1 :])


class _Supplier:
    """Gives ops their operands in the chosen layouts, with one copy for each value and layout."""

    def __init__(self, graph: nn.GraphOp) -> None:
        constants = [op for op in graph.body.block.ops if isinstance(op, nn.ConstantOp)]
        self._free = dict.fromkeys(op for op in constants if not has_layout(op.value))
        self._copies: dict[tuple[SSAValue, Layout], SSAValue] = {}

    def supply(self, op: Operation, choice: Choice) -> None:
        result = next(iter(choice.results), None)
        for index, wanted in enumerate(choice.operands):
            value = op.operands[index]
            given = nn.info(value).physical
            if value.owner in self._free:
                value = self._packed(value, wanted)
            elif not (
                isinstance(op, nn.ReorderOp) or reads_in_place(op, index, given, wanted, result)
            ):
                value = self._reordered(value, wanted, op)
            hand_operand(op, index, value)

    def finish(self) -> None:
        """Lay out the constants that nothing uses."""
        for op in self._free:
            nn.relayout(op.value, op.info.physical)

    def _packed(self, value: SSAValue, layout: Layout) -> SSAValue:
        if not has_layout(value) or nn.info(value).layout == layout:
            return nn.relayout(value, layout)
        if (value, layout) not in self._copies:
            assert isinstance(value, OpResult)
            clone = value.op.clone()
            Rewriter.insert_op(clone, InsertPoint.after(value.op))
            self._copies[value, layout] = nn.relayout(clone.results[0], layout)
        return self._copies[value, layout]

    def _reordered(self, value: SSAValue, layout: Layout, user: Operation) -> SSAValue:
        if (value, layout) not in self._copies:
            reorder = make_reorder(value, nn.info(value).with_layout(layout))
            insert_before(user, reorder)
            self._copies[value, layout] = reorder.value
        return self._copies[value, layout]
