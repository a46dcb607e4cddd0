"""The least time that a model, and each of its nodes, could take on given hardware.

    python benchmarks/floors.py MODEL.onnx --shape batch=32 --precision f16 --tflops 800 --tbps 3

A floor is the greater of two times: the multiplications and additions of convolutions, matmuls and
attention at the peak rate, and the bytes at memory's bandwidth. For a model those are its weights,
inputs and outputs; for a node, all that it reads and writes. With --time, each node is launched
alone on the device at hand, and listed beside its floor.
"""

from __future__ import annotations

import argparse
import math

import clathe
import numpy as np
from clathe.dialects import buf, nn
from clathe.lowering.sources import parse_shapes


def operations(group: nn.Group) -> int:
    op = group.anchor
    if isinstance(op, nn.ConvOp):
        return 2 * op.info.elements * math.prod(nn.info(op.weights).shape[1:])
    if isinstance(op, nn.MatmulOp):
        return 2 * op.info.elements * nn.info(op.lhs).shape[-1]
    if isinstance(op, nn.AttentionOp):
        keys, depth = nn.info(op.key).shape[-2:]
        return 2 * math.prod(op.info.shape[:-1]) * keys * (depth + op.info.shape[-1])
    return 0


def bytes_of(launch: buf.LaunchOp, memory: object) -> int:
    """Of a table, a gather reads no more than it writes."""
    group, size = nn.Group(launch.body), buf.held(memory).bytes
    return min(size, group.output.bytes) if group.kind == "gather" else size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--precision")
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--tflops", type=float, required=True)
    parser.add_argument("--tbps", type=float, required=True)
    parser.add_argument("--time", action="store_true")
    given = parser.parse_args()
    options = {"shapes": parse_shapes(given.shape), "precision": given.precision}
    module = clathe.lower(given.model, to="buffer", target=given.target, **options)

    def floor_us(flops: int, moved: int) -> float:
        return max(flops / given.tflops, moved / given.tbps) / 1e6

    floors, flops, outside = {}, 0, {}
    for op in module.walk():
        if isinstance(op, buf.LaunchOp):
            work = operations(nn.Group(op.body))
            flops += work
            floors[op.label.data] = floor_us(work, sum(bytes_of(op, x) for x in op.operands))
            for memory in op.operands:
                if not isinstance(root := buf.Place.of(memory).root, buf.AllocOp):
                    outside[root] = bytes_of(op, memory)
    moved = sum(outside.values())
    print(f"{flops / 1e9:.1f} GFLOP, {moved / 1e6:.0f} MB: {floor_us(flops, moved):.0f} us")
    print(f"node by node: {sum(floors.values()):.0f} us")
    if given.time:
        model = clathe.compile(module)
        nodes = model.profile({p.name: np.ones(p.shape, p.dtype) for p in model.inputs})["nodes"]
        kinds: dict[str, list[tuple[float, float]]] = {}
        for node in nodes:
            time, floor = node["time_us"], floors[node["name"]]
            kinds.setdefault(node["kind"], []).append((time, floor))
            print(f"{time:9.1f} us {floor:9.1f} us {time / floor:6.1f}x  {node['name']}")
        for kind, pairs in kinds.items():
            time, floor = np.sum(pairs, 0)
            print(f"{len(pairs)} of {kind}: {time:.0f} us, {time / floor:.1f} times the floor")


if __name__ == "__main__":
    main()
