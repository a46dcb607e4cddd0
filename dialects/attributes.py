"""Attributes that hold plain Python values, and the tensor type."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from ..runtime import expr
from ..runtime.dtypes import DType
from ..runtime.expr import Dim, Dims
from ..runtime.target import TARGETS, Target
from . import limits, syntax
from .layout import Layout
from .weights import Blob

T = TypeVar("T")


class PlainAttr(Data[T], ABC, Generic[T]):
    """An attribute with a bare spelling, which ops use in place of ``#nn.name<...>``."""

    @abstractmethod
    def text(self) -> str: ...

    @classmethod
    @abstractmethod
    def parse_bare(cls, parser: AttrParser) -> T: ...

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text()}>")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            try:
                return cls.parse_bare(parser)
            except Error as error:
                parser.raise_error(str(error))


@irdl_attr_definition
class IntAttr(PlainAttr[int]):
    """An integer: ``3``."""

    name = "nn.int"

    def text(self) -> str:
        return str(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> int:
        return parser.parse_integer(allow_boolean=False)


@irdl_attr_definition
class IntsAttr(PlainAttr[tuple[int, ...]]):
    """Integers: ``[1, 2]``."""

    name = "nn.ints"

    def text(self) -> str:
        return syntax.dims_text(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[int, ...]:
        return syntax.parse_list(parser, lambda: IntAttr.parse_bare(parser))


@irdl_attr_definition
class DimAttr(PlainAttr[Dim]):
    """A dimension, or another integer expression over bounded symbols: ``seq<1:128> + 1``."""

    name = "nn.dim"

    def text(self) -> str:
        return syntax.dim_text(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Dim:
        return syntax.parse_dim(parser)


@irdl_attr_definition
class DimsAttr(PlainAttr[Dims]):
    """Dimensions: ``[batch<1:8>, 3]``."""

    name = "nn.dims"

    def text(self) -> str:
        return syntax.dims_text(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Dims:
        return syntax.parse_list(parser, lambda: syntax.parse_dim(parser))


@irdl_attr_definition
class TextAttr(PlainAttr[str]):
    """A string: ``"max"``."""

    name = "nn.text"

    def text(self) -> str:
        return syntax.quote(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        return syntax.parse_text(parser)


@irdl_attr_definition
class TextsAttr(PlainAttr[tuple[str, ...]]):
    """Strings: ``["x", "y"]``."""

    name = "nn.texts"

    def text(self) -> str:
        return f"[{', '.join(map(syntax.quote, self.data))}]"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, ...]:
        return syntax.parse_list(parser, lambda: syntax.parse_text(parser))


def number_text(value: float) -> str:
    """Text that reads back as the same number, infinities, NaN and -0.0 included."""
    if isinstance(value, int):
        return str(int(value))
    if not math.isfinite(value):
        return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else str(value)
    mantissa, _, exponent = repr(value).partition("e")
    return mantissa + ("" if "." in mantissa else ".0") + (f"e{exponent}" if exponent else "")


def parse_number(parser: AttrParser) -> float:
    negative = parser.parse_optional_punctuation("-")
    word = parser.parse_optional_keyword_in(("inf", "nan"))
    value = float(word) if word else parser.parse_number(allow_boolean=True)
    return -value if negative else value


@irdl_attr_definition
class NumberAttr(PlainAttr[float]):
    """A number, which may be infinite or NaN: ``0.5``, ``-inf``."""

    name = "nn.number"

    def text(self) -> str:
        return number_text(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> float:
        return parse_number(parser)


@irdl_attr_definition
class NumbersAttr(PlainAttr[tuple[float, ...]]):
    """Numbers: ``[0.5, 1.0]``."""

    name = "nn.numbers"

    def text(self) -> str:
        return f"[{', '.join(map(number_text, self.data))}]"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[float, ...]:
        return syntax.parse_list(parser, lambda: parse_number(parser))


@irdl_attr_definition
class SettingsAttr(PlainAttr[tuple[tuple[str, int], ...]]):
    """Named integers, such as a schedule: ``[rows = 6, columns = 16]``."""

    name = "nn.settings"

    def text(self) -> str:
        return f"[{', '.join(f'{key} = {value}' for key, value in self.data)}]"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[tuple[str, int], ...]:
        def entry() -> tuple[str, int]:
            key = parser.parse_identifier()
            parser.parse_punctuation("=")
            return key, IntAttr.parse_bare(parser)

        return syntax.parse_list(parser, entry)


@irdl_attr_definition
class TargetAttr(PlainAttr[Target]):
    """A named target, or a kind with its figures: ``sm_90``, ``cpu [units = 16, lanes = 16]``."""

    name = "nn.target"

    def text(self) -> str:
        name = next((name for name, known in TARGETS.items() if known == self.data), None)
        figures = tuple(dataclasses.asdict(self.data).items())[1:]
        return name or f"{self.data.kind} with {SettingsAttr(figures).text()}"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Target:
        target = TARGETS[parser.parse_keyword_in(TARGETS, " (a target)")]
        if not parser.parse_optional_keyword("with"):
            return target
        figures = dict(SettingsAttr.parse_bare(parser))
        known = {field.name for field in dataclasses.fields(Target)[1:]}
        for key, value in figures.items():
            if key not in known or value < (key not in ("sm", "dot", "bf16_dot")):
                parser.raise_error(f"{key} = {value} does not describe a target")
        return dataclasses.replace(target, **figures)


@irdl_attr_definition
class BlobAttr(PlainAttr[Blob]):
    """``f32[2] [1.0, -inf]``, ``f32[64, 3] splat 0.5``, or ``f32[64, 3] "HASH" in "FILE" at 0``."""

    name = "nn.data"

    def text(self) -> str:
        blob = self.data
        head = f"{blob.dtype}{syntax.dims_text(blob.array.shape)}"
        if not blob.is_inline:
            file, offset = blob.location()
            return f'{head} "{blob.digest}" in {syntax.quote(file)} at {offset}'
        flat = blob.array.reshape(-1)
        if blob.dtype.is_float:
            # The shortest digits that identify the value in its compute type.
            exact = flat.astype(blob.dtype.compute.numpy)
            numbers = [math.copysign(float(str(value)), value) for value in exact]
        else:
            numbers = flat.tolist()
        return f"{head} {NumbersAttr(tuple(numbers)).text()}"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Blob:
        dtype, shape = syntax.parse_dtype(parser), IntsAttr.parse_bare(parser)
        if (digest := parser.parse_optional_str_literal()) is not None:
            parser.parse_keyword("in")
            module, file = Path(parser.lexer.input.name), syntax.parse_text(parser)
            parser.parse_keyword("at")
            return Blob.read(module, file, IntAttr.parse_bare(parser), dtype, shape, digest)
        try:
            if parser.parse_optional_keyword("splat"):
                limits.EXPANDED.check(math.prod(shape), "a splat constant")
                return Blob(np.broadcast_to(np.array(parse_number(parser), dtype.numpy), shape))
            return Blob(np.array(NumbersAttr.parse_bare(parser), dtype.numpy).reshape(shape))
        except (ValueError, OverflowError) as error:
            parser.raise_error(f"these are not the elements of {dtype}{list(shape)}: {error}")


# Every pass over memory asks again, and a network repeats its shapes.
_address = lru_cache(maxsize=4096)(Layout.address)


@dataclass(frozen=True)
class TensorInfo:
    dtype: DType
    shape: Dims
    layout: Layout | None = None
    """None until layouts are assigned."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def physical(self) -> Layout:
        return self.layout or Layout.plain(self.rank)

    @cached_property
    def elements(self) -> int:
        """At the upper bounds of the dimensions."""
        return math.prod(map(expr.upper, self.shape))

    @cached_property
    def bytes(self) -> int:
        """Memory needed at the upper bounds of the dimensions."""
        return expr.upper(self.physical.size(tuple(map(expr.upper, self.shape)))) * self.dtype.size

    def address(self, index: Dims) -> Dim:
        """Where the element at ``index`` lies."""
        return _address(self.physical, self.shape, index)

    def with_layout(self, layout: Layout | None) -> TensorInfo:
        return TensorInfo(self.dtype, self.shape, layout if self.shape else None)

    def with_dtype(self, dtype: DType) -> TensorInfo:
        return TensorInfo(dtype, self.shape, self.layout)

    def with_shape(self, shape: Dims) -> TensorInfo:
        return TensorInfo(self.dtype, shape)

    def __str__(self) -> str:
        text = f"{self.dtype}{syntax.dims_text(self.shape)}"
        if self.layout is None:
            return text
        layout = str(self.layout)
        return f"{text}, {layout if layout.isalnum() else syntax.quote(layout)}"


@irdl_attr_definition
class TensorType(PlainAttr[TensorInfo], TypeAttribute):
    """``!nn.tensor<f32[batch<1:8>, 3, 224, 224], nhwc>``: a symbol carries its bounds."""

    name = "nn.tensor"

    def text(self) -> str:
        return str(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> TensorInfo:
        info = TensorInfo(syntax.parse_dtype(parser), DimsAttr.parse_bare(parser))
        if parser.parse_optional_punctuation(","):
            layout = Layout.parse(parser.parse_identifier_or_str_literal())
            info = TensorInfo(info.dtype, info.shape, layout)
        return info

    def verify(self) -> None:
        limits.RANK.check(self.data.rank, "a tensor")
        # An empty tensor has strides too.
        least = math.prod(max(expr.lower(extent), 1) for extent in self.data.shape)
        limits.ELEMENTS.check(least, "a tensor")
        if any(expr.upper(extent) < 0 for extent in self.data.shape):
            raise VerifyException(f"{self.data} has a negative dimension")
        if self.data.layout and self.data.layout.rank != self.data.rank:
            raise VerifyException(f"layout {self.data.layout} does not have rank {self.data.rank}")


def info(value: SSAValue) -> TensorInfo:
    """The element type, shape and layout of a tensor value."""
    if not isinstance(kind := value.type, TensorType):
        raise VerifyException(f"expected a tensor, not {kind}")
    return kind.data


ATTRIBUTES = [
    *(IntAttr, IntsAttr, DimAttr, DimsAttr, TextAttr, TextsAttr, NumberAttr, NumbersAttr),
    *(SettingsAttr, TargetAttr, BlobAttr, TensorType),
]
