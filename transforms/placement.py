"""Decides where each value of a graph is kept, and which copies remain.

Every value starts in memory of its own, or as a view of its operand. Outputs, concats (the last one
first) and state then each offer a home. An offer passes back through bijective views to the launch
or concat that makes the value, which moves in unless it already has a home. An offer that is
refused becomes a copy. A concat whose parts already lie side by side is a view, and offers nothing.

State is only offered if its old value is dead by the time the first element is stored.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from xdsl.ir import Operation, SSAValue

from ..dialects import buf, nn
from ..dialects.layout import at_index, index_variables
from ..dialects.plain_op import origin
from ..runtime.expr import Dim, Dims
from .in_place import overwrite_hazard
from .memory import Memory, Phase, Step, without_halo

_DISABLED = "sharing is disabled"


class Placement:
    """The memory and the steps of a graph in which every computation is a fused group."""

    def __init__(self, graph: nn.GraphOp, sharing: bool) -> None:
        self._sharing = sharing
        self._memory: dict[SSAValue, Memory] = {}
        self.steps: list[Step] = []
        self.inputs = [
            self._define(value, buf.InputOp, "the value is an input", key=key)
            for value, key in zip(graph.body.block.args, graph.inputs.data)
        ]
        self.states: dict[str, Memory] = {}
        ops = list(graph.body.block.ops)
        for position, op in enumerate(ops):
            self._visit(op, position)
        output = graph.output
        self.outputs = list(map(_output_root, output.values, output.declared, output.names.data))
        assigns = [op for op in ops if isinstance(op, nn.AssignOp)]

        # State has the first claim on a result, so that the copy goes to the output.
        sources = (_bijective_chain(op.input)[-1] for op in assigns)
        contested = {value for value in sources if isinstance(value.owner, nn.FusedOp)}
        late: list[tuple[SSAValue, Memory]] = []
        for value, home in zip(output.values, self.outputs):
            if _bijective_chain(value)[-1] in contested:
                late.append((value, home))
            else:
                self._place_output(value, home)
        for op in reversed(ops):
            if isinstance(op, nn.ConcatOp):
                self._place_concat(op)
        self._place_states(assigns)
        for value, home in late:
            self._place_output(value, home)
        self.steps.sort(key=lambda step: step.time)

    def _define(
        self,
        value: SSAValue,
        kind: type[buf.RootOp] = buf.AllocOp,
        fixed: str | None = None,
        **properties: object,
    ) -> Memory:
        memory = Memory(nn.info(value), kind, properties, fixed=fixed, name_hint=value.name_hint)
        if isinstance(value.owner, Operation) and not isinstance(value.owner, nn.FusedOp):
            memory.read_names = frozenset(origin(value.owner))
        self._memory[value] = memory
        return memory

    def _visit(self, op: Operation, position: int) -> None:
        if isinstance(op, nn.ConstantOp):
            self._define(op.result, buf.ConstantOp, "the value is a constant", data=op.data.data)
        elif isinstance(op, nn.StateOp):
            key, fixed = op.key.data, "the value is the old state"
            state = self._define(op.result, buf.StateOp, fixed, key=key, initial=op.initial.data)
            self.states[key] = state
        elif isinstance(op, nn.ViewOp):
            view, base = self._define(op.result), self._memory[op.input]
            view.base, view.index = base, op.source_index(index_variables(op.info.shape))
            view.ready, view.read_names = base.ready, view.read_names | base.read_names
            if not isinstance(op, nn.BijectiveOp):
                view.fixed = f"the value is a {op.kind_name}"
        elif isinstance(op, nn.ConcatOp):
            joined = self._define(op.result)
            joined.ready, joined.whole = position, joined.has_halo
        elif isinstance(op, nn.FusedOp):
            reads = [self._memory[value] for value in op.inputs]
            writes = [self._define(value) for value in op.outputs]
            step = Step((position, Phase.COMPUTE), reads, writes, op, names=origin(op))
            for result in writes:
                result.ready, result.whole = position, result.has_halo or step.is_scatter
            if writes[0].info.elements:
                self.steps.append(step)

    def _offer(self, value: SSAValue, home: Memory) -> list[tuple[Memory, Memory]] | str:
        """Each memory that would move, with its new home and the source last; or why none can."""
        chain = _bijective_chain(value)
        for link in chain:
            if reason := self._memory[link].fixed:
                return reason
        if nn.info(value).dtype is not home.info.dtype:
            return "the value is stored as another type"
        moves = [(self._memory[value], home)]
        for result, operand in pairwise(chain):
            op = result.owner
            assert isinstance(op, nn.BijectiveOp)
            home = home.view(op.source, op.result_index(index_variables(op.source.shape)))
            home.write_names |= frozenset(origin(op))
            moves.append((self._memory[operand], home))
        source, root = moves[-1][0], home.root
        if (source.whole or root.has_halo) and not (
            root.kind is not buf.AllocOp and home.is_all_of_root and source.info == root.info
        ):
            return "a scatter or a halo needs memory of its own"
        return moves

    @staticmethod
    def _accept(moves: Sequence[tuple[Memory, Memory]], where: str) -> None:
        for memory, home in moves:
            memory.move_to(home)
            memory.fixed = f"the value already lies in {where}"

    def _copy(
        self,
        source: Memory,
        home: Memory,
        time: tuple[int, Phase],
        reason: str,
        names: tuple[str, ...] = (),
    ) -> Step:
        self.steps.append(Step(time, [source], [home], reason=reason, names=names))
        return self.steps[-1]

    def _place_output(self, value: SSAValue, home: Memory) -> None:
        source = self._memory[value]
        if not source.info.elements:
            return
        offer = self._offer(value, home)
        if isinstance(offer, str):
            self._copy(source, home, (source.ready, Phase.OUTPUT), offer)
        else:
            self._accept(offer, "an output")

    def _place_concat(self, op: nn.ConcatOp) -> None:
        joined, axis, names = self._memory[op.result], op.axis.data, origin(op)
        parts = [(x, start) for x, start in zip(op.inputs, op.offsets) if nn.info(x).elements]
        if not parts:
            return
        if joined.has_halo:
            bare = Memory(without_halo(joined.info), ready=joined.ready)
            reason = "a halo cannot be written in parts"
            self._copy(bare, joined, (joined.ready, Phase.HALO), reason, names)
            joined = bare
        elif self._sharing and not joined.fixed:
            placed = [(self._memory[value], start) for value, start in parts]
            if span := _side_by_side(placed, joined.info, axis):
                self._accept([(joined, span)], "other memory")
                joined.read_names = joined.read_names.union(*(x.read_names for x, _ in placed))
                return
        for number, (value, start) in enumerate(parts):
            shape = nn.info(value).shape
            slot = nn.TensorInfo(joined.info.dtype, shape, joined.info.layout)
            home = joined.view(slot, _shifted(index_variables(shape), axis, start))
            # One part answers for the outer concats, or deep nests would repeat their names.
            home.write_names = frozenset(names).union(() if number else joined.write_names)
            offer = self._offer(value, home) if self._sharing else _DISABLED
            if isinstance(offer, str):
                self._copy(self._memory[value], home, (joined.ready, Phase.COMPUTE), offer, names)
            else:
                self._accept(offer, "a concat")

    def _place_states(self, assigns: Sequence[nn.AssignOp]) -> None:
        """A state whose old value is copied to another is overwritten after that one."""
        pending: dict[Memory, tuple[nn.AssignOp, Memory]] = {}
        for op in assigns:
            state, new = self.states[op.key.data], self._memory[op.input]
            if new.info.elements and not (new.root is state and new.is_all_of_root):
                state.write_names = frozenset(origin(op))
                pending[state] = op, new
        readers, writers = (
            defaultdict[Memory, list[Step]](list),
            defaultdict[Memory, list[Step]](list),
        )
        for step in self.steps if pending else ():
            for users, operands in ((readers, step.reads), (writers, step.writes)):
                for operand in operands:
                    users[operand.root].append(step)
        sources = {state: new.root for state, (_, new) in pending.items()}
        waiting = Counter(sources.values())
        free = [state for state in reversed(pending) if not waiting[state]]
        while pending:
            if free:
                state = free.pop()
                op, new = pending.pop(state)
                copy = self._place_state(op.input, new, state, readers[state], writers)
            else:
                # Only cycles are left, such as a swap: set one old value aside.
                state, (op, new) = next(iter(pending.items()))
                aside = Memory(without_halo(new.info), ready=new.ready)
                reason = "the old state is needed after it is overwritten"
                copy = self._copy(new, aside, (new.ready, Phase.STATE), reason)
                pending[state] = op, aside
            if (source := sources.pop(state, None)) in pending and source and copy:
                readers[source].append(copy)
                waiting[source] -= 1
                free += [] if waiting[source] else [source]

    def _place_state(
        self,
        value: SSAValue,
        new: Memory,
        state: Memory,
        readers: Sequence[Step],
        writers: dict[Memory, list[Step]],
    ) -> Step | None:
        """Gives the copy, if one is needed."""
        offer = self._offer(value, state) if self._sharing else _DISABLED
        if not isinstance(offer, str):
            source, home = offer[-1]
            if not (hazard := _state_hazard(source, home, readers, writers[source])):
                self._accept(offer, "state")
                return None
            offer = hazard
        position = max([new.ready, *(step.time[0] for step in readers)])
        return self._copy(new, state, (position, Phase.STATE), offer)


def _output_root(value: SSAValue, declared: nn.TensorInfo, key: str) -> Memory:
    own = nn.info(value)
    kind = own if own.physical == declared.physical else declared
    return Memory(kind, buf.OutputOp, {"key": key}, name_hint=value.name_hint)


def _bijective_chain(value: SSAValue) -> list[SSAValue]:
    """The value, and each operand that it shows in full, back to the first that is no such view."""
    chain = [value]
    while isinstance(op := chain[-1].owner, nn.BijectiveOp):
        chain.append(op.input)
    return chain


def _with_entry(index: Dims, axis: int, position: Dim) -> Dims:
    return (*index[:axis], position, *index[axis + 1 :])


def _shifted(index: Dims, axis: int, start: Dim) -> Dims:
    return _with_entry(index, axis, index[axis] + start)


def _side_by_side(
    parts: Sequence[tuple[Memory, Dim]], joined: nn.TensorInfo, axis: int
) -> Memory | None:
    """A view that shows all parts at their offsets, guessed from the first two rows and checked."""
    first, root = parts[0][0], parts[0][0].root
    if root.info.dtype is not joined.dtype or any(part.root is not root for part, _ in parts):
        return None
    index = index_variables(joined.shape)
    if len(parts) == 1:
        return Memory(joined, base=first, index=index)
    second, row = (parts[1][0], 0) if first.info.shape[axis] == 1 else (first, 1)
    _, start = first.locate(_with_entry(index, axis, 0))
    _, following = second.locate(_with_entry(index, axis, row))
    guess = tuple(a + (b - a) * index[axis] for a, b in zip(start, following))
    for part, offset in parts:
        inside = _shifted(index_variables(part.info.shape), axis, offset)
        if tuple(at_index(entry, inside) for entry in guess) != part.locate()[1]:
            return None
    return Memory(joined, base=root, index=guess)


def _state_hazard(
    source: Memory, home: Memory, readers: Sequence[Step], writers: Sequence[Step]
) -> str | None:
    """Why the steps that write ``source`` cannot write to ``home``, which lies in state."""
    if any(operand.root is source for step in writers for operand in step.reads):
        return "one part of the new state is computed from another"
    first = min(writers, key=lambda step: step.time)
    if any(step.time >= first.time and step is not first for step in readers):
        return "the old state is read later"
    if first not in readers:
        return None
    alone = len(writers) == 1 and source in first.writes
    if not alone or overwrite_hazard(first, home.root, home):
        return "the old state is not read pointwise"
    return None
