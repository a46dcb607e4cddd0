"""The entry points that take a model: compile it, load it, or lower it to a stage.

Each imports what it needs: loading does without the compiler, and lowering without OpenCL.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from .errors import Error
from .lowering.image_steps import checked_preprocess
from .lowering.options import Options, checked_interface, resolve_target
from .runtime import lifetimes
from .runtime.files import ModelFiles, as_path, is_saved
from .runtime.target import Target, checked_threads

if TYPE_CHECKING:
    import pyopencl as cl
    from xdsl.dialects.builtin import ModuleOp

    from .model import Model
    from .runtime.devices import Device
    from .saving import Saved


def lower(
    source: object,
    *,
    to: str,
    target: Target | Device | str | None = None,
    precision: str | None = None,
    shapes: Mapping[str, Any] | None = None,
    layouts: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    preprocess: Mapping[str, Any] | None = None,
    threads: int | None = None,
    disable: Iterable[str] = (),
) -> ModuleOp:
    """A new module at stage ``to``: import, graph, layout, buffer or kernel. No device is needed.

    ``target`` is cpu, gpu, sm_80, sm_90, a device or its description. Left out, it is the module's
    own, or cpu. The other options are those of ``compile``.
    """
    from .lowering import pipeline
    from .lowering.preprocessing import preprocessed
    from .lowering.sources import open_source

    opened = preprocessed(open_source(source), checked_preprocess(preprocess))
    module = opened.build(*checked_interface(shapes, layouts, outputs))
    chosen = None if target is None else resolve_target(target)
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
    preprocess: Mapping[str, Any] | None = None,
    threads: int | None = None,
    disable: Iterable[str] = (),
    target: Target | str | None = None,
) -> Model:
    """Compile an ``.onnx``, ``.xml`` or ``.mlir`` file, ONNX bytes or proto, or a module.

    ``shapes`` gives inputs or symbolic dimensions a size or a ``range``; the others follow the
    inputs of each run. ``layouts`` pins values by name, and ``outputs`` names those to return.
    ``precision`` is f16 or bf16, ``disable`` holds any of fusion, layouts, sharing, chaining,
    winograd, vendor, tuning and cache, and ``target`` stands in for the device's own description.
    ``preprocess`` gives inputs the steps that turn an image into them.
    """
    options = Options.checked(
        shapes, layouts, outputs, precision, disable, threads, target, preprocess
    )
    if is_saved(source):
        if options != Options(threads=options.threads):
            raise Error(f"{source} holds its options; only device, queue and threads can be given")
        wanted = None if device == "auto" else device
        return load(cast(str, source), device=wanted, queue=queue, threads=threads)
    if isinstance(source, str | os.PathLike):
        source = _read_during_imports(cast(str, source))
    from .model import Model
    from .recipe import recipe_for
    from .runtime import devices

    with lifetimes.using_drivers():
        recipe, opened = recipe_for(source, options)
        with devices.queue_for(device, queue) as used:
            return Model(used, recipe, recipe.program(used, opened))


def _read_during_imports(path: str) -> ModelFiles:
    """Reading and hashing a file leave the interpreter free."""

    def read(path: str) -> tuple[ModelFiles, str]:
        files = ModelFiles.read(path)
        return files, files.content.digest

    with ThreadPoolExecutor(1) as pool:
        imports = partial(import_module, ".model", __package__)
        return lifetimes.side_by_side(pool, read, [path], imports)[0][0]


def load(
    path: str | os.PathLike[str],
    *,
    device: Device | str | None = None,
    queue: cl.CommandQueue | None = None,
    threads: int | None = None,
) -> Model:
    """Open a file that ``Model.save`` wrote, by default on the device that it was made for.

    On another device, or with other ``threads``, it is compiled again from the IR that it holds.
    """
    from .saving import Saved

    return _restore(Saved.read(as_path(path)), device, queue, checked_threads(threads))


def load_bytes(data: bytes) -> Model:
    """Pickles name this function."""
    from .runtime.files import Content
    from .saving import Saved

    return _restore(Saved(Content(data), "the pickled model"), None, None, None)


def _restore(
    saved: Saved, device: Device | str | None, queue: cl.CommandQueue | None, threads: int | None
) -> Model:
    from .model import Model
    from .recipe import Follower
    from .runtime import devices

    options = saved.recipe.options
    recipe = replace(saved.recipe, options=replace(options, threads=threads or options.threads))
    with lifetimes.using_drivers(), devices.queue_for(device or saved.device(), queue) as used:
        record = saved.record(used.device) if recipe.options == options else None
        program = recipe.program(used) if record is None else recipe.restore(record, used)
        model = Model(used, recipe, program)
        if isinstance(program, Follower) and program.stateful is None:
            program.waiting_state.update(saved.state)
        else:
            model.state.update(saved.state)
        return model
