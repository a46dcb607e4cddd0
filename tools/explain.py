"""The report of a model, with what feeds it and the source of its kernels, and its table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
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
        report: dict[str, Any] = {
            "nodes": [dict(node.report) for node in plan.nodes],
            **plan.summary,
        }
    sources = {key: print_kernels([kernel], sm) for key, kernel in ocl.kernels(module).items()}
    return {
        "model": workload.name,
        "inputs": _ports(plan.inputs, report.get("readers") or _users(module, buf.InputOp)),
        "outputs": _ports(plan.outputs, report.get("writers") or _users(module, buf.OutputOp)),
        **report,
        "sources": sources,
    }


def _users(module: ModuleOp, kind: type[buf.InputOp | buf.OutputOp]) -> dict[str, list[str]]:
    """For each input or output of a straight model, the nodes that read or write it."""
    users: dict[str, list[str]] = {}
    for node in (op for op in module.walk() if isinstance(op, ocl.NodeOp)):
        for memory in dict.fromkeys(memory for op in node.walk() for memory in op.operands):
            if isinstance(memory.owner, kind):
                users.setdefault(memory.owner.key.data, []).append(node.label.data)
    return users


def _ports(ports: Sequence[Port], users: Mapping[str, list[str]]) -> list[dict[str, Any]]:
    return [
        {"name": p.name, "type": f"{p.type}{list(p.shape)}", "nodes": users.get(p.name, [])}
        for p in ports
    ]


def as_table(report: dict[str, Any], plain: bool) -> str:
    nodes: list[dict[str, Any]] = report["nodes"]
    fields = ("name", "kind", "implementation", "shape", "layout", "precision")
    fields += ("piece",) * ("flow" in report)
    timed = any("time_us" in node for node in nodes)

    def row(number: int, node: dict[str, Any]) -> list[object]:
        time = [f"{node['time_us']:.1f}"] if timed else []
        cells = {**node, "implementation": node["implementation"] + " (tuned)" * ("tuned" in node)}
        names = ", ".join(node["original_names"])
        launch = node.get("chain", node["launch"])
        return [number, *(cells[key] for key in fields), launch, *time, names]

    columns = [">#", "node", *fields[1:], ">launch", *[">time (us)"] * timed, "source nodes"]
    parts = [table(columns, (row(*entry) for entry in enumerate(nodes)), plain)]
    if flow := report.get("flow"):
        ops = ([op["name"], op["kind"], ", ".join(op["sizes"]), op["pieces"] or ""] for op in flow)
        parts.append(table(["on the host", "kind", "defines", "runs pieces"], ops, plain))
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
