"""Decides which results take over the memory of an operand.

A launch may store over an allocation that nothing reads afterwards, if it reads each element only
to compute the one that is stored at the same address.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import buf
from .memory import Memory, Step

_KEPT = {
    buf.InputOp: "its operand is an input",
    buf.OutputOp: "its operand is an output",
    buf.ConstantOp: "its operand is a constant",
    buf.StateOp: "its operand is state",
}


def overwrite_hazard(step: Step, old: Memory, result: Memory) -> str | None:
    """Why a step cannot store ``result`` over the root ``old``, which it reads; None if it can."""
    if step.is_scatter or old.has_halo or result.has_halo:
        return "a scatter or a halo needs memory that is filled first"
    for position, operand in enumerate(step.reads):
        if operand.root is old:
            if not step.reads_pointwise(position):
                return "its operand is not read pointwise"
            if operand.address != result.address:
                return "its operand lies in another order"
    return None


def choose_in_place(steps: Sequence[Step], sharing: bool) -> None:
    """Give each allocation either ``overwrites`` or a reason."""
    last_use = {memory.root: step for step in steps for memory in (*step.reads, *step.writes)}
    for step in steps:
        for result in step.writes:
            root = result.root
            if root.kind is not buf.AllocOp:
                continue
            if not sharing:
                root.properties["reason"] = "sharing is disabled"
            elif not result.is_all_of_root:
                root.properties["reason"] = "it is written in parts"
            else:
                root.properties["reason"] = _take_over(step, root, last_use)


def _take_over(step: Step, result: Memory, last_use: dict[Memory, Step]) -> str | None:
    """Take the first operand that will do, or say what kept the most promising one."""
    roots = [x.root for position, x in enumerate(step.reads) if step.reads_pointwise(position)]
    reasons: list[str] = []
    for old in sorted(roots, key=lambda root: root.kind in _KEPT):
        if old.kind in _KEPT:
            reasons.append(_KEPT[old.kind])
        elif last_use[old] is not step:
            reasons.append("its operand is used later")
        elif (old.info.bytes, old.info.dtype.size) != (result.info.bytes, result.info.dtype.size):
            reasons.append("its operand has another size")
        elif any(old in (other.root, other.root.overwrites) for other in step.writes):
            reasons.append("another result takes its operand")
        elif hazard := overwrite_hazard(step, old, result):
            reasons.append(hazard)
        else:
            result.overwrites = old
            return None
    return reasons[0] if reasons else "no operand is read pointwise"
