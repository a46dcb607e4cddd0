"""The types and portable ops of kernel bodies.

Addresses and conditions are index expressions over SSA values, written in brackets after an op's
other operands: ``%v = ocl.load %p [%i * 64 + %j] align=8 : !ocl.value<f32, 8>``.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, cast

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, BlockArgument, OpResult, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ...runtime import dtypes, expr
from ...runtime.dtypes import DType
from ...runtime.expr import Dim, Dims, Var
from .. import syntax
from ..attributes import DimsAttr, IntAttr, NumberAttr, PlainAttr, TextAttr
from ..functions import COMPARISONS, FUNCTIONS
from ..plain_op import PlainOp, require

WIDTHS = (1, 2, 4, 8, 16)
SPACES = ("constant", "global", "local", "private")
"""``constant`` is global memory that no kernel ever writes."""


@dataclass(frozen=True)
class Vector:
    dtype: DType
    width: int = 1

    @property
    def bytes(self) -> int:
        return self.dtype.size * self.width

    def __str__(self) -> str:
        return f"{self.dtype}, {self.width}" if self.width > 1 else str(self.dtype)


@irdl_attr_definition
class ValueType(PlainAttr[Vector], TypeAttribute):
    """A scalar or a vector: ``!ocl.value<f32>``, ``!ocl.value<f32, 8>``."""

    name = "ocl.value"

    def text(self) -> str:
        return str(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Vector:
        dtype = syntax.parse_dtype(parser)
        width = IntAttr.parse_bare(parser) if parser.parse_optional_punctuation(",") else 1
        if width not in WIDTHS:
            parser.raise_error(f"a vector has one of the widths {list(WIDTHS)}")
        return Vector(dtype, width)


@irdl_attr_definition
class PointerType(PlainAttr[tuple[str, Vector]], TypeAttribute):
    """``!ocl.pointer<global f32>``, ``!ocl.pointer<private f32, 8>``."""

    name = "ocl.pointer"

    def text(self) -> str:
        return f"{self.data[0]} {self.data[1]}"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, Vector]:
        return parser.parse_keyword_in(SPACES, " (an address space)"), ValueType.parse_bare(parser)


def vector_of(value: SSAValue) -> Vector:
    if not isinstance(value.type, ValueType):
        raise VerifyException(f"expected a value, not {value.type}")
    return value.type.data


def pointee_of(value: SSAValue) -> tuple[str, Vector]:
    if not isinstance(value.type, PointerType):
        raise VerifyException(f"expected a pointer, not {value.type}")
    return value.type.data


@lru_cache(maxsize=4096)
def index_order(expressions: Dims) -> Sequence[Var]:
    """The variables of an op's expressions, in the order of the operands that they stand for."""
    found = frozenset[Var]().union(*map(expr.variables, expressions))
    return sorted(found, key=lambda var: var.key)


def _definition_order(value: SSAValue) -> tuple[int, int, int]:
    """Sorts values that are all visible at one op."""
    block = value.owner if isinstance(value, BlockArgument) else value.owner.parent_block()
    depth, outer = 0, block
    while outer := outer and outer.parent_block():
        depth += 1
    if isinstance(value, OpResult):
        return depth, 1, block.get_operation_index(value.op) if block else 0
    return depth, 0, value.index if isinstance(value, BlockArgument) else 0


def _renamed(value: Dim, names: Mapping[Var, str]) -> Dim:
    """The same expression, with no simplification."""

    def atom(old: expr.Atom) -> Dim:
        if isinstance(old, Var):
            return expr.of(Var(names[old], 0, 1))
        return expr.of(expr.Binary(old.kind, _renamed(old.left, names), _renamed(old.right, names)))

    return expr.total(n * expr.product(map(atom, m)) for m, n in expr.terms_of(value).items())


class BodyOp(PlainOp):
    """An op of a kernel body. Its last operands are the variables of the expressions in ``at``."""

    inputs = var_operand_def()
    at = opt_prop_def(DimsAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("", 0)
    """Its other operands, and the number of its expressions. ``p`` is a pointer, ``r`` one that is
    only read through, ``v`` a value and ``m`` an optional mask."""

    @property
    def expressions(self) -> Dims:
        return self.at.data if self.at else ()

    @property
    def needs_alignment(self) -> bool:
        """Whether its addresses must be aligned to more than one element."""
        return True

    def may_write(self, operand: int) -> bool:
        return self.SIGNATURE[0][operand : operand + 1] == "p"

    def split_operands(self) -> tuple[list[SSAValue], dict[Var, SSAValue]]:
        order, operands = index_order(self.expressions), list(self.operands)
        count = len(operands) - len(order)
        return operands[:count], dict(zip(order, operands[count:]))

    def print_operands(self, printer: Printer) -> Collection[str]:
        data, indices = self.split_operands()
        if data:
            printer.print_string(" ")
            printer.print_list(data, printer.print_ssa_value)
        if self.at:
            # Terms are ordered by name, so text that is read back needs names that it keeps.
            values = sorted(indices.values(), key=_definition_order)
            names = {var: f"{values.index(value):03}" for var, value in indices.items()}
            renamed = (_renamed(e, names) for e in self.expressions)
            text = ", ".join(syntax.dim_text(e, lambda var: f"\0{var.name}\0") for e in renamed)
            for position, part in enumerate(f" [{text}]".split("\0")):
                if position % 2:
                    printer.print_ssa_value(values[int(part)])
                else:
                    printer.print_string(part)
        return ("at",)

    @classmethod
    def parse_operands(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        operands, _ = super().parse_operands(parser) if cls.SIGNATURE[0] else ([], {})
        if not cls.SIGNATURE[1]:
            return operands, {}
        bound: dict[SSAValue, Var] = {}

        def variable() -> Dim | None:
            if (value := syntax.parse_optional_value(parser)) is None:
                return None
            return expr.of(bound.setdefault(value, Var(f"~{len(bound):05}", -(2**62), 2**62)))

        expressions = syntax.parse_list(parser, lambda: syntax.parse_dim(parser, variable))
        values = {var: value for value, var in bound.items()}
        indices = [values[var] for var in index_order(expressions)]
        return [*operands, *indices], {"at": DimsAttr(expressions)}

    def verify_(self) -> None:
        kinds, count = self.SIGNATURE
        data, indices = self.split_operands()
        require(count < 0 or len(self.expressions) == count, f"expected {count} index expressions")
        kinds = "v" * len(data) if kinds == "*" else kinds
        require(len(kinds.rstrip("m")) <= len(data) <= len(kinds), "wrong number of operands")
        for kind, operand in zip(kinds, data):
            found = pointee_of(operand) if kind in "pr" else vector_of(operand)
            require(kind != "m" or found == Vector(dtypes.boolean), "a mask is one bool")
        for index in indices.values():
            scalar = isinstance(index.type, IndexType) or vector_of(index) == Vector(dtypes.i32)
            require(scalar, "an expression may only use indices and i32 scalars")


def is_written(pointer: SSAValue) -> bool:
    """Whether a kernel may write through a pointer."""
    return any(cast(BodyOp, use.operation).may_write(use.index) for use in pointer.uses)


def must_be_aligned(pointer: SSAValue) -> bool:
    """Whether a kernel relies on a pointer's being aligned to more than one element."""
    return any(cast(BodyOp, use.operation).needs_alignment for use in pointer.uses)


@irdl_op_definition
class ConstantOp(BodyOp):
    """The same number in every lane."""

    name = "ocl.constant"
    value = prop_def(NumberAttr)
    result = result_def(ValueType)
    traits = traits_def(Pure())


@irdl_op_definition
class IndexOp(BodyOp):
    """An index expression as an integer."""

    name = "ocl.index"
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("", 1)


@irdl_op_definition
class HoldsOp(BodyOp):
    """Whether none of the expressions is negative."""

    name = "ocl.holds"
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("", -1)


KERNEL_FUNCTIONS = {
    **dict.fromkeys(("convert", "bitcast", "splat", "low", "high", "exp2", "any", "popcount"), 1),
    **dict.fromkeys(("larger", "copysign", "fast_div", "shuffle"), 2),
    "fma": 3,
}
"""Beyond the scalar table. ``exp2`` and ``fast_div`` are approximate; ``larger`` may drop NaN."""
_CHANGES_TYPE = {
    "any",
    "shuffle",
    "convert",
    "bitcast",
    "splat",
    "low",
    "high",
    "pack",
    "select",
    *COMPARISONS,
}


@irdl_op_definition
class ApplyOp(BodyOp):
    """A function of each lane: ``%c = ocl.apply %a, %b f="add" : !ocl.value<f32, 8>``.

    ``pack`` joins scalars or shorter vectors, and ``low`` and ``high`` take its halves.
    """

    name = "ocl.apply"
    f = prop_def(TextAttr)
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("*", 0)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        function = self.f.data
        known = function in FUNCTIONS or function in KERNEL_FUNCTIONS or function == "pack"
        require(known and self.operands, f"unknown function {function!r}")
        count = KERNEL_FUNCTIONS.get(function, len(self.operands))
        require(len(self.operands) == count, f"{function} takes {count} operands")
        if function not in _CHANGES_TYPE:
            same = all(operand.type == self.result.type for operand in self.operands)
            require(same, f"the operands of {function} must have the type of its result")


@irdl_op_definition
class ExtractOp(BodyOp):
    """One lane of a vector."""

    name = "ocl.extract"
    lane = prop_def(IntAttr)
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("v", 0)


def _require_access(pointer: SSAValue, accessed: Vector) -> None:
    _, element = pointee_of(pointer)
    fits = element == accessed or element == Vector(accessed.dtype)
    require(fits, f"a pointer to {element} does not hold {accessed}")


@irdl_op_definition
class LoadOp(BodyOp):
    """Consecutive elements, or zeros where the mask is false. ``align`` counts elements.

    Narrower elements may be read as i32 where the whole vector is aligned.
    """

    name = "ocl.load"
    align = opt_prop_def(IntAttr)
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("rm", 1)

    @property
    def needs_alignment(self) -> bool:
        return self.align is not None and self.align.data > 1

    def verify_(self) -> None:
        BodyOp.verify_(self)
        loaded, (_, element) = vector_of(self.result), pointee_of(self.operands[0])
        words = element.width == 1 and element.bytes < 4 and loaded.dtype is dtypes.i32
        if not (words and self.align and self.align.data * element.bytes >= loaded.bytes):
            _require_access(self.operands[0], loaded)


@irdl_op_definition
class StoreOp(BodyOp):
    """``ocl.store %pointer, %value, %mask [address]``; the mask may be left out."""

    name = "ocl.store"
    align = opt_prop_def(IntAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("pvm", 1)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        require(pointee_of(self.operands[0])[0] != "constant", "constant memory cannot be written")
        _require_access(self.operands[0], vector_of(self.operands[1]))


@irdl_op_definition
class AtomicMaxOp(BodyOp):
    """Raises an i32 in global memory to a value, whatever other lanes do to it meanwhile."""

    name = "ocl.atomic_max"
    SIGNATURE: ClassVar[tuple[str, int]] = ("pv", 1)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        word = Vector(dtypes.i32)
        fits = pointee_of(self.operands[0]) == ("global", word)
        require(fits and vector_of(self.operands[1]) == word, "it takes one i32 in global memory")


@irdl_op_definition
class PrefetchOp(BodyOp):
    """A hint that an address, which need not be valid, will be read soon."""

    name = "ocl.prefetch"
    SIGNATURE: ClassVar[tuple[str, int]] = ("r", 1)


@irdl_op_definition
class PrivateOp(BodyOp):
    """An array of the lane's own, which stays in registers if all its indices are constants."""

    name = "ocl.private"
    count = prop_def(IntAttr)
    result = result_def(PointerType)
    traits = traits_def(Pure())


@irdl_op_definition
class LocalOp(BodyOp):
    """The kernel's slice of local memory, from ``offset`` bytes on."""

    name = "ocl.local"
    offset = prop_def(IntAttr)
    result = result_def(PointerType)
    traits = traits_def(Pure())


@irdl_op_definition
class ForOp(BodyOp):
    """Counts from 0 up to the expression. ``unroll=0`` unrolls fully."""

    name = "ocl.for"
    unroll = opt_prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    SIGNATURE: ClassVar[tuple[str, int]] = ("", 1)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        require(self.body.block.arg_types == (IndexType(),), "the body takes one index")


@irdl_op_definition
class IfOp(BodyOp):
    """Runs its body if the condition is true, or with ``unless=1`` if it is false."""

    name = "ocl.if"
    unless = opt_prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    SIGNATURE: ClassVar[tuple[str, int]] = ("v", 0)


@irdl_op_definition
class AwaitOp(BodyOp):
    """Before it, the body only reads constants. In a chain, the group waits here, and not at the
    start, for the launches that it depends on."""

    name = "ocl.await"


@irdl_op_definition
class BarrierOp(BodyOp):
    """All lanes of the group meet, and then see each other's writes to local memory."""

    name = "ocl.barrier"
