"""Orders the nodes of a graph so that little memory is live at once.

List scheduling runs with three priorities: the given order, the node that adds the fewest live
bytes, and the node that became ready last. The lowest peak wins, and the given order wins a tie. In
all three, the producer of a state's new value waits for the readers of the old one, unless they
need its result.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from .rewriting import GraphPass

_PASSIVE = (nn.ViewOp, nn.ConstantOp, nn.StateOp, nn.AssignOp, nn.OutputOp)
Priority = Callable[[int, int], int]
"""From the bytes that a node adds and the number of nodes that have run; the lowest runs first."""
_PRIORITIES: tuple[Priority, ...] = (
    lambda growth, step: 0,
    lambda growth, step: growth,
    lambda growth, step: -step,
)


@dataclass(frozen=True)
class OrderNodes(GraphPass):
    """Choose the order in which nodes run."""

    name = "order-nodes"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        problem = _Problem(graph)
        _, order = min(map(problem.schedule, _PRIORITIES), key=lambda result: result[0])
        if order == sorted(order):
            return
        # Ops that run nothing follow what they refer to.
        rank: dict[object, int] = {problem.nodes[n].op: step for step, n in enumerate(order)}
        block = graph.body.block
        ops = list(block.ops)[:-1]
        for op in ops:
            rank.setdefault(op, rank.get(op.operands[0].owner, -1) if op.operands else -1)
            op.detach()
        block.insert_ops_before(sorted(ops, key=rank.__getitem__), graph.output)


@dataclass
class _Node:
    op: Operation
    reads: list[SSAValue]
    """Distinct values, followed through their views."""
    needs: set[int]
    users: list[int] = field(default_factory=list[int])
    delays: list[int] = field(default_factory=list[int])
    """Nodes that overwrite state which this one reads."""


class _Problem:
    def __init__(self, graph: nn.GraphOp) -> None:
        self.nodes: list[_Node] = []
        self._readers: dict[SSAValue, list[int]] = {}
        self._makers: dict[SSAValue, int] = {}
        self._bytes: dict[SSAValue, int] = {}
        shown: dict[SSAValue, SSAValue] = {}
        states: dict[str, SSAValue] = {}
        updates: list[tuple[str, SSAValue]] = []
        for op in graph.body.block.ops:
            reads = list(dict.fromkeys(shown.get(value, value) for value in op.operands))
            if not isinstance(op, _PASSIVE):
                self._add(op, reads)
            elif isinstance(op, nn.ViewOp):
                shown[op.result] = reads[0]
            elif isinstance(op, nn.StateOp):
                states[op.key.data] = op.result
            else:
                # Outputs and state take no room in the arena.
                self._bytes.update(dict.fromkeys(reads, 0))
                updates += [(op.key.data, reads[0])] if isinstance(op, nn.AssignOp) else []
        made = [(states[key], self._makers[new]) for key, new in updates if new in self._makers]
        self._delay_updates(made)

    def _add(self, op: Operation, reads: list[SSAValue]) -> None:
        number = len(self.nodes)
        needs = {self._makers[value] for value in reads if value in self._makers}
        self.nodes.append(_Node(op, reads, needs))
        for earlier in needs:
            self.nodes[earlier].users.append(number)
        for value in reads:
            self._readers.setdefault(value, []).append(number)
        for value in op.results:
            self._makers[value], self._bytes[value] = number, nn.info(value).bytes

    def _delay_updates(self, updates: list[tuple[SSAValue, int]]) -> None:
        """Takes each old state, with the node that makes the new one."""
        # For each node, a bit for each update that it depends on.
        follows = [0] * len(self.nodes)
        for bit, (_, maker) in enumerate(updates):
            follows[maker] |= 1 << bit
        for number, node in enumerate(self.nodes):
            for user in node.users:
                follows[user] |= follows[number]
        for bit, (old, maker) in enumerate(updates):
            readers = [reader for reader in self._readers.get(old, ()) if reader != maker]
            if not any(follows[reader] >> bit & 1 for reader in readers):
                for reader in readers:
                    self.nodes[reader].delays.append(maker)

    def schedule(self, priority: Priority) -> tuple[int, list[int]]:
        """The peak of live bytes, and the order."""
        missing = [len(node.needs) for node in self.nodes]
        delayed = [0] * len(self.nodes)
        for node in self.nodes:
            for later in node.delays:
                delayed[later] += 1
        unread = {value: len(readers) for value, readers in self._readers.items()}
        order: dict[int, None] = {}
        ready: list[tuple[bool, int, int]] = []

        def made(node: _Node) -> int:
            return sum(self._bytes[value] for value in node.op.results)

        def freed(node: _Node) -> int:
            dying = [value for value in node.reads if unread[value] == 1]
            dying += [value for value in node.op.results if value not in unread]
            return sum(self._bytes.get(value, 0) for value in dying)

        def offer(number: int) -> None:
            """A node is offered again whenever its rank improves. Delayed ones come last."""
            if not missing[number] and number not in order:
                node = self.nodes[number]
                rank = priority(made(node) - freed(node), len(order))
                heapq.heappush(ready, (delayed[number] > 0, rank, number))

        for number in range(len(self.nodes)):
            offer(number)
        live = highest = 0
        while ready:
            if (number := heapq.heappop(ready)[2]) in order:
                continue
            order[number], node = None, self.nodes[number]
            highest = max(highest, live + made(node))
            live += made(node) - freed(node)
            for value in node.reads:
                unread[value] -= 1
                if unread[value] == 1:
                    offer(next(n for n in self._readers[value] if n not in order))
            for counts, followers in ((missing, node.users), (delayed, node.delays)):
                for follower in followers:
                    counts[follower] -= 1
                    if not counts[follower]:
                        offer(follower)
        return highest, list(order)
