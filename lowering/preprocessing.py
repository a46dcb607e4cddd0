"""Puts the steps of the ``preprocess`` option in front of a model of any format.

The image takes the place of the model's input, under its name. Its layout, a crop and the order of
channels are views, resizing reads the bytes through them, and mean and scale are maps, so all of it
fuses into one node.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.builder import Tensor
from ..dialects.layers import Builder
from ..errors import Error
from ..runtime import expr
from ..runtime.dtypes import dtype_of
from ..runtime.expr import Dim, Dims
from ..runtime.signature import Port
from .converters import blamed_on
from .image_steps import ONLY_IMAGE, ImageSteps
from .imported import LARGEST_SIZE, ImportedModel, Shapes, dimension
from .pipeline import require_undecided
from .sources import ModuleSource, Source

LARGEST_SIDE = 1 << 14
"""Of an image whose size neither ``shapes`` nor a run gives when the model is compiled."""
_COLOURS = (1, 3, 4)


def preprocessed(source: Source, option: Mapping[str, ImageSteps]) -> Source:
    if not option:
        return source
    if isinstance(source, ImportedModel):
        return _PreprocessedModel(source, _images(source.inputs, option))
    require_undecided(source.module, "preprocessing")
    ports = [
        Port(name, nn.info(value).dtype, nn.info(value).shape)
        for graph in nn.graphs(source.module)
        for name, value in zip(graph.inputs.data, graph.body.block.args)
    ]
    images = _images(ports, option)
    return _PreprocessedModule(_with_images(source.module.clone(), images, {}), source, images)


def example_sizes(source: Source, shapes: Mapping[str, Any]) -> dict[str, int]:
    """For a made-up image: a height and a width that fit, where ``shapes`` gives none."""
    if not isinstance(source, _PreprocessedModel | _PreprocessedModule):
        return {}
    images = source.images
    examples = (image.example_sizes() for name, image in images.items() if name not in shapes)
    return {key: size for sizes in examples for key, size in sizes.items() if key not in shapes}


def _ordered(shape: Sequence[Dim], old: str, new: str) -> Dims:
    return tuple(shape[old.index(letter)] for letter in new)


def _transposed(b: Builder, x: Tensor, old: str, new: str) -> Tensor:
    return x if old == new else b.transpose(x, map(old.index, new))


class _Image:
    """One input of a model, and the image that is passed for it."""

    def __init__(self, target: Port, steps: ImageSteps) -> None:
        self._target, self._steps, shape = target, steps, target.shape
        if len(shape) != 4:
            raise Error(f"{target!r} is not a batch of images")
        channels_last = shape[3] in _COLOURS and shape[1] not in _COLOURS
        self._order = steps.model_layout or ("nhwc" if channels_last else "nchw")
        batch, channels, *space = _ordered(shape, self._order, "nchw")
        window = steps.crop if isinstance(steps.crop, tuple) else None
        self._size = steps.size or (window[2:] if window and not steps.resize else tuple(space))
        if any(isinstance(n, int) and n != size for n, size in zip(space, self._size)):
            raise Error(f"the steps give {list(self._size)} pixels, and the model takes {space}")
        self._least = [a + n for a, n in zip(window, window[2:])] if window else [1, 1]
        self._free: list[str] = []
        if steps.crop or steps.resize:
            if not all(isinstance(n, int) for n in self._size):
                raise Error(f"the model leaves the size of {target!r} open, so give a size")
            self._least = self._least if steps.resize or window else [*map(expr.upper, self._size)]
            self._free = [f"{target.name}:{axis}" for axis in ("height", "width")]
        space = [expr.symbol(name, 0, LARGEST_SIZE) for name in self._free] or self._size
        if steps.channels:
            given, wanted = map(len, steps.channels.split("2"))
            if isinstance(channels, int) and channels != wanted:
                raise Error(f"{steps.channels} does not give the {channels} channels of the model")
            channels = given
        passed = _ordered((batch, channels, *space), "nchw", steps.layout)
        self.port = Port(target.name, dtype_of(steps.dtype), passed)

    def open_sizes(self, shapes: Mapping[str, Any]) -> dict[str, range]:
        """The ranges of the height and the width, unless ``shapes`` gives the whole shape."""
        ranges = (range(least, max(least, LARGEST_SIDE) + 1) for least in self._least)
        return {} if self.port.name in shapes else dict(zip(self._free, ranges))

    def example_sizes(self) -> dict[str, int]:
        sizes = (max(expr.upper(n), least) for n, least in zip(self._size, self._least))
        return dict(zip(self._free, sizes))

    def model_shape(self, passed: Dims) -> Dims:
        batch, channels, *space = _ordered(passed, self._steps.layout, "nchw")
        channels = len(self._steps.channels.split("2")[1]) if self._steps.channels else channels
        shape = (batch, channels, *(self._size if self._free else space))
        return _ordered(shape, "nchw", self._order)

    def prepend(self, graph: nn.GraphOp, passed: Dims) -> None:
        block, name = graph.body.block, self.port.name
        old = block.args[graph.inputs.data.index(name)]
        b, wanted = Builder(), nn.info(old)
        with blamed_on(f"preprocessing {name!r}"), b.named(f"{name}/preprocess"):
            x = self._applied(b, b.input(name, passed, self.port.type))
            if x.shape != wanted.shape:
                raise Error(f"an image of {list(passed)} does not give {wanted}")
            x = b.pin(x, str(wanted.layout)) if wanted.layout else x
        (front,) = nn.graphs(b.finish({name: x}))
        (image,) = front.body.block.args
        values: dict[SSAValue, SSAValue] = {image: block.insert_arg(image.type, old.index)}
        assert block.first_op is not None
        *ops, _ = front.body.block.ops
        block.insert_ops_before([op.clone(values) for op in ops], block.first_op)
        old.replace_all_uses_with(values[front.output.values[0]])
        block.erase_arg(old)

    def _applied(self, b: Builder, x: Tensor) -> Tensor:
        steps, dtype = self._steps, self._target.type
        if not dtype.is_float and (steps.mean or steps.scale or x.dtype is not dtype):
            raise Error(f"the model takes {dtype}, so the image must, with no mean or scale")
        x = _transposed(b, x, steps.layout, "nchw")
        if self._free and any(expr.lower(n) < low for n, low in zip(x.shape[2:], self._least)):
            raise Error(f"the image has {list(x.shape[2:])} pixels, and needs {self._least}")
        if isinstance(steps.crop, tuple):
            for axis, (start, count) in enumerate(zip(steps.crop, steps.crop[2:]), 2):
                x = b.slice(x, axis, start, count)
        x = _with_channels(b, x, *steps.channels.split("2")) if steps.channels else x
        if steps.resize:
            x = self._resized(b, x, steps.resize)
        elif steps.crop == "centre":
            for axis, count in enumerate(self._size, 2):
                x = b.slice(x, axis, (x.shape[axis] - count) // 2, count)
        x = b.convert(x, dtype.compute)
        for function, values in (("sub", steps.mean), ("div", steps.scale)):
            if values and len(values) not in (1, x.shape[1]):
                raise Error(f"{list(values)} is not a number for each of {x.shape[1]} channels")
            x = b.apply(function, x, b.per_channel(np.array(values), x)) if values else x
        return _transposed(b, b.convert(x, dtype), "nchw", self._order)

    def _resized(self, b: Builder, x: Tensor, mode: str) -> Tensor:
        steps, whole = self._steps, self._size
        if steps.shorter_side or steps.crop == "centre":
            least = max(map(expr.upper, self._size))
            if (side := steps.shorter_side or least) < least:
                raise Error(f"a shorter side of {side} does not cover {list(self._size)} pixels")
            whole = [side * n // expr.minimum(*x.shape[2:]) for n in x.shape[2:]]
        middle = [((n - count) // 2, count) for n, count in zip(whole, self._size)]
        # The conventions of PyTorch, which with antialias are those of Pillow.
        return b.resize(
            x,
            (*x.shape[:2], *whole),
            mode,
            rounding="round_prefer_ceil",
            antialias=steps.antialias,
            cubic=-0.5 if steps.antialias else -0.75,
            border="exclude" if steps.antialias else "edge",
            part=[(0, x.shape[0]), (0, x.shape[1]), *middle],
            dtype=self._target.type.compute,
        )


def _with_channels(b: Builder, x: Tensor, given: str, wanted: str) -> Tensor:
    """A view, where the wanted channels lie evenly apart."""
    places = [given.index(channel) for channel in wanted]
    strides = set(np.diff(places).tolist())
    if strides <= {0}:
        return b.broadcast(b.slice(x, 1, places[0], 1), (x.shape[0], len(places), *x.shape[2:]))
    if len(strides) == 1:
        return b.slice(x, 1, places[0], len(places), strides.pop())
    return b.gather(x, b.constant(places), 1)


def _images(ports: Sequence[Port], option: Mapping[str, ImageSteps]) -> dict[str, _Image]:
    images: dict[str, _Image] = {}
    for name, steps in option.items():
        found = [p for p in ports if p.name == name or (name == ONLY_IMAGE and len(p.shape) == 4)]
        if len(found) != 1:
            given = "names no input" if name == ONLY_IMAGE else f"names {name!r}"
            raise Error(f"preprocess {given}, and the model takes {list(ports)}")
        with blamed_on(f"preprocessing {found[0].name!r}"):
            images[found[0].name] = _Image(found[0], steps)
    return images


def _with_images(
    module: ModuleOp, images: Mapping[str, _Image], shapes: Mapping[str, Any]
) -> ModuleOp:
    """For a module, whose types have fixed all sizes but those of the images."""
    for name, image in images.items():
        sizes = {key: dimension(key, shapes.get(key, n)) for key, n in image.open_sizes({}).items()}
        passed = tuple(expr.substitute(extent, sizes) for extent in image.port.shape)
        if name in shapes:
            given: list[Any] = list(shapes[name]) if isinstance(shapes[name], Sequence) else []
            if len(given) != len(passed):
                raise Error(f"shapes gives {shapes[name]} for {name!r}, which has 4 axes")
            passed = tuple(dimension(str(label), n) for label, n in zip(image.port.shape, given))
        image.prepend(nn.graphs(module)[0], passed)
    return module


def _refuse_pins(images: Collection[str], layouts: Mapping[str, str] | None) -> None:
    if pinned := [name for name in layouts or () if name in images]:
        raise Error(f"give the layout of {pinned[0]!r} in preprocess, and not in layouts")


@dataclass(frozen=True)
class _PreprocessedModule(ModuleSource):
    original: ModuleSource
    images: Mapping[str, _Image]

    def build(
        self,
        shapes: Mapping[str, Any] | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        _refuse_pins(self.images, layouts)
        own = {name + axis for name in self.images for axis in ("", ":height", ":width")}
        others = {name: size for name, size in (shapes or {}).items() if name not in own}
        return _with_images(
            self.original.build(others, layouts, outputs), self.images, shapes or {}
        )


class _PreprocessedModel(ImportedModel):
    def __init__(self, source: ImportedModel, images: Mapping[str, _Image]) -> None:
        self._source, self.images = source, images
        self.inputs = [images[p.name].port if p.name in images else p for p in source.inputs]
        self.outputs = source.outputs

    def build(
        self,
        shapes: Shapes | None = None,
        layouts: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> ModuleOp:
        _refuse_pins(self.images, layouts)
        sizes: dict[str, Any] = {}
        for image in self.images.values():
            sizes |= image.open_sizes(shapes or {})
        names = [port.name for port in self.inputs]
        passed = dict(zip(names, self.input_shapes({**sizes, **(shapes or {})})))
        inner = {name: image.model_shape(passed[name]) for name, image in self.images.items()}
        module = self._source.with_values(self._values).build(passed | inner, layouts, outputs)
        for name, image in self.images.items():
            image.prepend(nn.graphs(module)[0], passed[name])
        return module

    def _value_names(self) -> Collection[str]:
        return self._source._value_names()
