"""Starts the processes that build programs while the module is still being lowered.

They take seconds to open the device, but whether they have work is certain only once the kernels
are printed. So it is foreseen from the module's products. Equal ones share a kernel, and a few
kernels, or one chain, are one program, which needs no process. The cache notes which programs a
module with such products had, and so tells whether they are still there. A wrong guess costs only
time, since ``build_all`` starts the processes that it lacks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import pyopencl as cl
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects import nn
from ..runtime import expr
from ..runtime.builders import Builders, builds_one_at_a_time
from ..runtime.programs import are_built
from .export_plan import KERNELS_IN_A_PROGRAM

_PRODUCTS_FOR_A_BUILDER = 10
_PRODUCTS_IN_A_CHAIN = 40
"""With more different ones, a chain is usually cut into pieces."""
_CHAINED_ELEMENTS = 128 * 256
"""For each unit. A product with a larger result is usually launched alone."""


def start_builders(
    processes: Builders, module: ModuleOp, device: cl.Device, threads: int | None
) -> str | None:
    """The module holds its options. Gives the label to note its programs under, if any."""
    if not builds_one_at_a_time(device):
        return None
    products = [op for op in module.walk() if isinstance(op, nn.ProductOp)]
    outlines = Counter(map(_outline, products))
    count = min(len(products) // _PRODUCTS_FOR_A_BUILDER, len(outlines))
    if not count or _is_one_program(module, products, len(outlines)):
        return None
    options = sorted((name, str(value)) for name, value in module.attributes.items())
    label = repr((outlines, options, threads))
    if not are_built(device, label):
        processes.start(count)
    return label


def _is_one_program(module: ModuleOp, products: Sequence[nn.ProductOp], different: int) -> bool:
    target = nn.module_target(module)
    largest = max(expr.upper(expr.product(op.info.shape)) for op in products)
    chains = target.sm and not nn.is_disabled(module, "chaining")
    if chains and largest <= _CHAINED_ELEMENTS * target.units:
        return different <= _PRODUCTS_IN_A_CHAIN
    return different <= KERNELS_IN_A_PROGRAM


def _outline(op: Operation) -> str:
    """Without the weights' data, which no kernel depends on."""
    return " ".join([op.name, *map(str, (*op.operand_types, *op.result_types))])
