"""Partitioned Boolean quadratic programming: pick one choice for each node, at the least sum of
node costs and edge costs.

A node with one choice, or with at most two neighbours, folds into its neighbours with no loss (the
reductions R0, R1 and R2 of Scholz and Eckstein). That solves chains and series-parallel graphs.
In each connected part that is left, the node with most neighbours is fixed by a local estimate and
the reductions go on. Further rounds fix other nodes at their best picks so far and solve the rest
anew, which can only lower the cost. Branch and bound then finishes the parts that are small.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

Costs: TypeAlias = npt.NDArray[np.float64]
Picks: TypeAlias = dict[int, int]

_SEARCH_ROUNDS = 8
_SMALL_PART = 16
_BRANCH_STEPS = 20_000


@dataclass
class Problem:
    """Costs are finite. ``edges[a][b][i, j]`` is paid when a picks i and b picks j."""

    nodes: dict[int, Costs] = field(default_factory=dict[int, Costs])
    edges: dict[int, dict[int, Costs]] = field(default_factory=dict[int, dict[int, Costs]])

    def add_node(self, costs: npt.ArrayLike) -> int:
        node = len(self.nodes)
        self.nodes[node], self.edges[node] = np.array(costs, np.float64), {}
        return node

    def add_edge(self, a: int, b: int, costs: npt.ArrayLike) -> None:
        """Add to the costs between two different nodes."""
        matrix = np.asarray(costs, np.float64) + self.edges[a].get(b, 0.0)
        self.edges[a][b], self.edges[b][a] = matrix, matrix.T

    def cost(self, picks: Mapping[int, int]) -> float:
        total = sum(float(costs[picks[node]]) for node, costs in self.nodes.items())
        for a, neighbours in self.edges.items():
            total += sum(float(m[picks[a], picks[b]]) for b, m in neighbours.items() if a < b)
        return total

    def part(self, nodes: Iterable[int]) -> Problem:
        """A copy of these nodes, which must include all their neighbours."""
        costs = {node: self.nodes[node] for node in nodes}
        return Problem(costs, {node: dict(self.edges[node]) for node in costs})


def solve(problem: Problem) -> Picks:
    reduction = _Reduction(problem)
    picks: Picks = {}
    for part in _connected_parts(reduction.rest):
        found = _search(part)
        picks |= _branch_and_bound(part, found) if len(part.nodes) <= _SMALL_PART else found
    return reduction.complete(picks)


class _Reduction:
    """Takes nodes out of a problem, and remembers how each picks once its neighbours have."""

    def __init__(self, problem: Problem) -> None:
        self.rest = problem.part(problem.nodes)
        self._removed: list[tuple[int, Costs, dict[int, Costs]]] = []
        self._fixed: Picks = {}
        self._reduce(list(problem.nodes))

    def fix(self, node: int, pick: int) -> None:
        self._reduce(self._settle(node, pick))

    def complete(self, picks: Picks) -> Picks:
        """Picks for all nodes, given those for the rest."""
        picks = picks | self._fixed
        for node, costs, edges in reversed(self._removed):
            for other, matrix in edges.items():
                costs = costs + matrix[:, picks[other]]
            picks[node] = int(costs.argmin())
        return picks

    def _reduce(self, pending: list[int]) -> None:
        while pending:
            node = pending.pop()
            if node not in self.rest.nodes:
                continue
            if len(self.rest.nodes[node]) == 1:
                pending += self._settle(node, 0)
            elif len(self.rest.edges[node]) <= 2:
                pending += self._fold(node)

    def _take(self, node: int) -> tuple[Costs, dict[int, Costs]]:
        for other in self.rest.edges[node]:
            del self.rest.edges[other][node]
        return self.rest.nodes.pop(node), self.rest.edges.pop(node)

    def _settle(self, node: int, pick: int) -> list[int]:
        self._fixed[node] = pick
        _, edges = self._take(node)
        for other, matrix in edges.items():
            self.rest.nodes[other] = self.rest.nodes[other] + matrix[pick]
        return list(edges)

    def _fold(self, node: int) -> list[int]:
        costs, edges = self._take(node)
        self._removed.append((node, costs, edges))
        if len(edges) == 1:
            ((other, matrix),) = edges.items()
            self.rest.nodes[other] = self.rest.nodes[other] + (costs[:, None] + matrix).min(0)
        elif edges:
            (a, to_a), (b, to_b) = edges.items()
            paths = costs[:, None, None] + to_a[:, :, None] + to_b[:, None, :]
            self.rest.add_edge(a, b, paths.min(0))
        return list(edges)


def _connected_parts(problem: Problem) -> Iterator[Problem]:
    seen: set[int] = set()
    for start in problem.nodes:
        if start not in seen:
            seen.add(start)
            members = [start]
            for node in members:
                members += [other for other in problem.edges[node] if other not in seen]
                seen.update(problem.edges[node])
            yield problem.part(members)


def _estimate(problem: Problem, node: int) -> int:
    """The best pick if each neighbour were free to follow it."""
    costs = problem.nodes[node]
    for other, matrix in problem.edges[node].items():
        costs = costs + (matrix + problem.nodes[other]).min(1)
    return int(costs.argmin())


def _fix_and_reduce(
    problem: Problem, priority: Callable[[int], float], pick: Callable[[Problem, int], int]
) -> Picks:
    reduction = _Reduction(problem)
    for node in sorted(problem.nodes, key=priority, reverse=True):
        if node in reduction.rest.nodes:
            reduction.fix(node, pick(reduction.rest, node))
    return reduction.complete({})


def _search(problem: Problem) -> Picks:
    rng = random.Random(0)

    def shaken(node: int) -> float:
        return len(problem.edges[node]) * rng.random()

    best = _fix_and_reduce(problem, lambda node: len(problem.edges[node]), _estimate)
    fresh = [_fix_and_reduce(problem, shaken, _estimate) for _ in range(_SEARCH_ROUNDS // 2)]
    best = min([best, *fresh], key=problem.cost)
    for _ in range(_SEARCH_ROUNDS):
        best = _fix_and_reduce(problem, shaken, lambda _, node: best[node])
    return best


def _branch_and_bound(problem: Problem, best: Picks) -> Picks:
    """The optimum, or the best that a fixed number of steps finds."""
    order = sorted(problem.nodes, key=lambda node: -len(problem.edges[node]))
    # Each node pays ahead the least that its edges to later nodes can cost, which is the bound.
    ahead = [problem.nodes[node] for node in order]
    later: list[list[tuple[int, Costs]]] = [[] for _ in order]
    for depth, node in enumerate(order):
        for other, matrix in problem.edges[node].items():
            if order.index(other) > depth:
                least = matrix.min(1)
                ahead[depth] = ahead[depth] + least
                later[depth].append((order.index(other), matrix - least[:, None]))
    limit, steps = problem.cost(best), _BRANCH_STEPS

    def descend(picks: list[int], paid: float, costs: list[Costs]) -> None:
        nonlocal best, limit, steps
        depth, steps = len(picks), steps - 1
        if depth == len(order):
            best, limit = dict(zip(order, picks)), paid
            return
        floor = paid + sum(float(vector.min()) for vector in costs[depth + 1 :])
        for pick in map(int, costs[depth].argsort(kind="stable")):
            if steps <= 0 or floor + costs[depth][pick] >= limit:
                return
            following = list(costs)
            for position, matrix in later[depth]:
                following[position] = following[position] + matrix[pick]
            descend([*picks, pick], paid + float(costs[depth][pick]), following)

    descend([], 0.0, ahead)
    return best
