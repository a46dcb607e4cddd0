"""What a converter sees of a layer, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...errors import Error
from ...runtime.dtypes import DType
from ..converters import ConverterTable, NodeInputs
from .network import Layer
from .tensors import element_type

if TYPE_CHECKING:
    from .importer import Importer

T = TypeVar("T")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Node(NodeInputs):
    """Attributes are text, so each is read as a type. One with no default must be there."""

    layer: Layer
    inputs: Sequence[Tensor | None]
    builder: Builder
    importer: Importer

    @property
    def kind(self) -> str:
        return self.layer.kind

    @property
    def opset(self) -> int:
        """The opset that the layer names. That is usually the first with its version."""
        return self.layer.opset

    def text(self, name: str, default: str | None = None) -> str:
        return self._read(name, default, str, "text")

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        """In lower case."""
        if (text := self.text(name, default).lower()) not in choices:
            raise Error(f"attribute {name!r} must be one of {', '.join(choices)}, not {text!r}")
        return text

    def flag(self, name: str, default: bool | None = None) -> bool:
        return self._read(name, default, lambda text: _FLAGS[text.lower()], "true or false")

    def integer(self, name: str, default: int | None = None) -> int:
        return self._read(name, default, int, "a whole number")

    def number(self, name: str, default: float | None = None) -> float:
        return self._read(name, default, float, "a number")

    def texts(self, name: str, default: list[str] | None = None) -> list[str]:
        return self._read(name, default, _items, "a list")

    def integers(self, name: str, default: list[int] | None = None) -> list[int]:
        return self._read(name, default, lambda text: [*map(int, _items(text))], "whole numbers")

    def numbers(self, name: str, default: list[float] | None = None) -> list[float]:
        return self._read(name, default, lambda text: [*map(float, _items(text))], "numbers")

    def dtype(self, name: str, default: str | None = None) -> DType:
        return element_type(self.text(name, default))

    def axis(self, default: int | None = None, name: str = "axis") -> int:
        """An attribute that is an axis of the first input, counted from the front."""
        return positive_axis(self.integer(name, default), self[0].rank)

    def listed(self, position: int) -> list[Any]:
        """The elements of an input that must be known at compile time."""
        return self.known(position).ravel().tolist()

    def axes(self, position: int) -> list[int]:
        """An input that lists axes of the first one, counted from the front."""
        return [positive_axis(axis, self[0].rank) for axis in self.listed(position)]

    def inline(self, body: str, arguments: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Build a body. Its Parameters and Results are known by their layers' ids."""
        if body not in self.layer.bodies:
            raise Error(f"it has no <{body}>")
        return self.importer.inline(self.layer.bodies[body], arguments)

    def _read(self, name: str, default: T | None, parse: Callable[[str], T], what: str) -> T:
        if (text := self.layer.attributes.get(name)) is None:
            if default is None:
                raise Error(f"attribute {name!r} is missing")
            return default
        try:
            return parse(text)
        except (KeyError, ValueError):
            raise Error(f"attribute {name!r} must be {what}, not {text!r}") from None


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text.strip() else []


CONVERTERS: ConverterTable[Node] = ConverterTable()
converts = CONVERTERS.converts
