"""The buf dialect: memory, views of it, and the launches that read and write it, in order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.traits import IsolatedFromAbove, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ..runtime.expr import Dim, Dims
from .attributes import (
    BlobAttr,
    DimsAttr,
    IntAttr,
    PlainAttr,
    SettingsAttr,
    TensorInfo,
    TensorType,
    TextAttr,
)
from .layout import at_index, index_variables
from .nn.elementwise import ConstantData
from .nn.graph import verify_fused_body
from .plain_op import PlainOp, require, verify_dominance

ALIGNMENT = 128
"""Of each offset in the arena, in bytes."""


@irdl_attr_definition
class MemoryType(PlainAttr[TensorInfo], TypeAttribute):
    """Where a tensor is kept: ``!buf.memory<f32[1, 8, 5, 5], nhwc>``."""

    name = "buf.memory"

    def text(self) -> str:
        return str(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> TensorInfo:
        return TensorType(TensorType.parse_bare(parser)).data


def held(value: SSAValue) -> TensorInfo:
    """The tensor that a piece of memory holds."""
    if not isinstance(value.type, MemoryType):
        raise VerifyException(f"expected memory, not {value.type}")
    return value.type.data


class RootOp(PlainOp):
    """Memory of its own, dense in the layout of its type."""

    result = result_def(MemoryType)


@irdl_op_definition
class InputOp(RootOp):
    """The caller's array, which is never written: ``%x = buf.input key="x" : ...``."""

    name = "buf.input"
    key = prop_def(TextAttr)


@irdl_op_definition
class OutputOp(RootOp):
    """The array that the caller gets: ``%y = buf.output key="y" : ...``."""

    name = "buf.output"
    key = prop_def(TextAttr)


@irdl_op_definition
class ConstantOp(RootOp):
    """Logical data, converted and packed as the type says."""

    name = "buf.constant"
    data = prop_def(BlobAttr)
    traits = traits_def(ConstantData())

    def verify_(self) -> None:
        require(self.data.data.array.shape == held(self.result).shape, "the data has another shape")


@irdl_op_definition
class StateOp(RootOp):
    """Memory that lasts between runs."""

    name = "buf.state"
    key = prop_def(TextAttr)
    initial = prop_def(BlobAttr)


@irdl_op_definition
class AllocOp(RootOp):
    """An intermediate, each element of which is written once.

        %b = buf.alloc %a offset=0 : !buf.memory<f32[4, 4]>

    With an operand, it takes over that allocation's memory in the launch that reads it last.
    ``offset`` is its place in the arena, in bytes, and ``reason`` says why it shares with nothing.
    """

    name = "buf.alloc"
    overwrites = var_operand_def(MemoryType)
    offset = opt_prop_def(IntAttr)
    reason = opt_prop_def(TextAttr)


@irdl_op_definition
class ViewOp(PlainOp):
    """Part of other memory. ``index`` is the base's index, over the view's ``at 0``, ``at 1``, ...

    %v = buf.view %a index=[at 0<0:3>, at 1<0:1> + 2] : !buf.memory<f32[4, 2]>
    """

    name = "buf.view"
    base = operand_def(MemoryType)
    index = prop_def(DimsAttr)
    result = result_def(MemoryType)

    def verify_(self) -> None:
        base = held(self.base)
        require(len(self.index.data) == base.rank, f"the index must have {base.rank} entries")
        require(held(self.result).dtype is base.dtype, f"a view of {base.dtype} must hold that")


@dataclass(frozen=True)
class Place:
    """A view, followed down to its root."""

    root: RootOp
    index: Dims
    """The root's index, over the ``index_variables`` of the view."""

    @staticmethod
    def of(value: SSAValue) -> Place:
        index = index_variables(held(value).shape)
        while isinstance(view := value.owner, ViewOp):
            index, value = tuple(at_index(part, index) for part in view.index.data), view.base
        if not isinstance(value.owner, RootOp):
            raise VerifyException("memory must come from an op of the buf dialect")
        return Place(value.owner, index)

    @property
    def address(self) -> Dim:
        """Elements from the start of the root, over the ``index_variables`` of the view."""
        return held(self.root.result).address(self.index)


@irdl_op_definition
class LaunchOp(PlainOp):
    """Runs a fused body. Its last ``writes`` operands take the body's results.

        buf.launch %x, %y writes=1 label="relu" implementation="pointwise" (%0: !nn.tensor<...>) {
          ...
        }

    ``label`` is unique in the program. ``reason`` says why a copy could not be avoided.
    ``tuned=1`` says that the schedule was chosen by measurement.
    """

    name = "buf.launch"
    memory = var_operand_def(MemoryType)
    writes = prop_def(IntAttr)
    label = prop_def(TextAttr)
    implementation = opt_prop_def(TextAttr)
    schedule = opt_prop_def(SettingsAttr)
    tuned = opt_prop_def(IntAttr)
    reason = opt_prop_def(TextAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())
    REMARKS: ClassVar[tuple[str, ...]] = "label", "reason"

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[: len(self.operands) - self.writes.data])

    @property
    def written(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[len(self.operands) - self.writes.data :])

    def verify_(self) -> None:
        require(0 < self.writes.data <= len(self.operands), "a launch must write some operands")
        verify_fused_body(self.body, list(map(held, self.reads)), list(map(held, self.written)))


@irdl_op_definition
class ProgramOp(PlainOp):
    """Launches that run one after the other. Inputs and outputs stand in the caller's order.

    Once memory is planned, ``arena_bytes`` is what the allocations take together, and
    ``peak_live_bytes`` the most that is in use at one time.
    """

    name = "buf.program"
    arena_bytes = opt_prop_def(IntAttr)
    peak_live_bytes = opt_prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def verify_(self) -> None:
        from .buf_verifier import verify_program  # which is written in terms of these ops

        verify_dominance(self.body)
        verify_program(self)


def programs(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]


BUF = Dialect(
    "buf",
    [ProgramOp, InputOp, OutputOp, ConstantOp, StateOp, AllocOp, ViewOp, LaunchOp],
    [MemoryType],
)
