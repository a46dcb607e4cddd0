"""The syntax of ops whose properties are plain values.

%result = dialect.op %a, %b key=value key=value from ["source node"] (%argument: type) {
  ...
} : result types
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from functools import cache
from typing import Any, ClassVar, Self, cast

from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from . import syntax
from .attributes import BlobAttr, PlainAttr, TextsAttr

_ORIGIN = "origin"


class PlainOp(IRDLOperation):
    REMARKS: ClassVar[tuple[str, ...]] = ()
    """The properties that are only there for reports."""

    @classmethod
    def make(
        cls,
        operands: Iterable[SSAValue] = (),
        result_types: Iterable[Attribute] = (),
        regions: Iterable[Region] = (),
        **properties: object,
    ) -> Self:
        """Build the op from plain Python values. A property that is None is left out."""
        kinds = _property_kinds(cls)
        return cls.create(
            operands=tuple(operands),
            result_types=tuple(result_types),
            regions=tuple(regions),
            properties={k: kinds[k].new(v) for k, v in properties.items() if v is not None},
        )

    def print_operands(self, printer: Printer) -> Collection[str]:
        """Gives the names of any properties that it printed along with the operands."""
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_ssa_value)
        return ()

    @classmethod
    def parse_operands(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        if not cls.get_irdl_definition().operands:
            return [], {}
        operands = parser.parse_optional_undelimited_comma_separated_list(
            lambda: syntax.parse_optional_value(parser), lambda: syntax.parse_value(parser)
        )
        return operands or [], {}

    def print(self, printer: Printer) -> None:
        printed = self.print_operands(printer)
        for key in _property_kinds(type(self)):
            if key in self.properties and key not in printed:
                printer.print_string(f" {key}={cast(PlainAttr[Any], self.properties[key]).text()}")
        if names := _names(self):
            printer.print_string(f" from {TextsAttr(names).text()}")
        printer.print_op_attributes(
            self.attributes, reserved_attr_names=[_ORIGIN], print_keyword=True
        )
        for region in self.regions:
            printer.print_string(" ")
            syntax.print_body(printer, region)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        operands, properties = cls.parse_operands(parser)
        kinds = _property_kinds(cls)
        while key := parser.parse_optional_keyword_in(kinds):
            parser.parse_punctuation("=")
            try:
                properties[key] = kinds[key].new(kinds[key].parse_bare(parser))
            except Error as error:
                parser.raise_error(str(error))
        attributes: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("from"):
            attributes[_ORIGIN] = TextsAttr(TextsAttr.parse_bare(parser))
        if extra := parser.parse_optional_attr_dict_with_keyword():
            attributes |= extra.data
        regions = [syntax.parse_body(parser) for _ in definition.regions]
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=operands,
            result_types=types,
            properties=properties,
            attributes=attributes,
            regions=regions,
        )


@cache
def _property_kinds(kind: type[PlainOp]) -> dict[str, type[PlainAttr[Any]]]:
    return {
        name: cast(type[PlainAttr[Any]], next(iter(definition.constr.get_bases() or ())))
        for name, definition in kind.get_irdl_definition().properties.items()
    }


def origin(op: Operation) -> tuple[str, ...]:
    """The names of the source nodes that an op came from, sorted."""
    return tuple(sorted(_names(op)))


def own_name(op: Operation) -> tuple[str, ...]:
    """The first name that an op was given, if any. The others are of nodes that it absorbed."""
    return _names(op)[:1]


def _names(op: Operation) -> tuple[str, ...]:
    names = op.attributes.get(_ORIGIN)
    return names.data if isinstance(names, TextsAttr) else ()


def add_origin(op: Operation, names: Iterable[str]) -> None:
    if merged := tuple(dict.fromkeys((*own_name(op), *sorted({*_names(op), *names})))):
        op.attributes[_ORIGIN] = TextsAttr(merged)


def fingerprint(op: Operation, numbers: dict[SSAValue, int] | None = None) -> Hashable:
    """Equal for ops that compute the same from operands of the same types, whatever their names."""
    if numbers is None:
        numbers = {operand: position for position, operand in enumerate(op.operands)}
    regions: list[Hashable] = []
    for region in op.regions:
        for argument in region.block.args:
            numbers[argument] = len(numbers) + len(op.operands) + (1 << 16)
        body = tuple(fingerprint(inner, numbers) for inner in region.block.ops)
        regions.append((region.block.arg_types, body))
    for result in op.results:
        numbers[result] = len(numbers) + (1 << 32)
    remarks = op.REMARKS if isinstance(op, PlainOp) else ()
    # Attributes count too: nn.precision decides how a kernel multiplies.
    properties = tuple(
        (key, _comparable(entries[key]))
        for entries, ignored in ((op.properties, remarks), (op.attributes, (_ORIGIN,)))
        for key in sorted(entries)
        if key not in ignored
    )
    operands = tuple((numbers[operand], operand.type) for operand in op.operands)
    return op.name, operands, properties, tuple(regions), tuple(op.result_types)


def _comparable(value: Attribute) -> Hashable:
    """Plain numbers go by their text, because 0.0 == -0.0. xDSL compares the bits of its own."""
    plain = isinstance(value, PlainAttr) and not isinstance(value, BlobAttr)
    return cast(PlainAttr[Any], value).text() if plain else cast(Attribute, value)


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def verify_dominance(region: Region) -> None:
    """xDSL leaves it to each dialect to check that values are defined before their uses."""

    def visit(inner: Region, visible: set[SSAValue]) -> None:
        added: list[SSAValue] = list(inner.block.args)
        visible.update(added)
        for op in inner.block.ops:
            if not visible.issuperset(op.operands):
                raise VerifyException(f"{op.name} uses a value before it is defined")
            for nested in op.regions:
                visit(nested, visible)
            visible.update(op.results)
            added += op.results
        visible.difference_update(added)

    visit(region, set())
