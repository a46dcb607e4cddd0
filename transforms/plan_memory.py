"""Gives each allocation its offset in the arena.

An allocation lives from the first launch that uses it to the last. One that takes over another
continues that one's life, so that a chain of in-place writes is packed as a single block.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..dialects import buf, nn
from ..dialects.attributes import IntAttr
from .packing import Lifetime, extent, pack, peak


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Pack the allocations of each program into one arena."""

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in buf.programs(op):
            _plan(program, not nn.is_disabled(op, "sharing"))


def _plan(program: buf.ProgramOp, sharing: bool) -> None:
    chain_of: dict[SSAValue, int] = {}
    sizes: list[int] = []
    uses: dict[int, list[int]] = {}
    for step, op in enumerate(program.body.block.ops):
        if isinstance(op, buf.AllocOp) and op.overwrites and sharing:
            chain_of[op.result] = chain_of[op.overwrites[0]]
        elif isinstance(op, buf.AllocOp):
            chain_of[op.result] = len(sizes)
            size = buf.held(op.result).bytes
            sizes.append(size + -size % buf.ALIGNMENT)
        elif isinstance(op, buf.ViewOp) and op.base in chain_of:
            chain_of[op.result] = chain_of[op.base]
        elif isinstance(op, buf.LaunchOp):
            for operand in op.operands:
                if operand in chain_of:
                    uses.setdefault(chain_of[operand], []).append(step)
    blocks = [
        Lifetime(min(uses.get(chain, [0])), max(uses.get(chain, [0])), size)
        for chain, size in enumerate(sizes)
    ]
    offsets = pack(blocks) if sharing else [0, *accumulate(sizes)]
    for value, chain in chain_of.items():
        if isinstance(value.owner, buf.AllocOp):
            value.owner.offset = IntAttr(offsets[chain])
    program.arena_bytes = IntAttr(extent(blocks, offsets))
    program.peak_live_bytes = IntAttr(peak(blocks))
