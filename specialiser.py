"""Compiles an imported model anew for each size of the dimensions that ``shapes`` left free."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from .dialects import nn
from .dialects.interpreter import port
from .dialects.layout import Layout
from .errors import Error
from .runtime import expr
from .runtime.signature import Port, bind_sizes

if TYPE_CHECKING:
    from .lowering.imported import ImportedModel
    from .runtime.executable import Executable
    from .runtime.variants import Demand, Variant

Sizes: TypeAlias = tuple[tuple[int | range, ...], ...]
"""The logical shape of each input, with the ranges that the caller gave."""

_ANY_SIZE = range(2**31)
_PROBED_SIZES = (range(1, 2**20), range(1, 513), range(1, 65))
"""A model may import only up to some size, such as that of its table of positions."""


def free_dimensions(inputs: Sequence[Port], shapes: Mapping[str, Any]) -> list[str]:
    """The symbols that ``shapes`` sizes neither by name nor through an input."""
    names = {p.name: [v.name for n in p.shape for v in expr.variables(n)] for p in inputs}
    sized = {*shapes, *(symbol for name in shapes for symbol in names.get(name, ()))}
    return list(dict.fromkeys(s for symbols in names.values() for s in symbols if s not in sized))


class Specialiser:
    def __init__(
        self,
        source: ImportedModel,
        shapes: Mapping[str, Any],
        layouts: Mapping[str, str],
        outputs: Sequence[str] | None,
        load: Callable[[Mapping[str, Any]], Executable],
    ) -> None:
        """``load`` compiles the source for a ``shapes`` option that leaves nothing free."""
        self._source, self._shapes, self._layouts, self._load = source, shapes, layouts, load
        self._wanted = source.checked_outputs(layouts, outputs)
        self._free = free_dimensions(source.inputs, shapes)
        self._logical = source.input_shapes({**shapes, **dict.fromkeys(self._free, _ANY_SIZE)})
        self.inputs = list(map(self._passed, source.inputs, self._logical))

    @cached_property
    def outputs(self) -> list[Port] | None:
        """Inferred by an import with symbols, or else as declared. None if neither tells."""
        for sizes in _PROBED_SIZES:
            with suppress(Error):
                shapes = {**self._shapes, **dict.fromkeys(self._free, sizes)}
                output = nn.graphs(self._source.build(shapes, self._layouts, self._wanted))[
                    0
                ].output
                return list(map(port, output.names.data, output.declared))
        declared = {p.name: p for p in self._source.outputs if p.name not in self._layouts}
        known = all(name in declared for name in self._wanted)
        return [declared[name] for name in self._wanted] if known else None

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> Sizes:
        """Equal for all inputs that one executable can run."""
        # Each input on its own: exporters reuse a name for dimensions that differ.
        bound = (bind_sizes([passed], [shape]) for passed, shape in zip(self.inputs, shapes))
        return tuple(
            tuple(self._size(extent, sizes) for extent in logical)
            for logical, sizes in zip(self._logical, bound)
        )

    def compile(self, demand: Demand) -> Variant[Executable]:
        """A variant that fits the demand."""
        from .runtime.variants import Variant

        names, shapes = [passed.name for passed in self.inputs], demand.shapes
        try:
            executable = self._load(dict(zip(names, self.sizes_for(shapes))))
            return Variant(executable.plan.inputs, {}, executable)
        except Error as error:
            try:
                bind_sizes(self.inputs, shapes)
            except Error as disagreement:
                raise Error(f"{disagreement}. As a result, {error}") from None
            raise

    def _size(self, extent: expr.Dim, sizes: Mapping[str, int]) -> int | range:
        variable = expr.as_variable(extent)
        if variable and variable.name not in self._free:
            return range(variable.lo, variable.hi + 1)
        return expr.evaluate(extent, sizes)

    def _passed(self, declared: Port, shape: expr.Dims) -> Port:
        if not (text := self._layouts.get(declared.name)):
            return Port(declared.name, declared.type, shape)
        layout = Layout.parse(text)
        if layout.rank != len(shape):
            raise Error(f"input {declared!r} does not have the rank of the layout {text!r}")
        physical = layout.physical_shape(shape)
        if any(expr.variables(n) and not expr.as_variable(n) for n in physical):
            raise Error(
                f"the layout {text!r} hides a size of the input {declared!r}; give it in shapes"
            )
        return Port(declared.name, declared.type, physical)
