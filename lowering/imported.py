"""What the models of all formats share: the sizes of their inputs, and checks on names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from numbers import Integral
from typing import Any, Self, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from ..dialects.builder import Tensor
from ..dialects.layers import Builder
from ..errors import Error, UnsupportedError
from ..runtime import expr
from ..runtime.dtypes import Array
from ..runtime.expr import Dim, Dims
from ..runtime.signature import Port

Size: TypeAlias = Dim | range
Shapes: TypeAlias = Mapping[str, Size | Sequence[Size]]

LARGEST_SIZE = 2**31 - 1
"""Of a dimension that a model leaves open."""


def refuse_lfs_pointer(path: str, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")


def refuse_operators(unsupported: Iterable[tuple[str, str]]) -> None:
    """Raise one error for all these pairs of an operator and a node, if there are any."""
    users: dict[str, list[str]] = {}
    for operator, node in unsupported:
        users.setdefault(operator, []).append(repr(node))
    if users:
        lines = [f"  {operator}: {', '.join(nodes)}" for operator, nodes in users.items()]
        raise UnsupportedError("\n".join(["unsupported operators, with their nodes:", *lines]))


class ImportedModel(ABC):
    """A model that has been read, and can be built for any sizes of its inputs."""

    inputs: list[Port]
    outputs: list[Port]
    _values: Mapping[str, Array] = {}

    @abstractmethod
    def build(
        self,
        shapes: Shapes | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        """The nn module. ``shapes`` are logical, whatever layouts the inputs are pinned to."""

    @abstractmethod
    def _value_names(self) -> Collection[str]:
        """All that ``layouts`` and ``outputs`` may name."""

    def with_values(self, values: Mapping[str, Array]) -> Self:
        """The same model, in which these inputs always hold these values."""
        fixed = copy(self)
        fixed._values = values
        return fixed

    def with_ranks(self, ranks: Mapping[str, int]) -> Self:
        """The same model, in which these inputs have so many axes of any size."""

        def opened(port: Port) -> Port:
            names = (f"{port.name}:{axis}" for axis in range(ranks[port.name]))
            return Port(port.name, port.type, tuple(expr.symbol(n, 0, LARGEST_SIZE) for n in names))

        ranked = copy(self)
        ranked.inputs = [opened(port) if port.name in ranks else port for port in self.inputs]
        return ranked

    def _add_inputs(
        self, builder: Builder, shapes: Shapes, layouts: Mapping[str, str]
    ) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for port, shape in zip(self.inputs, self.input_shapes(shapes)):
            try:
                values[port.name] = builder.input(
                    port.name, shape, port.type, layouts.get(port.name)
                )
            except Error as error:
                raise Error(f"input {port.name!r}: {error}") from None
        return values | {name: builder.constant(x) for name, x in self._values.items()}

    def checked_outputs(self, layouts: Iterable[str], outputs: Sequence[str] | None) -> list[str]:
        """The names to return, once they and the pinned ones are known to be values."""
        wanted = [outputs] if isinstance(outputs, str) else outputs
        wanted = [port.name for port in self.outputs] if wanted is None else list(wanted)
        if not wanted:
            raise Error("the model must have at least one output")
        names = self._value_names()
        _require_known("layouts", layouts, names, "a value of the model")
        _require_known("outputs", wanted, names, "a value of the model")
        return list(dict.fromkeys(wanted))

    def input_shapes(self, shapes: Shapes) -> list[Dims]:
        declared = {port.name: [_symbol(n) for n in port.shape] for port in self.inputs}
        unranked = {port.name for port in self.inputs if not port.ranked}
        symbols = [name for names in declared.values() for name in names if name]
        choices = dict.fromkeys([*declared, *symbols])
        described = f"an input or a symbolic dimension ({', '.join(choices) or 'there are none'})"
        _require_known("shapes", shapes, choices, described)
        given = {name: shape for name, shape in shapes.items() if name in declared}
        given = {name: s for name, s in given.items() if name not in symbols or not _is_size(s)}
        bound = {name: dimension(name, s) for name, s in shapes.items() if name not in given}
        explicit: dict[str, Dims] = {}
        conflicts: set[str] = set()
        for name, shape in given.items():
            sizes: list[Any] = [] if _is_size(shape) else list(_iterable(name, shape))
            labels = [None] * len(sizes) if name in unranked else declared[name]
            if _is_size(shape) or len(sizes) != len(labels):
                raise Error(f"shapes gives {shape} for {name!r}, which has {len(labels)} axes")
            named = [label or f"{name}:{axis}" for axis, label in enumerate(labels)]
            explicit[name] = tuple(map(dimension, named, sizes))
            for label, size in zip(named, explicit[name]):
                if (other := bound.setdefault(label, size)) != size:
                    # Exporters reuse names for sizes that differ, but a symbol has one range.
                    if label in shapes or _symbol(size) == _symbol(other) == label:
                        raise Error(f"shapes gives different sizes for the dimension {label!r}")
                    conflicts.add(label)
        for port in self.inputs:
            if port.name in explicit:
                continue
            if not port.ranked:
                example = f"shapes={{{port.name!r}: (1, 3, 224, 224)}}"
                raise Error(f"input {port.name!r} declares no shape; pass one, as in {example}")
            free = [n for n in declared[port.name] if n and (n not in bound or n in conflicts)]
            if free:
                example = ", ".join(f"{name!r}: 1" for name in dict.fromkeys(free))
                raise Error(
                    f"input {port!r} needs a size for {', '.join(dict.fromkeys(free))}; pass "
                    f"shapes={{{example}}}, with a number or a range for each"
                )
            explicit[port.name] = tuple(expr.substitute(extent, bound) for extent in port.shape)
        return [explicit[port.name] for port in self.inputs]


def _is_size(value: object) -> bool:
    return isinstance(value, Integral | range | expr.Expr)


def _iterable(name: str, shape: Any) -> Iterable[Any]:
    try:
        return iter(shape)
    except TypeError:
        raise Error(f"shapes gives {shape!r} for {name!r}, which is not a shape") from None


def _symbol(extent: Dim) -> str | None:
    variable = expr.as_variable(extent)
    return variable.name if variable else None


def dimension(name: str, size: object) -> Dim:
    if isinstance(size, expr.Expr):
        return size
    if isinstance(size, range):
        return Builder.symbol(name, size)
    if not isinstance(size, Integral) or int(size) < 0:
        raise Error(f"shapes gives {size!r} for {name!r}; a size is a whole number or a range")
    return int(size)


def _require_known(option: str, given: Iterable[str], known: Collection[str], what: str) -> None:
    if unknown := [repr(name) for name in given if name not in known]:
        raise Error(f"{option} names {', '.join(unknown)}, which is not {what}")
