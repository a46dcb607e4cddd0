"""The report of a model, with what feeds it and the source of its kernels, and its table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import buf, ocl
from ..lowering.export_plan import export_plan
from ..lowering.for_device import vendor_level
from ..lowering.opencl.printer import print_kernels
from ..runtime.signature import Port
from .terminal import byte_size, printable, table
from .workload import Workload


def describe(workload: Workload, timed: bool) -> dict[str, Any]:
    module = workload.lower("kernel", for_device=timed)
    sm = vendor_level(module, None)
    if timed:
        with workload.compile(module) as model:
            plan, report = model.executable.plan, model.profile(workload.inputs)
    else:
        plan = export_plan(module, sm)
        report = {"nodes": [dict(node.report) for node in plan.nodes], **plan.summary}
    sources = {key: print_kernels([kernel], sm) for key, kernel in ocl.kernels(module).items()}
    return {
        "model": workload.name,
        "inputs": _ports(module, buf.InputOp, plan.inputs),
        "outputs": _ports(module, buf.OutputOp, plan.outputs),
        **report,
        "sources": sources,
    }


def _ports(
    module: ModuleOp, kind: type[buf.InputOp | buf.OutputOp], ports: Sequence[Port]
) -> list[dict[str, Any]]:
    """Each input or output, with the nodes that read or write it."""
    users: dict[str, dict[str, None]] = {port.name: {} for port in ports}
    for node in (op for op in ocl.programs(module)[0].walk() if isinstance(op, ocl.NodeOp)):
        for memory in (memory for op in node.walk() for memory in op.operands):
            if isinstance(memory.owner, kind):
                users[memory.owner.key.data][node.label.data] = None
    return [
        {"name": port.name, "type": f"{port.type}{list(port.shape)}", "nodes": [*users[port.name]]}
        for port in ports
    ]


def as_table(report: dict[str, Any], plain: bool) -> str:
    nodes: list[dict[str, Any]] = report["nodes"]
    fields = ("name", "kind", "implementation", "shape", "layout", "precision")
    timed = any("time_us" in node for node in nodes)

    def row(number: int, node: dict[str, Any]) -> list[object]:
        time = [f"{node['time_us']:.1f}"] if timed else []
        cells = {**node, "implementation": node["implementation"] + " (tuned)" * ("tuned" in node)}
        names = ", ".join(node["original_names"])
        launch = node.get("chain", node["launch"])
        return [number, *(cells[key] for key in fields), launch, *time, names]

    columns = [">#", "node", *fields[1:], ">launch", *[">time (us)"] * timed, "source nodes"]
    parts = [table(columns, (row(*entry) for entry in enumerate(nodes)), plain)]
    if copies := [[node["name"], node["reason"]] for node in nodes if "reason" in node]:
        parts.append(table(["copy", "why it remains"], copies, plain))
    buffers: list[dict[str, Any]] = report["buffers"]
    if reasons := Counter(buffer["reason"] for buffer in buffers if "reason" in buffer):
        counts = ([count, reason] for reason, count in reasons.most_common())
        parts.append(table([">buffers", "why they are not written in place"], counts, plain))
    totals = (
        f"nodes: {len(nodes)}, launches: {report['launches']}, copies: {report['copies']}, "
        f"buffers in place: {sum(buffer['in_place'] for buffer in buffers)} of {len(buffers)}, "
        f"arena: {byte_size(report['arena_bytes'])} "
        f"(peak live {byte_size(report['peak_live_bytes'])})"
    )
    remarks = [totals, *report.get("fallbacks", ())]
    return "\n\n".join([*parts, "\n".join(map(printable, remarks))])
