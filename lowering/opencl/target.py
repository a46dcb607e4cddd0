"""``-t opencl``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ...dialects import nn, ocl
from ..export_plan import export_plan
from ..pipeline import lower_module
from .printer import print_kernels


@dataclass(frozen=True)
class OpenCLTarget(Target):
    """Prints a module's kernels as OpenCL C, after any stages that it still has to pass.

    A module with chains or relays prints as the programs that the driver is given, in order.
    With ``portable``, vendor instructions print as their twins.
    """

    name = "opencl"
    portable: bool = False

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        lower_module(module, "kernel")
        sm = 0 if self.portable else nn.module_target(module).sm
        ops = (op for each in ocl.programs(module) for op in each.body.ops)
        if any(isinstance(op, ocl.ChainOp | ocl.RelayOp) for op in ops):
            programs = enumerate(export_plan(module, sm).programs)
            output.write("\n".join(f"// Program {number}\n{text}" for number, text in programs))
        else:
            output.write(print_kernels(list(ocl.kernels(module).values()), sm))
