"""The ways in which each node of a graph could be laid out.

Each value has a few candidate layouts: plain, what its producer and its users wish for, and what
reaches it in sweeps backwards and forwards through views, concats and groups that follow the
layout of an operand. A node has a choice for each candidate of its result.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.layout import Layout
from ..dialects.plain_op import fingerprint
from ..runtime.target import Target
from .group_layouts import GroupModel, Layouts, has_layout
from .implementation import Implementation
from .layout_rules import keeps_blocks_whole, require_accepting, view_result, view_source

_MOST_CANDIDATES = 5


@dataclass(frozen=True)
class Choice:
    operands: Layouts
    results: Layouts
    implementation: Implementation | None = None


def is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, nn.ConstantOp)


class LayoutChoices:
    """A snapshot of a graph in which every computation is a fused group."""

    def __init__(
        self,
        graph: nn.GraphOp,
        implementations: Sequence[Implementation],
        target: Target,
        plain: bool,
    ) -> None:
        """With ``plain``, values that are neither pinned nor constant have no other candidates."""
        block = graph.body.block
        self.ops = [op for op in block.ops if not isinstance(op, nn.ConstantOp)]
        self.models: dict[Operation, GroupModel] = {}
        self._plain = plain
        self._fixed: dict[SSAValue, Layout] = {x: nn.info(x).physical for x in block.args}
        self._states: dict[str, Layout] = {}
        self._candidates: dict[SSAValue, list[Layout]] = {}
        shared: dict[Hashable, GroupModel] = {}
        for op in self.ops:
            self._note_fixed(op)
            if isinstance(op, nn.FusedOp):
                key = (fingerprint(op), tuple(map(is_constant, op.operands)))
                if key not in shared:
                    found = require_accepting(op, implementations, target)
                    shared[key] = GroupModel(op, found, target, plain)
                self.models[op] = shared[key]
        if not plain:
            self._spread()

    def of(self, op: Operation) -> list[Choice]:
        if isinstance(op, nn.OutputOp):
            return [Choice(tuple(declared.physical for declared in op.declared), ())]
        if isinstance(op, nn.AssignOp):
            return [Choice((self._states[op.key.data],), ())]
        if isinstance(op, nn.FusedOp):
            return self._of_group(op)
        if isinstance(op, nn.ViewOp):
            return [Choice((source,), (result,)) for source, result in self._view_pairs(op)]
        layouts = self._layouts(op.results[0])
        if isinstance(op, nn.ConcatOp) and op.value not in self._fixed:
            layouts = [layout for layout in layouts if keeps_blocks_whole(op, layout)]
        return [Choice((layout,) * len(op.operands), (layout,)) for layout in layouts]

    def _note_fixed(self, op: Operation) -> None:
        for result in op.results:
            if has_layout(result) or isinstance(op, nn.StateOp):
                self._fixed[result] = nn.info(result).physical
        if isinstance(op, nn.StateOp):
            self._states[op.key.data] = self._fixed[op.result]
        elif isinstance(op, nn.PinOp) and isinstance(op.input.owner, nn.FusedOp | nn.ReorderOp):
            self._fixed.setdefault(op.input, op.info.physical)

    def _layouts(self, value: SSAValue) -> list[Layout]:
        if value in self._fixed:
            return [self._fixed[value]]
        if value not in self._candidates:
            self._candidates[value] = [Layout.plain(nn.info(value).rank)]
        return self._candidates[value]

    def _offer(self, value: SSAValue, layouts: Iterable[Layout]) -> None:
        if value not in self._fixed and not is_constant(value):
            known = self._layouts(value)
            for layout in layouts:
                if len(known) < _MOST_CANDIDATES and layout not in known:
                    known.append(layout)

    def _spread(self) -> None:
        # Near wishes come first, so that far ones cannot crowd them out.
        for op in self.ops:
            if op in self.models:
                for result in op.results:
                    self._offer(result, self.models[op].wishes())
            self._spread_backwards(op)
        for op in self.ops:
            self._spread_forwards(op)
        for op in reversed(self.ops):
            self._spread_backwards(op)
        for op in self.ops:
            self._spread_forwards(op)

    def _spread_backwards(self, op: Operation) -> None:
        choices = self.of(op)
        for index, operand in enumerate(op.operands):
            self._offer(operand, (c.operands[index] for c in choices if not c.operands[index].halo))

    def _spread_forwards(self, op: Operation) -> None:
        if isinstance(op, nn.ViewOp):
            self._offer(op.value, (result for _, result in self._view_pairs(op)))
            return
        for result in op.results:
            for index, operand in enumerate(op.operands):
                if nn.info(operand).rank == nn.info(result).rank:
                    layouts = self._layouts(operand)
                    self._offer(result, [x for x in layouts if self._follows(op, index, x)])

    def _follows(self, op: Operation, index: int, layout: Layout) -> bool:
        """Whether an op that writes ``layout`` wants an operand in it too."""
        if layout.halo or op not in self.models:
            return not layout.halo
        model, results = self.models[op], (layout,) * len(op.results)
        return any(model.plan(i, results).arguments[index] == layout for i in model.implementations)

    def _of_group(self, op: nn.FusedOp) -> list[Choice]:
        model = self.models[op]
        layouts = [self._fixed[result] for result in op.results if result in self._fixed]
        if self._plain or not layouts:
            layouts = [x for r in op.results if r not in self._fixed for x in self._layouts(r)]
        variants = dict.fromkeys(
            tuple(self._fixed.get(result, layout) for result in op.results)
            for layout in layouts or self._layouts(op.results[0])
        )
        return [
            Choice(model.plan(implementation, results).arguments, results, implementation)
            for results in variants
            for implementation in model.implementations
        ]

    def _view_pairs(self, op: nn.ViewOp) -> list[tuple[Layout, Layout]]:
        if op.value in self._fixed:
            result = self._fixed[op.value]
            kept = op.source.physical if has_layout(op.input) else None
            source = kept if kept and op.fits(kept, result) else op.source_layout(result)
            assert source is not None, "the pass first splits off a reorder where there is none"
            return [(source, result)]
        sources = [*self._layouts(op.input), Layout.plain(op.source.rank)]
        pairs = [(source, view_result(op, source)) for source in sources]
        if not self._plain:
            pairs += [(view_source(op, result), result) for result in self._layouts(op.value)]
        return list(
            dict.fromkeys((source, result) for source, result in pairs if source and result)
        )
