"""Times whole runs as an application sees them, and each node on the device."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from .terminal import say, table
from .workload import Workload

_FEWEST_RUNS = 5
_TRACED_RUNS = 1000


def measure(
    workload: Workload, runs: int | None, seconds: float, warmup: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures, and a Chrome trace. Without ``runs``, as many as fit in ``seconds``."""
    inputs, start = workload.inputs, time.perf_counter()
    with workload.compile() as model:
        model.run(inputs)
        first = time.perf_counter() - start
        for _ in range(warmup):
            model.run(inputs)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < (runs or _FEWEST_RUNS) or (not runs and time.perf_counter() < end):
            start = time.perf_counter()
            model.run(inputs)
            times.append(time.perf_counter() - start)
        report = model.profile(inputs)
    quantiles = np.percentile(times, [0, 50, 90, 100]) * 1e3
    result = {
        "inputs": {name: list(array.shape) for name, array in inputs.items()},
        "first_result_s": first,
        "runs": len(times),
        "latency_ms": dict(zip(("min", "median", "p90", "max"), quantiles.tolist())),
        "runs_per_s": len(times) / sum(times),
        **report,
    }
    return result, _chrome_trace(workload.name, times[:_TRACED_RUNS], report)


def _chrome_trace(name: str, times: list[float], report: dict[str, Any]) -> dict[str, Any]:
    """One track has the timed runs, and one the median time of each node. Both lie end to end."""
    nodes = ((node["name"], node["kind"], node["time_us"], node) for node in report["nodes"])
    runs = ((f"run {n}", "run", 1e6 * time, {"number": n}) for n, time in enumerate(times))
    tracks: dict[str, Iterable[tuple[str, str, float, dict[str, Any]]]] = {
        f"nodes on {report['device']}": nodes,
        "runs on the host": runs,
    }
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "ts": 0, "args": {"name": name}}
    ]
    for number, (title, spans) in enumerate(tracks.items(), 1):
        place = {"pid": 1, "tid": number, "ts": 0.0}
        events.append({"ph": "M", "name": "thread_name", "args": {"name": title}, **place})
        for label, kind, length, details in spans:
            span = {"name": label, "cat": kind, "dur": length, "args": details}
            events.append({"ph": "X", **span, **place})
            place["ts"] += length
    return {"traceEvents": events}


def show(result: dict[str, Any], top: int | None) -> None:
    """The nodes, slowest first; their sums by implementation; then the whole."""
    nodes: list[dict[str, Any]] = sorted(result["nodes"], key=lambda node: -node["time_us"])
    total = sum(node["time_us"] for node in nodes)

    def figures(time_us: float) -> tuple[str, str]:
        return f"{time_us:.1f}", f"{time_us / (total or 1):.1%}"

    fields = ("name", "kind", "implementation", "shape", "layout")
    rows = ([*(node[key] for key in fields), *figures(node["time_us"])] for node in nodes[:top])
    print(table(["node", *fields[1:], ">time (us)", ">share"], rows), end="\n\n")
    groups = defaultdict[tuple[str, str], list[float]](list)
    for node in nodes:
        groups[node["kind"], node["implementation"]].append(node["time_us"])
    ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
    sums = ([*key, len(times), *figures(sum(times))] for key, times in ranked)
    print(table(["kind", "implementation", ">nodes", ">time (us)", ">share"], sums), end="\n\n")
    latency = ", ".join(f"{name} {value:.3f} ms" for name, value in result["latency_ms"].items())
    say(f"device        {result['device']}")
    say(f"first result  {result['first_result_s']:.2f} s, compilation included")
    say(f"nodes         {total / 1e3:.3f} ms, timed one at a time")
    say(f"launches      {result['launches']} in a run")
    say(f"latency       {latency}")
    say(f"throughput    {result['runs_per_s']:.1f} runs/s over {result['runs']} runs")
