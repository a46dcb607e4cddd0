"""Turns an nn graph into a buf program, as the analyses of placement and in-place writes decide."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import buf, nn
from ..dialects.plain_op import add_origin, origin, own_name
from ..transforms.in_place import choose_in_place
from ..transforms.memory import Memory, Step
from ..transforms.placement import Placement
from ..transforms.rewriting import GraphPass, is_computation, wrap


@dataclass(frozen=True)
class ShareBuffers(GraphPass):
    """Give every tensor memory, shared with its views, its concats and its dead operands."""

    name = "share-buffers"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in list(graph.body.block.ops):
            if is_computation(op) or isinstance(op, nn.ReorderOp):
                wrap(op)
        sharing = not nn.is_disabled(module, "sharing")
        placement = Placement(graph, sharing)
        choose_in_place(placement.steps, sharing)

        writer = _ProgramWriter()
        for port in (*placement.inputs, *placement.outputs, *placement.states.values()):
            writer.value(port)
        launches = [writer.launch(step) for step in placement.steps]
        program = buf.ProgramOp.make(regions=[Region(writer.block)])

        # What no launch touches, an empty tensor say, leaves its names to the next one.
        named = {name for launch in launches for name in origin(launch)}
        positions = [step.time[0] for step in placement.steps[:-1]]
        for position, op in enumerate(graph.body.block.ops):
            heir = launches[bisect_left(positions, position)] if launches else program
            if lost := set(origin(op)) - named:
                add_origin(heir, lost)
        Rewriter.replace_op(graph, program)


class _ProgramWriter:
    """Writes launches in order, each after the memory that it is the first to use."""

    def __init__(self) -> None:
        self.block = Block()
        self._values: dict[Memory, SSAValue] = {}
        self._labels: set[str] = set()
        self._clashes = Counter[str]()

    def value(self, memory: Memory) -> SSAValue:
        if memory in self._values:
            return self._values[memory]
        kind = [buf.MemoryType(memory.info)]
        root, index = memory.locate()
        if memory is root:
            old = [self.value(memory.overwrites)] if memory.overwrites else []
            op = memory.kind.make(old, kind, (), **memory.properties)
        elif memory.info == root.info and memory.is_all_of_root:
            return self.value(root)
        else:
            op = buf.ViewOp.make([self.value(root)], kind, index=index)
        self.block.add_op(op)
        op.result.name_hint = memory.name_hint
        self._values[memory] = op.result
        return op.result

    def launch(self, step: Step) -> buf.LaunchOp:
        fused = step.fused
        body = fused.detach_region(fused.body) if fused else _copy_body(step)
        group = nn.Group(body)
        names = (group.anchor and own_name(group.anchor)) or step.names or (group.kind,)
        launch = buf.LaunchOp.make(
            [self.value(memory) for memory in (*step.reads, *step.writes)],
            regions=[body],
            writes=len(step.writes),
            label=self._unique(names[0]),
            implementation=fused.implementation.data if fused and fused.implementation else None,
            schedule=fused.schedule.data if fused and fused.schedule else None,
            reason=step.reason or _reorder_reason(group),
        )
        read = (name for memory in step.reads for name in memory.read_names)
        written = (name for memory in step.writes for name in memory.write_names)
        add_origin(launch, (*step.names, *read, *written))
        self.block.add_op(launch)
        return launch

    def _unique(self, name: str) -> str:
        label = name
        while label in self._labels:
            self._clashes[name] += 1
            label = f"{name}_{self._clashes[name]}"
        self._labels.add(label)
        return label


def _copy_body(step: Step) -> Region:
    block = Block(arg_types=[nn.TensorType(step.reads[0].info)])
    copy = nn.ReorderOp.make(block.args, [nn.TensorType(step.writes[0].info)])
    block.add_ops([copy, nn.YieldOp.make(copy.results)])
    return Region(block)


def _reorder_reason(group: nn.Group) -> str | None:
    if not group.is_copy:
        return None
    given = (op.reason.data for op in group.ops if isinstance(op, nn.ReorderOp) and op.reason)
    return next(given, "the graph asks for a reorder")
