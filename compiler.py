"""The entry points: compile a model, lower it to a stage, run passes, write a module out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline
from xdsl.universe import Universe
from xdsl.utils.exceptions import ArgSpecParseError

from .dialects import nn
from .dialects.layout import Layout
from .dialects.weights import stored_beside
from .errors import Error, UnsupportedError
from .lowering import pipeline
from .lowering.sources import Source, open_source
from .lowering.stages import PASSES
from .runtime import expr
from .runtime.cache import replacing
from .runtime.signature import Port, bind_sizes
from .runtime.target import Target, target_of

if TYPE_CHECKING:
    import pyopencl as cl

    from .model import Model, Shapes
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
    own, or cpu.
    """
    module = open_source(source).build(shapes, layouts, outputs)
    chosen = (
        nn.module_target(module) if target is None else target_of(getattr(target, "target", target))
    )
    if chosen != nn.module_target(module) and pipeline.stage_of(module) not in ("import", "graph"):
        raise Error(
            f"the target of a module at the {pipeline.stage_of(module)} stage is already decided"
        )
    if threads and not chosen.is_gpu:
        chosen = replace(chosen, units=min(chosen.units, threads))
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
    """Compile an ``.onnx`` or ``.mlir`` file, ONNX bytes or proto, or a module. See docs/python.md."""
    from .model import Model

    opened = open_source(source)
    queue = _queue_for(device, threads) if queue is None else _checked(queue)
    chosen = None if target is None else target_of(target)
    features = (disable,) if isinstance(disable, str) else tuple(disable)
    pipeline.configure(ModuleOp([]), None, precision, features)

    def executable(sizes: Mapping[str, Any] | None) -> Executable:
        return _load(
            lambda: opened.build(sizes, layouts, outputs), queue, chosen, precision, features
        )

    if shapes or not any(expr.variables(n) for port in opened.inputs for n in port.shape):
        if not _leaves_free(opened, shapes or {}):
            ready = executable(shapes)
            return Model(queue, ready.plan.inputs, ready.plan.outputs, ready)
    ports, results = _declared(opened, shapes or {}, layouts or {}, outputs)

    def specialise(physical: Shapes) -> Executable:
        sizes: dict[str, Any] = {}
        for port, shape in zip(ports, physical):
            bind_sizes([port], [shape])
            text = (layouts or {}).get(port.name)
            order = Layout.parse(text).order if text else range(len(shape))
            sizes[port.name] = tuple(extent for _, extent in sorted(zip(order, shape)))
        return executable(sizes)

    return Model(queue, ports, results, specialise)


def run_passes(module: ModuleOp, passes: str) -> ModuleOp:
    """Run a pipeline such as ``"a,b{option=1}"`` on the module, in place, and return it."""
    known = Universe.get_multiverse().all_passes | PASSES
    try:
        parsed = PassPipeline.parse_spec(known, passes)
    except (ValueError, ArgSpecParseError) as error:
        raise Error(f"cannot read the pipeline {passes!r}: {error}") from None
    pipeline.verify(module)
    with pipeline.diagnostics():
        parsed.apply(pipeline.new_context(), module)
    pipeline.verify(module)
    return module


def write_module(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write the module's text, and its large constants to ``PATH.weights`` beside it."""
    try:
        with stored_beside(path, pipeline.blobs_of(module)), replacing(Path(path)) as stream:
            stream.write(f"{module}\n".encode())
    except OSError as error:
        raise Error(f"cannot write {path}: {error}") from None


def _queue_for(device: Device | str, threads: int | None) -> cl.CommandQueue:
    import pyopencl as cl

    from .runtime import devices

    return cl.CommandQueue(devices.context_for(devices.select(device), threads))


def _checked(queue: cl.CommandQueue) -> cl.CommandQueue:
    import pyopencl as cl

    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise UnsupportedError(
            "queue runs out of order; pass an in-order queue of the same context"
        )
    return queue


def _fallbacks(target: Target) -> Iterator[Target]:
    """The target, and then the same with fewer vendor instructions."""
    yield target
    if target.sm == 90:
        yield replace(target, sm=80)
    if target.sm:
        yield replace(target, sm=0, local_bytes=min(target.local_bytes, 48 << 10))


def _load(
    build: Any,
    queue: cl.CommandQueue,
    target: Target | None,
    precision: str | None,
    disable: tuple[str, ...],
) -> Executable:
    import pyopencl as cl

    from .lowering.export_plan import export_plan
    from .runtime.devices import describe
    from .runtime.executable import Executable
    from .runtime.programs import BuildError

    native = describe(queue.device)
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
        pipeline.lower_module(module, "kernel")
        plan = export_plan(module, min(native.sm, chosen.sm) if nn.module_target(module).sm else 0)
        if (
            any("double" in source for source in plan.programs)
            and not queue.device.double_fp_config
        ):
            raise UnsupportedError(f"the model computes in f64, which {queue.device.name} lacks")
        summary = {**plan.summary, "device": queue.device.name.strip(), "fallbacks": refusals}
        try:
            return Executable(replace(plan, summary=summary), queue)
        except BuildError as error:
            if chosen is targets[-1]:
                raise
            refusals.append(f"the instructions of sm_{chosen.sm} were left out: {error}")
        except cl.Error as error:
            raise Error(f"{queue.device.name} could not load the model: {error}") from error
    raise AssertionError("the last target either loads or raises")


def _leaves_free(source: Source, shapes: Mapping[str, Any]) -> bool:
    """Whether some dimension still has to follow the inputs of each run."""
    whole = [port for port in source.inputs if isinstance(shapes.get(port.name), tuple | list)]
    bound = {
        *shapes,
        *(var.name for port in whole for n in port.shape for var in expr.variables(n)),
    }
    rest = (port for port in source.inputs if port not in whole)
    return any(
        var.name not in bound for port in rest for n in port.shape for var in expr.variables(n)
    )


def _declared(
    source: Source,
    shapes: Mapping[str, Any],
    layouts: Mapping[str, str],
    outputs: Sequence[str] | None,
) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a model whose shapes follow its inputs."""
    from .dialects.builder import CoreBuilder

    def dimension(name: str, size: int | range) -> expr.Dim:
        return CoreBuilder.symbol(name, size) if isinstance(size, range) else int(size)

    names = {port.name for port in source.inputs}
    names |= {var.name for port in source.inputs for n in port.shape for var in expr.variables(n)}
    if unknown := [name for name in shapes if name not in names]:
        raise Error(f"shapes names {unknown}, but the model only has {sorted(names)}")
    sizes = {
        name: dimension(name, s) for name, s in shapes.items() if not isinstance(s, tuple | list)
    }

    def port_of(port: Port) -> Port:
        shape = tuple(expr.substitute(extent, sizes) for extent in port.shape)
        if port.name not in sizes and port.name in shapes:
            given = enumerate(shapes[port.name])
            shape = tuple(dimension(f"{port.name}:{axis}", size) for axis, size in given)
        if port.name in layouts:
            layout = Layout.parse(layouts[port.name])
            if layout.rank != len(shape) or (port in source.inputs and not layout.is_order):
                raise Error(
                    f"to pin {port!r} to {layout}, give its size in shapes, or a layout of its rank"
                )
            shape = layout.physical_shape(shape)
        return Port(port.name, port.type, shape)

    results = {port.name: port_of(port) for port in source.outputs}
    wanted = (
        list(results) if outputs is None else [outputs] if isinstance(outputs, str) else outputs
    )
    return list(map(port_of, source.inputs)), [results[name] for name in wanted if name in results]
