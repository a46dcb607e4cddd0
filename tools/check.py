"""Finds where a compiled model leaves the reference interpreter.

First each node is checked on the device; see ``node_check``. If all nodes are right and the outputs
are not, the program itself is at fault. The interpreter then runs the graph after each pass, and
the first pass to change the outputs is named. Last, an ordinary run must be right too, since it may
launch many nodes at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue

from ..dialects import buf, nn
from ..dialects.interpreter import Interpreter
from ..dialects.plain_op import origin, own_name
from ..errors import Error
from ..lowering import pipeline
from ..runtime.dtypes import Array
from ..transforms.lower_quantised import LowerQuantised
from ..transforms.propagate_quantised import PropagateQuantised
from .comparison import Difference, Fault, Run, Value, state_name, tolerance_for
from .node_check import NodeCheck, check_pieces
from .terminal import say, table
from .workload import Workload

_TOO_LATE = ("buffer", "kernel")


@dataclass(frozen=True)
class Verdict:
    tolerance: float
    nodes: int
    outputs: Mapping[str, Difference]
    fault: Fault | None


def check(workload: Workload, tolerance: float | None = None) -> Verdict:
    if len(nn.networks(workload.module)) != 1 or pipeline.stage_of(workload.module) in _TOO_LATE:
        raise Error("the reference needs a model, or one graph from before the buffer stage")
    module = workload.lower("buffer")
    if tolerance is None:
        tolerance = _default_tolerance(workload.module, nn.module_precision(module))
    reference = _interpret(_reference_module(workload), workload.inputs)
    with workload.compile(module) as model:
        if nn.host_of(module):
            fault = check_pieces(workload, model, module, tolerance)
            results = model.run(workload.inputs)
            run = whole = Run(results=results | {state_name(k): x for k, x in model.state.items()})
        else:
            on_device = NodeCheck(model, buf.programs(module)[0], workload.inputs)
            run, fault = on_device.check(tolerance)
            whole = Run(results=on_device.run_whole())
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


def _interpret(module: ModuleOp, inputs: Mapping[str, Array]) -> Run:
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
    results |= {state_name(key): array for key, array in interpreter.state.items()}
    ends = dict(zip(graph.output.names.data, graph.output.values))
    assigns = (op for op in graph.body.block.ops if isinstance(op, nn.AssignOp))
    ends |= {state_name(op.key.data): op.input for op in assigns}
    return Run(list(recorded.values()), results, {n: known([v]) for n, v in ends.items()})


def _blame_pass(workload: Workload, reference: Run, run: Run, tolerance: float) -> Fault | None:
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
