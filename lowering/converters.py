"""What the importers share: a table of converters, and what those see of a node's inputs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from ..dialects.builder import Tensor, as_dims
from ..dialects.layers import Builder
from ..errors import Error, UnsupportedError
from ..runtime.dtypes import Array
from ..runtime.expr import Dims, Expr

Results: TypeAlias = "Tensor | Sequence[Tensor | None]"
N = TypeVar("N")
C = TypeVar("C", bound=Callable[[Builder, Any], Results])


class ValueNeeded(UnsupportedError):
    """A shape depends on the values of these inputs of the model."""

    inputs: Sequence[str] = ()


class ConverterTable(dict[tuple[str, str], Callable[[Builder, N], Results]]):
    """By domain and operator."""

    def converts(self, *operators: str, domain: str = "") -> Callable[[C], C]:
        def register(converter: C) -> C:
            self.update({(domain, operator): converter for operator in operators})
            return converter

        return register


class NodeInputs:
    inputs: Sequence[Tensor | None]
    builder: Builder

    def input_name(self, position: int) -> str:
        return str(position)

    @property
    def operands(self) -> list[Tensor]:
        return [x for x in self.inputs if x is not None]

    def __getitem__(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise Error(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def known(self, position: int, symbolic: bool = False) -> Array:
        """The value of an input that decides a shape. If ``symbolic``, it may hold symbols."""
        if symbolic and self.is_data(position) and not self[position].dtype.is_float:
            return self.builder.sizes_in(self[position])
        array = self.builder.known(self[position])
        if array is None or (array.dtype == object and not symbolic):
            self.builder.require_foldable(self[position])
            needed = ValueNeeded(f"input {self.input_name(position)} must be known at compile time")
            needed.inputs = self.builder.inputs_behind(self[position])
            raise needed
        return array

    def is_data(self, position: int) -> bool:
        """Whether an input's value cannot be had before the model runs."""
        x = self[position]
        return self.builder.known(x) is None and self.builder.is_data(x)

    def positions(self, position: int) -> Dims:
        """As ``dims``, for bounds along an axis, which may count from its end."""
        if self.is_data(position):
            return as_dims(self.builder.sizes_in(self[position], signed=True).flat)
        return self.dims(position)

    def dims(self, position: int) -> Dims:
        return truncated(self.known(position, symbolic=True).flat)


def distinct(b: Builder, built: Results, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
    """A node that hands an input on needs an op to carry its name, and to drop any layout."""
    results = [built] if isinstance(built, Tensor) else built
    return [b.copy(x) if x is not None and x in inputs else x for x in results]


def truncated(values: Iterable[Any]) -> Dims:
    """Formats cast a float that stands for a size."""
    return tuple(n if isinstance(n, Expr) else int(n) for n in values)


@contextmanager
def blamed_on(node: str) -> Generator[None]:
    """Whatever goes wrong inside becomes an error that names this node."""
    try:
        yield
    except Error as error:
        error.args = (f"{node}: {error}",)
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Error(f"{node}: its inputs and attributes do not fit together ({error})") from error
