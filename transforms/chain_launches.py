"""Runs neighbouring short nodes as one launch.

A launch costs more than a small layer takes, so runs of nodes with few tiles become chains. Within
a chain, a launch waits for those whose memory it touches, where either of the two writes it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import buf, nn, ocl
from ..dialects.attributes import IntsAttr
from ..runtime import expr

_SHORT_NS, _MOST_ROUNDS = 14_000, 3
"""A node is short if it takes less, and every unit takes at most so many of its tiles."""
_LIGHT_BYTES = 16 << 10
_MOST_OPS, _PIECE_OPS = 2800, 1900
"""A chain is one function, and a larger one takes long to build. Pieces are built side by side."""
_MOST_LAUNCHES = 200
_MOST_PORTS = 32


@dataclass(frozen=True)
class ChainLaunches(ModulePass):
    """Put runs of short nodes into chains, on targets that keep running work-groups running."""

    name = "chain-launches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = nn.module_target(op)
        if not target.sm or nn.is_disabled(op, "chaining"):
            return
        kernels = ocl.kernels(op)
        sizes = {key: sum(1 for _ in kernel.walk()) for key, kernel in kernels.items()}
        count = sum(isinstance(each, ocl.ChainOp) for each in op.walk())
        for program in ocl.programs(op):
            for run in list(_runs(program, kernels, target.units)):
                for nodes in _pieces(run, sizes):
                    chain = ocl.ChainOp.make(
                        regions=[Region(Block())], key=f"chain_{count}", groups=target.units
                    )
                    Rewriter.insert_op(chain, InsertPoint.before(nodes[0]))
                    for node in nodes:
                        node.detach()
                    chain.body.block.add_ops(nodes)
                    _order(chain.launches, kernels)
                    count += 1


def _runs(
    program: ocl.ProgramOp, kernels: dict[str, ocl.KernelOp], units: int
) -> Iterator[list[ocl.NodeOp]]:
    def has_few_tiles(launch: ocl.LaunchOp) -> bool:
        # Alone, groups that stage operands hide each other's latency. A chain has one in a unit.
        staged = kernels[launch.kernel.data].local_bytes
        rounds = 1 if staged and staged.data > _LIGHT_BYTES else _MOST_ROUNDS
        tiles = launch.tiles.data
        return isinstance(tiles, int) and 0 < tiles <= rounds * units and not launch.sizes

    def lanes(op: object) -> int | None:
        """The group size of a node that may be chained."""
        quick = isinstance(op, ocl.NodeOp) and op.estimate_ns.data <= _SHORT_NS
        launches = op.launches if isinstance(op, ocl.NodeOp) and quick else []
        sizes = {kernels[launch.kernel.data].lanes.data for launch in launches}
        return sizes.pop() if all(map(has_few_tiles, launches)) and len(sizes) == 1 else None

    run: list[ocl.NodeOp] = []
    for op in program.body.block.ops:
        if run and lanes(op) != lanes(run[0]):
            yield run
            run = []
        if isinstance(op, ocl.NodeOp) and lanes(op):
            run.append(op)
    if run:
        yield run


def _pieces(run: list[ocl.NodeOp], sizes: dict[str, int]) -> Iterator[list[ocl.NodeOp]]:
    """The run in about equal parts that stay within the limits, without any of a single node."""
    total = sum(sizes[key] for key in {x.kernel.data for node in run for x in node.launches})
    most = total if total <= _MOST_OPS else total / math.ceil(total / _PIECE_OPS)
    pieces: list[list[ocl.NodeOp]] = [[]]
    kernels, ports = set[str](), set[SSAValue]()
    for node in run:
        own = {launch.kernel.data for launch in node.launches}
        memory = (value for launch in node.launches for value in launch.memory)
        passed = {v for v in memory if not isinstance(v.owner, buf.AllocOp | buf.ConstantOp)}
        full = len(pieces[-1]) >= _MOST_LAUNCHES or len(ports | passed) > _MOST_PORTS
        if full or (not own <= kernels and sum(sizes[key] for key in kernels) > most):
            pieces.append([])
            kernels, ports = set[str](), set[SSAValue]()
        pieces[-1].append(node)
        kernels |= own
        ports |= passed
    return (piece for piece in pieces if len(piece) > 1)


@dataclass(frozen=True)
class _Access:
    space: object
    start: int
    end: int
    writes: bool

    def conflicts(self, other: _Access) -> bool:
        overlaps = self.space is other.space and self.start < other.end and other.start < self.end
        return overlaps and (self.writes or other.writes)


def _accesses(launch: ocl.LaunchOp, kernel: ocl.KernelOp) -> Iterator[_Access]:
    for memory, pointer in zip(launch.memory, kernel.pointers):
        root, size = memory.owner, expr.upper(buf.held(memory).bytes)
        writes = any(isinstance(use.operation, ocl.StoreOp) for use in pointer.uses)
        if isinstance(root, buf.AllocOp):
            start = root.offset.data if root.offset else 0
            yield _Access(None, start, start + size, writes)
        elif not isinstance(root, buf.ConstantOp | ocl.FaultsOp):
            yield _Access(root, 0, size, writes)


def _order(launches: list[ocl.LaunchOp], kernels: dict[str, ocl.KernelOp]) -> None:
    """Set each launch's waits, leaving out those that another of them implies."""
    accesses = [list(_accesses(launch, kernels[launch.kernel.data])) for launch in launches]
    finished: list[set[int]] = []
    for number, launch in enumerate(launches):
        waits, implied = list[int](), set[int]()
        for earlier in reversed(range(number)):
            pairs = ((a, b) for a in accesses[number] for b in accesses[earlier])
            if earlier not in implied and any(a.conflicts(b) for a, b in pairs):
                waits.append(earlier)
                implied |= {earlier, *finished[earlier]}
        finished.append(implied)
        if waits:
            launch.properties["waits"] = IntsAttr(tuple(sorted(waits)))
