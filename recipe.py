"""A model's source with its options, and the ways from there to something that runs.

The compiler is imported only when neither the cache nor a saved file has the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import pyopencl as cl

from .lowering.options import Options
from .model_cache import ModelCache, weight_bytes
from .runtime.builders import builders
from .runtime.dtypes import Array
from .runtime.executable import Executable, Meanwhile
from .runtime.files import ModelFiles
from .runtime.lifetimes import without_collection
from .runtime.plan import Plan
from .runtime.pool import Pool
from .runtime.signature import Port
from .runtime.state import State
from .runtime.variants import Demand, Variant, Variants

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from .lowering.imported import ImportedModel
    from .lowering.sources import Source
    from .specialiser import Specialiser

Program: TypeAlias = "Executable | Follower"
Record: TypeAlias = "Plan | Mapping[str, Any]"
"""A program as plain data."""
_WORTH_A_HEAD_START = 4 << 20
"""Bytes of a model, from which it usually has several programs to build."""


@dataclass(frozen=True)
class Recipe:
    files: ModelFiles
    options: Options

    def open(self, opened: Source | None = None) -> Source:
        from .lowering.preprocessing import preprocessed
        from .lowering.sources import open_source

        self.files.require_unchanged()
        return preprocessed(opened or open_source(self.files), self.options.preprocess)

    def program(self, queue: cl.CommandQueue, opened: Source | None = None) -> Program:
        """From the cache, or else compiled. ``opened`` saves reading the files."""
        cache = ModelCache(self.files, self.options, queue)
        if (record := cache.find()) is not None:
            return self.restore(record, queue)
        with self.compiling(queue), cache:
            made = self._compile(queue, opened, cache.begin)
            if isinstance(made, Executable):
                cache.store(made.plan, weight_bytes(made.plan))
                return made
        cache.store({"inputs": made.inputs, "memory": made.memory}, 0)
        return Follower(self, queue, made.inputs, made.memory, specialiser=made)

    @contextmanager
    def compiling(self, queue: cl.CommandQueue) -> Generator[None]:
        with without_collection(), builders(queue.device) as processes:
            if self.files.content.array.size >= _WORTH_A_HEAD_START:
                processes.start_ahead()
            yield

    def _compile(
        self, queue: cl.CommandQueue, opened: Source | None, meanwhile: Meanwhile
    ) -> Executable | Specialiser:
        from .lowering.sources import ModuleSource
        from .specialiser import program_for

        source, load = self.open(opened), partial(self.load, queue, meanwhile)
        if isinstance(source, ModuleSource):
            return load(partial(source.build, *self.options.interface))
        return program_for(source, *self.options.interface, load)

    def restore(self, record: Record, queue: cl.CommandQueue) -> Program:
        if isinstance(record, Plan):
            return Executable(record, queue)
        return Follower(self, queue, **record)

    def load(
        self, queue: cl.CommandQueue, meanwhile: Meanwhile, build: Callable[[], ModuleOp]
    ) -> Executable:
        from .lowering.for_device import load_module

        self.files.require_unchanged()
        executable = load_module(build, queue, self.options, meanwhile)
        self.files.require_unchanged()
        return executable

    def as_module(self) -> Recipe:
        """The same model as a printed module. Its shapes must not follow its inputs."""
        if self.files.kind == "mlir":
            return self
        from .lowering.sources import module_files

        files = module_files(self.open().build(*self.options.interface))
        return Recipe(
            files, replace(self.options, shapes={}, layouts={}, outputs=None, preprocess={})
        )


def recipe_for(source: object, options: Options) -> tuple[Recipe, Source | None]:
    """For a model's files, or for one in memory. Also gives a module, which is open already."""
    if isinstance(source, ModelFiles):
        return Recipe(source, options), None
    if isinstance(source, bytes | bytearray | memoryview):
        return Recipe(ModelFiles("onnx", bytes(cast(bytes, source))), options), None
    from .lowering.sources import files_in_memory

    files, opened = files_in_memory(source)
    return Recipe(files, options), opened


class Follower:
    """The variants of a model whose shapes follow its inputs.

    Which variant the specialiser makes depends on the inputs and on its memory of earlier ones.
    Both are in a variant's key, so the cache gives just what compiling would.
    """

    def __init__(
        self,
        recipe: Recipe,
        queue: cl.CommandQueue,
        inputs: Sequence[Port],
        memory: Any,
        outputs: Sequence[Port] | None = None,
        variants: Iterable[Variant[Plan]] = (),
        specialiser: Specialiser | None = None,
    ) -> None:
        self.inputs, self._outputs = inputs, outputs
        self._maker = _Maker(recipe, queue, memory, specialiser)
        known = [
            each.running(self._maker.pool(Executable(each.program, queue))) for each in variants
        ]
        self.variants = Variants(inputs, self._maker.variant, known)

    @property
    def outputs(self) -> Sequence[Port] | None:
        return self._outputs or self._maker.specialiser().outputs

    @property
    def stateful(self) -> Pool | None:
        """The variant whose state all others use."""
        return self._maker.stateful

    @property
    def waiting_state(self) -> dict[str, Array]:
        """What a saved file held, until there is a variant to take it."""
        return self._maker.waiting_state

    def record(self) -> Record:
        """The arguments that make another like it."""
        plans = [each.running(each.program.executable.plan) for each in self.variants.all()]
        known = {"inputs": self.inputs, "outputs": self.outputs}
        return {**known, "memory": self._maker.memory, "variants": plans}


@dataclass
class _Maker:
    """Apart from the follower, so that no cycle keeps device memory alive."""

    recipe: Recipe
    queue: cl.CommandQueue
    memory: Any
    made: Specialiser | None
    stateful: Pool | None = None
    waiting_state: dict[str, Array] = field(default_factory=dict[str, Array])

    def pool(self, executable: Executable) -> Pool:
        """Variants have one state between them, and so take turns."""
        if not executable.plan.state:
            return Pool(executable)
        if self.stateful is None:
            State.of(executable).update(self.waiting_state)
            self.stateful, self.waiting_state = Pool(executable), {}
            return self.stateful
        pool = Pool(executable.with_state_of(self.stateful.executable))
        pool.turn = self.stateful.turn
        return pool

    def specialiser(self) -> Specialiser:
        from .specialiser import Specialiser

        if self.made is None:
            source = cast("ImportedModel", self.recipe.open())
            self.made = Specialiser(source, *self.recipe.options.interface)
        return self.made

    def variant(self, demand: Demand) -> Variant[Pool]:
        cache = ModelCache(self.recipe.files, self.recipe.options, self.queue)
        part = self.memory, demand.shapes
        if (found := cache.find(part)) and found[0].assumes(demand):
            executable = Executable(found[0].program, self.queue)
            variant, self.memory = found
        else:
            with self.recipe.compiling(self.queue), cache:
                specialiser = self.specialiser()
                specialiser.memory = self.memory
                load = partial(self.recipe.load, self.queue, partial(cache.begin, part=part))
                variant = specialiser.compile(demand, load)
                executable, self.memory = variant.program, specialiser.memory
                entry = variant.running(executable.plan), self.memory
                cache.store(entry, weight_bytes(executable.plan), part)
        return variant.running(self.pool(executable))
