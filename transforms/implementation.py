"""What the layout passes need to know about a way to run a fused group."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from xdsl.ir import SSAValue

from ..dialects.layout import Layout
from ..dialects.nn import Group, TensorInfo
from ..runtime.target import Target

Placement = Mapping[SSAValue, Layout]
"""The layout in memory of each argument and each result of a group's body."""

_STRIDED_SLOWDOWN = 6


class Implementation(Protocol):
    """Any implementation is right in any layout. Only its cost differs."""

    @property
    def name(self) -> str: ...

    def accepts(self, group: Group, target: Target) -> bool: ...

    def result_layouts(self, group: Group, target: Target) -> list[Layout]:
        """Layouts that it is good at writing, which the search adds to those around it."""
        ...

    def operand_layouts(self, group: Group, target: Target, result: Layout) -> list[Layout]:
        """How it wants each operand of the anchor when it writes ``result``."""
        ...

    def cost(self, group: Group, target: Target, placement: Placement) -> float:
        """Microseconds."""
        ...

    def schedule(self, group: Group, target: Target) -> dict[str, int]: ...


def traffic_cost(tensor: TensorInfo, layout: Layout, axis: int | None, target: Target) -> float:
    """Microseconds to pass over a tensor while stepping along ``axis``."""
    along = axis is None or tensor.shape[axis] == 1 or layout.innermost(tensor.shape) == axis
    slowdown = 1 if along else _STRIDED_SLOWDOWN
    return tensor.elements * tensor.dtype.size * slowdown / (target.gbps * 1e3)


def reorder_cost(tensor: TensorInfo, source: Layout, result: Layout, target: Target) -> float:
    """Microseconds for a copy from one layout to another; none if they are the same memory."""
    if source.same_memory(result, tensor.shape):
        return 0
    axis = result.innermost(tensor.shape)
    passes = (traffic_cost(tensor, layout, axis, target) for layout in (source, result))
    return target.launch_ns / 1e3 + sum(passes)
