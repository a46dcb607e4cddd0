"""Runs neighbouring nodes on a CPU in one launch.

Enqueueing a node keeps one core from the work, and the driver deals its tiles to the cores anew.
In a relay, the cores go on from node to node, and each keeps to its part of the tensors.

A relay is one program, so a long run of nodes is cut into pieces that are built side by side. A cut
falls where few kernels are needed on both sides, since those are built twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import nn, ocl
from ..runtime import expr
from ..runtime.target import Target
from .rewriting import enclose

_FEWEST_NODES = 10
_MOST_NODES = 200
_MOST_POINTERS = 14
_SHORT_NS = 100_000
"""Cores that have no tile wait for a node, but only for so long."""
_KERNEL_OPS = 30
"""What a kernel costs to build, beside its ops."""
_PIECE_OPS = range(1100, 5000)
"""Below, a program costs the driver more than its kernels do."""


@dataclass(frozen=True)
class RelayLaunches(ModulePass):
    """Put runs of ten nodes or more into relays, on CPUs."""

    name = "relay-launches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, kernels = nn.module_target(op), ocl.kernels(op)
        if target.is_gpu or nn.is_disabled(op, "chaining"):
            return
        sizes = {
            key: _KERNEL_OPS + sum(1 for _ in kernel.walk()) for key, kernel in kernels.items()
        }
        count = sum(isinstance(x, ocl.RelayOp) for p in ocl.programs(op) for x in p.walk())
        for program in ocl.programs(op):
            ops = list(program.body.block.ops)
            nodes = [x if isinstance(x, ocl.NodeOp) else None for x in ops]
            for suits, group in groupby(nodes, lambda x: x and _suits(x, kernels, target)):
                run = [node for node in group if node]
                for piece in (
                    _pieces(run, sizes, target.units) if suits and len(run) >= _FEWEST_NODES else ()
                ):
                    enclose(piece, ocl.RelayOp, key=f"relay_{count}")
                    count += 1


def _suits(node: ocl.NodeOp, kernels: Mapping[str, ocl.KernelOp], target: Target) -> bool:
    return bool(node.launches) and all(
        ocl.RelayOp.can_run(kernels[launch.kernel.data])
        and len(launch.memory) <= _MOST_POINTERS
        and (expr.upper(launch.tiles.data) >= target.units or node.estimate_ns.data <= _SHORT_NS)
        for launch in node.launches
    )


def _pieces(
    run: list[ocl.NodeOp], sizes: Mapping[str, int], cores: int
) -> Iterator[list[ocl.NodeOp]]:
    """Of about the same size, and as many as keep all cores building."""
    last_use = {x.kernel.data: at for at, node in enumerate(run) for x in node.launches}
    total = sum(sizes[key] for key in last_use)
    share = total / (cores * math.ceil(total / cores / _PIECE_OPS.stop))
    start, used = 0, set[str]()
    for at, node in enumerate(run, 1):
        used |= {launch.kernel.data for launch in node.launches}
        size, twice = (sum(sizes[k] for k in used if last_use[k] >= n) for n in (0, at))
        coming = {x.kernel.data for each in run[at : at + 1] for x in each.launches} - used
        is_full = 2 * size + sum(sizes[k] for k in coming) >= 2 * share + twice and coming
        may_end = size >= max(_PIECE_OPS.start, 4 * twice)
        if (is_full and may_end) or at - start >= _MOST_NODES or at == len(run):
            yield run[start:at]
            start, used = at, set[str]()
