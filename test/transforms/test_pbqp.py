"""The solver against exhaustive search."""

import itertools
import random

import numpy as np
import pytest
from clathe.transforms import pbqp

SEEDS = range(40)


def exhaustive(problem):
    """The least cost, from a table with one axis for each node."""

    def spread(costs, *axes):
        return np.expand_dims(costs, [axis for axis in problem.nodes if axis not in axes])

    table = sum(spread(costs, node) for node, costs in problem.nodes.items())
    for a, neighbours in problem.edges.items():
        for b in [b for b in neighbours if a < b]:
            table += spread(neighbours[b], a, b)
    return table.min()


def random_problem(seed, count, edges):
    rng, problem = np.random.default_rng(seed), pbqp.Problem()
    sizes = rng.choice([1, 2, 3, 3, 4, 4], count)
    for size in sizes:
        problem.add_node(rng.random(size))
    for a, b in edges:
        problem.add_edge(a, b, 3 * rng.random((sizes[a], sizes[b])) ** 2)
    return problem


def assert_optimal(problem):
    assert problem.cost(pbqp.solve(problem)) == pytest.approx(exhaustive(problem))


@pytest.fixture
def reductions_only(monkeypatch):
    monkeypatch.delattr(pbqp, "_search")


@pytest.mark.parametrize("seed", SEEDS)
def test_chains(seed, reductions_only):
    count = 1 + seed % 10
    assert_optimal(random_problem(seed, count, itertools.pairwise(range(count))))


@pytest.mark.parametrize("seed", SEEDS)
def test_series_parallel_graphs(seed, reductions_only):
    rng, edges = random.Random(seed), [(0, 1)]
    for node in range(2, 10):
        a, b = rng.choice(edges)
        if rng.random() < 0.5:
            edges.remove((a, b))
        edges += [(a, node), (node, b)] + [(node, a)] * (rng.random() < 0.2)
    assert_optimal(random_problem(seed, 10, edges))


@pytest.mark.parametrize("seed", SEEDS)
def test_dense_graphs(seed):
    pairs = list(itertools.combinations(range(10), 2))
    assert_optimal(random_problem(seed, 10, random.Random(seed).sample(pairs, 6 + seed)))


def test_the_heuristic_alone_is_close(monkeypatch):
    monkeypatch.setattr(pbqp, "_SMALL_PART", 0)
    pairs = list(itertools.combinations(range(10), 2))
    problems = [random_problem(seed, 10, random.Random(seed).sample(pairs, 25)) for seed in SEEDS]
    assert np.mean([p.cost(pbqp.solve(p)) / exhaustive(p) for p in problems]) < 1.01


def test_a_large_grid_finds_the_planted_answer():
    rng, problem, side = np.random.default_rng(0), pbqp.Problem(), 12
    planted = rng.integers(3, size=side * side)
    for pick in planted:
        problem.add_node(rng.random(3) * 0.1 + 0.2 * (np.arange(3) != pick))
    for a, b in itertools.combinations(range(side * side), 2):
        if b - a == side or (b - a == 1 and b % side):
            problem.add_edge(
                a, b, (np.arange(3)[:, None] - planted[a] + planted[b]) % 3 != range(3)
            )
    assert pbqp.solve(problem) == dict(enumerate(planted))
