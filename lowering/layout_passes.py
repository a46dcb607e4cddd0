"""The layout passes, given the registry of implementations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..transforms import assign_layouts, eliminate_reorders
from ..transforms.implementation import Implementation
from .kernels.registry import IMPLEMENTATIONS


@dataclass(frozen=True)
class AssignLayouts(assign_layouts.AssignLayouts):
    __doc__ = assign_layouts.AssignLayouts.__doc__
    implementations: ClassVar[Sequence[Implementation]] = IMPLEMENTATIONS


@dataclass(frozen=True)
class EliminateReorders(eliminate_reorders.EliminateReorders):
    __doc__ = eliminate_reorders.EliminateReorders.__doc__
    implementations: ClassVar[Sequence[Implementation]] = IMPLEMENTATIONS
