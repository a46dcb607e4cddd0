"""Kernels, and the program that launches them."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ...runtime import expr
from .. import buf
from ..attributes import (
    DimAttr,
    DimsAttr,
    IntAttr,
    IntsAttr,
    TextAttr,
)
from ..plain_op import PlainOp, require, verify_dominance
from .body import BodyOp, PointerType


def _require_name(key: TextAttr) -> None:
    require(key.data.isascii() and key.data.isidentifier(), "the key must be a C name")


@irdl_op_definition
class KernelOp(PlainOp):
    """The work of one tile. Its arguments are the tile's number, the lane's number among the
    ``lanes`` that share the tile, pointers, and sizes. With ``wide=1``, indices have 64 bits."""

    name = "ocl.kernel"
    key = prop_def(TextAttr)
    lanes = prop_def(IntAttr)
    local_bytes = opt_prop_def(IntAttr)
    wide = opt_prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def pointers(self) -> list[SSAValue]:
        return [a for a in self.body.block.args if isinstance(a.type, PointerType)]

    @property
    def sizes(self) -> list[SSAValue]:
        return list(self.body.block.args[2 + len(self.pointers) :])

    def verify_(self) -> None:
        _require_name(self.key)
        indices = [*self.body.block.args[:2], *self.sizes]
        require(
            len(self.body.block.args) >= 2 and all(a.type == IndexType() for a in indices),
            "the arguments must be the tile, the lane, pointers, and then sizes",
        )
        require(all(isinstance(op, BodyOp) for op in self.body.walk()), "expected only ocl ops")
        verify_dominance(self.body)


@irdl_op_definition
class FaultsOp(buf.RootOp):
    """A word for each launch that checks indices, which it sets on finding a bad one."""

    name = "ocl.faults"


@irdl_op_definition
class LaunchOp(PlainOp):
    """Runs a kernel on ``tiles`` tiles. Pointer i is ``offsets[i]`` bytes into operand i."""

    name = "ocl.launch"
    memory = var_operand_def(buf.MemoryType)
    kernel = prop_def(TextAttr)
    tiles = prop_def(DimAttr)
    offsets = prop_def(IntsAttr)
    sizes = opt_prop_def(DimsAttr)
    """The kernel's last arguments."""
    waits = opt_prop_def(IntsAttr)
    """In a chain, the numbers of the launches in it that must finish first."""

    def verify_(self) -> None:
        require(len(self.offsets.data) == len(self.memory), "each operand needs an offset")
        roots = all(isinstance(operand.owner, buf.RootOp) for operand in self.memory)
        require(roots, "the operands must be whole pieces of memory, not views")


@irdl_op_definition
class NodeOp(PlainOp):
    """The launches that make one node of the execution graph, and what reports say of it."""

    name = "ocl.node"
    label = prop_def(TextAttr)
    kind = prop_def(TextAttr)
    implementation = prop_def(TextAttr)
    shape = prop_def(DimsAttr)
    layout = prop_def(TextAttr)
    precision = prop_def(TextAttr)
    estimate_ns = prop_def(IntAttr)
    """The cost model's time on the device, without the launch."""
    after = prop_def(IntsAttr)
    """The numbers of the nodes whose results it reads."""
    tuned = opt_prop_def(IntAttr)
    reason = opt_prop_def(TextAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @property
    def launches(self) -> list[LaunchOp]:
        return [op for op in self.body.block.ops if isinstance(op, LaunchOp)]


@irdl_op_definition
class ChainOp(PlainOp):
    """Nodes that run as one launch of ``groups`` work-groups, which draw tiles from a counter.

    Tiles are drawn in order, so a group only ever waits for tiles that running groups hold. The
    kernels that use local memory have one group size, and the others take on that size.
    """

    name = "ocl.chain"
    key = prop_def(TextAttr)
    groups = prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @property
    def launches(self) -> list[LaunchOp]:
        return [op for op in self.body.walk() if isinstance(op, LaunchOp)]

    def lanes(self, known: Mapping[str, KernelOp]) -> int:
        used = [known[launch.kernel.data] for launch in self.launches]
        sizes = {kernel.lanes.data for kernel in used if kernel.local_bytes}
        require(len(sizes) <= 1, "the kernels of a chain must agree on a group size")
        return max(sizes or {kernel.lanes.data for kernel in used})

    def verify_(self) -> None:
        _require_name(self.key)
        require(self.groups.data > 0 and self.launches, "a chain needs groups and launches")
        for number, launch in enumerate(self.launches):
            require(expr.upper(launch.tiles.data) > 0, "a launch in a chain needs tiles")
            waits = launch.waits.data if launch.waits else ()
            require(
                all(0 <= other < number for other in waits),
                "a launch can only wait for earlier ones",
            )


@irdl_op_definition
class RelayOp(PlainOp):
    """Nodes that the cores of a CPU take in turn, within one launch or a few. A launch in it begins
    when all tiles of the one before are done."""

    name = "ocl.relay"
    key = prop_def(TextAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @property
    def nodes(self) -> list[NodeOp]:
        return [op for op in self.body.ops if isinstance(op, NodeOp)]

    @staticmethod
    def can_run(kernel: KernelOp) -> bool:
        return kernel.lanes.data == 1 and not kernel.wide and not kernel.local_bytes

    def verify_(self) -> None:
        _require_name(self.key)
        only_nodes = all(isinstance(op, NodeOp) and op.launches for op in self.body.ops)
        require(self.nodes and only_nodes, "a relay holds nodes with launches, and nothing else")


@irdl_op_definition
class ProgramOp(PlainOp):
    """The memory of a ``buf.program``, and its nodes in order."""

    name = "ocl.program"
    arena_bytes = prop_def(IntAttr)
    peak_live_bytes = prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def verify_(self) -> None:
        verify_dominance(self.body)
        module = self.parent_op()
        known = kernels(module) if isinstance(module, ModuleOp) else {}
        for op in self.body.walk():
            require(
                isinstance(op, buf.RootOp | ChainOp | RelayOp | NodeOp | LaunchOp),
                f"{op.name} cannot stand here",
            )
            if isinstance(op, buf.AllocOp):
                end = op.offset.data + buf.held(op.result).bytes if op.offset else -1
                require(0 <= end <= self.arena_bytes.data, "an allocation lies outside the arena")
            if isinstance(op, LaunchOp):
                kernel, sizes = known.get(op.kernel.data), op.sizes.data if op.sizes else ()
                require(
                    kernel
                    and (len(kernel.pointers), len(kernel.sizes)) == (len(op.memory), len(sizes)),
                    f"there is no kernel {op.kernel.data!r} with such arguments",
                )
        for op in self.body.block.ops:
            if isinstance(op, ChainOp):
                op.lanes(known)
            if isinstance(op, RelayOp):
                used = (known[x.kernel.data] for node in op.nodes for x in node.launches)
                require(all(map(op.can_run, used)), "a relay's kernels must be of one plain lane")


def kernels(module: ModuleOp) -> dict[str, KernelOp]:
    return {op.key.data: op for op in module.ops if isinstance(op, KernelOp)}


def programs(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]
