"""Random expressions, checked against plain integers."""

import operator
import random

import numpy as np
import pytest
from clathe.dialects import syntax
from clathe.runtime import expr
from xdsl.context import Context
from xdsl.parser import Parser

SEEDS = range(10)
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "^": (operator.xor, operator.xor),
    "ceil": (expr.ceil_div, lambda a, b: -(-a // b)),
    "min": (expr.minimum, min),
    "max": (expr.maximum, max),
}


def random_expressions(seed, count=150):
    """Expressions, each with the integer that it must give at each of a few points."""
    rng = random.Random(seed)
    ranges = {"i": (0, 7), "j": (0, 40), "k": (-9, 6), "m": (-12, -2), "n": (1, 5), "s": (2, 9)}
    points = [
        {name: rng.choice([lo, hi, rng.randint(lo, hi)]) for name, (lo, hi) in ranges.items()}
        for _ in range(10)
    ]

    def build(depth):
        if depth == 0 or rng.random() < 0.1:
            if rng.random() < 0.4:
                number = rng.choice([-7, -4, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
                return number, [number] * len(points)
            name = rng.choice(list(ranges))
            return expr.symbol(name, *ranges[name]), [point[name] for point in points]
        kind = rng.choice([*OPERATIONS, "+", "+", "*", "//", "%"])
        (a, xs), (b, ys) = build(depth - 1), build(rng.randrange(depth))
        while kind in ("//", "%", "ceil") and min(ys) < 1:
            b, ys = build(rng.randrange(depth))
        if kind in ("//", "%", "ceil") and expr.lower(b) < 0:
            return a, xs
        symbolic, plain = OPERATIONS[kind]
        return symbolic(a, b), list(map(plain, xs, ys))

    for _ in range(count):
        value, numbers = build(rng.randint(1, 4))
        yield value, list(zip(points, numbers))


def run_as_c(value, point):
    """The value without simplification. C's division agrees only if nothing is negative."""
    result = 0
    for monomial, term in expr.terms_of(value).items():
        for atom in monomial:
            if isinstance(atom, expr.Var):
                term *= point[atom.name]
                continue
            left, right = run_as_c(atom.left, point), run_as_c(atom.right, point)
            assert atom.kind not in ("//", "%") or (left >= 0 and right > 0), value
            term *= OPERATIONS[atom.kind][1](left, right)
        result += term
    return result


@pytest.mark.parametrize("seed", SEEDS)
def test_simplification_and_bounds(seed):
    for value, samples in random_expressions(seed):
        for point, number in samples:
            assert run_as_c(value, point) == expr.evaluate(value, point) == number, value
            assert expr.lower(value) <= number <= expr.upper(value), value
            assert number % (expr.known_factor(value) or 1) == 0, value


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution(seed):
    t = expr.symbol("t", 0, 3)
    for value, samples in random_expressions(seed, 50):
        for point, number in samples[:3]:
            j = t * 8 + point["j"] % 8 if point["j"] < 32 else point["j"]
            partial = expr.substitute(value, {"n": point["n"], "k": point["k"], "j": j})
            assert run_as_c(partial, point | {"t": point["j"] // 8}) == number, value


@pytest.mark.parametrize("seed", SEEDS)
def test_text_reads_back(seed):
    for value, _ in random_expressions(seed, 50):
        assert syntax.parse_dim(Parser(Context(), syntax.dim_text(value))) == value


@pytest.mark.parametrize("seed", SEEDS)
def test_linear_part(seed):
    var = expr.Var("j", 0, 40)
    for value, _ in random_expressions(seed, 50):
        if split := expr.linear_in(value, var):
            assert split[0] + expr.of(var) * split[1] == value
            assert var not in expr.variables(split[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_positions_and_indices(seed):
    rng = random.Random(seed)
    n, s = expr.symbol("n", 1, 5), expr.symbol("s", 0, 9)
    for _ in range(20):
        extents = rng.choices([1, 2, 3, 4, 8, n, s, n + s, 2 * n, (s + 1) // 2], k=rng.randrange(5))
        position = expr.symbol("p", 0, expr.upper(expr.product(extents)) - 1)
        index = expr.delinearise(position, extents)
        back = expr.linearise(index, extents)
        if all(isinstance(extent, int) for extent in extents):
            assert back == position
        for _ in range(5):
            point = {"n": rng.randint(1, 5), "s": rng.randint(1, 9)}
            shape = [expr.evaluate(extent, point) for extent in extents]
            point["p"] = rng.randrange(int(np.prod(shape)))
            assert tuple(run_as_c(i, point) for i in index) == np.unravel_index(point["p"], shape)
            assert run_as_c(back, point) == point["p"]


def test_ranges_remove_divisions():
    i, j, n = expr.symbol("i", 0, 99), expr.symbol("j", 0, 7), expr.symbol("n", 1, 5)
    assert ((i * 8 + j) // 8, (i * 8 + j) % 8) == (i, j)
    assert (i * 8 + j) // 16 == i // 2
    assert i // 4 // 5 == i // 20
    assert i % 12 % 4 == i % 4
    assert (n * i * 6) // (n * 2) == i * 3
    assert expr.minimum(j, 7) == j
