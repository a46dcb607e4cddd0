"""The inputs and outputs of a model, and the checks on what callers pass for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Error
from . import expr
from .dtypes import Array, DType
from .expr import Dim, Dims


@dataclass(frozen=True)
class Port:
    name: str
    type: DType
    shape: Dims
    """A dimension that can vary is an expression, which prints as its name."""
    ranked: bool = True
    """False for an input that declares no shape, and so takes arrays of any rank."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(expr.evaluate(extent, sizes) for extent in self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}{list(self.shape) if self.ranked else '[...]'}"


def check_names(ports: Sequence[Port], given: Mapping[str, object]) -> None:
    if not isinstance(given, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise Error(f"inputs must be a dict from name to array, not {type(given).__name__}")
    names = [port.name for port in ports]
    if len(given) == len(names) and all(name in given for name in names):
        return
    problems = [f"unknown input {name!r}" for name in given if name not in names]
    problems += [f"missing input {name!r}" for name in names if name not in given]
    raise Error(f"{'; '.join(problems)}. The model takes {', '.join(map(repr, ports)) or 'none'}")


def as_array(port: Port, value: object) -> Array:
    """``value`` as a dense array of the port's type. No integer may change on the way."""
    try:
        array: Array = np.asarray(value)
        if array.dtype == port.dtype:
            return np.asarray(array, order="C")
        if array.dtype.kind in "cOSU":
            raise TypeError(f"it holds {array.dtype}")
        with np.errstate(all="ignore"):
            converted = array.astype(port.dtype, order="C")
    except (TypeError, ValueError) as error:
        raise Error(f"input {port.name!r} must be an array of {port.type}: {error}") from None
    if not port.type.is_float and not np.array_equal(converted, array):
        raise Error(f"input {port.name!r} holds {array.dtype} values that {port.type} cannot hold")
    return converted


def bind_sizes(ports: Sequence[Port], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each symbol, from the shapes of the inputs."""
    sizes: dict[str, int] = {}
    for port, shape in zip(ports, shapes):
        for wanted, extent in zip(port.shape, shape):
            var = expr.as_variable(wanted)
            if var and len(shape) == len(port.shape):
                if not var.lo <= extent <= var.hi:
                    raise Error(
                        f"input {port.name!r} has shape {list(shape)}, but the model was compiled "
                        f"for {var.name} from {var.lo} to {var.hi}"
                    )
                sizes.setdefault(var.name, extent)
    for port, shape in zip(ports, shapes):
        wanted = tuple(expr.substitute(extent, sizes) for extent in port.shape)
        if wanted != shape:
            filled = f", here {list(wanted)}" if wanted != port.shape else ""
            raise Error(
                f"input {port.name!r} has shape {list(shape)}, but the model takes "
                f"{list(port.shape)}{filled}"
            )
    return sizes


class Signature:
    """Works out each shape once, where many ports have the same, as a decoder's caches do."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports, first = ports, dict[Dims, int]()
        self._leaders = [first.setdefault(port.shape, at) for at, port in enumerate(ports)]
        self._distinct = {at: ports[at] for at in first.values()}
        self._places = {
            var: (at, axis)
            for at, port in self._distinct.items()
            for axis, extent in enumerate(port.shape)
            if (var := expr.as_variable(extent))
        }

    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return self._sizes(shapes) is not None

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """As ``bind_sizes``, which is left to word a refusal."""
        sizes = self._sizes(shapes)
        return bind_sizes(self._ports, shapes) if sizes is None else sizes

    def _sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int] | None:
        sizes: dict[str, int] = {}
        for var, (at, axis) in self._places.items():
            if axis >= len(shapes[at]) or not var.lo <= shapes[at][axis] <= var.hi:
                return None
            sizes[var.name] = shapes[at][axis]
        return sizes if self.shapes_at(sizes) == list(shapes) else None

    def shapes_at(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        shapes = {at: port.shape_at(sizes) for at, port in self._distinct.items()}
        return [shapes[at] for at in self._leaders]


def require_large_enough(extents: Sequence[tuple[str, Dim]], sizes: Mapping[str, int]) -> None:
    for node, extent in extents:
        if (size := expr.evaluate(extent, sizes)) < 0:
            raise Error(
                f"the inputs are too small for node {node!r}: with {dict(sizes)}, its size "
                f"{extent} is {size}"
            )


def bind_inputs(
    ports: Sequence[Port], given: Mapping[str, object]
) -> tuple[list[Array], dict[str, int]]:
    check_names(ports, given)
    arrays = [as_array(port, given[port.name]) for port in ports]
    return arrays, bind_sizes(ports, [array.shape for array in arrays])
