"""The graph, its state, and fused groups of ops."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import HasParent, IsolatedFromAbove, IsTerminator, Pure

from ...errors import Error
from ...runtime.target import TARGETS, Target
from ..attributes import (
    BlobAttr,
    SettingsAttr,
    TargetAttr,
    TensorInfo,
    TensorType,
    TextAttr,
    TextsAttr,
    info,
)
from ..layout import Layout
from ..plain_op import PlainOp, require, verify_dominance
from ..scalar import YieldOp
from .base import TensorOp
from .elementwise import ConstantOp, MapOp
from .flow import CallOp, FlowOp, has_flow, symbols_of, verify_symbols
from .movement import ConcatOp, ReorderOp, ViewOp


class NetworkOp(PlainOp):
    """Has named inputs and outputs. Its arguments are passed in the layouts of their types."""

    inputs = prop_def(TextsAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def output(self) -> OutputOp:
        last = self.body.block.last_op
        if not isinstance(last, OutputOp):
            raise Error("an nn.graph must end in nn.output")
        return last

    def verify_(self) -> None:
        block, names = self.body.block, self.inputs.data
        require(len(set(names)) == len(names) == len(block.args), "each input needs its own name")
        require(isinstance(block.last_op, OutputOp), "a graph must end in nn.output")
        verify_dominance(self.body)
        for argument in block.args:
            info(argument)
        work = (CallOp,) if isinstance(self, HostOp) else (TensorOp, FusedOp)
        for op in block.ops:
            allowed = isinstance(op, (*work, FlowOp, StateOp, AssignOp, OutputOp))
            require(allowed, f"{op.name} cannot stand directly in a graph")
        if has_flow(block):
            verify_symbols(block, symbols_of([n for x in block.args for n in info(x).shape]))
        for kind in (StateOp, AssignOp):
            keys = [op.key.data for op in block.ops if isinstance(op, kind)]
            require(len(set(keys)) == len(keys), f"{kind.name} is repeated for one state")
        states = {op.key.data: info(op.result) for op in block.ops if isinstance(op, StateOp)}
        for op in block.ops:
            if isinstance(op, AssignOp):
                state, new = states.get(op.key.data), info(op.input)
                require(
                    state and (state.shape, state.dtype) == (new.shape, new.dtype),
                    f"no state {op.key.data!r} has the type of the assigned value",
                )
                _require_layout(new, state.physical if state else new.physical)


@irdl_op_definition
class GraphOp(NetworkOp):
    """A network.

    nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
      nn.output %x names=["y"]
    }
    """

    name = "nn.graph"


@irdl_op_definition
class HostOp(NetworkOp):
    """What is left of a graph with control flow once its straight pieces are graphs of their own.
    It calls them, and stays the same through all later stages."""

    name = "nn.host"


def _require_layout(value: TensorInfo, layout: Layout) -> None:
    require(
        layout.rank == value.rank
        and (value.layout is None or value.layout.same_memory(layout, value.shape)),
        f"the layout changes from {value.layout} to {layout} without a reorder",
    )


@irdl_op_definition
class OutputOp(PlainOp):
    """Names the results. They are row-major, unless ``layouts`` has an entry that is not empty."""

    name = "nn.output"
    values = var_operand_def(TensorType)
    names = prop_def(TextsAttr)
    layouts = opt_prop_def(TextsAttr)
    traits = traits_def(IsTerminator(), HasParent(GraphOp, HostOp))

    @property
    def declared(self) -> list[TensorInfo]:
        """Each result as the caller receives it."""
        texts = self.layouts.data if self.layouts else [""] * len(self.values)
        return [
            value.with_layout(Layout.parse(text) if text else Layout.plain(value.rank))
            for value, text in zip(map(info, self.values), texts)
        ]

    def verify_(self) -> None:
        names = self.names.data
        require(len(set(names)) == len(names) == len(self.values), "each output needs its own name")
        require(not self.layouts or len(self.layouts.data) == len(names), "a layout is missing")
        for value, declared in zip(self.values, self.declared):
            _require_layout(info(value), declared.physical)


@irdl_op_definition
class StateOp(PlainOp):
    """What a piece of state holds when a run begins.

    %sum = nn.state key="sum" initial=f32[2] [0.0, 0.0] : !nn.tensor<f32[2]>
    """

    name = "nn.state"
    key = prop_def(TextAttr)
    initial = prop_def(BlobAttr)
    result = result_def(TensorType)

    def verify_(self) -> None:
        blob, result = self.initial.data, info(self.result)
        require(
            (blob.dtype, blob.array.shape) == (result.dtype, result.shape), "wrong initial type"
        )


@irdl_op_definition
class AssignOp(PlainOp):
    """What a piece of state holds when the run is over: ``nn.assign %new key="sum"``."""

    name = "nn.assign"
    input = operand_def(TensorType)
    key = prop_def(TextAttr)


def is_pointwise(op: object) -> bool:
    return isinstance(op, MapOp | ReorderOp)


def verify_fused_body(
    body: Region, operands: Sequence[TensorInfo], results: Sequence[TensorInfo]
) -> None:
    last = body.block.last_op
    require(
        list(map(info, body.block.args)) == list(operands), "the body must take the operands' types"
    )
    require(
        isinstance(last, YieldOp) and results and list(map(info, last.operands)) == list(results),
        "the body must yield the results' types",
    )
    ops = [op for op in body.block.ops if op is not last]
    for op in ops:
        fusable = isinstance(op, TensorOp) and not isinstance(op, ViewOp | ConcatOp | ConstantOp)
        require(fusable, f"{op.name} cannot be fused")
    anchors = [op for op in ops if not is_pointwise(op)]
    require(len(anchors) <= 1, "only one op of a fused group may be other than elementwise")
    shapes = {result.shape for result in results} | {info(op.results[0]).shape for op in anchors}
    require(len(shapes) == 1, "all results must have the shape that the group computes")


@irdl_op_definition
class FusedOp(PlainOp):
    """Ops that run as one node: at most one anchor, such as a convolution, with elementwise ops
    before it (applied as it loads) and after it (applied as it stores).

        %y = nn.fused %x, %w, %b (%0: ..., %1: ..., %2: ...) {
          %3 = nn.conv %0, %1 ...
          %4 = nn.map %3, %2 ...
          nn.yield %4
        } : !nn.tensor<f32[1, 8, 5, 5], nhwc>

    Layout assignment records its choice in ``implementation`` and ``schedule``.
    """

    name = "nn.fused"
    inputs = var_operand_def(TensorType)
    implementation = opt_prop_def(TextAttr)
    schedule = opt_prop_def(SettingsAttr)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def verify_(self) -> None:
        verify_fused_body(self.body, list(map(info, self.inputs)), list(map(info, self.outputs)))


def graphs(module: ModuleOp) -> list[GraphOp]:
    return [op for op in module.ops if isinstance(op, GraphOp)]


def host_of(module: ModuleOp) -> HostOp | None:
    return next((op for op in module.ops if isinstance(op, HostOp)), None)


def networks(module: ModuleOp) -> Sequence[NetworkOp]:
    """What a caller runs: the host if there is one, and otherwise the graphs."""
    return [host] if (host := host_of(module)) else graphs(module)


def module_target(module: ModuleOp) -> Target:
    attribute = module.attributes.get("nn.target")
    return attribute.data if isinstance(attribute, TargetAttr) else TARGETS["cpu"]


def module_precision(module: ModuleOp) -> str | None:
    attribute = module.attributes.get("nn.precision")
    return attribute.data if isinstance(attribute, TextAttr) else None


def is_disabled(module: ModuleOp, feature: str) -> bool:
    attribute = module.attributes.get("nn.disable")
    return isinstance(attribute, TextsAttr) and feature in attribute.data
