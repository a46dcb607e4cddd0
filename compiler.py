"""The entry points that take a model: compile it for a device, or lower it to a stage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from .dialects import nn
from .errors import Error, UnsupportedError
from .lowering import pipeline
from .lowering.options import checked_features, checked_interface, checked_precision
from .lowering.sources import ModuleSource, open_source
from .runtime.target import Target, checked_threads
from .specialiser import program_for

if TYPE_CHECKING:
    import pyopencl as cl

    from .model import Model
    from .runtime.devices import Device
    from .runtime.executable import Executable


def lower(
    source: object,
    *,
    to: str,
    target: Target | Device | str | None = None,
    precision: str | None = None,
    shapes: Mapping[str, Any] | None = None,
    layouts: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    disable: Iterable[str] = (),
) -> ModuleOp:
    """A new module at stage ``to``: import, graph, layout, buffer or kernel. No device is needed.

    ``target`` is cpu, gpu, sm_80, sm_90, a device or its description. Left out, it is the module's
    own, or cpu. The other options are those of ``compile``.
    """
    module = open_source(source).build(*checked_interface(shapes, layouts, outputs))
    chosen = None if target is None else pipeline.resolve_target(target)
    if cores := checked_threads(threads):
        chosen = (chosen or pipeline.target_for(module)).with_cores(cores)
    if chosen and chosen != pipeline.target_for(module):
        pipeline.require_undecided(module, "the target")
    pipeline.configure(module, chosen, precision, disable)
    pipeline.lower_module(module, to)
    return module


def compile(
    source: object,
    *,
    device: Device | str = "auto",
    queue: cl.CommandQueue | None = None,
    precision: str | None = None,
    shapes: Mapping[str, Any] | None = None,
    layouts: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    disable: Iterable[str] = (),
    target: Target | str | None = None,
) -> Model:
    """Compile an ``.onnx``, ``.xml`` or ``.mlir`` file, ONNX bytes or proto, or a module.

    ``shapes`` gives inputs or symbolic dimensions a size or a ``range``; the others follow the
    inputs of each run. ``layouts`` pins values by name, and ``outputs`` names those to return.
    ``precision`` is f16 or bf16, ``disable`` holds any of fusion, layouts, sharing, chaining,
    vendor and tuning, and ``target`` stands in for the device's own description.
    """
    from .model import Model
    from .runtime import devices, lifetimes

    opened = open_source(source)
    sizes, pins, names = checked_interface(shapes, layouts, outputs)
    precision, features = checked_precision(precision), checked_features(disable)
    chosen = None if target is None else pipeline.resolve_target(target)
    cores = checked_threads(threads)

    def load(build: Callable[[], ModuleOp]) -> Executable:
        return _load(build, used, chosen, precision, features, cores)

    with lifetimes.using_drivers():
        used = devices.new_queue(device) if queue is None else devices.checked_queue(queue)
        if isinstance(opened, ModuleSource):
            return Model(used, load(lambda: opened.build(sizes, pins, names)))
        return Model(used, program_for(opened, sizes, pins, names, load))


def _fallbacks(target: Target) -> Iterator[Target]:
    """The target, and then the same with fewer vendor instructions."""
    yield target
    if target.sm == 90:
        yield replace(target, sm=80)
    if target.sm:
        yield target.portable


def _load(
    build: Callable[[], ModuleOp],
    queue: cl.CommandQueue,
    target: Target | None,
    precision: str | None,
    disable: tuple[str, ...],
    cores: int | None,
) -> Executable:
    import pyopencl as cl

    from .lowering import tuned
    from .lowering.export_plan import export_plan
    from .runtime.devices import describe, runs_chains
    from .runtime.executable import Executable
    from .runtime.programs import BuildError

    whole = describe(queue.device)
    native = whole.with_cores(cores or whole.units)
    targets = list(_fallbacks(target or native))
    refusals: list[str] = []
    for chosen in targets[-1:] if "vendor" in disable else targets:
        module: ModuleOp = build()
        decided = pipeline.stage_of(module) not in ("import", "graph") or (
            target is None
            and pipeline.stage_of(module) == "graph"
            and "nn.target" in module.attributes
        )
        pipeline.configure(module, None if decided else chosen, precision, disable)
        is_tuned = tuned.lower_for_device(module, queue.device)
        sm = min(native.sm, chosen.sm) if nn.module_target(module).sm else 0
        plan = export_plan(
            module, sm, runs_chains(queue.device), None if native == whole else cores
        )
        if (
            any("double" in source for source in plan.programs)
            and not queue.device.double_fp_config
        ):
            raise UnsupportedError(f"the model computes in f64, which {queue.device.name} lacks")
        summary = {**plan.summary, "device": queue.device.name.strip(), "fallbacks": refusals}
        try:
            return Executable(replace(plan, summary=summary), queue)
        except BuildError as error:
            if is_tuned:
                return _load(build, queue, target, precision, (*disable, "tuning"), cores)
            if chosen is targets[-1]:
                raise
            refusals.append(f"the instructions of sm_{chosen.sm} were left out: {error}")
        except cl.Error as error:
            raise Error(f"{queue.device.name} could not load the model: {error}") from error
    raise AssertionError("the last target either loads or raises")
