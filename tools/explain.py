"""The report of a model, with what feeds it and the source of its kernels, and its table."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..dialects import nn, ocl
from ..lowering.export_plan import export_plan
from ..lowering.opencl.printer import print_kernels
from ..runtime.plan import Plan, Region
from .terminal import byte_size, printable, table
from .workload import Workload


def describe(workload: Workload, timed: bool) -> dict[str, Any]:
    module = workload.lower("kernel", for_device=timed)
    sm = nn.module_target(module).sm
    if timed:
        with workload.compile(module) as model:
            plan, report = model.executable.plan, model.profile(workload.inputs)
    else:
        plan = export_plan(module, sm)
        report = {"nodes": [dict(node.report) for node in plan.nodes], **plan.summary}
    sources = {key: print_kernels([kernel], sm) for key, kernel in ocl.kernels(module).items()}
    return {
        "model": workload.name,
        "inputs": _ports(plan, "input"),
        "outputs": _ports(plan, "output"),
        **report,
        "sources": sources,
    }


def _ports(plan: Plan, region: Region) -> list[dict[str, Any]]:
    """Each input or output, with the nodes that read or write it."""
    users: dict[int, dict[str, None]] = {}
    for node in plan.nodes:
        for pointer in (pointer for launch in node.launches for pointer in launch.pointers):
            if pointer.region == region:
                users.setdefault(pointer.number, {})[node.report["name"]] = None
    return [
        {"name": port.name, "type": f"{port.type}{list(port.shape)}", "nodes": [*users.get(n, ())]}
        for n, port in enumerate(plan.inputs if region == "input" else plan.outputs)
    ]


def as_table(report: dict[str, Any], plain: bool) -> str:
    nodes: list[dict[str, Any]] = report["nodes"]
    fields = ("name", "kind", "implementation", "shape", "layout", "precision")
    timed = any("time_us" in node for node in nodes)

    def row(number: int, node: dict[str, Any]) -> list[object]:
        time = [f"{node['time_us']:.1f}"] if timed else []
        return [number, *(node[key] for key in fields), *time, ", ".join(node["original_names"])]

    columns = [">#", "node", *fields[1:], *[">time (us)"] * timed, "source nodes"]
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
