"""Cuts a graph with control flow into straight graphs, and a host program that calls them.

The ops between two ops of the host form a segment. Segments are visited last to first, and each
becomes a graph that computes what is wanted of it; what it reads from an earlier one is wanted
there in turn. Views, and what constants alone decide, belong to no segment: they are repeated in
each graph that reads them, so that weights are packed and views move no data.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..dialects import nn
from ..dialects.nn.flow import late_symbols
from ..dialects.plain_op import add_origin, origin
from ..errors import Error
from ..runtime import expr
from ..runtime.expr import Dim
from ..runtime.sizes import MOST_ELEMENTS
from .rewriting import insert_before


@dataclass(frozen=True)
class OutlineFlow(ModulePass):
    name = "outline-flow"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graphs = nn.graphs(op)
        if not any(nn.has_flow(graph.body.block) for graph in graphs):
            return
        if len(graphs) != 1:
            raise Error(f"a module must hold exactly one graph, not {len(graphs)}")
        (graph,) = graphs
        host = nn.HostOp.make(regions=[graph.detach_region(graph.body)], inputs=graph.inputs.data)
        Rewriter.replace_op(graph, [host, *_Outliner(host).run()])


@dataclass(eq=False)
class _Segment:
    end: Operation
    """The op of the host that follows it."""
    wanted: dict[SSAValue, None] = field(default_factory=dict[SSAValue, None])


class _Outliner:
    def __init__(self, host: nn.HostOp) -> None:
        self._segments: list[_Segment] = []
        self._homes: dict[Operation | Block, _Segment] = {}
        self._order: dict[Operation, int] = {}
        """All ops that leave the host."""
        self._repeated: set[Operation | Block] = set()
        self._constant: set[SSAValue] = set()
        self._late = late_symbols(host)
        self._visit(host.body.block)

    def _visit(self, block: Block) -> None:
        for op in [op for op in block.ops if not _is_work(op)]:
            _hand_over(op)
        pending: list[Operation] = []
        for op in block.ops:
            if not _is_work(op):
                self._segments.append(segment := _Segment(op))
                self._homes |= dict.fromkeys(pending, segment)
                pending = []
                for region in op.regions:
                    self._visit(region.block)
                continue
            self._order[op] = len(self._order)
            if is_constant := self._constant.issuperset(op.operands):
                self._constant.update(op.results)
            if is_constant or (isinstance(op, nn.ViewOp) and not isinstance(op, nn.PinOp)):
                self._repeated.add(op)
            else:
                pending.append(op)

    def run(self) -> list[nn.GraphOp]:
        pieces: list[tuple[_Segment, list[SSAValue], nn.GraphOp]] = []
        for segment in reversed(self._segments):
            for value in segment.end.operands:
                if home := segment if value.owner in self._repeated else self._home(value):
                    home.wanted[value] = None
            if segment.wanted:
                pieces.append((segment, *self._piece(segment)))
        pieces.reverse()
        made: dict[SSAValue, SSAValue] = {}
        numbers = {segment: number for number, (segment, _, _) in enumerate(pieces)}
        for segment in self._segments:
            if (number := numbers.get(segment)) is not None:
                _, inputs, graph = pieces[number]
                risks = dict(self._risks(graph))
                call = nn.CallOp.make(
                    (made.get(x, x) for x in inputs),
                    (value.type for value in segment.wanted),
                    piece=number,
                    requires=tuple(risks) or None,
                )
                add_origin(call, (name for op in risks.values() for name in origin(op)))
                insert_before(segment.end, call)
                made |= zip(segment.wanted, call.results)
            segment.end.operands = [made.get(x, x) for x in segment.end.operands]
        for op in reversed(self._order):
            Rewriter.erase_op(op)
        return [graph for _, _, graph in pieces]

    def _risks(self, graph: nn.GraphOp) -> Iterator[tuple[Dim, Operation]]:
        """What data could make negative, and must not: extents, and room left in slices and
        in 32 bits."""
        for op in graph.body.block.ops:
            shapes = [nn.info(value).shape for value in (*op.operands, *op.results)]
            margins = [n for shape in shapes for n in (*shape, MOST_ELEMENTS - expr.product(shape))]
            if isinstance(op, nn.SliceOp):
                counts = op.info.shape
                for corner in (op.starts.data, op.source_index(tuple(n - 1 for n in counts))):
                    for at, count, extent in zip(corner, counts, op.source.shape):
                        margins += (expr.minimum(count, 1) * n for n in (at, extent - 1 - at))
            for margin in margins:
                if expr.lower(margin) < 0 and self._late & expr.variables(margin):
                    yield margin, op

    def _home(self, value: SSAValue) -> _Segment | None:
        return self._homes.get(value.owner)

    def _piece(self, segment: _Segment) -> tuple[list[SSAValue], nn.GraphOp]:
        members: set[Operation] = set()
        inputs: dict[SSAValue, None] = {}
        pending = list(segment.wanted)
        for value in pending:
            op, home = value.owner, self._home(value)
            if isinstance(op, Operation) and (op in self._repeated or home is segment):
                pending += () if op in members else op.operands
                members.add(op)
            else:
                inputs[value] = None
                if home:
                    home.wanted[value] = None
        block = Block(arg_types=[value.type for value in inputs])
        copies: dict[SSAValue, SSAValue] = dict(zip(inputs, block.args))
        block.add_ops(op.clone(copies) for op in sorted(members, key=self._order.__getitem__))
        layouts = tuple(str(nn.info(value).layout or "") for value in segment.wanted)
        block.add_op(
            nn.OutputOp.make(
                (copies[value] for value in segment.wanted),
                names=tuple(f"out{number}" for number in range(len(layouts))),
                layouts=layouts if any(layouts) else None,
            )
        )
        names = tuple(f"in{number}" for number in range(len(inputs)))
        return list(inputs), nn.GraphOp.make(regions=[Region(block)], inputs=names)


def _is_work(op: Operation) -> bool:
    return isinstance(op, nn.TensorOp | nn.FusedOp)


def _hand_over(op: Operation) -> None:
    """Have an op of the host read each operand in the layout that it needs, and past any copies."""
    pins: dict[int, nn.TensorInfo] = {}
    if isinstance(op, nn.OutputOp) and op.layouts:
        pins = {at: kind for at, kind in enumerate(op.declared) if op.layouts.data[at]}
    for position, value in enumerate(op.operands):
        wanted = pins.get(position, nn.info(value).with_layout(None))
        while isinstance(copy := value.owner, nn.ReorderOp) and nn.info(copy.input) == wanted:
            add_origin(op, origin(copy))
            value = copy.input
        if nn.info(value) != wanted:
            copy = nn.ReorderOp.infer([value])
            pin = [nn.PinOp.make([copy.value], [nn.TensorType(wanted)])] if wanted.layout else []
            insert_before(op, copy, *pin)
            value = (pin or [copy])[0].value
        op.operands[position] = value
