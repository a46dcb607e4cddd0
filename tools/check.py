"""Finds where a compiled model leaves the reference interpreter.

The model runs on the device a node at a time, on its real arena, which starts as NaN. The host
keeps a copy of all that each node wrote, in memory that nothing shares. A node is right if it
wrote what the interpreter computes from those copies, so rounding does not add up along the way.
If one is wrong, a second run looks for a node that overwrote its operands in between.

If all nodes are right and the outputs are not, the program itself is at fault. The interpreter
then runs the graph after each pass, and the first pass to change the outputs is named. Last,
an ordinary run must be right too, since it may launch many nodes at once.

In a model with control flow, each straight piece is checked in this way on what the interpreter
passes to it in its first and its last call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue

from ..dialects import buf, nn
from ..dialects.interpreter import Interpreter
from ..dialects.nn.flow import late_symbols
from ..dialects.plain_op import origin, own_name
from ..errors import Error
from ..lowering import pipeline
from ..lowering.export_flow import PieceMemory
from ..model import Model
from ..runtime import expr
from ..runtime.dtypes import Array, raw_bytes
from ..runtime.executable import Launches
from ..runtime.plan import Node
from ..transforms.lower_quantised import LowerQuantised
from ..transforms.outline_flow import OutlineFlow
from ..transforms.propagate_quantised import PropagateQuantised
from .comparison import Difference, Value, compare, first_departure, tolerance_for
from .host_memory import HostMemory, dirty, ops_of
from .terminal import say, table
from .workload import Workload

_TOO_LATE = ("buffer", "kernel")
_Call = tuple[int, Mapping[str, Array], Mapping[str, int]]
"""The number of a piece, its inputs, and the value of each symbol."""


@dataclass(frozen=True)
class Fault:
    node: str
    kind: str
    original_names: tuple[str, ...]
    cause: str
    difference: Difference


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    nodes: int
    outputs: Mapping[str, Difference]
    fault: Fault | None


@dataclass
class _Run:
    values: list[Value] = field(default_factory=list[Value])
    results: dict[str, Array] = field(default_factory=dict[str, Array])
    """The outputs and the new state."""
    makers: dict[str, list[Value]] = field(default_factory=dict[str, list[Value]])

    def differences(self, reference: _Run) -> dict[str, Difference]:
        shared = (name for name in reference.results if name in self.results)
        return {name: compare(self.results[name], reference.results[name]) for name in shared}

    def fault(self, reference: _Run, before: _Run, tolerance: float, cause: str) -> Fault | None:
        """If the results are wrong, the node at which this run left the one ``before`` it."""
        wrong = {n: d for n, d in self.differences(reference).items() if d.exceeds(tolerance)}
        if not wrong:
            return None
        makers = [value for name in wrong for value in self.makers.get(name, ())]
        if found := first_departure(self.values, makers, before.values, tolerance):
            value, difference = found
            return Fault(value.node, value.kind, value.original_names, cause, difference)
        name, difference = next(iter(wrong.items()))
        return Fault(name, "output", makers[-1].original_names if makers else (), cause, difference)


def check(workload: Workload, tolerance: float | None = None) -> Verdict:
    if len(nn.networks(workload.module)) != 1 or pipeline.stage_of(workload.module) in _TOO_LATE:
        raise Error("the reference needs a model, or one graph from before the buffer stage")
    module = workload.lower("buffer")
    if tolerance is None:
        tolerance = _default_tolerance(workload.module, nn.module_precision(module))
    reference = _interpret(_reference_module(workload), workload.inputs)
    with workload.compile(module) as model:
        if nn.host_of(module):
            fault = _check_pieces(workload, model, module, tolerance)
            results = model.run(workload.inputs)
            run = whole = _Run(results=results | {_state(k): x for k, x in model.state.items()})
        else:
            device = _Device(model, buf.programs(module)[0], workload.inputs)
            run, fault = device.check(tolerance)
            whole = _Run(results=device.run_whole())
        nodes = len(model.executable.plan.nodes)
    if fault is None and any(d.exceeds(tolerance) for d in run.differences(reference).values()):
        fault = _blame_pass(workload, reference, run, tolerance)
    cause = "the nodes are right one at a time, but not when they are launched together"
    fault = fault or whole.fault(reference, run, tolerance, cause)
    return Verdict(tolerance, nodes, whole.differences(reference), fault)


def show(verdict: Verdict) -> None:
    rows = (
        [name, f"{d.error:.2g}", "differs" if d.exceeds(verdict.tolerance) else "ok"]
        for name, d in verdict.outputs.items()
    )
    print(table(["output", ">error", "result"], rows), end="\n\n")
    if (fault := verdict.fault) is None:
        say(f"All {verdict.nodes} nodes and the outputs match within {verdict.tolerance:g}.")
        return
    say(f"First node that differs: {fault.node} ({fault.kind})")
    say(f"  source nodes   {', '.join(fault.original_names) or 'none'}")
    say(f"  cause          {fault.cause}")
    say(f"  error          {fault.difference.error:.3g}; the tolerance is {verdict.tolerance:g}")
    say(f"  worst element  {fault.difference.worst}")


def _reference_module(workload: Workload) -> ModuleOp:
    """A copy of the model. Its quantisation is lowered, since that decides the roundings that are
    almost ties, and each one that falls the other way changes all that follows."""
    module = workload.lower(pipeline.stage_of(workload.module))
    quantised = any(isinstance(op, nn.AffineOp) for op in module.walk())
    for each in (PropagateQuantised(), LowerQuantised()) if quantised else ():
        with pipeline.diagnostics():
            each.apply(pipeline.new_context(), module)
    return module


def _default_tolerance(module: ModuleOp, precision: str | None) -> float:
    """That of the narrowest type in the model."""
    stored = {op.info.dtype.name for op in module.walk() if isinstance(op, nn.TensorOp)}
    return tolerance_for((precision, *stored))


def _state(key: str) -> str:
    return f"state {key!r}"


def _interpret(module: ModuleOp, inputs: Mapping[str, Array]) -> _Run:
    (graph,) = nn.networks(module)
    recorded: dict[SSAValue, Value] = {}

    def known(values: Iterable[SSAValue]) -> list[Value]:
        return [recorded[value] for value in values if value in recorded]

    def observe(value: SSAValue, array: Array) -> None:
        assert isinstance(value, OpResult)
        op = value.op
        group = nn.Group(op.body) if isinstance(op, nn.FusedOp) else None
        kind = group.kind if group else op.kind_name if isinstance(op, nn.TensorOp) else op.name
        names = (group and group.anchor and own_name(group.anchor)) or own_name(op) or (kind,)
        recorded[value] = Value(names[0], kind, tuple(origin(op)), array, known(op.operands))

    interpreter = Interpreter(graph)
    results = interpreter.run(inputs, observe)
    results |= {_state(key): array for key, array in interpreter.state.items()}
    ends = dict(zip(graph.output.names.data, graph.output.values))
    assigns = (op for op in graph.body.block.ops if isinstance(op, nn.AssignOp))
    ends |= {_state(op.key.data): op.input for op in assigns}
    return _Run(list(recorded.values()), results, {n: known([v]) for n, v in ends.items()})


def _blame_pass(workload: Workload, reference: _Run, run: _Run, tolerance: float) -> Fault | None:
    module, before = _reference_module(workload), reference
    for each in pipeline.passes_between(module, "layout"):
        with pipeline.diagnostics():
            each.apply(pipeline.new_context(), module)
        after = _interpret(module, workload.inputs)
        cause = f"the outputs first change in the pass {each.name}"
        if fault := after.fault(reference, before, tolerance, cause):
            return fault
        before = after
    cause = (
        "the graph is right up to the buffer stage, and each kernel is right on its own operands: "
        "memory is shared wrongly, or rounding adds up"
    )
    return run.fault(reference, before, tolerance, cause)


class _Device:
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
            **{_state(op.key.data): op for op in ops_of(program, buf.StateOp)},
        }
        self._written: dict[buf.RootOp, dict[SSAValue, Value]] = {}

    def check(self, tolerance: float) -> tuple[_Run, Fault | None]:
        run, copies = _Run(), self._copies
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


class _Piece(_Device):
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


def _check_pieces(
    workload: Workload, model: Model, module: ModuleOp, tolerance: float
) -> Fault | None:
    outlined = workload.lower(pipeline.stage_of(workload.module))
    OutlineFlow().apply(pipeline.new_context(), outlined)
    recorder = _Recorder(nn.networks(outlined)[0])
    recorder.run(workload.inputs)
    calls = (call for piece in recorder.calls.values() for call in piece)
    faults = (_Piece(model, module, call).check(tolerance)[1] for call in calls)
    return next(filter(None, faults), None)


def _fault(node: Node, cause: str, difference: Difference) -> Fault:
    report = node.report
    return Fault(report["name"], report["kind"], (*report["original_names"],), cause, difference)
