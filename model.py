"""A compiled model, as applications use it."""

from __future__ import annotations

import copy
import io
import os
import statistics
from collections.abc import Callable, Generator, Mapping, MutableMapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyopencl as cl

from . import saving
from .errors import Error
from .recipe import Program, Recipe
from .runtime import lifetimes
from .runtime.cache import replacing
from .runtime.dtypes import Array
from .runtime.executable import Executable
from .runtime.files import as_path
from .runtime.plan import Node
from .runtime.pool import Pool
from .runtime.signature import Port, check_names
from .runtime.state import State
from .runtime.submissions import Submissions


class Model:
    """Made by ``clathe.compile`` and ``clathe.load``. Safe for threads."""

    def __init__(self, queue: cl.CommandQueue, recipe: Recipe, program: Program) -> None:
        self.queue = queue
        fixed = isinstance(program, Executable)
        self.inputs = list(program.plan.inputs if fixed else program.inputs)
        self._names = dict.fromkeys(port.name for port in self.inputs).keys()
        self._outputs = list(program.plan.outputs) if fixed else None
        self._recipe: Recipe | None = recipe
        self._follower = None if fixed else program
        self._latest = Pool(program) if fixed else None
        self._submissions = Submissions()
        self._closed = False
        # Last, so that it is released last: Intel's runtime frees a context that is still in use.
        self._context = queue.context
        lifetimes.watch(self, queue)

    @property
    def compilations(self) -> int:
        """How often the model has been compiled."""
        return 1 if self._follower is None else self._follower.variants.compilations

    @property
    def outputs(self) -> list[Port]:
        """Where shapes follow the inputs and only a run can tell them, those of the last run."""
        known = self._follower.outputs if self._follower else self._outputs
        return list(self.executable.plan.outputs if known is None else known)

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """NumPy arrays in give new NumPy arrays out. With a ``pyopencl.array.Array`` among the
        inputs, the results stay on the device, ordered on ``queue``. ``out`` names arrays of the
        caller's to write into."""
        if out is not None and not isinstance(out, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise Error(f"out must be a dict from name to array, not {type(out).__name__}")
        lifetimes.enter()
        try:
            return self._pool_for(inputs).run(inputs, out or {})
        except (cl.Error, MemoryError) as error:
            raise Error(f"{self.queue.device.name} could not run the model: {error}") from error
        finally:
            lifetimes.leave()

    def __call__(self, *arrays: Any) -> Any:
        """Positional inputs. Returns the one output, or a tuple."""
        if len(arrays) != len(self.inputs):
            raise Error(f"got {len(arrays)} inputs, but the model takes {self.inputs}")
        results = tuple(self.run({p.name: x for p, x in zip(self.inputs, arrays)}).values())
        return results[0] if len(results) == 1 else results

    def submit(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> Future[dict[str, Any]]:
        """As ``run``, in the background. Leave the arrays unchanged until it is done."""
        with lifetimes.using_drivers():
            self._require_open()
            # Before the first variant exists, nothing tells whether there is state.
            ordered = self._latest is None or bool(self._initial_state)
            run = partial(self.run, copy.copy(inputs), copy.copy(out))
            return self._submissions.submit(run, ordered)

    def report(self) -> dict[str, Any]:
        """The execution graph as JSON data. Where shapes follow the inputs, the last run's."""
        return _report(self.executable)

    def profile(self, inputs: Mapping[str, Any], runs: int = 5) -> dict[str, Any]:
        """The report, with each node's median ``time_us`` on the device. State stays as it was."""
        if not isinstance(runs, Integral) or runs < 1:
            raise Error(f"runs must be at least 1, and a whole number, not {runs!r}")
        traces: list[dict[str, list[cl.Event]]] = []

        def record(node: Node, events: list[cl.Event]) -> None:
            traces[-1].setdefault(node.report["name"], []).extend(events)

        with lifetimes.using_drivers():
            properties = cl.command_queue_properties.PROFILING_ENABLE
            timed = cl.CommandQueue(self._context, self.queue.device, properties)
            report = _report(self._pool_for(inputs).executable)
            for _ in range(runs):
                traces.append({})
                self.trace(inputs, record, timed)
        for node in report["nodes"]:
            events = (trace.get(node["name"], ()) for trace in traces)
            spans = (sum(e.profile.end - e.profile.start for e in run) for run in events)
            node["time_us"] = statistics.median(spans) / 1e3
        return report

    def trace(
        self,
        inputs: Mapping[str, Any],
        after: Callable[[Node, list[cl.Event]], None],
        queue: cl.CommandQueue | None = None,
    ) -> dict[str, Any]:
        """Run, and call ``after`` as each node has been enqueued. State stays as it was."""
        with lifetimes.using_drivers(), (pool := self._pool_for(inputs)).turn:
            state = State.of(pool.executable)
            saved = dict(state)
            try:
                return pool.first.trace(inputs, after, queue or self.queue)
            finally:
                state.update(saved)

    @property
    def executable(self) -> Executable:
        return self._latest_pool().executable

    @property
    def state(self) -> MutableMapping[str, Array]:
        """The state by name. Reading gives a copy, and assigning sets it for the next run."""
        self._require_open()
        self._submissions.wait()
        return self._waiting_state or State(self._initial_state, self._exclusive)

    def reset_state(self) -> None:
        self._require_open()
        self._submissions.wait()
        self._waiting_state.clear()
        if self._initial_state:
            with self._whole_state() as state:
                state.update(self._initial_state)

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Compile now what a run on these inputs would, where shapes follow the inputs."""
        with lifetimes.using_drivers():
            self._pool_for(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.clathe`` file for ``clathe.load``, with the state as it is now."""
        try:
            if (file := Path(os.path.realpath(as_path(path)))).exists() and not file.is_file():
                raise Error(f"cannot write {path}: it is not a file")
            with replacing(file, durable=True) as stream:
                self._write(stream)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror or error}") from None

    def __reduce__(self) -> tuple[Callable[[bytes], Model], tuple[bytes]]:
        from .compiler import load_bytes

        self._write(stream := io.BytesIO())
        return load_bytes, (stream.getvalue(),)

    def close(self) -> None:
        """Finish what was submitted, and free the device memory. Runs that other threads have
        begun go on to their end, and free theirs then."""
        if lifetimes.is_forked():
            return
        with lifetimes.using_drivers():
            self._submissions.close()
            self._closed = True
            self.queue.finish()
            self._latest = self._follower = self._recipe = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<clathe.Model of {self.inputs} on {self.queue.device.name.strip()}>"

    def _write(self, stream: BinaryIO) -> None:
        with lifetimes.using_drivers():
            self._submissions.wait()
            recipe, program = self._recipe, self._follower or self.executable
            state = dict(self._waiting_state)
            if self._initial_state:
                with self._whole_state() as current:
                    state = dict(current)
            assert recipe is not None
            saving.write(stream, recipe, program, state, self.queue)

    @property
    def _state_holder(self) -> Pool | None:
        follower = self._follower
        return self._latest if follower is None else follower.stateful

    @property
    def _waiting_state(self) -> dict[str, Array]:
        follower = self._follower
        return {} if follower is None else follower.waiting_state

    @property
    def _initial_state(self) -> Mapping[str, Array]:
        holder = self._state_holder
        return holder.executable.plan.state if holder else {}

    def _require_open(self) -> None:
        if self._closed:
            raise Error("the model is closed")

    @contextmanager
    def _exclusive(self) -> Generator[Executable]:
        with lifetimes.using_drivers():
            self._submissions.wait()
            with (pool := self._state_holder or self._latest_pool()).turn:
                yield pool.executable

    @contextmanager
    def _whole_state(self) -> Generator[State]:
        """No run comes between its entries."""
        with self._exclusive() as executable:
            yield State.of(executable)

    def _latest_pool(self) -> Pool:
        pool = self._latest
        self._require_open()
        if pool is None:
            raise Error(
                "this model's shapes follow its inputs: run it first, or compile with shapes"
            )
        return pool

    def _pool_for(self, inputs: Mapping[str, Any]) -> Pool:
        if inputs.__class__ is not dict or inputs.keys() != self._names:
            check_names(self.inputs, inputs)
        if self._submissions.pending and (self._latest is None or self._initial_state):
            self._submissions.wait()
        if (follower := self._follower) is None:
            return self._latest_pool()
        self._latest = pool = follower.variants.pick(inputs)
        if self._closed:
            # Meanwhile, by another thread.
            self.close()
        return pool


def _report(executable: Executable) -> dict[str, Any]:
    plan = executable.plan
    return copy.deepcopy({"nodes": [node.report for node in plan.nodes], **plan.summary})
