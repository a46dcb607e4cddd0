"""Puts every computation into an ``nn.fused``, together with the maps around it.

1. Walk in order. Groups are numbered as they are made, and each computation that is not a map
   starts one. A map joins the highest-numbered group that it depends on, if it reads that group
   directly and has its shape, and otherwise starts its own. So a group only depends on lower
   numbers.
2. A group of maps that serves only the maps of one later group, of the same shape, moves into it.
3. Cheap maps that serve only the first operand of an anchor move before that anchor, if that spares
   the memory for their result: they are a whole group, or all they read from theirs is stored
   anyway.
4. Write the groups out by number, each followed by the views and concats that wait for it.

A map that reads a quantised tensor moves in steps 2 and 3 without those before it, so that the
narrow tensor is the one in memory. A map that unpacks weights moves before each of its anchors.

Maps only ever move to a higher number, and groups have a largest size, so there are no cycles and
the time is linear.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ..dialects import nn
from ..dialects.algebra import region_cost
from .patterns import is_narrow, ops_of, producer, unpacks_weights
from .rewriting import GraphPass, fuse, insert_before, is_computation, wrap

_MOST_OPERANDS = 16
_MOST_OPS = 64
# A contraction loads each element many times, the other anchors about once.
_CONTRACTION_PROLOGUE_COST = 6
_PROLOGUE_COST = 32


@dataclass(frozen=True)
class FuseElementwise(GraphPass):
    name = "fuse-elementwise"

    def run(self, graph: nn.GraphOp, module: ModuleOp) -> None:
        for op in ops_of(graph, nn.TensorOp):
            _own_weights(op)
        computations = [op for op in ops_of(graph, nn.TensorOp) if is_computation(op)]
        if nn.is_disabled(module, "fusion"):
            for op in computations:
                wrap(op)
        elif computations:
            grouping = _Grouping(graph)
            for op in computations:
                if isinstance(op, nn.MapOp):
                    grouping.gather_maps(op)
            for op in computations:
                grouping.take_prologue(op)
                grouping.take_widening(op)
            grouping.emit()


def _own_weights(op: nn.TensorOp) -> None:
    for position, operand in enumerate(op.operands):
        source = producer(operand, nn.MapOp)
        if source and _loads(op) and unpacks_weights(source) and not operand.has_one_use():
            insert_before(op, twin := source.clone())
            op.operands[position] = twin.value


def _loads(op: nn.TensorOp) -> bool:
    """Whether an op may widen narrow operands as it loads them, however often it does."""
    return isinstance(op, nn.ConvOp | nn.MatmulOp | nn.GenerateOp | nn.PoolOp | nn.AxesOp)


@dataclass(eq=False)
class _Group:
    ops: list[Operation]
    followers: list[Operation] = field(default_factory=list[Operation])
    """The ops outside any group that depend on no later group than this."""

    def has_room(self, more: Sequence[Operation]) -> bool:
        ops = {*self.ops, *more}
        operands = {x for op in ops for x in op.operands if x.owner not in ops}
        return len(ops) <= _MOST_OPS and len(operands) <= _MOST_OPERANDS


class _Grouping:
    def __init__(self, graph: nn.GraphOp) -> None:
        self._end = graph.output
        self._position = {op: i for i, op in enumerate(graph.body.block.ops) if op is not self._end}
        # Number 0 stands for the inputs.
        self._groups = [_Group([])]
        self._group_of: dict[object, _Group] = {}
        numbers: dict[object, int] = {}
        for op in self._position:
            number = max((numbers.get(x.owner, 0) for x in op.operands), default=0)
            if is_computation(op) or isinstance(op, nn.FusedOp):
                latest = [x for x in op.operands if numbers.get(x.owner, 0) == number]
                if not self._can_join(op, latest, self._groups[number]):
                    number = len(self._groups)
                    self._groups.append(_Group([]))
                self._move([op], self._groups[number])
            else:
                self._groups[number].followers.append(op)
            numbers[op] = number

    def gather_maps(self, op: nn.MapOp) -> None:
        group = self._group_of[op]
        for operand in op.inputs:
            source = self._group_of.get(operand.owner)
            if source and source is not group and nn.info(operand).shape == op.info.shape:
                maps = self._serving(source, {x for x in group.ops if isinstance(x, nn.MapOp)})
                if len(maps) != len(source.ops):
                    maps = _after_narrow(maps, source)
                if maps and group.has_room(maps):
                    self._move(maps, group)

    def take_widening(self, anchor: nn.TensorOp) -> None:
        group = self._group_of[anchor]
        for operand in anchor.operands if _loads(anchor) else ():
            op, source = producer(operand, nn.MapOp), self._group_of.get(operand.owner)
            if op and source and source is not group and operand.has_one_use():
                dequantises = is_narrow(op.inputs[0]) and _after_narrow([op], source)
                if dequantises and region_cost(op.body) <= 2 and group.has_room([op]):
                    self._move([op], group)

    def take_prologue(self, anchor: nn.TensorOp) -> None:
        budget = _prologue_budget(anchor)
        widens_only = budget is None and (anchor.kind_name in ("pool", "resize"))
        budget = _CONTRACTION_PROLOGUE_COST if widens_only else budget
        if budget is None or not anchor.operands[0].has_one_use():
            return
        first, group = anchor.operands[0], self._group_of[anchor]
        source = self._group_of.get(first.owner)
        if source is None or not isinstance(first.owner, nn.MapOp):
            return
        maps = self._serving(source, {first.owner}, first.owner)
        if widens_only and not _reads_bytes(maps):
            return
        left = [x for op in maps for x in op.operands if x.owner in source.ops]
        stored = all(self._is_stored(x, source) for x in left if x.owner not in maps)
        if stored and sum(region_cost(op.body) for op in maps) <= budget and group.has_room(maps):
            self._move(maps, group)

    def emit(self) -> None:
        for group in self._groups:
            loose = group.followers
            if group.ops and isinstance(group.ops[0], nn.FusedOp):
                loose = group.ops + loose
            elif group.ops:
                fuse(group.ops, InsertPoint.before(self._end))
            for op in loose:
                op.detach()
                insert_before(self._end, op)

    def _can_join(self, op: Operation, latest: list[SSAValue], group: _Group) -> bool:
        """``latest`` are the operands that depend on the group."""
        return (
            isinstance(op, nn.MapOp)
            and all(self._group_of.get(x.owner) is group for x in latest)
            and not isinstance(group.ops[0], nn.ScatterOp | nn.FusedOp)
            and nn.info(latest[0]).shape == op.info.shape
            and group.has_room([op])
        )

    def _serving(
        self, group: _Group, users: set[Operation], root: nn.MapOp | None = None
    ) -> list[nn.MapOp]:
        """``root``, and the maps of a group that only ``users`` need, directly or not."""
        maps: list[nn.MapOp] = []
        for op in reversed(group.ops):
            if not isinstance(op, nn.MapOp) or op.value.first_use is None:
                continue
            if op is root or all(use.operation in users for use in op.value.uses):
                maps.append(op)
                users.add(op)
        return maps

    def _is_stored(self, value: SSAValue, group: _Group) -> bool:
        return any(self._group_of.get(use.operation) is not group for use in value.uses)

    def _move(self, ops: Sequence[Operation], group: _Group) -> None:
        for op in ops:
            if op in self._group_of:
                self._group_of[op].ops.remove(op)
            self._group_of[op] = group
        group.ops = sorted((*group.ops, *ops), key=self._position.__getitem__)


def _reads_bytes(maps: Sequence[nn.MapOp]) -> bool:
    """Whether all large operands are bytes, which are cheaper to widen again than to store wide."""
    operands = (nn.info(x) for op in maps for x in op.inputs if x.owner not in maps)
    return all(x.dtype.size == 1 for x in operands if x.shape == maps[0].info.shape)


def _after_narrow(maps: list[nn.MapOp], group: _Group) -> list[nn.MapOp]:
    """Those of the maps, given last first, that follow the group's narrow values, if the maps read
    nothing else of the group."""
    later: list[nn.MapOp] = []
    for op in maps:
        users = {use.operation for use in op.value.uses}
        if not is_narrow(op.value) and all(x in later or x not in maps for x in users):
            later.append(op)
    read = [x for op in later for x in op.inputs if x.owner in group.ops and x.owner not in later]
    return later if all(map(is_narrow, read)) else []


def _prologue_budget(op: nn.TensorOp) -> int | None:
    """The most work for each element that an op takes on as it loads its first operand."""
    match op:
        case nn.MatmulOp() | nn.BinaryConvOp():
            return _CONTRACTION_PROLOGUE_COST
        case nn.ConvOp():
            dense = {*op.taps, *op.strides.data, *op.input_steps, op.group_count} == {1}
            unpadded = {*op.before.data, *op.after.data} == {0}
            return _CONTRACTION_PROLOGUE_COST if dense and unpadded else None
        case nn.PoolOp():
            windows = zip(op.taps, op.tap_steps, op.strides.data)
            apart = all((taps - 1) * step < stride for taps, step, stride in windows)
            return _PROLOGUE_COST if apart else None
        case _:
            return _PROLOGUE_COST if isinstance(op, nn.AxesOp) else None
