"""A compiled model, as applications use it."""

from __future__ import annotations

import copy
import statistics
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyopencl as cl

from .errors import Error
from .runtime.dtypes import Array, dtype_of, raw_bytes
from .runtime.executable import Executable
from .runtime.plan import Node
from .runtime.request import Request
from .runtime.signature import Port, as_array, bind_sizes, check_names
from .runtime.variants import Demand, Variant, Variants

if TYPE_CHECKING:
    from .specialiser import Specialiser


class Model:
    """Made by ``clathe.compile``. Runs from several threads take turns."""

    def __init__(self, queue: cl.CommandQueue, program: Executable | Specialiser) -> None:
        # Intel's runtime frees a context although a queue still uses it.
        self.queue, self._context = queue, queue.context
        fixed = isinstance(program, Executable)
        self.inputs = list(program.plan.inputs if fixed else program.inputs)
        self._outputs = list(program.plan.outputs) if fixed else None
        self._initial_state: Mapping[str, Array] = program.plan.state if fixed else {}
        self._specialiser = None if fixed else program
        self._latest = Request(program) if fixed else None
        self._variants = None if fixed else _variants_of(program)
        self._lock = threading.RLock()
        self._worker = ThreadPoolExecutor(1, "clathe")
        self._closed = False

    @property
    def outputs(self) -> list[Port]:
        """Where shapes follow the inputs and only a run can tell them, those of the last run."""
        known = self._specialiser.outputs if self._specialiser else self._outputs
        return list(self.executable.plan.outputs if known is None else known)

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """NumPy arrays in give new NumPy arrays out. With a ``pyopencl.array.Array`` among the
        inputs, the results stay on the device, ordered on ``queue``. ``out`` names arrays of the
        caller's to write into."""
        if out is not None and not isinstance(out, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise Error(f"out must be a dict from name to array, not {type(out).__name__}")
        with self._lock:
            try:
                return self._request_for(inputs).run(inputs, out or {})
            except cl.Error as error:
                raise Error(f"{self.queue.device.name} could not run the model: {error}") from error

    def __call__(self, *arrays: Any) -> Any:
        """Positional inputs. Returns the one output, or a tuple."""
        if len(arrays) != len(self.inputs):
            raise Error(f"got {len(arrays)} inputs, but the model takes {self.inputs}")
        results = tuple(self.run({p.name: x for p, x in zip(self.inputs, arrays)}).values())
        return results[0] if len(results) == 1 else results

    def submit(self, inputs: Mapping[str, Any]) -> Future[dict[str, Any]]:
        """As ``run``, in the background. Leave the arrays unchanged until it is done."""
        try:
            return self._worker.submit(self.run, copy.copy(inputs))
        except RuntimeError:
            raise Error("the model is closed") from None

    def report(self) -> dict[str, Any]:
        """The execution graph as JSON data. Where shapes follow the inputs, the last run's."""
        plan = self.executable.plan
        return copy.deepcopy({"nodes": [node.report for node in plan.nodes], **plan.summary})

    def profile(self, inputs: Mapping[str, Any], runs: int = 5) -> dict[str, Any]:
        """The report, with each node's median ``time_us`` on the device. State stays as it was."""
        if runs < 1:
            raise Error(f"runs must be at least 1, not {runs}")
        times: dict[str, list[list[cl.Event]]] = {}
        timed = cl.CommandQueue(
            self.queue.context, self.queue.device, cl.command_queue_properties.PROFILING_ENABLE
        )

        def record(node: Node, events: list[cl.Event]) -> None:
            times.setdefault(node.report["name"], []).append(events)

        with self._lock:
            for _ in range(runs):
                self.trace(inputs, record, timed)
            report = self.report()
        for node in report["nodes"]:
            spans = (
                sum(e.profile.end - e.profile.start for e in run) for run in times[node["name"]]
            )
            node["time_us"] = statistics.median(spans) / 1e3
        return report

    def trace(
        self,
        inputs: Mapping[str, Any],
        after: Callable[[Node, list[cl.Event]], None],
        queue: cl.CommandQueue | None = None,
    ) -> dict[str, Any]:
        """Run, and call ``after`` as each node has been enqueued. State stays as it was."""
        with self._lock:
            request = self._request_for(inputs)

            def enqueue() -> None:
                self.queue.finish()
                request.executable.enqueue_by_node(queue or self.queue, after)
                (queue or self.queue).finish()

            saved = dict(self.state)
            try:
                return request.run(inputs, {}, enqueue)
            finally:
                self.state.update(saved)

    @property
    def executable(self) -> Executable:
        self._require_open()
        if self._latest is None:
            raise Error(
                "this model's shapes follow its inputs: run it first, or compile with shapes"
            )
        return self._latest.executable

    @property
    def state(self) -> MutableMapping[str, Array]:
        """The state by name. Reading gives a copy, and assigning sets it for the next run."""
        self._require_open()
        return _State(self._initial_state, self._exclusive)

    def reset_state(self) -> None:
        with self._lock:
            self.state.update(self._initial_state)

    def close(self) -> None:
        """Finish what was submitted, and free the device memory."""
        # A future's callback runs on the worker, which cannot wait for itself.
        with suppress(RuntimeError):
            self._worker.shutdown()
        with self._lock:
            self.queue.finish()
            self._closed, self._latest = True, None
            if self._variants is not None:
                self._variants.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<clathe.Model of {self.inputs} on {self.queue.device.name.strip()}>"

    def _require_open(self) -> None:
        if self._closed:
            raise Error("the model is closed")

    @contextmanager
    def _exclusive(self) -> Generator[Executable]:
        with self._lock:
            yield self.executable

    def _request_for(self, inputs: Mapping[str, Any]) -> Request:
        self._require_open()
        check_names(self.inputs, inputs)
        if self._variants is not None:
            self._latest = self._variants.pick(inputs)
        assert self._latest is not None
        return self._latest


def _variants_of(specialiser: Specialiser) -> Variants[Request]:
    def compile(demand: Demand) -> Variant[Request]:
        variant = specialiser.compile(demand)
        return variant.running(Request(variant.program))

    return Variants(specialiser.inputs, compile)


class _State(MutableMapping[str, Array]):
    def __init__(
        self,
        initial: Mapping[str, Array],
        exclusive: Callable[[], AbstractContextManager[Executable]],
    ) -> None:
        self._initial, self._exclusive = initial, exclusive

    def __getitem__(self, name: str) -> Array:
        value = np.empty(self._initial[name].shape, self._initial[name].dtype)
        with self._exclusive() as executable:
            if value.size:
                cl.enqueue_copy(executable.queue, raw_bytes(value), self._buffer(executable, name))
        return value

    def __setitem__(self, name: str, value: Array) -> None:
        if name not in self._initial:
            raise Error(f"the model has no state {name!r}, only {list(self._initial)}")
        port = Port(name, dtype_of(self._initial[name].dtype), self._initial[name].shape)
        array = as_array(port, value)
        bind_sizes([port], [array.shape])
        with self._exclusive() as executable:
            if array.size:
                cl.enqueue_copy(executable.queue, self._buffer(executable, name), raw_bytes(array))

    def __delitem__(self, name: str) -> None:
        raise Error("state cannot be removed; use reset_state")

    def __iter__(self) -> Iterator[str]:
        return iter(self._initial)

    def __len__(self) -> int:
        return len(self._initial)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _buffer(self, executable: Executable, name: str) -> cl.Buffer:
        return executable.memory("state", list(self._initial).index(name))
