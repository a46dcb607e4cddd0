"""A model with the options and the inputs that a command was given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from .. import compiler
from ..dialects import buf, nn
from ..dialects.interpreter import port as port_of
from ..dialects.layout import Layout
from ..errors import Error
from ..lowering import tuned
from ..lowering.image_steps import checked_preprocess
from ..lowering.options import Options as CompileOptions
from ..lowering.pipeline import keeps_target, stage_of
from ..lowering.preprocessing import example_sizes, preprocessed
from ..lowering.sources import ModuleSource, open_source, parse_shapes
from ..runtime import devices
from ..runtime.dtypes import Array
from ..runtime.files import is_saved
from ..runtime.signature import Port, bind_inputs, bind_sizes
from ..saving import Saved
from ..specialiser import free_dimensions
from . import arrays
from .options import Options, parse_features, parse_layouts, parse_preprocess, symbols, whole_shapes
from .random_inputs import random_inputs
from .terminal import note

if TYPE_CHECKING:
    from ..model import Model


@dataclass(frozen=True)
class Workload:
    path: Path
    module: ModuleOp
    """As it was read or imported. Nothing changes it."""
    inputs: Mapping[str, Array]
    options: Options
    shapes: Mapping[str, Any]
    """Those that were asked for, without what the inputs added."""

    @property
    def name(self) -> str:
        return self.path.name

    @staticmethod
    def open(path: Path, options: Options) -> Workload:
        shapes, layouts = parse_shapes(options.shapes), parse_layouts(options.layouts)
        if is_saved(path):
            recipe = Saved.read(path).recipe
            source, options = recipe.open(), _with_saved(options, recipe.options)
            shapes, layouts = {**shapes, **recipe.options.shapes}, dict(recipe.options.layouts)
        else:
            steps = checked_preprocess(parse_preprocess(options.preprocess))
            source = preprocessed(open_source(path), steps)
        is_module = isinstance(source, ModuleSource)
        declared = _ports(source.module) if is_module else source.inputs
        given = arrays.read_inputs(options.inputs, declared) if options.inputs else None
        shapes = dict(asked := whole_shapes(declared, shapes))
        shapes |= example_sizes(source, shapes) if given is None else {}
        if given is not None and not is_module:
            shapes = _shapes_from(given, declared, shapes, layouts)
        if not is_module and (free := free_dimensions(declared, shapes)):
            ones = ", ".join(f"{name}=1" for name in free)
            note(f"Taking {ones}; give other sizes with --shape NAME=SIZE.")
            shapes |= dict.fromkeys(free, 1)
        module = source.build(shapes, layouts, list(options.results) or None)
        ports = _ports(module)
        if given is None:
            given = random_inputs(module, ports, options.seed)
            if ports:
                drawn = (replace(port, shape=given[port.name].shape) for port in ports)
                note(f"Using random inputs: {', '.join(map(repr, drawn))}.")
        checked, _ = bind_inputs(ports, given)
        inputs = {port.name: array for port, array in zip(ports, checked)}
        return Workload(path, module, inputs, options, asked)

    def lower(self, to: str, for_device: bool = True) -> ModuleOp:
        """A new module, compiled for the device unless its target is given or already decided."""
        options, target = self.options, self.options.compile_for
        stage, undecided = stage_of(self.module), not keeps_target(self.module)
        if target is None and undecided and (for_device or options.device != "auto"):
            target = devices.select(options.device)
        disable = parse_features(options.disable)
        # What ``compile`` would do for the device, which it cannot once there are kernels.
        device = devices.select(options.device).handle if for_device and to == "kernel" else None
        module = compiler.lower(
            self.module,
            to="buffer" if device and stage != "kernel" else to,
            target=target,
            precision=options.precision,
            threads=options.threads if undecided else None,
            disable=disable,
        )
        if device:
            tuned.lower_for_device(module, device)
        return module

    def compile(self, lowered: ModuleOp | None = None) -> Model:
        """``lowered`` is a result of ``lower``, to go on from."""
        options = self.options
        if lowered is None and is_saved(self.path):
            device = None if options.device == "auto" else options.device
            return compiler.load(self.path, device=device, threads=options.threads)
        return self.options.compile(self.module if lowered is None else lowered)

    def compile_for_saving(self) -> Model:
        """Dimensions without a size go on following the inputs, starting with these."""
        if is_saved(self.path):
            model = self.compile()
        else:
            layouts, outputs = parse_layouts(self.options.layouts), self.options.results or None
            steps = parse_preprocess(self.options.preprocess)
            model = self.options.compile(
                self.path, shapes=self.shapes, layouts=layouts, outputs=outputs, preprocess=steps
            )
        model.prepare(self.inputs)
        return model


def _with_saved(options: Options, saved: CompileOptions) -> Options:
    fixed = (
        options.precision,
        options.compile_for,
        options.layouts,
        options.results,
        options.preprocess,
        options.disable,
    )
    if any(fixed):
        raise Error(
            "a .clathe file holds its precision, target, layouts, results, features and "
            "preprocessing"
        )
    return replace(
        options,
        precision=saved.precision,
        compile_for=saved.target,
        results=saved.outputs or (),
        disable=saved.disable,
        threads=options.threads or saved.threads,
    )


def _ports(module: ModuleOp) -> list[Port]:
    """The inputs of a module at any stage."""
    ports = [
        port_of(name, nn.info(argument))
        for graph in nn.networks(module)
        for name, argument in zip(graph.inputs.data, graph.body.block.args)
    ]
    if ports or nn.host_of(module):
        return ports
    inputs = (op for op in module.walk() if isinstance(op, buf.InputOp))
    return ports + [port_of(op.key.data, buf.held(op.result)) for op in inputs]


def _shapes_from(
    given: Mapping[str, Array],
    ports: Sequence[Port],
    shapes: Mapping[str, Any],
    layouts: Mapping[str, str],
) -> dict[str, Any]:
    """``shapes``, and the sizes that it leaves to the arrays."""
    found, free = dict(shapes), free_dimensions(ports, shapes)
    for port in ports:
        shape, names = given[port.name].shape, symbols(port)
        unranked = not port.ranked
        if port.name in shapes or not (unranked or set(names) & set(free)):
            continue
        if port.name in layouts:
            layout = Layout.parse(layouts[port.name])
            if not layout.is_order or layout.rank != len(shape):
                raise Error(f"to pin {port!r} to {layout}, give its shape with --shape")
            shape = tuple(extent for _, extent in sorted(zip(layout.order, shape)))
        sizes = {} if unranked else bind_sizes([port], [shape])
        if set(names) <= set(free):
            found[port.name] = shape
        else:
            found |= {name: size for name, size in sizes.items() if name in free}
    return found
