"""Reads a module of the last stage out into the plain data that the runtime runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import buf, nn, ocl
from ..dialects.interpreter import port
from ..dialects.nn.flow import steady_steps
from ..dialects.plain_op import origin
from ..errors import Error
from ..runtime import expr
from ..runtime.expr import Dim, Dims
from ..runtime.plan import Address, Launch, Node, Plan, Region
from ..runtime.signature import Port
from .export_chains import Chains
from .export_constants import Constants, packed
from .export_flow import export_flow
from .export_relays import Relays
from .opencl import chains as opencl_chains
from .opencl import relays as opencl_relays
from .opencl.printer import print_kernels

KERNELS_IN_A_PROGRAM = 4
_MOST_PROGRAMS = 16
_REGIONS: dict[type, Region] = {
    buf.InputOp: "input",
    buf.OutputOp: "output",
    buf.StateOp: "state",
    ocl.FaultsOp: "faults",
}


def export_plan(
    module: ModuleOp,
    sm: int,
    chains: bool = True,
    cores: int | None = None,
    relay_groups: int | None = None,
) -> Plan:
    """``sm`` is the compute capability whose instructions the kernels may use. Without ``chains``,
    the nodes of a chain are launched one by one, unless it is serial. With ``cores``, no launch has
    more groups than that, which limits a CPU on every driver; Intel's runs a part of a device on
    all its cores. A relay has ``relay_groups``, by default the target's cores. With 0, its nodes
    are launched one by one."""
    programs, kernels, constants = ocl.programs(module), ocl.kernels(module), Constants()
    chained, host = Chains(kernels, constants, sm, chains), nn.host_of(module)
    steps = {programs[n]: step for n, step in steady_steps(host).items() if 0 <= n < len(programs)}
    found = (op for p in programs for op in p.body.block.ops if isinstance(op, ocl.ChainOp))
    # On NVIDIA also with no chain, since another variant of the model may have some.
    if chains and (sm or not all(map(chained.is_serial, found))):
        constants.bundle([op for p in programs for op in p.walk() if isinstance(op, ocl.NodeOp)])

    groups = nn.module_target(module).units if relay_groups is None else relay_groups
    relays = Relays(kernels, min(groups, cores or groups))

    def export(program: ocl.ProgramOp, starts: Mapping[SSAValue, Address]) -> Plan:
        return _Exporter(program, kernels, cores, starts, constants).plan(
            chained, relays, steps.get(program)
        )

    if host:
        plan = export_flow(host, programs, export)
    elif len(programs) == 1:
        plan = export(programs[0], _starts(programs[0]))
    else:
        raise Error(f"a module must hold exactly one graph or program, not {len(programs)}")
    used = {launch.kernel for node in plan.nodes for launch in node.launches}
    bodies = [kernel for key, kernel in kernels.items() if key in used]
    count = min(math.ceil(len(bodies) / KERNELS_IN_A_PROGRAM), _MOST_PROGRAMS)
    sources = [print_kernels(bodies[first::count], sm, bool(cores)) for first in range(count)]
    return replace(plan, programs=[*chained.sources(), *relays.sources(), *sources], cores=cores)


def _starts(program: ocl.ProgramOp) -> dict[SSAValue, Address]:
    starts: dict[SSAValue, Address] = {}
    counts = dict.fromkeys(_REGIONS.values(), 0)
    for op in program.body.block.ops:
        if isinstance(op, buf.AllocOp):
            starts[op.result] = Address("arena", 0, op.offset.data if op.offset else 0)
        elif isinstance(op, buf.RootOp) and (region := _REGIONS.get(type(op))):
            starts[op.result] = Address(region, counts[region], 0)
            counts[region] += 1
    return starts


class _Exporter:
    def __init__(
        self,
        program: ocl.ProgramOp,
        kernels: dict[str, ocl.KernelOp],
        cores: int | None,
        starts: Mapping[SSAValue, Address],
        constants: Constants,
    ) -> None:
        self._program, self._kernels, self._cores = program, kernels, cores
        self._ops = list(program.body.block.ops)
        self._starts, self._constants = dict(starts), constants
        self._launches: list[Launch] = []
        self._alone: dict[ocl.LaunchOp, Launch] = {}
        self._ends: dict[Operation | None, int] = {}
        """For each node, the number of the launch that finishes it."""
        self._counter_bytes = 0

    def plan(self, chains: Chains, relays: Relays, step: Dim | None) -> Plan:
        """Without any source yet. ``step`` is that of the steady loop whose body this is."""
        ops, program = self._ops, self._program
        is_one = sum(isinstance(op, ocl.ChainOp | ocl.RelayOp | ocl.NodeOp) for op in ops) == 1
        for op in ops:
            if isinstance(op, ocl.ChainOp) and chains.can_print(op):
                whole, alone = chains.launches(op, self._start_of, step if is_one else None)
                counters = opencl_chains.counter_bytes(len(alone))
                self._add(whole, dict(zip(op.launches, alone)), counters)
            elif isinstance(op, ocl.RelayOp) and relays.groups:
                for whole, parts in relays.launches(op, self._start_of):
                    self._add(whole, parts, opencl_relays.counter_bytes(relays.groups))
            else:
                for launch in op.walk():
                    if isinstance(launch, ocl.LaunchOp):
                        self._add_launch(launch)
            for inner in op.walk():
                self._ends.setdefault(inner, len(self._launches) - 1)
        nodes = [op for op in program.walk() if isinstance(op, ocl.NodeOp)]
        faults = {
            offset: node.label.data
            for node in nodes
            for launch in node.launches
            for memory, offset in zip(launch.memory, launch.offsets.data)
            if isinstance(memory.owner, ocl.FaultsOp)
        }
        return Plan(
            programs=(),
            inputs=self._ports(buf.InputOp),
            outputs=self._ports(buf.OutputOp),
            constants=self._constants.buffers,
            state={
                op.key.data: packed(op.initial.data, buf.held(op.result))
                for op in ops
                if isinstance(op, buf.StateOp)
            },
            nodes=[
                Node(_report(op, nodes, self._ends[op]), tuple(self._alone[x] for x in op.launches))
                for op in nodes
            ],
            launches=self._launches,
            arena_bytes=program.arena_bytes.data,
            counter_bytes=self._counter_bytes,
            aligned_inputs=any(map(self._needs_aligned_inputs, self._alone)),
            checked=[faults[offset] for offset in sorted(faults)],
            summary={
                "launches": len(self._launches),
                "copies": sum(op.kind.data == "reorder" for op in nodes),
                "arena_bytes": program.arena_bytes.data,
                "peak_live_bytes": program.peak_live_bytes.data,
                "buffers": _buffers(ops, nodes, self._starts),
            },
            shrinking=[
                (op.label.data, n) for op in nodes for n in op.shape.data if expr.lower(n) < 0
            ],
        )

    def _ports(self, kind: type[buf.InputOp | buf.OutputOp]) -> list[Port]:
        return [port(op.key.data, buf.held(op.result)) for op in self._ops if isinstance(op, kind)]

    def _needs_aligned_inputs(self, launch: ocl.LaunchOp) -> bool:
        pointers = zip(launch.memory, self._kernels[launch.kernel.data].pointers)
        return any(isinstance(x.owner, buf.InputOp) and ocl.must_be_aligned(p) for x, p in pointers)

    def _start_of(self, memory: SSAValue) -> Address:
        root = memory.owner
        if isinstance(root, buf.ConstantOp):
            return self._constants.address(root)
        return self._starts[memory]

    def _add_launch(self, op: ocl.LaunchOp) -> None:
        starts = zip(map(self._start_of, op.memory), op.offsets.data)
        pointers = [replace(start, offset=start.offset + offset) for start, offset in starts]
        lanes, sizes = self._kernels[op.kernel.data].lanes.data, op.sizes.data if op.sizes else ()
        groups = op.tiles.data
        if self._cores:
            groups, sizes = expr.minimum(groups, self._cores), (*sizes, groups)
        launch = Launch(op.kernel.data, lanes, groups, tuple(pointers), sizes)
        self._add(launch, {op: launch})

    def _add(self, launch: Launch, parts: Mapping[ocl.LaunchOp, Launch], counters: int = 0) -> None:
        self._ends |= {op.parent_op(): len(self._launches) for op in parts}
        self._launches.append(launch)
        self._alone |= parts
        self._counter_bytes = max(self._counter_bytes, counters)


def _json_shape(shape: Dims) -> list[int | str]:
    return [extent if isinstance(extent, int) else repr(extent) for extent in shape]


def _report(op: ocl.NodeOp, nodes: list[ocl.NodeOp], launch: int) -> dict[str, Any]:
    chain = op.parent_op()
    return {
        "name": op.label.data,
        "original_names": list(origin(op)),
        "kind": op.kind.data,
        "implementation": op.implementation.data,
        "shape": _json_shape(op.shape.data),
        "layout": op.layout.data,
        "precision": op.precision.data,
        "after": [nodes[number].label.data for number in op.after.data],
        "kernels": [launch.kernel.data for launch in op.launches],
        "launch": launch,
        **({"chain": chain.key.data} if isinstance(chain, ocl.ChainOp) else {}),
        **({"tuned": True} if op.tuned else {}),
        **({"reason": op.reason.data} if op.reason else {}),
    }


def _buffers(
    ops: list[Any], nodes: list[ocl.NodeOp], starts: Mapping[SSAValue, Address]
) -> list[dict[str, Any]]:
    """Each allocation of the arena, with the first and the last node that uses it."""
    users: dict[SSAValue, list[int]] = {}
    for number, node in enumerate(nodes):
        for launch in node.launches:
            for memory in launch.memory:
                users.setdefault(memory, []).append(number)
    return [
        {
            "offset": starts[op.result].offset,
            "bytes": buf.held(op.result).bytes,
            "first": users[op.result][0],
            "last": users[op.result][-1],
            "in_place": bool(op.overwrites),
            **({"reason": op.reason.data} if op.reason else {}),
        }
        for op in ops
        if isinstance(op, buf.AllocOp)
        and op.result in users
        and starts[op.result].region == "arena"
    ]
