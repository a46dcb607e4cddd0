"""Memory and the steps that use it, as plain objects: what the analyses of sharing decide on."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from ..dialects import buf, nn
from ..dialects.layout import Layout, at_index, index_variables
from ..runtime.expr import Dim, Dims


@dataclass(eq=False)
class Memory:
    """Where a tensor is kept: a root of its own, or part of ``base``."""

    info: nn.TensorInfo
    kind: type[buf.RootOp] = buf.AllocOp
    properties: dict[str, object] = field(default_factory=dict[str, object])
    base: Memory | None = None
    index: Dims = ()
    """The base's index, over the ``index_variables`` of this memory."""
    fixed: str | None = None
    """Why it cannot be given a home; None while it can."""
    whole: bool = False
    """Whether its producer first fills it, and so needs a root."""
    ready: int = -1
    """The position in the graph after which it holds its value."""
    overwrites: Memory | None = None
    read_names: frozenset[str] = frozenset()
    """Source names for the launches that read it."""
    write_names: frozenset[str] = frozenset()
    name_hint: str | None = None

    def view(self, info: nn.TensorInfo, index: Dims) -> Memory:
        root, composed = self.locate(index)
        return Memory(info, base=root, index=composed, write_names=self.write_names)

    def move_to(self, home: Memory) -> None:
        self.base, self.index = home.locate()
        self.write_names |= home.write_names

    def locate(self, index: Dims | None = None) -> tuple[Memory, Dims]:
        """The root, and its index for an index of this memory (any element, if left out)."""
        memory = self
        index = index_variables(self.info.shape) if index is None else index
        while memory.base:
            memory, index = memory.base, tuple(at_index(part, index) for part in memory.index)
        return memory, index

    @property
    def root(self) -> Memory:
        memory = self
        while memory.base:
            memory = memory.base
        return memory

    @property
    def address(self) -> Dim:
        root, index = self.locate()
        return root.info.address(index)

    @property
    def is_all_of_root(self) -> bool:
        """Whether it shows the whole root, with each element at its own index."""
        root, index = self.locate()
        return root.info.shape == self.info.shape and index == index_variables(root.info.shape)

    @property
    def has_halo(self) -> bool:
        return bool(self.info.physical.halo)


def without_halo(info: nn.TensorInfo) -> nn.TensorInfo:
    return info.with_layout(info.layout and Layout(info.layout.pieces))


class Phase(IntEnum):
    """The order of steps that stand at one position in the graph."""

    COMPUTE = 0
    HALO = 1
    OUTPUT = 2
    STATE = 3


@dataclass(eq=False)
class Step:
    """A future launch: a fused group, or else a copy."""

    time: tuple[int, Phase]
    reads: list[Memory]
    writes: list[Memory]
    fused: nn.FusedOp | None = None
    reason: str | None = None
    names: tuple[str, ...] = ()

    @cached_property
    def group(self) -> nn.Group | None:
        return nn.Group(self.fused.body) if self.fused else None

    @property
    def is_scatter(self) -> bool:
        return self.group is not None and isinstance(self.group.anchor, nn.ScatterOp)

    def reads_pointwise(self, operand: int) -> bool:
        return self.group is None or self.group.reads_pointwise(operand)
