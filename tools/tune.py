"""Refines schedules by measurement.

Equal launches are tuned once. In each round every launch, the costliest first, tries a few more of
its alternatives. The fastest one that gives the right result replaces the current schedule if it is
clearly faster when the two are timed again in turns. The whole model has the last word.
"""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyopencl as cl
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from xdsl.dialects.builtin import ModuleOp

from ..dialects import buf, nn
from ..errors import Error
from ..lowering import pipeline, tuned
from ..lowering.kernels.generator import Choice
from ..model import Model
from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.executable import Executable
from ..runtime.plan import Plan
from ..runtime.programs import BuildError, build_all
from ..runtime.signature import bind_inputs
from ..runtime.target import Target
from .comparison import compare, tolerance_for
from .terminal import say, table
from .trials import Timer, Trial
from .workload import Workload

_IN_A_ROUND = 8
_LAST_RANK = 400
_CLEARLY = 0.97
"""A winner takes at most this part of the time."""
_TURNS, _MODEL_TURNS = 3, 9


@dataclass
class _Subject:
    """Equal launches, and how far their tuning has come."""

    key: str
    launches: list[buf.LaunchOp]
    chained: bool
    current: Choice | None
    """None stands for the default."""
    untried: list[Choice]
    speedup: float = 1
    counts: Counter[str] = field(default_factory=Counter[str])


def tune(workload: Workload, seconds: float, candidates: int, timer: Timer) -> dict[str, Any]:
    if pipeline.stage_of(workload.module) == "kernel":
        raise Error("the schedules of a module at the kernel stage cannot change any more")
    module = workload.lower("buffer")
    target = nn.module_target(module)
    with workload.compile(module) as before:
        device, expected = before.queue.device, before.run(workload.inputs)
        nodes = {node["name"]: node for node in before.profile(workload.inputs, 3)["nodes"]}
        tolerance = tolerance_for(node["precision"] for node in nodes.values())
        known = tuned.cached(module, device)
        subjects = [
            _Subject(
                key,
                launches,
                any("chain" in nodes[op.label.data] for op in launches),
                known.get(key),
                _sample(_others(launches[0], target, known.get(key)), candidates),
            )
            for key, launches in tuned.scheduled_launches(module).items()
        ]
        subjects.sort(key=lambda s: -sum(nodes[op.label.data]["time_us"] for op in s.launches))
        finished = _search(workload, module, before, subjects, seconds, timer)
        winners = {s.key: s.current for s in subjects if s.current and s.speedup > 1}
        changed = module.clone()
        tuned.apply(changed, known | winners)
        with workload.compile(changed) as after:
            agrees = _agree(after.run(workload.inputs).values(), expected.values(), tolerance)
            old, new = _in_turns(timer.model, before.executable, after.executable, _MODEL_TURNS)
    kept = bool(winners) and agrees and new <= old
    return {
        "device": device.name.strip(),
        "finished": finished,
        "nodes": [
            {
                "name": s.launches[0].label.data,
                "count": len(s.launches),
                "speedup": s.speedup,
                **winners[s.key]._asdict(),
            }
            for s in subjects
            if s.key in winners
        ],
        "candidates": dict(sum((s.counts for s in subjects), Counter[str]())),
        "before_ms": old / 1e3,
        "after_ms": new / 1e3,
        "agrees": agrees,
        "kept_in": str(tuned.store(winners, device, target)) if kept else None,
    }


def _others(launch: buf.LaunchOp, target: Target, current: Choice | None) -> list[Choice]:
    name = launch.implementation.data if launch.implementation else ""
    held = current or Choice(name, dict(launch.schedule.data if launch.schedule else ()))
    return [choice for choice in tuned.alternatives(launch, target) if choice != held]


def _sample(ranked: Sequence[Choice], count: int) -> list[Choice]:
    """The best estimates, and ever fewer of the worse ones, which differ from them more."""
    last = min(len(ranked), max(_LAST_RANK, count))
    if last <= count:
        return list(ranked[:last])
    spread = np.linspace(0, 1, count) ** 3 * (last - count)
    return [ranked[number + int(extra)] for number, extra in enumerate(spread)]


def _search(
    workload: Workload,
    module: ModuleOp,
    model: Model,
    subjects: list[_Subject],
    seconds: float,
    timer: Timer,
) -> bool:
    """Whether all candidates were tried in time."""
    deadline = time.monotonic() + seconds
    _, sizes = bind_inputs(model.inputs, workload.inputs)
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    queue = cl.CommandQueue(model.queue.context, model.queue.device, profiling)
    console = Console(stderr=True)
    columns = "Tuning", BarColumn(), MofNCompleteColumn(), "schedules", TimeElapsedColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=sum(len(s.untried) for s in subjects))
        while pending := [s for s in subjects if s.untried]:
            for subject in pending:
                if time.monotonic() >= deadline:
                    return False
                choices, subject.untried = (
                    subject.untried[:_IN_A_ROUND],
                    subject.untried[_IN_A_ROUND:],
                )
                launch, threads = subject.launches[0], workload.options.threads
                trial = Trial(module, launch, subject.chained, queue, sizes, threads)
                _contest(subject, trial, choices, timer)
                progress.advance(task, len(choices))
    return True


def _contest(subject: _Subject, trial: Trial, choices: list[Choice], timer: Timer) -> None:
    default = trial.load(trial.plan(None))
    if not any(expr.evaluate(launch.tiles, trial.sizes) > 0 for launch in default.plan.launches):
        return
    expected = trial.results(default)
    tolerance = tolerance_for(node.report["precision"] for node in default.plan.nodes)
    plans: list[tuple[Choice, Plan]] = []
    for choice in choices:
        plan = trial.plan(choice)
        if subject.chained and _lanes(plan) != _lanes(default.plan):
            subject.counts["unchained"] += 1
        else:
            plans.append((choice, plan))
    queue = default.queue
    # Side by side, into the cache of binaries. A refusal shows again when its plan is loaded.
    with suppress(BuildError):
        build_all(queue.context, queue.device, [text for _, p in plans for text in p.programs])
    timed: list[tuple[float, Choice, Executable]] = []
    for choice, plan in plans:
        try:
            executable = trial.load(plan)
            outcome = "timed" if _agree(trial.results(executable), expected, tolerance) else "wrong"
            if outcome == "timed":
                timed.append((timer.launch(executable), choice, executable))
        except (BuildError, cl.Error):
            outcome = "refused"
        subject.counts[outcome] += 1
    if timed:
        _, choice, challenger = min(timed, key=lambda entry: entry[0])
        holder = trial.load(trial.plan(subject.current)) if subject.current else default
        old, new = _in_turns(timer.launch, holder, challenger, _TURNS)
        if 0 < new < _CLEARLY * old:
            subject.current, subject.speedup = choice, subject.speedup * old / new


def _lanes(plan: Plan) -> list[int]:
    """A chain is one launch, and all its neighbours must have its group size."""
    return [launch.lanes for launch in plan.launches]


def _agree(actual: Iterable[Array], expected: Iterable[Array], tolerance: float) -> bool:
    return not any(compare(a, b).exceeds(tolerance) for a, b in zip(actual, expected, strict=True))


def _in_turns(
    measure: Callable[[Executable], float], first: Executable, second: Executable, turns: int
) -> tuple[float, float]:
    """Medians, taken alternately so that a drift of the clock or the load affects both."""
    firsts, seconds = zip(*((measure(first), measure(second)) for _ in range(turns)))
    return statistics.median(firsts), statistics.median(seconds)


def show(result: dict[str, Any]) -> None:
    def row(node: dict[str, Any]) -> list[object]:
        schedule = " ".join(f"{name}={value}" for name, value in node["schedule"].items())
        speedup = f"{node['speedup']:.2f}"
        return [node["name"], node["count"], node["implementation"], schedule, speedup]

    if result["nodes"]:
        columns = ["node", ">count", "implementation", "schedule", ">speedup"]
        print(table(columns, map(row, result["nodes"])), end="\n\n")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in result["candidates"].items())
    say(f"device      {result['device']}")
    say(f"candidates  {counts or 'none'}{'' if result['finished'] else '; the time ran out'}")
    say(f"before      {result['before_ms']:.3f} ms")
    if result["nodes"]:
        say(f"after       {result['after_ms']:.3f} ms")
    if result["kept_in"]:
        say(f"Kept in {result['kept_in']}.")
    elif not result["nodes"]:
        say("Nothing was kept: no schedule was clearly faster.")
    else:
        fault = "got slower" if result["agrees"] else "gave other results"
        say(f"Nothing was kept: the whole model {fault}.")
