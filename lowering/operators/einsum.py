"""Einstein summation, as matrix products."""

from __future__ import annotations

import string
from typing import NamedTuple

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import expr


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    tensor: Tensor
    letters: str

    def sizes(self, letters: str) -> list[expr.Dim]:
        return [self.tensor.shape[self.letters.index(letter)] for letter in letters]


def einsum(b: Builder, equation: str, operands: list[Tensor]) -> Tensor:
    """Multiplies from left to right, summing over each letter as soon as nothing later has it."""
    inputs, output = _subscripts(equation, operands)
    terms = [_diagonal(b, _Term(x, letters)) for x, letters in zip(operands, inputs)]
    result = terms[0]
    for position, term in enumerate(terms[1:], 2):
        result = _contract(b, result, term, output + "".join(inputs[position:]))
    return _arranged(b, _summed(b, result, output), output)


def _subscripts(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """The letters of each input and of the output, with new ones for the axes of an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    written = left.split(",")
    counts = [x.rank - len(text.replace("...", "")) for x, text in zip(operands, written)]
    hidden = "".join(chr(0x100 + axis) for axis in range(max(counts)))
    inputs = [text.replace("...", hidden[len(hidden) - n :]) for text, n in zip(written, counts)]
    if not arrow:
        output = "..." + "".join(c for c in sorted(string.ascii_letters) if left.count(c) == 1)
    output, used = output.replace("...", hidden), set("".join(inputs))
    if (
        len(written) != len(operands)
        or any(len(letters) != x.rank for letters, x in zip(inputs, operands))
        or not set(output) <= used <= set(string.ascii_letters + hidden)
        or len(set(output)) != len(output)
    ):
        raise Error(f"{equation!r} does not fit inputs of ranks {[x.rank for x in operands]}")
    return inputs, output


def _diagonal(b: Builder, term: _Term) -> _Term:
    distinct = "".join(dict.fromkeys(term.letters))
    if distinct == term.letters:
        return term
    if tuple(term.sizes(term.letters)) != term.tensor.shape:
        raise Error(f"axes with one letter differ in size in {list(term.tensor.shape)}")

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        return s.load(0, [index[distinct.index(letter)] for letter in term.letters])

    x = term.tensor
    return _Term(b.generate(term.sizes(distinct), x.dtype, body, [x], "diagonal"), distinct)


def _summed(b: Builder, term: _Term, needed: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in needed]
    kept = "".join(letter for letter in term.letters if letter in needed)
    return _Term(b.reduce(term.tensor, "sum", axes, keep=False), kept) if axes else term


def _arranged(b: Builder, term: _Term, letters: str) -> Tensor:
    if letters == term.letters:
        return term.tensor
    return b.transpose(term.tensor, map(term.letters.index, letters))


def _contract(b: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    left, right = _summed(b, left, needed + right.letters), _summed(b, right, needed + left.letters)
    shared = [letter for letter in left.letters if letter in right.letters]
    # A size of 1 stretches, which a matmul does on its batch axes only.
    inner = "".join(c for c in shared if c not in needed and left.sizes(c) == right.sizes(c))
    batch = "".join(c for c in shared if c not in inner)
    rows, columns = ("".join(c for c in t.letters if c not in shared) for t in (left, right))

    def matrices(term: _Term, *groups: str) -> Tensor:
        merged = (expr.product(term.sizes(group)) for group in groups)
        return b.reshape(_arranged(b, term, batch + "".join(groups)), (*term.sizes(batch), *merged))

    product = matrices(left, rows, inner) @ matrices(right, inner, columns)
    shape = (*product.shape[:-2], *left.sizes(rows), *right.sizes(columns))
    return _Term(b.reshape(product, shape), batch + rows + columns)
