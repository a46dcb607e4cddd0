"""Checks each node of a compiled model against the reference interpreter.

The model runs on the device a node at a time, on its real arena, which starts as NaN. The host
keeps a copy of all that each node wrote, in memory that nothing shares. A node is right if it
wrote what the interpreter computes from those copies, so rounding does not add up along the way.
If one is wrong, a second run looks for a node that overwrote its operands in between.

In a model with control flow, each straight piece is checked in this way on what the interpreter
passes to it in its first and its last call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyopencl as cl
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import buf, nn
from ..dialects.interpreter import Interpreter
from ..dialects.nn.flow import late_symbols
from ..dialects.plain_op import origin
from ..lowering import pipeline
from ..lowering.export_flow import PieceMemory
from ..model import Model
from ..runtime import expr
from ..runtime.dtypes import Array, raw_bytes
from ..runtime.executable import Launches
from ..runtime.plan import Node
from ..transforms.outline_flow import OutlineFlow
from .comparison import Difference, Fault, Run, Value, compare, state_name
from .host_memory import HostMemory, dirty, ops_of
from .workload import Workload

_Call = tuple[int, Mapping[str, Array], Mapping[str, int]]
"""The number of a piece, its inputs, and the value of each symbol."""


class NodeCheck:
    """Runs a model node by node, and reads any view of its program back from the device."""

    def __init__(
        self,
        model: Model,
        program: buf.ProgramOp,
        inputs: Mapping[str, Array],
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._model, self._executable = model, model.executable
        self.launches = {op.label.data: op for op in ops_of(program, buf.LaunchOp)}
        self._copies, self._fetched = (HostMemory(program, inputs, sizes) for _ in range(2))
        self._ports = [*ops_of(program, buf.InputOp), *ops_of(program, buf.OutputOp)]
        self._homes: dict[buf.RootOp, tuple[cl.Buffer, int]] = {
            op: (self._executable.allocate(self._copies.root(op).nbytes), 0) for op in self._ports
        }
        for number, state in enumerate(ops_of(program, buf.StateOp)):
            self._homes[state] = self._executable.memory("state", number), 0
        for alloc in ops_of(program, buf.AllocOp):
            offset = alloc.offset.data if alloc.offset else 0
            self._homes[alloc] = self._executable.memory("arena"), offset
        self._ends: dict[str, buf.RootOp] = {
            **{op.key.data: op for op in ops_of(program, buf.OutputOp)},
            **{state_name(op.key.data): op for op in ops_of(program, buf.StateOp)},
        }
        self._written: dict[buf.RootOp, dict[SSAValue, Value]] = {}

    def check(self, tolerance: float) -> tuple[Run, Fault | None]:
        run, copies = Run(), self._copies
        wrong: list[tuple[Node, Difference]] = []

        def after(node: Node, launch: buf.LaunchOp) -> None:
            if wrong:
                return
            expected = copies.results(launch, [copies.read(value) for value in launch.reads])
            reads = list(self._sources(launch).values())
            for memory, wanted in zip(launch.written, expected):
                actual = self._read(memory)
                if (difference := compare(actual, wanted)).exceeds(tolerance):
                    wrong.append((node, difference))
                    return
                copies.write(memory, actual)
                names = tuple(origin(launch))
                run.values.append(
                    Value(launch.label.data, node.report["kind"], names, actual, reads)
                )
                self._written.setdefault(buf.Place.of(memory).root, {})[memory] = run.values[-1]

        self._run(after)
        run.results = self._results()
        run.makers = {
            name: [*self._written.get(op, {}).values()] for name, op in self._ends.items()
        }
        if not wrong:
            return run, None
        node, difference = wrong[0]
        cause = f"its kernel, by the implementation {node.report['implementation']}, is wrong"
        return run, self._overwriter(node) or _fault(node, cause, difference)

    def run_whole(self) -> dict[str, Array]:
        """As ``Model.run`` does, where one launch may hold many nodes."""
        self._prepare()
        self._executable.enqueue()
        return self._results()

    def _results(self) -> dict[str, Array]:
        """Outputs as the caller gets them, and state in its logical order."""
        results: dict[str, Array] = {}
        for name, op in self._ends.items():
            logical, layout = self._read(op.result), buf.held(op.result).physical
            results[name] = layout.pack(logical) if isinstance(op, buf.OutputOp) else logical
        return results

    def _overwriter(self, victim: Node) -> Fault | None:
        """The first node that changes an operand of the victim after it was written."""
        reader = self.launches[victim.report["name"]]
        operands, watched = self._sources(reader), dict[SSAValue, Array]()
        faults: list[Fault | None] = []

        def after(node: Node, launch: buf.LaunchOp) -> None:
            if launch is reader:
                faults.append(None)
            for memory, array in () if faults else watched.items():
                if (difference := compare(self._read(memory), array)).exceeds(0):
                    cause = (
                        f"it overwrites the result of {operands[memory].node}, which "
                        f"{reader.label.data} has yet to read"
                    )
                    faults.append(_fault(node, cause, difference))
            watched.update({x: self._read(x) for x in launch.written if x in operands})

        self._run(after)
        return faults[0]

    def _sources(self, launch: buf.LaunchOp) -> dict[SSAValue, Value]:
        """What has been written so far to the memory that a launch reads."""
        written = (self._written.get(buf.Place.of(value).root, {}) for value in launch.reads)
        return {memory: value for parts in written for memory, value in parts.items()}

    def _run(self, after: Callable[[Node, buf.LaunchOp], None]) -> None:
        self._prepare()
        self._executable.enqueue_by_node(
            self._model.queue, lambda node, _: after(node, self.launches[node.report["name"]])
        )

    def _prepare(self) -> None:
        executable, queue = self._executable, self._model.queue
        self._model.reset_state()
        arena = executable.memory("arena")
        cl.enqueue_copy(queue, arena, dirty(arena.size))
        for op in self._ports:
            data = self._copies.root(op)
            if data.size:
                start = raw_bytes(data) if isinstance(op, buf.InputOp) else dirty(data.nbytes)
                cl.enqueue_copy(queue, self._homes[op][0], start)
        executable.bind([self._homes[op] for op in self._ports], self._copies.sizes)

    def _read(self, value: SSAValue) -> Array:
        memory, addresses = self._fetched.locate(value)
        if memory.size:
            buffer, offset = self._homes[buf.Place.of(value).root]
            cl.enqueue_copy(self._model.queue, raw_bytes(memory), buffer, src_offset=offset)
        return np.asarray(memory[addresses])


class _PieceCheck(NodeCheck):
    """One call of a piece of a model with control flow."""

    def __init__(self, model: Model, module: ModuleOp, call: _Call) -> None:
        number, inputs, sizes = call
        program, plan = buf.programs(module)[number], model.executable.plan
        super().__init__(model, program, inputs, sizes)
        assert plan.flow is not None
        self._nodes = [plan.nodes[n] for n in plan.flow.pieces[number].nodes]
        self.launches = dict(zip((n.report["name"] for n in self._nodes), self.launches.values()))
        memory = PieceMemory(program, late_symbols(module))
        scratch = (self._executable.allocate(expr.evaluate(n, sizes)) for n in memory.scratch)
        self._places = [*(self._homes[op] for op in self._ports), *((x, 0) for x in scratch)]
        for op in ops_of(program, buf.AllocOp):
            start = memory.starts[op.result]
            own = self._executable.memory("arena"), start.offset
            self._homes[op] = own if start.region == "arena" else self._places[start.number]

    def _run(self, after: Callable[[Node, buf.LaunchOp], None]) -> None:
        self._prepare()
        for node in self._nodes:
            launches = Launches(self._executable, node.launches)
            launches.bind(self._places, self._copies.sizes)
            launches.enqueue(self._model.queue)
            after(node, self.launches[node.report["name"]])


class _Recorder(Interpreter):
    def __init__(self, host: nn.NetworkOp) -> None:
        super().__init__(host)
        self.calls: dict[int, list[_Call]] = {}

    def call(self, op: nn.CallOp, operands: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        packed = (nn.info(value).physical.pack(x) for value, x in zip(op.operands, operands))
        inputs = dict(zip(self.piece(op).inputs.data, packed))
        self.calls.setdefault(op.piece.data, [])[1:] = [(op.piece.data, inputs, dict(sizes))]
        return super().call(op, operands, sizes)


def check_pieces(
    workload: Workload, model: Model, module: ModuleOp, tolerance: float
) -> Fault | None:
    outlined = workload.lower(pipeline.stage_of(workload.module))
    OutlineFlow().apply(pipeline.new_context(), outlined)
    recorder = _Recorder(nn.networks(outlined)[0])
    recorder.run(workload.inputs)
    calls = (call for piece in recorder.calls.values() for call in piece)
    faults = (_PieceCheck(model, module, call).check(tolerance)[1] for call in calls)
    return next(filter(None, faults), None)


def _fault(node: Node, cause: str, difference: Difference) -> Fault:
    report = node.report
    return Fault(report["name"], report["kind"], (*report["original_names"],), cause, difference)
