"""Runs neighbouring nodes as one launch.

A launch costs more than a small layer takes. But a chain has only one group in each unit, with no
others to hide its latency, so it takes the nodes whose tiles that group gets through in time.
Within a chain, a launch waits for those whose memory it touches, where either of the two writes it.

A chain that is the whole body of a steady loop runs many steps in one launch. That pays even for a
single node, and on a CPU too, if one core gets through a step sooner than it can be launched.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ..dialects import buf, nn, ocl
from ..dialects.attributes import IntsAttr
from ..dialects.nn.flow import steady_steps
from ..runtime import expr
from ..runtime.target import Target
from .rewriting import enclose

_LIGHT_BYTES = 16 << 10
_LIGHT_TILE_NS, _STAGED_TILE_NS = 1200, 3500
"""What a tile takes at least, if it uses little local memory, and if it stages its operands."""
_ATTENTION_TILE_NS = 5500
_SHORT_LAUNCHES = 5
"""A node that takes longer than so many launches has little to gain."""
_LEAST_LANES = 256
_MOST_OPS, _PIECE_OPS = 20_000, 12_000
"""A chain is one function, and a larger one takes long to build. Pieces are built side by side."""
_MOST_LAUNCHES = 200
_MOST_PORTS = 32
_STEP_LAUNCHES = 3
"""On a CPU, setting a node's arguments and waking the cores take as long as so many launches."""


@dataclass(frozen=True)
class ChainLaunches(ModulePass):
    """Put runs of nodes into chains, on targets that keep running work-groups running, and
    the short steps of loops on CPUs."""

    name = "chain-launches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = nn.module_target(op)
        steady = steady_steps(nn.host_of(op))
        if not (target.sm or (steady and not target.is_gpu)) or nn.is_disabled(op, "chaining"):
            return
        kernels = ocl.kernels(op)
        sizes = {key: _instructions(kernel.body.block) for key, kernel in kernels.items()}
        count = sum(isinstance(x, ocl.ChainOp) for p in ocl.programs(op) for x in p.walk())
        groups = target.units if target.sm else 1
        for number, program in enumerate(ocl.programs(op)):
            work = [x for x in program.body.block.ops if isinstance(x, ocl.NodeOp | ocl.ChainOp)]
            step = work if number in steady else []
            if target.sm:
                parts = (p for run in _runs(program, kernels, target) for p in _pieces(run, sizes))
                chosen = [nodes for nodes in parts if len(nodes) > 1 or nodes == step]
            else:
                run = [x for x in step if isinstance(x, ocl.NodeOp)]
                fits = run and _pieces(run, sizes) == [step]
                chosen = [run] if fits and _suits_one_core(run, kernels, target) else []
            for nodes in chosen:
                chain = enclose(nodes, ocl.ChainOp, key=f"chain_{count}", groups=groups)
                _order(chain.launches, kernels)
                count += 1


def _instructions(block: Block) -> int:
    """About as many as the driver makes of it."""
    total = 0
    for op in block.ops:
        assert isinstance(op, ocl.BodyOp)
        copies = 1
        if isinstance(op, ocl.ForOp) and op.unroll:
            copies = op.unroll.data or expr.upper(op.expressions[0])
        total += copies * sum(_instructions(region.block) for region in op.regions)
        if isinstance(op, ocl.GroupMmaOp | ocl.GroupMmaHeldOp):
            total += op.columns.data // 4
        elif isinstance(op, ocl.ApplyOp):
            total += ocl.vector_of(op.result).width
        else:
            total += 1 + 4 * len(op.expressions) * isinstance(op, ocl.VendorOp | ocl.HoldsOp)
    return total


def _gains(node: ocl.NodeOp, kernels: dict[str, ocl.KernelOp], target: Target) -> bool:
    for launch in node.launches:
        kernel, tiles = kernels[launch.kernel.data], expr.upper(launch.tiles.data)
        staged = kernel.local_bytes and kernel.local_bytes.data > _LIGHT_BYTES
        rounds = math.ceil(tiles / target.units)
        each = _STAGED_TILE_NS if staged else _LIGHT_TILE_NS
        latency = rounds * (_ATTENTION_TILE_NS if node.kind.data == "attention" else each)
        alone = node.estimate_ns.data + target.launch_ns
        slow = rounds > 1 and not latency <= alone <= _SHORT_LAUNCHES * target.launch_ns
        if slow or tiles <= 0 or kernel.wide or kernel.lanes.data < _LEAST_LANES:
            return False
    return bool(node.launches)


def _suits_one_core(
    nodes: list[ocl.NodeOp], kernels: dict[str, ocl.KernelOp], target: Target
) -> bool:
    launches = [launch for node in nodes for launch in node.launches]
    used = [kernels[launch.kernel.data] for launch in launches]
    # Weights are not bundled on a CPU, so that each is an argument of the chain.
    arguments = {
        x for each in launches for x in each.memory if not isinstance(x.owner, buf.AllocOp)
    }
    lost = sum(
        node.estimate_ns.data * (min(expr.upper(launch.tiles.data), target.units) - 1)
        for node in nodes
        for launch in node.launches
    )
    return (
        0 < len(arguments) <= _MOST_PORTS
        and all(expr.upper(launch.tiles.data) > 0 for launch in launches)
        and all(kernel.lanes.data == 1 and not kernel.wide for kernel in used)
        and lost <= len(launches) * _STEP_LAUNCHES * target.launch_ns
    )


def _runs(
    program: ocl.ProgramOp, kernels: dict[str, ocl.KernelOp], target: Target
) -> Iterator[list[ocl.NodeOp]]:
    run, sizes = list[ocl.NodeOp](), set[int]()
    for op in program.body.block.ops:
        node = op if isinstance(op, ocl.NodeOp) and _gains(op, kernels, target) else None
        used = [kernels[launch.kernel.data] for launch in node.launches] if node else []
        # Lanes that share no memory can run in a group of any size.
        needed = {kernel.lanes.data for kernel in used if kernel.local_bytes}
        if run and (node is None or len(sizes | needed) > 1):
            yield run
            run, sizes = [], set[int]()
        if node and len(needed) <= 1:
            run.append(node)
            sizes |= needed
    if run:
        yield run


def _pieces(run: list[ocl.NodeOp], sizes: dict[str, int]) -> list[list[ocl.NodeOp]]:
    """The run in about equal parts that stay within the limits."""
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
    return [piece for piece in pieces if piece]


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
        writes = ocl.is_written(pointer)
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
