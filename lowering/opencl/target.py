"""``-t opencl``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ...dialects import nn, ocl
from ..pipeline import lower_module
from .printer import print_kernels


@dataclass(frozen=True)
class OpenCLTarget(Target):
    """Prints a module's kernels as OpenCL C, after any stages that it still has to pass.

    With ``portable``, vendor instructions print as their twins.
    """

    name = "opencl"
    portable: bool = False

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        lower_module(module, "kernel")
        sm = 0 if self.portable else nn.module_target(module).sm
        output.write(print_kernels(list(ocl.kernels(module).values()), sm))
