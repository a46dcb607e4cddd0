"""What a report says of control flow: its ops, and which nodes feed which across pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xdsl.ir import Block, BlockArgument, SSAValue

from ..dialects import buf, nn, ocl
from ..dialects.nn.flow import yielded
from ..dialects.plain_op import origin
from ..runtime.plan import Node, Piece


class Wiring:
    """Follows each value of the host from its sources: nodes, by name, and the model's inputs.
    What one step of a loop hands to the next is left out, so that the graph has no cycle."""

    def __init__(
        self,
        host: nn.HostOp,
        programs: Sequence[ocl.ProgramOp],
        pieces: Sequence[Piece],
        nodes: Sequence[Node],
    ) -> None:
        self.nodes, self._programs, self._pieces = list(nodes), programs, pieces
        inputs = host.body.block.args
        self._sources: dict[SSAValue, list[str | BlockArgument]] = {x: [x] for x in inputs}
        self._readers: dict[BlockArgument, list[str]] = {x: [] for x in inputs}
        self._visit(host.body.block)
        writers = ([s for s in self._of(x) if isinstance(s, str)] for x in host.output.values)
        self.summary: dict[str, Any] = {
            "flow": [_describe(op) for op in host.walk() if isinstance(op, nn.FlowOp)],
            "readers": dict(zip(host.inputs.data, self._readers.values())),
            "writers": dict(zip(host.output.names.data, writers)),
        }

    def _of(self, *values: SSAValue) -> list[str | BlockArgument]:
        return list(dict.fromkeys(s for value in values for s in self._sources.get(value, ())))

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, nn.CallOp):
                self._visit_call(op)
                continue
            for region in op.regions:
                self._sources |= zip(region.block.args, map(self._of, op.operands))
                self._visit(region.block)
            sides = [yielded(region) for region in op.regions] or [op.operands]
            self._sources |= zip(op.results, (self._of(*values) for values in zip(*sides)))

    def _visit_call(self, call: nn.CallOp) -> None:
        program = self._programs[call.piece.data]
        roots = [op for op in program.body.block.ops if isinstance(op, buf.RootOp)]
        read = zip((op.result for op in roots if isinstance(op, buf.InputOp)), call.operands)
        written = zip((op.result for op in roots if isinstance(op, buf.OutputOp)), call.results)
        operands, results = map(dict[SSAValue, SSAValue], (read, written))
        ops = (op for op in program.walk() if isinstance(op, ocl.NodeOp))
        for number, op in zip(self._pieces[call.piece.data].nodes, ops):
            report = self.nodes[number].report
            memory = dict.fromkeys(x for launch in op.launches for x in launch.memory)
            after: list[str] = [*report["after"]]
            for source in self._of(*(operands[x] for x in memory if x in operands)):
                if isinstance(source, str):
                    after.append(source)
                else:
                    self._readers[source].append(report["name"])
            self.nodes[number] = replace(self.nodes[number], report={**report, "after": after})
            for result in (results[x] for x in memory if x in results):
                self._sources.setdefault(result, []).append(report["name"])


def _describe(op: nn.FlowOp) -> dict[str, Any]:
    return {
        "name": op.label,
        "kind": op.name.removeprefix("nn."),
        "original_names": list(origin(op)),
        "sizes": list(map(repr, op.defined)),
        "pieces": [call.piece.data for call in op.walk() if isinstance(call, nn.CallOp)],
    }
