"""Compiles variants of an imported model, where only the inputs of a run tell its shapes."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from .bounds import Axis, Bounds, Sizes
from .dialects import nn
from .dialects.conforming import DECIDING_ELEMENTS
from .dialects.interpreter import port
from .dialects.layout import Layout
from .dialects.nn.flow import late_symbols, symbols_of
from .errors import Error
from .lowering.converters import ValueNeeded
from .runtime import expr
from .runtime.dtypes import Array
from .runtime.expr import Dim, Dims
from .runtime.signature import Port, bind_sizes

if TYPE_CHECKING:
    from .lowering.imported import ImportedModel
    from .runtime.executable import Executable
    from .runtime.variants import Demand, Variant

Load: TypeAlias = Callable[[Callable[[], ModuleOp]], "Executable"]
"""Compiles the module that a function builds."""

_ANY_SIZE = range(2**31)
_PROBED_SIZES = (range(1, 2**20), range(1, 513), range(1, 65))
"""A model may import only up to some size, such as that of its table of positions."""
_REMEMBERED_SIZES = 64


def free_dimensions(inputs: Sequence[Port], shapes: Mapping[str, Any]) -> list[str]:
    """The symbols that ``shapes`` sizes neither by name nor through an input."""
    names = {p.name: [v.name for n in p.shape for v in expr.variables(n)] for p in inputs}
    sized = {*shapes, *(symbol for name in shapes for symbol in names.get(name, ()))}
    return list(dict.fromkeys(s for symbols in names.values() for s in symbols if s not in sized))


def unranked_inputs(inputs: Sequence[Port], shapes: Mapping[str, Any]) -> list[str]:
    """Those that have a shape neither in the model nor in ``shapes``."""
    return [port.name for port in inputs if not port.ranked and port.name not in shapes]


def program_for(
    source: ImportedModel,
    shapes: Mapping[str, Any],
    layouts: Mapping[str, str],
    outputs: Sequence[str] | None,
    load: Load,
) -> Executable | Specialiser:
    """The one executable of a model, if its shapes are known before it runs."""
    if free_dimensions(source.inputs, shapes) or unranked_inputs(source.inputs, shapes):
        return Specialiser(source, shapes, layouts, outputs)
    try:
        return load(partial(source.build, shapes, layouts, outputs))
    except ValueNeeded as needed:
        specialiser = Specialiser(source, shapes, layouts, outputs)
        if not specialiser.follow(needed, [tuple(map(expr.lower, p.shape)) for p in source.inputs]):
            raise
        return specialiser


class Specialiser:
    def __init__(
        self,
        source: ImportedModel,
        shapes: Mapping[str, Any],
        layouts: Mapping[str, str],
        outputs: Sequence[str] | None,
    ) -> None:
        self._shapes, self._layouts = shapes, layouts
        self._wanted = source.checked_outputs(layouts, outputs)
        unranked = unranked_inputs(source.inputs, shapes)
        pinned = {name: Layout.parse(layouts[name]).rank for name in unranked if name in layouts}
        self._declared = source.with_ranks(pinned)
        self._take_ranks({name: 0 for name in unranked if name not in pinned})
        pairs = zip(source.inputs, self._ports)
        self.inputs = [each if each.name in self._ranks else passed for each, passed in pairs]
        self._deciding: list[str] = []

    def _take_ranks(self, ranks: Mapping[str, int]) -> None:
        """For the inputs that declare none. Sizes at other ranks say nothing about these."""
        self._ranks, shapes = dict(ranks), self._shapes
        self._source = source = self._declared.with_ranks(ranks)
        self._free = free_dimensions(source.inputs, shapes)
        self._logical = source.input_shapes({**shapes, **dict.fromkeys(self._free, _ANY_SIZE)})
        self._ports = list(map(self._passed, source.inputs, self._logical))
        self._axes = {
            (number, at): Axis(
                var.name, f"{self._ports[number].name}:{at}", None if var.name in self._free else n
            )
            for number, shape in enumerate(self._logical)
            for at, n in enumerate(shape)
            if (var := expr.as_variable(n))
        }
        self._compiled: deque[Sizes] = deque(maxlen=_REMEMBERED_SIZES)

    @property
    def memory(self) -> Any:
        """All that earlier variants have left to later ones, as plain data."""
        return list(self._compiled), list(self._deciding), dict(self._ranks)

    @memory.setter
    def memory(self, memory: Any) -> None:
        self._take_ranks(memory[2])
        self._compiled.extend(memory[0])
        self._deciding = list(memory[1])

    @cached_property
    def outputs(self) -> list[Port] | None:
        """Inferred by an import with symbols, or else as declared. None if neither tells."""
        if self._ranks:
            return None
        for sizes in _PROBED_SIZES:
            with suppress(Error):
                shapes = {**self._shapes, **dict.fromkeys(self._free, sizes)}
                (graph,) = nn.graphs(self._source.build(shapes, self._layouts, self._wanted))
                return list(map(port, graph.output.names.data, graph.output.declared))
        declared = {p.name: p for p in self._source.outputs if p.name not in self._layouts}
        known = all(name in declared and declared[name].ranked for name in self._wanted)
        return [declared[name] for name in self._wanted] if known else None

    def compile(self, demand: Demand, load: Load) -> Variant[Executable]:
        """A variant that fits the demand. Not for two threads at a time."""
        from .runtime.variants import Variant

        ranks = {p.name: len(shape) for p, shape in zip(self.inputs, demand.shapes) if not p.ranked}
        if ranks != self._ranks:
            self._take_ranks(ranks)
        # Each input on its own: exporters reuse a name for dimensions that differ.
        bound = [bind_sizes([passed], [shape]) for passed, shape in zip(self._ports, demand.shapes)]
        sizes = tuple(bound[number][axis.name] for (number, _), axis in self._axes.items())
        while True:
            values = {name: demand.value(name).copy() for name in self._deciding}
            try:
                executable = self._compile(sizes, values, demand.shapes, load)
                return Variant(executable.plan.inputs, values, executable)
            except ValueNeeded as needed:
                if not self.follow(needed, demand.shapes):
                    raise

    def follow(self, needed: ValueNeeded, shapes: Sequence[tuple[int, ...]]) -> bool:
        """From now on, compile for the values of the inputs that decide a shape, if that helps."""
        counts = {passed.name: math.prod(shape) for passed, shape in zip(self.inputs, shapes)}
        names = [name for name in needed.inputs if name not in self._deciding]
        if any(counts[name] > DECIDING_ELEMENTS or name in self._layouts for name in names):
            return False
        self._deciding += names
        return bool(names)

    def _compile(
        self,
        sizes: Sizes,
        values: Mapping[str, Array],
        shapes: Sequence[tuple[int, ...]],
        load: Load,
    ) -> Executable:
        build = partial(self._build, self._source.with_values(values), set(values), sizes)
        bounds = Bounds(list(self._axes.values()), self._compiled, partial(_measure, build))
        failure: Error | None = None
        # A value such as Reshape's target may fit just one size of a range.
        for dims in dict[Dims, None].fromkeys(bounds.candidates(sizes) + [sizes] * bool(values)):
            try:
                executable = load(partial(build, dims))
            except ValueNeeded:
                raise
            except Error as error:
                failure = error if dims == bounds.exact(sizes) else failure
                continue
            self._compiled.append(sizes)
            return executable
        assert failure is not None
        try:
            bind_sizes(self._ports, shapes)
        except Error as disagreement:
            raise Error(f"{disagreement}. As a result, {failure}") from None
        if limit := bounds.exceeded(sizes):
            (number, _), axis = list(self._axes.items())[limit[0]]
            raise Error(
                f"input {self.inputs[number].name!r} has shape {list(shapes[number])}, but the "
                f"model takes {axis.name} up to {limit[1]}. Past that, {failure}"
            )
        raise failure

    def _build(self, source: ImportedModel, fixed: set[str], sizes: Sizes, dims: Dims) -> ModuleOp:
        """An input whose value is ``fixed`` has a fixed shape too."""
        shapes = {p.name: list(shape) for p, shape in zip(self.inputs, self._logical)}
        for (number, at), size, dim in zip(self._axes, sizes, dims):
            name = self.inputs[number].name
            shapes[name][at] = size if name in fixed else dim
        return source.build(shapes, self._layouts, self._wanted)

    def _passed(self, declared: Port, shape: Dims) -> Port:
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


def _measure(build: Callable[[Dims], ModuleOp], dims: Dims) -> int | None:
    """The bytes of the largest tensor that varies. None unless all of ``dims`` can be imported."""
    try:
        (graph,) = nn.graphs(build(dims))
    except Error:
        return None
    tensors = {nn.info(value) for op in graph.body.block.ops for value in op.results}
    # What a run sizes is allocated then.
    late = late_symbols(graph)
    tensors = {tensor for tensor in tensors if late.isdisjoint(symbols_of(tensor.shape))}
    # A window that is larger than a small input leaves a negative size.
    extents = {n for tensor in tensors for n in tensor.shape if expr.lower(n) < 0}
    if any(size < 0 for n in extents for size in _at_corners(n)):
        return None
    counts = ((expr.product(tensor.shape), tensor.dtype) for tensor in tensors)
    return max((expr.upper(n) * dtype.size for n, dtype in counts if expr.variables(n)), default=0)


def _at_corners(extent: Dim) -> Iterator[int]:
    variables = list(expr.variables(extent))
    for corner in itertools.product(*((var.lo, var.hi) for var in variables)):
        yield expr.evaluate(extent, {var.name: size for var, size in zip(variables, corner)})
