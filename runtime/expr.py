"""Integer expressions over bounded variables, used for dimensions and for kernel indices alike.

An expression is a polynomial over atoms: variables, and ``//``, ``%``, ``^``, ``min`` and ``max``
of expressions. Arithmetic simplifies as it goes, using the bounds, and gives a plain ``int``
whenever the result is constant. The left side of ``//`` and ``%`` is kept non-negative, so C's
division computes the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias


class _Node:
    """What atoms and expressions share: a canonical text that serves as identity, and bounds."""

    __slots__ = ("hi", "key", "lo", "variables")
    key: str
    lo: int
    hi: int
    variables: frozenset[Var]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Var(_Node):
    """A named integer from ``lo`` to ``hi``, both included."""

    __slots__ = ("name",)

    def __init__(self, name: str, lo: int, hi: int) -> None:
        self.name, self.lo, self.hi = name, lo, hi
        self.key = f"{name!r}<{lo}:{hi}>"
        self.variables = frozenset((self,))


class Binary(_Node):
    """An operation that a polynomial cannot express."""

    __slots__ = ("kind", "left", "right")

    def __init__(self, kind: str, left: Dim, right: Dim) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.key = f"~({_key(left)} {kind} {_key(right)})"
        self.variables = variables(left) | variables(right)
        (left_lo, left_hi), (right_lo, right_hi) = bounds(left), bounds(right)
        if kind == "//":
            self.lo, self.hi = max(left_lo, 0) // max(right_hi, 1), left_hi // max(right_lo, 1)
        elif kind == "%":
            self.lo, self.hi = 0, max(min(left_hi, right_hi - 1), 0)
        elif kind == "^":
            span = 2 ** max(left_hi, right_hi, ~left_lo, ~right_lo).bit_length()
            self.lo, self.hi = (0 if min(left_lo, right_lo) >= 0 else -span), span - 1
        else:
            pick = min if kind == "min" else max
            self.lo, self.hi = pick(left_lo, right_lo), pick(left_hi, right_hi)


Atom: TypeAlias = Var | Binary
Monomial: TypeAlias = tuple[Atom, ...]


class Expr(_Node):
    """A polynomial that is not constant. The empty monomial holds its constant term."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        keyed = [("*".join([a.key for a in m]), m, c) for m, c in terms.items()]
        keyed.sort()
        self.terms = {monomial: coefficient for _, monomial, coefficient in keyed}
        self.key = "+".join([f"{coefficient}:{key}" for key, _, coefficient in keyed])
        self.lo = self.hi = 0
        self.variables = frozenset()
        for monomial, coefficient in terms.items():
            lo = hi = coefficient
            for atom in monomial:
                if lo == hi:
                    lo, hi = (
                        (lo * atom.lo, lo * atom.hi) if lo > 0 else (lo * atom.hi, lo * atom.lo)
                    )
                else:
                    corners = (lo * atom.lo, lo * atom.hi, hi * atom.lo, hi * atom.hi)
                    lo, hi = min(corners), max(corners)
                self.variables |= atom.variables
            self.lo += lo
            self.hi += hi

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    __radd__ = __add__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _scale(self, other)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _sum(terms)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: int) -> Dim:
        return _divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divide(self, other)[1]

    def __rmod__(self, other: int) -> Dim:
        return _divide(other, self)[1]

    def __xor__(self, other: Dim) -> Dim:
        return self if other == 0 else of(Binary("^", self, other))

    __rxor__ = __xor__

    def __repr__(self) -> str:
        return render(self, lambda var: var.name)


Dim: TypeAlias = int | Expr
Dims: TypeAlias = tuple[Dim, ...]


@lru_cache(maxsize=1 << 12)
def of(atom: Atom) -> Expr:
    """The expression that is just ``atom``, with no simplification."""
    return Expr({(atom,): 1})


def symbol(name: str, lo: int, hi: int) -> Dim:
    """A variable from ``lo`` to ``hi``, or the number itself if there is only one."""
    return lo if lo >= hi else of(Var(name, lo, hi))


def bounds(value: Dim) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value.lo, value.hi)


def lower(value: Dim) -> int:
    return value if isinstance(value, int) else value.lo


def upper(value: Dim) -> int:
    return value if isinstance(value, int) else value.hi


def magnitude(value: Dim) -> int:
    """The farthest from zero that it, or an operand inside it, can be."""
    return abs(value) if isinstance(value, int) else _magnitude(value)


@lru_cache(maxsize=1 << 12)
def _magnitude(value: Expr) -> int:
    inner = (atom for monomial in value.terms for atom in monomial if isinstance(atom, Binary))
    return max(-value.lo, value.hi, *(magnitude(n) for a in inner for n in (a.left, a.right)))


def variables(value: Dim) -> frozenset[Var]:
    return frozenset() if isinstance(value, int) else value.variables


def terms_of(value: Dim) -> Mapping[Monomial, int]:
    return {(): value} if isinstance(value, int) else value.terms


def as_variable(value: Dim) -> Var | None:
    atom = None if isinstance(value, int) else _as_atom(value)
    return atom if isinstance(atom, Var) else None


def total(values: Iterable[Dim]) -> Dim:
    terms: dict[Monomial, int] = {}
    for value in values:
        for monomial, coefficient in terms_of(value).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return _sum(terms)


def product(values: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for value in values:
        result = result * value
    return result


def ceil_div(value: Dim, divisor: Dim) -> Dim:
    return (value + divisor - 1) // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    lo, hi = bounds(a - b)
    return a if hi <= 0 else b if lo >= 0 else of(Binary("min", *sorted((a, b), key=_key)))


def maximum(a: Dim, b: Dim) -> Dim:
    lo, hi = bounds(a - b)
    return a if lo >= 0 else b if hi <= 0 else of(Binary("max", *sorted((a, b), key=_key)))


def known_factor(value: Dim) -> int:
    """A number that always divides ``value``; 0 if the value is 0."""
    return math.gcd(*terms_of(value).values())


def linear_in(value: Dim, var: Var) -> tuple[Dim, int] | None:
    """``(rest, step)`` with ``value == rest + step * var`` and no ``var`` in rest, or None."""
    if var not in variables(value):
        return value, 0
    terms = dict(terms_of(value))
    step = terms.pop((var,), 0)
    rest = _sum(terms)
    return None if var in variables(rest) else (rest, step)


_SIMPLIFYING: dict[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "^": lambda a, b: a ^ b,
    "min": minimum,
    "max": maximum,
}


def _apply(kind: str, left: Dim, right: Dim) -> Any:
    # Only the index of an empty tensor divides by zero, and it is never used.
    return 0 if right == 0 and kind in ("//", "%") else _SIMPLIFYING[kind](left, right)


def substitute(value: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace variables by name, and simplify again."""
    if isinstance(value, int) or not any(var.name in values for var in value.variables):
        return value
    if (var := as_variable(value)) is not None:
        return values[var.name]

    def replace(atom: Atom) -> Dim:
        if not any(var.name in values for var in atom.variables):
            return of(atom)
        if isinstance(atom, Var):
            return values[atom.name]
        return _apply(atom.kind, substitute(atom.left, values), substitute(atom.right, values))

    return total(product(map(replace, m)) * c for m, c in value.terms.items())


def evaluate(value: Dim, values: Mapping[str, int]) -> int:
    """In plain integers, since a run does this for each of its sizes."""
    if isinstance(value, int):
        return value
    result = 0
    for monomial, term in value.terms.items():
        for atom in monomial:
            if isinstance(atom, Var):
                term *= values[atom.name]
            else:
                left, right = evaluate(atom.left, values), evaluate(atom.right, values)
                term *= _apply(atom.kind, left, right)
        result += term
    return result


def linearise(index: Sequence[Dim], extents: Sequence[Dim]) -> Dim:
    """The row-major position of ``index``."""
    stride: Dim = 1
    parts: list[Dim] = []
    for position, extent in zip(reversed(index), reversed(extents), strict=True):
        if extent != 1:
            parts.append(position * stride)
            stride = stride * extent
    return recombine(total(parts))


def delinearise(position: Dim, extents: Sequence[Dim]) -> Dims:
    """The index at a row-major position. A position past the end overflows the outermost axis."""
    index: list[Dim] = [0] * len(extents)
    axes = [axis for axis, extent in enumerate(extents) if extent not in (0, 1)]
    for axis in reversed(axes[1:]):
        position, index[axis] = _divide(position, extents[axis])
    if axes:
        index[axes[0]] = position
    return tuple(index)


def render(
    value: Dim,
    variable: Callable[[Var], str],
    forms: Mapping[str, str] = {"min": "min({}, {})", "max": "max({}, {})"},
) -> str:
    """Infix text. ``forms`` spells out the kinds of atom that are not written ``(a kind b)``."""

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Var):
            return variable(atom)
        sides: list[str] = []
        for side in (atom.left, atom.right):
            text = render(side, variable, forms)
            sides.append(text if isinstance(side, int) or _as_atom(side) else f"({text})")
        return forms.get(atom.kind, f"({{}} {atom.kind} {{}})").format(*sides)

    text = ""
    for monomial, coefficient in sorted(
        terms_of(value).items(), key=lambda term: (not term[0], term[1] < 0, -abs(term[1]))
    ):
        factors = [atom_text(atom) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.append(str(abs(coefficient)))
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + " * ".join(factors)
    return text


def _key(value: Dim) -> str:
    return str(value) if isinstance(value, int) else value.key


def _sum(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Expr(kept) if any(kept) else kept.get((), 0)


@lru_cache(maxsize=1 << 14)
def _add(value: Expr, other: Dim) -> Dim:
    return value if other == 0 else total((value, other))


@lru_cache(maxsize=1 << 14)
def _scale(value: Expr, factor: int) -> Dim:
    return _sum({monomial: n * factor for monomial, n in value.terms.items()})


def _as_atom(value: Dim) -> Atom | None:
    (monomial, coefficient), *others = terms_of(value).items()
    return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None


def _split(value: Dim, factor: int) -> tuple[Dim, Dim]:
    """``(a, b)`` with ``value == a * factor + b``, where b keeps the terms that do not divide."""
    whole: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(value).items():
        if not monomial:
            whole[()], rest[()] = divmod(coefficient, factor)
        elif coefficient % factor:
            rest[monomial] = coefficient
        else:
            whole[monomial] = coefficient // factor
    return _sum(whole), _sum(rest)


@lru_cache(maxsize=1 << 14)
def _divide(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """The floored quotient and the remainder, for a positive divisor."""
    if isinstance(divisor, Expr):
        return _divide_by_expression(value, divisor)
    if divisor <= 0:
        raise ZeroDivisionError(f"{value} is divided by {divisor}")
    whole, rest = _split(value, divisor)
    if shift := lower(rest) // divisor:
        shift = shift if shift < 0 or upper(rest) // divisor == shift else 0
        whole, rest = whole + shift, rest - shift * divisor
    if upper(rest) < divisor:
        return whole, rest
    # With rest == g * a + b and 0 <= b < g, only a takes part in the division.
    factor = divisor
    for coefficient in sorted((abs(c) for m, c in terms_of(rest).items() if m), reverse=True):
        factor = math.gcd(factor, coefficient)
        if factor == 1:
            break
        coarse, fine = _split(rest, factor)
        if lower(fine) >= 0 and upper(fine) < factor and factor != divisor:
            quotient, remainder = _divide(coarse, divisor // factor)
            return whole + quotient, remainder * factor + fine
    quotient, remainder = of(Binary("//", rest, divisor)), of(Binary("%", rest, divisor))
    inner = _as_atom(rest)
    if isinstance(inner, Binary) and isinstance(inner.right, int):
        if inner.kind == "//":
            quotient = inner.left // (inner.right * divisor)
        elif inner.kind == "%" and inner.right % divisor == 0:
            quotient, remainder = _divide(inner.left, divisor)
            quotient = quotient % (inner.right // divisor)
    return whole + quotient, remainder


def _divide_by_expression(value: Dim, divisor: Expr) -> tuple[Dim, Dim]:
    lead, scale = max(divisor.terms.items(), key=lambda term: len(term[0]))
    whole: Dim = 0
    rest = value
    for _ in range(len(terms_of(value))):
        for monomial, coefficient in sorted(terms_of(rest).items(), key=lambda t: -len(t[0])):
            others = list(monomial)
            if coefficient % scale == 0 and all(
                others.count(atom) >= lead.count(atom) for atom in lead
            ):
                for atom in lead:
                    others.remove(atom)
                part = _sum({tuple(others): coefficient // scale})
                whole, rest = whole + part, rest - part * divisor
                break
    if lower(rest) >= 0 and upper(rest) < max(divisor.lo, 1):
        return whole, rest
    if lower(rest) < 0:
        whole = min(lower(value) // max(divisor.lo, 1), 0)
        rest = value - whole * divisor
    return whole + of(Binary("//", rest, divisor)), of(Binary("%", rest, divisor))


@lru_cache(maxsize=1 << 12)
def recombine(value: Dim) -> Dim:
    """Undo divisions: ``x // d * d + x % d`` becomes ``x``."""

    def divisions(candidate: Dim) -> int:
        return sum(any(isinstance(a, Binary) for a in m) for m in terms_of(candidate))

    while divisions(value) > 1:
        changes: list[Dim] = []
        for monomial, coefficient in terms_of(value).items():
            for atom in monomial:
                if isinstance(atom, Binary) and atom.kind == "%":
                    others = _sum({tuple(a for a in monomial if a is not atom): coefficient})
                    spelled = atom.left - atom.left // atom.right * atom.right
                    changes.append((spelled - of(atom)) * others)
                    break
        candidates = [value + change for change in changes] + [total((value, *changes))]
        best = min(candidates, key=divisions)
        if divisions(best) >= divisions(value):
            break
        value = best
    return value
