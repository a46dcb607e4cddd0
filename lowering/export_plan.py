"""Reads a module of the last stage out into the plain data that the runtime runs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import buf, nn, ocl
from ..dialects.interpreter import port
from ..dialects.plain_op import origin
from ..dialects.weights import Blob
from ..errors import Error
from ..runtime.dtypes import Array
from ..runtime.expr import Dims
from ..runtime.plan import Address, Constant, Launch, Node, Plan, Region
from .opencl.printer import print_kernels

_KERNELS_IN_A_PROGRAM = 4
_MOST_PROGRAMS = 16
_REGIONS: dict[type, Region] = {
    buf.InputOp: "input",
    buf.OutputOp: "output",
    buf.ConstantOp: "constant",
    buf.StateOp: "state",
    ocl.FaultsOp: "faults",
}


def export_plan(module: ModuleOp, sm: int) -> Plan:
    """``sm`` is the compute capability whose instructions the kernels may use."""
    programs = ocl.programs(module)
    if len(programs) != 1:
        raise Error(f"a module must hold exactly one graph or program, not {len(programs)}")
    ops, kernels = list(programs[0].body.block.ops), ocl.kernels(module)
    starts: dict[SSAValue, Address] = {}
    counts = dict.fromkeys(_REGIONS.values(), 0)
    for op in ops:
        if isinstance(op, buf.AllocOp):
            starts[op.result] = Address("arena", 0, op.offset.data if op.offset else 0)
        elif isinstance(op, buf.RootOp):
            region = _REGIONS[type(op)]
            starts[op.result] = Address(region, counts[region], 0)
            counts[region] += 1

    def launch(op: ocl.LaunchOp) -> Launch:
        places = zip((starts[memory] for memory in op.memory), op.offsets.data)
        pointers = tuple(Address(at.region, at.number, at.offset + offset) for at, offset in places)
        lanes = kernels[op.kernel.data].lanes.data
        return Launch(
            op.kernel.data, lanes, op.tiles.data, pointers, op.sizes.data if op.sizes else ()
        )

    described = [op for op in ops if isinstance(op, ocl.NodeOp)]
    nodes = [Node(_report(op, described), tuple(map(launch, _launches(op)))) for op in described]
    faults = {
        pointer.offset: node.report["name"]
        for node in nodes
        for each in node.launches
        for pointer in each.pointers
        if pointer.region == "faults"
    }
    bodies = list(kernels.values())
    pieces = min(math.ceil(len(bodies) / _KERNELS_IN_A_PROGRAM), _MOST_PROGRAMS)
    return Plan(
        programs=[print_kernels(bodies[piece::pieces], sm) for piece in range(pieces)],
        inputs=[
            port(op.key.data, buf.held(op.result)) for op in ops if isinstance(op, buf.InputOp)
        ],
        outputs=[
            port(op.key.data, buf.held(op.result)) for op in ops if isinstance(op, buf.OutputOp)
        ],
        constants=[_constant(op) for op in ops if isinstance(op, buf.ConstantOp)],
        state={
            op.key.data: _pack(op.initial.data, buf.held(op.result))
            for op in ops
            if isinstance(op, buf.StateOp)
        },
        nodes=nodes,
        arena_bytes=programs[0].arena_bytes.data,
        checked=[faults[offset] for offset in sorted(faults)],
        summary={
            "launches": sum(len(node.launches) for node in nodes),
            "copies": sum(op.kind.data == "reorder" for op in described),
            "arena_bytes": programs[0].arena_bytes.data,
            "peak_live_bytes": programs[0].peak_live_bytes.data,
            "buffers": _buffers(ops, described),
        },
    )


def _launches(node: ocl.NodeOp) -> list[ocl.LaunchOp]:
    return [op for op in node.body.block.ops if isinstance(op, ocl.LaunchOp)]


def _pack(blob: Blob, tensor: nn.TensorInfo) -> Array:
    with np.errstate(over="ignore"):
        return tensor.physical.pack(blob.array.astype(tensor.dtype.numpy, copy=False))


def _constant(op: buf.ConstantOp) -> Constant:
    blob, tensor = op.data.data, buf.held(op.result)
    return Constant(
        (blob.digest, tensor.dtype.name, str(tensor.physical)), partial(_pack, blob, tensor)
    )


def _json_shape(shape: Dims) -> list[int | str]:
    return [extent if isinstance(extent, int) else repr(extent) for extent in shape]


def _report(op: ocl.NodeOp, nodes: list[ocl.NodeOp]) -> dict[str, Any]:
    return {
        "name": op.label.data,
        "original_names": list(origin(op)),
        "kind": op.kind.data,
        "implementation": op.implementation.data,
        "shape": _json_shape(op.shape.data),
        "layout": op.layout.data,
        "precision": op.precision.data,
        "after": [nodes[number].label.data for number in op.after.data],
        "kernels": [launch.kernel.data for launch in _launches(op)],
        **({"reason": op.reason.data} if op.reason else {}),
    }


def _buffers(ops: list[Any], nodes: list[ocl.NodeOp]) -> list[dict[str, Any]]:
    """Each allocation of the arena, with the first and the last node that uses it."""
    users: dict[SSAValue, list[int]] = {}
    for number, node in enumerate(nodes):
        for launch in _launches(node):
            for memory in launch.memory:
                users.setdefault(memory, []).append(number)
    return [
        {
            "offset": op.offset.data if op.offset else 0,
            "bytes": buf.held(op.result).bytes,
            "first": users[op.result][0],
            "last": users[op.result][-1],
            "in_place": bool(op.overwrites),
            **({"reason": op.reason.data} if op.reason else {}),
        }
        for op in ops
        if isinstance(op, buf.AllocOp) and op.result in users
    ]
