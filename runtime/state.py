"""A model's state, as a mapping over its buffers on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import pyopencl as cl

from ..errors import Error
from .dtypes import Array, dtype_of, raw_bytes
from .executable import Executable
from .signature import Port, as_array, bind_sizes


class State(MutableMapping[str, Array]):
    def __init__(
        self,
        initial: Mapping[str, Array],
        exclusive: Callable[[], AbstractContextManager[Executable]],
    ) -> None:
        self._initial, self._exclusive = initial, exclusive

    @staticmethod
    def of(executable: Executable) -> State:
        """For a caller who has the executable to itself."""
        return State(executable.plan.state, partial(nullcontext, executable))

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
