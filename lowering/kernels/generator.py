"""The base of all implementations: a cost model from what each one reads and writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.layout import Layout
from ...dialects.nn.flow import late_symbols
from ...dialects.plain_op import origin
from ...errors import Error, UnsupportedError
from ...runtime import expr
from ...runtime.expr import Dim
from ...runtime.target import Target
from ...transforms.implementation import Placement, traffic_cost
from .body import Body

GPU_LANES = 256
"""The size of a work-group, unless a schedule has a reason for another."""


class Choice(NamedTuple):
    implementation: str
    schedule: dict[str, int]


@dataclass(frozen=True)
class Job:
    """What a generator is asked to build."""

    group: nn.Group
    target: Target
    schedule: Mapping[str, int]
    kernel: Callable[[int, Dim], Body]
    """Starts a kernel with so many lanes and tiles. A node's kernels run one after the other."""

    def setting(self, name: str, optional: bool = False, most: int = 1024) -> int:
        """An optional one that is left out is 0."""
        if (value := self.schedule.get(name, 0)) < (not optional):
            raise Error(f"the schedule of this {self.group.kind} needs a positive {name!r}")
        if value > most:
            raise Error(f"the schedule of this {self.group.kind} needs {name!r} of at most {most}")
        return value


class Generator(ABC):
    """An implementation. See ``transforms.implementation`` for what the layout passes ask of it."""

    name: str

    @abstractmethod
    def accepts(self, group: nn.Group, target: Target) -> bool: ...

    @abstractmethod
    def generate(self, job: Job) -> None: ...

    def result_layouts(self, group: nn.Group, target: Target) -> list[Layout]:
        return []

    def operand_layouts(self, group: nn.Group, target: Target, result: Layout) -> list[Layout]:
        """By default an operand of the result's rank follows the result."""
        ranks = [nn.info(value).rank for value in group.anchor.operands] if group.anchor else []
        keeps = group.anchor is not None and group.anchor.KEEPS_LAYOUT
        followed = result if keeps else Layout.ordered(result.order)
        return [followed if rank == result.rank else Layout.plain(rank) for rank in ranks]

    def schedule(self, group: nn.Group, target: Target) -> dict[str, int]:
        return {}

    def alternatives(self, group: nn.Group, target: Target) -> list[Choice]:
        """What tuning may try in the layouts that the group has, the best estimate first."""
        return []

    def precision(self, group: nn.Group, target: Target) -> str:
        """The type that the node stores, or multiplies in if that is narrower."""
        integers = isinstance(group.anchor, nn.ProductOp) and group.anchor.multiplies_bytes
        return "int8" if integers else group.output.dtype.name

    def result_axis(self, group: nn.Group, placement: Placement) -> int | None:
        """The axis along which neighbouring lanes write."""
        return placement[group.results[0]].innermost(group.output.shape)

    def operand_access(
        self, group: nn.Group, placement: Placement, operand: int
    ) -> tuple[int | None, float]:
        """The axis along which an operand of the anchor is read, and how many times."""
        return self.result_axis(group, placement), 1

    def arithmetic_time(self, group: nn.Group, target: Target, placement: Placement) -> float:
        """Microseconds."""
        return group.output.elements * group.arithmetic(group.epilogue) / (target.gflops * 500)

    def busy_time(self, group: nn.Group, target: Target) -> float:
        """Microseconds on the device in the layouts that the group has, without the launch."""
        placement = {value: nn.info(value).physical for value in (*group.arguments, *group.results)}
        return self.cost(group, target, placement) - target.launch_ns / 1e3

    def cost(self, group: nn.Group, target: Target, placement: Placement) -> float:
        def traffic(value: SSAValue, axis: int | None) -> float:
            return traffic_cost(nn.info(value), placement[value], axis, target)

        axis = self.result_axis(group, placement)
        time = target.launch_ns / 1e3 + self.arithmetic_time(group, target, placement)
        time += sum(traffic(result, axis) for result in group.results)
        time += sum(traffic(value, axis) for value in group.arguments if value in group.epilogue)
        for operand, prologue in enumerate(group.prologues):
            along, passes = self.operand_access(group, placement, operand)
            time += passes * sum(traffic(v, along) for v in group.arguments if v in prologue)
        return time


def require_short_axes(op: nn.TensorOp) -> None:
    """Addresses have 64 bits where they need them, but a position that is computed with has 32."""
    for tensor in map(nn.info, (*op.operands, op.value)):
        long = [extent for extent in tensor.shape if expr.upper(extent) >= 2**31]
        # The host checks an extent that data decides, before each call.
        late = late_symbols(op.get_toplevel_object()) if long else set[expr.Var]()
        if any(late.isdisjoint(expr.variables(extent)) for extent in long):
            raise UnsupportedError(
                f"{', '.join(origin(op)) or op.name}: {op.kind_name} takes fewer than 2^31 "
                f"elements along each axis, and {tensor} has more"
            )


def widest_vector(extent: Dim, most: int, dividing: bool = False) -> int:
    """The greatest power of two up to ``most`` that fits in, or that divides, the extent."""
    width = most
    while width > 1 and (
        expr.known_factor(extent) % width if dividing else expr.upper(extent) < width
    ):
        width //= 2
    return width


def access_width(target: Target, tensor: nn.TensorInfo) -> int:
    """The elements of one full vector access."""
    return min(16 // tensor.dtype.size, 8) if target.is_gpu else min(target.lanes, 16)
