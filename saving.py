"""The ``.clathe`` file: a ZIP archive, which docs/saving.md describes.

Every later clathe must read the manifest and what it names, so they are spelled out here and hold
no names of classes. The compiled part is read only by the code that wrote it.
"""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyopencl as cl

from .errors import Error, UnsupportedError
from .lowering.options import Options
from .recipe import Follower, Program, Recipe, Record
from .runtime import archive, codec, devices, extensions
from .runtime.dtypes import Array
from .runtime.files import MANIFEST, Content, ModelFiles
from .runtime.identity import identity

VERSION = 1


def write(
    stream: BinaryIO,
    recipe: Recipe,
    program: Program,
    state: Mapping[str, Array],
    queue: cl.CommandQueue,
) -> None:
    recipe.files.require_unchanged()
    follows = isinstance(program, Follower)
    record = program.record() if follows else program.plan
    lasting = recipe if follows else recipe.as_module()
    files, device = lasting.files, queue.device
    with archive.writing(stream) as writer:
        companions = list(files.companions.items())
        manifest = {
            "version": VERSION,
            "source": {
                "kind": files.kind,
                "member": writer.add(f"model.{files.kind}", files.content.array),
                "weights": {name: writer.add("weights/*", data.array) for name, data in companions},
            },
            "options": lasting.options.as_json(),
            "state": {name: writer.add_array("state/*", array) for name, array in state.items()},
            "extensions": _needed(files),
            "device": _names(device),
            "compiled_for": identity(device),
        }
        codec.Encoder(writer, queue).write(record)
        writer.add(MANIFEST, json.dumps(manifest, indent=1).encode())


class Saved:
    """A file that has been read and checked."""

    def __init__(self, content: Content, label: str) -> None:
        self._label = label
        with self._reading():
            self._archive = reader = archive.Reader(content)
            manifest = reader.json(MANIFEST)
            if manifest["version"] != VERSION:
                raise UnsupportedError(
                    f"{label} has format version {manifest['version']}, and this clathe reads up "
                    f"to {VERSION}; upgrade clathe"
                )
            if missing := sorted(set(manifest.get("extensions", ())) - extensions.names()):
                raise UnsupportedError(
                    f"{label} needs the extension {', '.join(missing)}; install it, or load it "
                    "with clathe.extend.use or --extension"
                )
            source = manifest["source"]
            weights = {name: reader.members[at] for name, at in source["weights"].items()}
            files = ModelFiles(source["kind"], reader.members[source["member"]], None, weights)
            self.recipe = Recipe(files, Options.from_json(manifest["options"]))
            self.state = {name: reader.array(entry) for name, entry in manifest["state"].items()}
            self._device, self._compiled_for = manifest["device"], manifest["compiled_for"]

    @staticmethod
    def read(path: Path) -> Saved:
        try:
            content = Content.of(path)
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
        return Saved(content, str(path))

    def device(self) -> devices.Device | str:
        """The one that it was made for, if this machine has it."""
        return next((d for d in devices.devices() if _names(d.handle) == self._device), "auto")

    def record(self, device: cl.Device) -> Record | None:
        """The compiled part, if it is of use there."""
        if self._compiled_for != identity(device):
            return None
        with self._reading():
            return codec.read(self._archive)

    @contextmanager
    def _reading(self) -> Generator[None]:
        try:
            yield
        except archive.DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Error(f"{self._label} is damaged, or not a .clathe file: {cause}") from None


def _needed(files: ModelFiles) -> list[str]:
    if not extensions.names():
        return []
    from .lowering.needed_extensions import needed_by

    return needed_by(files)


def _names(device: cl.Device) -> dict[str, Any]:
    return {"name": device.name.strip(), "platform": device.platform.name.strip()}
