"""Reads a host program, and the programs that it calls, out into one plan.

Nothing in an arena outlives its piece, so all pieces share one. A size that depends on data may
have a bound far beyond any real one. A large allocation of such a size therefore leaves the arena
for scratch memory, which is allocated at its real size when the piece runs. Allocations that were
planned at one offset are never live together, and share their scratch memory too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import buf, nn, ocl
from ..dialects.interpreter import port
from ..dialects.nn.flow import late_symbols, read_by, steady_call, symbols_of, yielded
from ..dialects.plain_op import origin
from ..errors import Error
from ..runtime import expr, steps
from ..runtime.expr import Dim, Var
from ..runtime.plan import Address, Flow, Node, Piece, Plan
from .flow_report import Wiring

_LARGEST_RESERVED = 16 << 20

Export = Callable[[ocl.ProgramOp, Mapping[SSAValue, Address]], Plan]
"""Reads out a program whose memory starts at the given addresses. Constants are numbered on."""


def export_flow(host: nn.HostOp, programs: Sequence[ocl.ProgramOp], export: Export) -> Plan:
    ops = list(host.body.block.ops)
    for call in (op for op in host.walk() if isinstance(op, nn.CallOp)):
        _require_callable(call, programs)
    joined = _Joined(late_symbols(host))
    for program in programs:
        joined.add(program, export)
    states = [op for op in ops if isinstance(op, nn.StateOp)]
    assigned = {op.key.data: op.input for op in ops if isinstance(op, nn.AssignOp)}
    arguments, output = host.body.block.args, host.output
    body = _Steps().body(
        host.body.block,
        [*arguments, *(op.result for op in states)],
        [*output.values, *(assigned.get(op.key.data, op.result) for op in states)],
    )
    plans, wiring = joined.plans, Wiring(host, programs, joined.pieces, joined.nodes)
    return Plan(
        programs=(),
        inputs=list(map(port, host.inputs.data, map(nn.info, arguments))),
        outputs=list(map(port, output.names.data, output.declared)),
        constants=plans[-1].constants if plans else [],
        state={
            op.key.data: nn.info(op.result).physical.pack(op.initial.data.array) for op in states
        },
        nodes=wiring.nodes,
        launches=(),
        arena_bytes=joined.arena_bytes,
        counter_bytes=max((plan.counter_bytes for plan in plans), default=0),
        checked=joined.checked,
        summary={**joined.summary(), **wiring.summary},
        flow=Flow(body, tuple(joined.pieces)),
    )


def _roots(program: ocl.ProgramOp | buf.ProgramOp, kind: type[buf.RootOp]) -> list[SSAValue]:
    return [op.result for op in program.body.block.ops if isinstance(op, kind)]


def _require_callable(call: nn.CallOp, programs: Sequence[ocl.ProgramOp]) -> None:
    number = call.piece.data
    if not 0 <= number < len(programs):
        raise Error(f"invalid module: there is no piece {number} to call")
    for values, kind in ((call.operands, buf.InputOp), (call.results, buf.OutputOp)):
        taken = [port("", buf.held(memory)) for memory in _roots(programs[number], kind)]
        if [port("", nn.info(value)) for value in values] != taken:
            raise Error(f"invalid module: a call does not have the types of piece {number}")


class _Joined:
    """The pieces so far, with their nodes, launches and fault words numbered across all."""

    def __init__(self, late: set[Var]) -> None:
        self._late = late
        self._buffers: list[dict[str, Any]] = []
        self._names: set[str] = set()
        self._peak = self._launches = self.arena_bytes = 0
        self.plans: list[Plan] = []
        self.pieces: list[Piece] = []
        self.nodes: list[Node] = []
        self.checked: list[str] = []

    def add(self, program: ocl.ProgramOp, export: Export) -> None:
        memory = PieceMemory(program, self._late)
        starts, arena_bytes = memory.starts, memory.arena_bytes
        for words in _roots(program, ocl.FaultsOp):
            starts[words] = Address("faults", 0, 4 * len(self.checked))
        plan, number, first = export(program, starts), len(self.pieces), len(self.nodes)
        names = {node.report["name"]: self._unique(node.report["name"]) for node in plan.nodes}
        for node in plan.nodes:
            own = node.report
            after, launch = [names[name] for name in own["after"]], own["launch"] + self._launches
            changes = {"name": names[own["name"]], "after": after, "launch": launch}
            self.nodes.append(replace(node, report={**own, **changes, "piece": number}))
        self._buffers += (
            each | {"first": each["first"] + first, "last": each["last"] + first}
            for each in plan.summary["buffers"]
        )
        used = symbols_of([n for launch in plan.launches for n in (launch.tiles, *launch.sizes)])
        symbols, nodes = tuple(sorted(var.name for var in used)), range(first, len(self.nodes))
        self.pieces.append(Piece(tuple(plan.launches), nodes, symbols, tuple(memory.scratch)))
        self.plans.append(plan)
        self.checked += plan.checked
        self._launches += len(plan.launches)
        self.arena_bytes = max(self.arena_bytes, arena_bytes)
        self._peak = max(self._peak, min(plan.summary["peak_live_bytes"], arena_bytes))

    def summary(self) -> dict[str, Any]:
        return {
            "launches": self._launches,
            "copies": sum(plan.summary["copies"] for plan in self.plans),
            "arena_bytes": self.arena_bytes,
            "peak_live_bytes": self._peak,
            "buffers": self._buffers,
        }

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += f"@{len(self.pieces)}"
        self._names.add(name)
        return name


class PieceMemory:
    """Where the ports and the allocations of a piece lie."""

    def __init__(self, program: ocl.ProgramOp | buf.ProgramOp, late: set[Var]) -> None:
        ports = [*_roots(program, buf.InputOp), *_roots(program, buf.OutputOp)]
        self.starts = {memory: Address("input", number, 0) for number, memory in enumerate(ports)}
        self.scratch: list[Dim] = []
        by_offset: dict[int, list[SSAValue]] = {}
        for op in program.body.block.ops:
            if isinstance(op, buf.AllocOp):
                by_offset.setdefault(op.offset.data if op.offset else 0, []).append(op.result)
        gaps = end = 0
        for offset, sharers in sorted(by_offset.items()):
            tensors = list(map(buf.held, sharers))
            if any(x.bytes > _LARGEST_RESERVED and late & symbols_of(x.shape) for x in tensors):
                start = Address("input", len(ports) + len(self.scratch), 0)
                sizes = (x.physical.size(x.shape) * x.dtype.size for x in tensors)
                self.scratch.append(reduce(expr.maximum, sizes))
            else:
                gaps += max(offset - end, 0)
                start = Address("arena", 0, offset - gaps)
                size = math.ceil(max(x.bytes for x in tensors) / buf.ALIGNMENT) * buf.ALIGNMENT
                end = max(end, offset + size)
            self.starts |= dict.fromkeys(sharers, start)
        self.arena_bytes = end - gaps


class _Steps:
    def __init__(self) -> None:
        self._numbers: dict[SSAValue, int] = {}

    def _slots(self, values: Sequence[SSAValue]) -> tuple[steps.Slot, ...]:
        ports = (port("", nn.info(value)) for value in values)
        numbers = (self._numbers.setdefault(value, len(self._numbers)) for value in values)
        return tuple(steps.Slot(n, p.shape, p.type.size) for n, p in zip(numbers, ports))

    def body(
        self, block: Block, arguments: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> steps.Body:
        ops = [op for op in block.ops if isinstance(op, nn.FlowOp | nn.CallOp)]
        last = {value: op for op in ops for value in (*op.results, *read_by(op))}
        spent: dict[Operation, list[SSAValue]] = {op: [] for op in ops}
        for value in (value for op in ops for value in op.results if value not in results):
            spent[last[value]].append(value)
        numbers = (tuple(slot.number for slot in self._slots(spent[op])) for op in ops)
        return steps.Body(
            self._slots(arguments),
            tuple(map(self._step, ops)),
            tuple(numbers),
            self._slots(results),
        )

    def _step(self, op: nn.FlowOp | nn.CallOp) -> steps.Step:
        inputs, results = self._slots(op.operands), self._slots(op.results)
        if isinstance(op, nn.CallOp):
            label, requires = (
                ", ".join(origin(op)) or op.name,
                op.requires.data if op.requires else (),
            )
            return steps.Call(label, op.piece.data, requires, inputs, results)
        bodies = [self.body(r.block, r.block.args, yielded(r)) for r in op.regions]
        if isinstance(op, nn.MeasureOp):
            return steps.Measure(op.label, op.free, inputs[0])
        if isinstance(op, nn.IfOp):
            return steps.If(op.label, op.free, inputs[0], bodies[0], bodies[1], results)
        if isinstance(op, nn.LoopOp):
            count, done = (dim.data if dim else None for dim in (op.count, op.steps))
            steady = steady_call(op) is not None
            return steps.Loop(
                op.label, op.free, inputs, count, op.step.data, done, bodies[0], results, steady
            )
        return steps.Fit(op.label, op.free, inputs[0], results)
