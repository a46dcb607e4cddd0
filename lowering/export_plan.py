"""Reads a module of the last stage out into the plain data that the runtime runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import buf, nn, ocl
from ..dialects.interpreter import port
from ..dialects.plain_op import origin
from ..dialects.weights import Blob
from ..errors import Error
from ..runtime import expr
from ..runtime.dtypes import Array, pack_bits, raw_bytes
from ..runtime.expr import Dims
from ..runtime.plan import Address, Constant, Launch, Node, Plan, Region
from ..runtime.signature import Port
from .export_flow import export_flow
from .opencl.chains import Link, counter_bytes, print_chain, varying
from .opencl.printer import print_kernels

_KERNELS_IN_A_PROGRAM = 4
_MOST_PROGRAMS = 16
_REGIONS: dict[type, Region] = {
    buf.InputOp: "input",
    buf.OutputOp: "output",
    buf.StateOp: "state",
    ocl.FaultsOp: "faults",
}
_BUNDLE_ALIGNMENT = 256
_WARM_AHEAD = 2
"""A launch of a chain fetches the weights of the one that comes so many later."""
_WARM_BYTES, _WARM_BYTES_EACH = 8 << 20, 128 << 10
"""Beyond the first, a constant is taken for a table of which little is read."""


def export_plan(module: ModuleOp, sm: int, chains: bool = True, cores: int | None = None) -> Plan:
    """``sm`` is the compute capability whose instructions the kernels may use. Without ``chains``,
    the nodes of a chain are launched one by one. With ``cores``, no launch has more groups than
    that, which limits a CPU on every driver; Intel's runs a part of a device on all its cores."""
    programs, kernels, constants = ocl.programs(module), ocl.kernels(module), list[Constant]()

    def export(program: ocl.ProgramOp, starts: Mapping[SSAValue, Address]) -> Plan:
        return _Exporter(program, kernels, sm, cores, starts, constants).plan(chains)

    if host := nn.host_of(module):
        plan = export_flow(host, programs, export)
    elif len(programs) == 1:
        plan = export(programs[0], _starts(programs[0]))
    else:
        raise Error(f"a module must hold exactly one graph or program, not {len(programs)}")
    used = {launch.kernel for node in plan.nodes for launch in node.launches}
    bodies = [kernel for key, kernel in kernels.items() if key in used]
    count = min(math.ceil(len(bodies) / _KERNELS_IN_A_PROGRAM), _MOST_PROGRAMS)
    sources = [print_kernels(bodies[first::count], sm, bool(cores)) for first in range(count)]
    return replace(plan, programs=[*plan.programs, *sources], cores=cores)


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
        sm: int,
        cores: int | None,
        starts: Mapping[SSAValue, Address],
        constants: list[Constant],
    ) -> None:
        self._program, self._kernels, self._sm = program, kernels, sm
        self._cores = cores
        self._ops = list(program.body.block.ops)
        self._starts, self._constants = dict(starts), constants
        self._sources: list[str] = []
        self._launches: list[Launch] = []
        self._alone: dict[ocl.LaunchOp, Launch] = {}
        self._counter_bytes = 0

    def plan(self, chains: bool) -> Plan:
        """With the source of its chains, but not yet that of the other kernels."""
        ops, program = self._ops, self._program
        ends: dict[Operation, int] = {}
        for op in ops:
            if isinstance(op, ocl.ChainOp) and chains and self._can_print(op):
                self._add_chain(op)
            elif isinstance(op, ocl.ChainOp | ocl.NodeOp):
                for launch in op.launches:
                    self._add_launch(launch)
            ends |= dict.fromkeys(op.walk(), len(self._launches) - 1)
        nodes = [op for op in program.walk() if isinstance(op, ocl.NodeOp)]
        faults = {
            offset: node.label.data
            for node in nodes
            for launch in node.launches
            for memory, offset in zip(launch.memory, launch.offsets.data)
            if isinstance(memory.owner, ocl.FaultsOp)
        }
        return Plan(
            programs=self._sources,
            inputs=self._ports(buf.InputOp),
            outputs=self._ports(buf.OutputOp),
            constants=self._constants,
            state={
                op.key.data: _pack(op.initial.data, buf.held(op.result))
                for op in ops
                if isinstance(op, buf.StateOp)
            },
            nodes=[
                Node(_report(op, nodes, ends[op]), tuple(self._alone[x] for x in op.launches))
                for op in nodes
            ],
            launches=self._launches,
            arena_bytes=program.arena_bytes.data,
            counter_bytes=self._counter_bytes,
            checked=[faults[offset] for offset in sorted(faults)],
            summary={
                "launches": len(self._launches),
                "copies": sum(op.kind.data == "reorder" for op in nodes),
                "arena_bytes": program.arena_bytes.data,
                "peak_live_bytes": program.peak_live_bytes.data,
                "buffers": _buffers(ops, nodes, self._starts),
            },
        )

    def _ports(self, kind: type[buf.InputOp | buf.OutputOp]) -> list[Port]:
        return [port(op.key.data, buf.held(op.result)) for op in self._ops if isinstance(op, kind)]

    def _add_constant(self, constant: Constant) -> Address:
        self._constants.append(constant)
        return Address("constant", len(self._constants) - 1, 0)

    def _add_launch(self, op: ocl.LaunchOp) -> None:
        pointers: list[Address] = []
        for memory, offset in zip(op.memory, op.offsets.data):
            if isinstance(memory.owner, buf.ConstantOp) and memory not in self._starts:
                self._starts[memory] = self._add_constant(_constant(memory.owner))
            pointers.append(
                replace(self._starts[memory], offset=self._starts[memory].offset + offset)
            )
        lanes, sizes = self._kernels[op.kernel.data].lanes.data, op.sizes.data if op.sizes else ()
        groups = op.tiles.data
        if self._cores:
            groups, sizes = expr.minimum(groups, self._cores), (*sizes, groups)
        self._alone[op] = Launch(op.kernel.data, lanes, groups, tuple(pointers), sizes)
        self._launches.append(self._alone[op])

    def _can_print(self, chain: ocl.ChainOp) -> bool:
        """The twin of a shuffle needs a whole group of the size that its kernel was made for."""
        lanes = chain.lanes(self._kernels)
        resized = (k for x in chain.launches if (k := self._kernels[x.kernel.data]).lanes.data != lanes)
        return self._sm > 0 or not any(isinstance(op, ocl.VendorOp) for k in resized for op in k.walk())

    def _add_chain(self, chain: ocl.ChainOp) -> None:
        """Its constants lie in one buffer, in the order in which they are first read."""
        launches = chain.launches
        places: dict[buf.ConstantOp, int] = {}
        ends = [0]
        size = 0
        for tables in (False, True):
            for launch in launches:
                for root in (memory.owner for memory in launch.memory):
                    if isinstance(root, buf.ConstantOp) and root not in places:
                        held = buf.held(root.result)
                        needed = math.ceil(held.bytes / held.dtype.per_byte)
                        if (needed > _WARM_BYTES) == tables:
                            places[root], size = size, size + needed + -needed % _BUNDLE_ALIGNMENT
                ends += [size] * (not tables)
        arguments = [Address("counters", 0, 0), self._add_constant(_bundle(places, size))]

        def pointer(memory: SSAValue, offset: int) -> tuple[int, int]:
            if isinstance(memory.owner, buf.ConstantOp):
                return 1, places[memory.owner] + offset
            whole = replace(self._starts[memory], offset=0)
            if whole not in arguments:
                arguments.append(whole)
            return arguments.index(whole), self._starts[memory].offset + offset

        links: list[Link] = []
        warmed, lanes = ends[1], chain.lanes(self._kernels)
        for number, op in enumerate(launches):
            kernel, sizes = self._kernels[op.kernel.data], op.sizes.data if op.sizes else ()
            filled = math.ceil(expr.upper(op.tiles.data) * kernel.lanes.data / lanes)
            tickets = min(filled, chain.groups.data)
            wanted = ends[min(number + _WARM_AHEAD + 1, len(launches))]
            each = min((wanted - warmed) // tickets // 128 * 128, _WARM_BYTES_EACH)
            pointers = list(map(pointer, op.memory, op.offsets.data))
            waits = op.waits.data if op.waits else ()
            tiles = expr.maximum(op.tiles.data, 0)
            links.append(Link(kernel, tickets, tiles, sizes, pointers, waits, (warmed, each)))
            warmed += each * tickets
        self._sources.append(print_chain(chain.key.data, links, lanes, len(arguments), self._sm))
        self._counter_bytes = max(self._counter_bytes, counter_bytes(len(links)))
        # Elsewhere, nothing promises that a waiting group lets the others go on.
        groups, sizes = chain.groups.data if self._sm else 1, varying(links)
        whole = Launch(chain.key.data, lanes, groups, tuple(arguments), (0, len(links), *sizes))
        self._launches.append(whole)
        self._alone |= {
            op: replace(whole, sizes=(i, i + 1, *sizes)) for i, op in enumerate(launches)
        }


def _bundle(places: dict[buf.ConstantOp, int], size: int) -> Constant:
    parts = [(offset, _constant(op)) for op, offset in places.items()]

    def pack() -> Array:
        whole = np.zeros(size, np.uint8)
        for offset, part in parts:
            data = raw_bytes(part.pack())
            whole[offset : offset + data.size] = data
        return whole

    return Constant(tuple((offset, part.key) for offset, part in parts), pack, size)


def _pack(blob: Blob, tensor: nn.TensorInfo) -> Array:
    with np.errstate(over="ignore"):
        return tensor.physical.pack(blob.array.astype(tensor.dtype.numpy, copy=False))


def _constant(op: buf.ConstantOp) -> Constant:
    blob, tensor = op.data.data, buf.held(op.result)
    key = blob.digest, tensor.dtype.name, str(tensor.physical)
    return Constant(key, lambda: pack_bits(_pack(blob, tensor)), tensor.bytes)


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
