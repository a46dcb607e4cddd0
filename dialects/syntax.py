"""Pieces of textual syntax that the three dialects share."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.ir import Block, Region, SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRLexer

from ..runtime import expr
from ..runtime.dtypes import BY_NAME, DType
from ..runtime.expr import Dim, Var

T = TypeVar("T")
# "//" would start a comment in MLIR.
_FORMS = {
    "//": "({} floordiv {})",
    "%": "({} mod {})",
    "^": "({} xor {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
}
_INFIX = {"floordiv": "//", "mod": "%", "xor": "^"}
_PLAIN_NAME = re.compile(r"(?!(?:min|max|floordiv|mod|xor|true|false)\Z)[A-Za-z_][A-Za-z0-9_]*\Z")
# xDSL's own pattern takes exponential time on a string that is never closed.
MLIRLexer._unescaped_characters_regex = re.compile(  # pyright: ignore[reportPrivateUsage]
    r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*"'
)


def quote(text: str) -> str:
    """A string literal for any text."""
    escaped = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'


def parse_optional_text(parser: AttrParser) -> str | None:
    # xDSL reads a literal as bytes once it holds anything beyond ASCII.
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    raw = parser.parse_optional_bytes_literal()
    return None if raw is None else raw.decode(errors="replace")


def parse_text(parser: AttrParser) -> str:
    return parser.expect(lambda: parse_optional_text(parser), "expected a string")


def parse_list(parser: AttrParser, element: Callable[[], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, element))


def parse_dtype(parser: AttrParser) -> DType:
    return BY_NAME[parser.parse_keyword_in(BY_NAME, " (an element type)")]


def symbol_text(var: Var) -> str:
    if re.fullmatch(r"\$\d+", var.name):
        name = f"at {var.name[1:]}"
    else:
        name = var.name if _PLAIN_NAME.match(var.name) and var.name != "at" else quote(var.name)
    return f"{name}<{var.lo}:{var.hi}>"


def dim_text(value: Dim, variable: Callable[[Var], str] = symbol_text) -> str:
    return expr.render(value, variable, _FORMS)


def dims_text(values: Sequence[Dim]) -> str:
    return f"[{', '.join(map(dim_text, values))}]"


def parse_dim(parser: AttrParser, variable: Callable[[], Dim | None] | None = None) -> Dim:
    """An expression as ``dim_text`` prints it, exactly as written."""

    def named() -> Dim:
        if parser.parse_optional_keyword("at"):
            name = f"${parser.parse_integer(allow_boolean=False)}"
        elif (name := parse_optional_text(parser)) is None:
            name = parser.parse_identifier(context_msg=" (a dimension)")
        with parser.in_angle_brackets():
            lo = parser.parse_integer(allow_boolean=False)
            parser.parse_punctuation(":")
            return expr.symbol(name, lo, parser.parse_integer(allow_boolean=False))

    def binary(kind: str, left: Dim, right: Dim) -> Dim:
        if kind in ("//", "%") and expr.upper(right) <= 0:
            parser.raise_error("a divisor must be positive")
        return expr.of(expr.Binary(kind, left, right))

    def factor() -> Dim:
        if parser.parse_optional_punctuation("-"):
            return -factor()
        if (number := parser.parse_optional_integer(False, allow_negative=False)) is not None:
            return number
        if parser.parse_optional_punctuation("("):
            inner = parse_dim(parser, variable)
            if word := parser.parse_optional_keyword_in(_INFIX):
                inner = binary(_INFIX[word], inner, parse_dim(parser, variable))
            parser.parse_punctuation(")")
            return inner
        if kind := parser.parse_optional_keyword_in(("min", "max")):
            with parser.in_parens():
                left = parse_dim(parser, variable)
                parser.parse_punctuation(",")
                return binary(kind, left, parse_dim(parser, variable))
        return named() if variable is None else parser.expect(variable, "expected an index")

    def term() -> Dim:
        value = factor()
        while parser.parse_optional_punctuation("*"):
            value = value * factor()
        return value

    terms = [term()]
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        terms.append(term() if sign == "+" else -term())
    return expr.total(terms)


def parse_optional_value(parser: Parser) -> SSAValue | None:
    """A value that is already defined, so that its type need not be repeated."""
    operand = parser.parse_optional_unresolved_operand()
    if operand is None:
        return None
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error(f"%{operand.operand_name} is used before it is defined", operand.span)
    return defined[operand.index]


def parse_value(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_value(parser), "expected an operand")


def print_body(printer: Printer, region: Region) -> None:
    """A region of one block, after its arguments."""
    with printer.in_parens():
        printer.print_list(region.block.args, printer.print_block_argument)
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False, print_empty_block=False)


def parse_body(parser: Parser) -> Region:
    arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
    region = parser.parse_region(arguments)
    if not region.blocks:
        region.add_block(Block())
    return region
