"""The last steps towards a device: the target, the vendor instructions, and loading the plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import pyopencl as cl
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn, ocl
from ..errors import UnsupportedError
from ..runtime.builders import Builders, builders
from ..runtime.devices import describe, runs_chains
from ..runtime.dtypes import f64
from ..runtime.executable import Executable, Meanwhile
from ..runtime.instructions import unreachable
from ..runtime.plan import Plan
from ..runtime.programs import BuildError, note_built
from ..runtime.target import Target
from . import pipeline, tuned
from .early_builders import start_builders
from .export_plan import export_plan
from .options import Options


def vendor_level(module: ModuleOp, device: cl.Device | None) -> int:
    """The compute capability whose instructions the module's kernels may use there."""
    wanted = nn.module_target(module).sm
    return wanted if device is None else min(wanted, describe(device).sm)


def plan_for(
    module: ModuleOp, device: cl.Device, threads: int | None, within: Target | None = None
) -> Plan:
    """The module is at the kernel stage. ``within`` limits the vendor instructions further."""
    if not device.double_fp_config:
        _refuse_f64(module, device.name.strip())
    native = describe(device)
    sm = min(vendor_level(module, device), (within or native).sm)
    limited = native.with_cores(threads or native.units) != native
    groups = 0 if native.is_gpu else native.units
    return export_plan(module, sm, runs_chains(device), threads if limited else None, groups)


def load_module(
    build: Callable[[], ModuleOp],
    queue: cl.CommandQueue,
    options: Options,
    meanwhile: Meanwhile,
) -> Executable:
    """Compiles what ``build`` gives, and again with less if the driver refuses the kernels."""
    with builders(queue.device) as processes:
        return _load_module(build, queue, options, meanwhile, processes)


def _load_module(
    build: Callable[[], ModuleOp],
    queue: cl.CommandQueue,
    options: Options,
    meanwhile: Meanwhile,
    processes: Builders,
) -> Executable:
    device, native = queue.device, describe(queue.device)
    targets = list(_fallbacks(options.target or native.with_cores(options.threads or native.units)))
    refusals: list[str] = []
    labels: list[str | None] = []
    for chosen in targets[-1:] if "vendor" in options.disable else targets:
        module = build()
        is_own = options.target is None and not pipeline.keeps_target(module)
        is_open = pipeline.is_undecided(module) if options.target else is_own
        pipeline.configure(module, chosen if is_open else None, options.precision, options.disable)
        labels.append(start_builders(processes, module, device, options.threads))
        is_tuned = tuned.lower_for_device(module, device)
        plan = plan_for(module, device, options.threads, chosen)
        if is_own and chosen is not targets[-1] and (names := unreachable(device, plan.programs)):
            refusals.append(f"the driver cannot reach the CPU's instruction for {names[0]}")
            continue
        summary = {**plan.summary, "device": device.name.strip(), "fallbacks": refusals}
        try:
            executable = Executable(replace(plan, summary=summary), queue, meanwhile)
        except BuildError as error:
            if is_tuned:
                untuned = replace(options, disable=(*options.disable, "tuning"))
                return load_module(build, queue, untuned, meanwhile)
            if chosen is targets[-1]:
                raise
            vendor = f"sm_{chosen.sm}" if chosen.sm else "the CPU"
            refusals.append(f"the instructions of {vendor} were left out: {error}")
        else:
            for label in filter(None, labels):
                note_built(device, label, plan.programs)
            return executable
    raise AssertionError("the last target either loads or raises")


def _refuse_f64(module: ModuleOp, device: str) -> None:
    def is_f64(value: SSAValue) -> bool:
        if isinstance(value.type, ocl.PointerType):
            return ocl.pointee_of(value)[1].dtype is f64
        return isinstance(value.type, ocl.ValueType) and ocl.vector_of(value).dtype is f64

    wide = {
        key
        for key, kernel in ocl.kernels(module).items()
        if any(map(is_f64, (*kernel.pointers, *(x for op in kernel.walk() for x in op.results))))
    }
    for node in module.walk():
        if isinstance(node, ocl.NodeOp) and any(x.kernel.data in wide for x in node.launches):
            raise UnsupportedError(f"{node.label.data}: it computes in f64, which {device} lacks")


def _fallbacks(target: Target) -> Iterator[Target]:
    """The target, and then the same with fewer vendor instructions."""
    yield target
    if target.sm == 90:
        yield replace(target, sm=80)
    if target.dot == 4 or target.bf16_dot:
        yield replace(target, dot=min(target.dot, 2), bf16_dot=0)
    if target != target.portable:
        yield target.portable
