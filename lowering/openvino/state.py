"""Variables, which keep their values between runs."""

from __future__ import annotations

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...errors import Error, UnsupportedError
from .node import Node, converts
from .tensors import element_type


def _initial(b: Builder, node: Node) -> Tensor:
    if (given := node.optional(0)) is not None:
        return given
    (port,) = node.layer.outputs
    if -1 in port.dims:
        raise UnsupportedError("a variable must have a fixed shape")
    return b.full(port.dims, 0, element_type(port.precision))


@converts("ReadValue")
def read_value(b: Builder, node: Node) -> Tensor:
    name, initial, states = node.text("variable_id"), _initial(b, node), node.importer.states
    if name in states:
        raise Error(f"the variable {name!r} is read twice")
    shape = [extent for extent in initial.shape if isinstance(extent, int)]
    if len(shape) != initial.rank:
        raise UnsupportedError(f"a variable must have a fixed shape, not {list(initial.shape)}")
    if (known := b.known(initial)) is not None and known.dtype != object:
        states[name] = b.state(name, known)
        return b.copy(states[name])
    # The first run computes the initial value, unless the caller has set one by then.
    dtype = initial.dtype
    unset = np.nan if dtype.is_float else dtype.limits[1]
    states[name] = held = b.state(name, np.full(shape, unset, dtype.numpy))
    fresh = b.state(f"{name}/fresh", True)
    b.assign(fresh, b.constant(False))
    untouched = b.reduce(held.ne(held) if dtype.is_float else held.eq(unset), "min")
    return (fresh & untouched).select(initial, held)


@converts("Assign")
def assign(b: Builder, node: Node) -> Tensor:
    name, value = node.text("variable_id"), node[0]
    if (state := node.importer.states.get(name)) is None:
        raise Error(f"no ReadValue reads the variable {name!r}")
    if state.shape != value.shape:
        sizes = f"{list(state.shape)} to {list(value.shape)}"
        raise UnsupportedError(f"the variable {name!r} cannot change its shape from {sizes}")
    b.assign(state, b.copy(value))
    return value
