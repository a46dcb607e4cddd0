"""Seeded random graphs that mix all kinds of ops, views, layouts, symbols and state.

Values stay near 1 in size, and no op is discontinuous, so that results can be compared closely.
"""

from __future__ import annotations

import math
import random
import string

import clathe
import numpy as np
from clathe.dialects import nn
from clathe.dialects.builder import Tensor
from clathe.dialects.layout import Layout
from clathe.dialects.nn.base import concrete
from clathe.runtime import expr
from xdsl.dialects.builtin import ModuleOp

_MOST_ELEMENTS = 3000
_CHANNELS = (1, 2, 3, 4, 5, 7, 8, 16, 17, 19)
_WIDE_CHANNELS = (8, 16, 16, 24, 32, 32, 36, 64, 72)
_IMAGE_LAYOUTS = ("nchw", "nhwc", "nChw4c", "nChw16c", "nh[1,1]w[1,1]c", "(ACD)b8(acd)")


def random_case(seed: int, wide: bool = False) -> tuple[ModuleOp, dict[str, np.ndarray]]:
    """A module, and inputs for it in their physical layouts.

    With ``wide``, channels mostly fill whole vectors, which the kernels' fast paths need.
    """
    return _Generator(seed, wide).case()


class _Generator:
    """Each rule takes a tensor and gives a new one, or None where it does not apply."""

    def __init__(self, seed: int, wide: bool) -> None:
        self.channels = _WIDE_CHANNELS if wide else _CHANNELS
        self.most_elements = _MOST_ELEMENTS * (10 if wide else 1)
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.b = clathe.Builder()
        self.values: list[Tensor] = []
        self.states: list[Tensor] = []
        self.inputs: dict[str, np.ndarray] = {}
        self.sizes: dict[str, int] = {}
        self.symbolic, self.pinning, self.stateful = (self.chance(p) for p in (0.3, 0.4, 0.35))

    def case(self) -> tuple[ModuleOp, dict[str, np.ndarray]]:
        self.values += [self.first_input() for _ in range(self.random.randint(1, 2))]
        rules = {
            self.unary: 4, self.binary: 6, self.conv: 5, self.matmul: 3, self.pool: 2,
            self.reduce: 1, self.normalise: 2, self.concat: 5, self.grow: 1, self.rejoin: 1,
            self.slice: 3, self.transpose: 3, self.reshape: 3, self.broadcast: 1, self.gather: 1,
            self.scatter: 1, self.pad: 1, self.resize: 1, self.b.copy: 1,
            self.pin: 4 * self.pinning, self.update: 4 * self.stateful,
        }  # fmt: skip
        for number in range(self.random.randint(3, 24)):
            (rule,) = self.random.choices(list(rules), list(rules.values()))
            with self.b.named(f"{rule.__name__}{number}"):
                y = rule(self.pick(self.values))
            if y is None or any(expr.lower(extent) < 1 for extent in y.shape):
                continue
            if nn.info(y.value).elements <= self.most_elements:
                self.values.append(y)
        for state in self.states:
            if self.chance(0.9):
                self.b.assign(
                    state, self.like(state, among=self.states if self.chance(0.2) else [])
                )
        unused = [x for x in self.values if x.value.first_use is None]
        chosen = [self.values[-1], *unused[-3:], *self.random.choices(self.values, k=2)]
        outputs = [
            self.pin(x) if x.rank and self.pinning and self.chance(0.3) else x
            for x in chosen[: self.random.randint(1, len(chosen))]
        ]
        return self.b.finish({f"y{n}": x for n, x in enumerate(outputs)}), self.inputs

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, values: list[Tensor]) -> Tensor:
        return values[-1] if self.chance(0.5) else self.random.choice(values)

    def array(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def axis(self, x: Tensor) -> int | None:
        """An axis of constant extent."""
        axes = [axis for axis, extent in enumerate(x.shape) if isinstance(extent, int)]
        return self.random.choice(axes) if axes else None

    def layout(self, rank: int) -> str:
        if rank == 4 and self.chance(0.8):
            return self.random.choice(_IMAGE_LAYOUTS)
        letters = self.random.sample(string.ascii_lowercase[:rank], rank)
        blocked = self.random.choice(letters)
        text = "".join(letters)
        return text.replace(blocked, blocked.upper()) + f"4{blocked}" if self.chance(0.3) else text

    def dimension(self, name: str, sizes: range) -> expr.Dim:
        if not (self.symbolic and self.chance(0.6)):
            return self.random.choice(sizes)
        self.sizes.setdefault(name, self.random.choice(sizes))
        return self.b.symbol(name, sizes)

    def first_input(self) -> Tensor:
        batch, length = self.dimension("batch", range(1, 4)), self.dimension("length", range(3, 9))
        channels, width = self.random.choice(self.channels), self.random.randint(3, 7)
        image = batch, channels, length, width
        others = [(batch, length, channels), (length, channels), (batch, channels, length)]
        return self.input(image if self.chance(0.6) else self.random.choice(others))

    def input(self, shape: expr.Dims) -> Tensor:
        name = f"x{len(self.inputs)}"
        layout = self.layout(len(shape)) if shape and self.pinning and self.chance(0.4) else None
        # The size of a symbol must show in the physical shape.
        physical = Layout.parse(layout).physical_shape(shape) if layout else shape
        if any(isinstance(extent, expr.Expr) and extent not in physical for extent in shape):
            layout = None
        x = self.b.input(name, shape, layout=layout)
        data = self.array(*concrete(shape, self.sizes))
        self.inputs[name] = nn.info(x.value).physical.pack(data)
        return x

    def like(self, x: Tensor, among: list[Tensor] | None = None) -> Tensor:
        """A tensor of the same shape, which may be ``x`` itself."""
        same = [y for y in among or self.values if y.shape == x.shape]
        return self.pick(same) if same else x

    def unary(self, x: Tensor) -> Tensor:
        functions = [self.b.relu, self.b.sigmoid, self.b.gelu, abs, lambda y: y * 0.5 + 0.25]
        return self.random.choice(functions)(x)

    def binary(self, x: Tensor) -> Tensor:
        kind = self.random.random()
        if kind < 0.7:
            y = self.like(x)
        elif kind < 0.8:
            y = self.input(x.shape)
        else:
            shape = (n if isinstance(n, int) and self.chance(0.5) else 1 for n in x.shape)
            y = self.b.constant(self.array(*shape))
        forms = [lambda: x + y, lambda: y - 0.5 * x, lambda: x.max(y), lambda: x * y.apply("tanh")]
        return self.random.choice(forms)()

    def window(self, x: Tensor) -> tuple[list[int], dict[str, object]] | None:
        if x.rank not in (3, 4, 5):
            return None
        taps = [self.random.choice((1, 1, 2, 3, 3)) for _ in x.shape[2:]]
        dilation = 2 if self.chance(0.15) else 1
        pads = [n // 2 if self.chance(0.7) else 0 for n in taps]
        for extent, n, pad in zip(x.shape[2:], taps, pads):
            if expr.lower(extent) + pad < (n - 1) * dilation + 1:
                return None
        return taps, {"strides": 2 if self.chance(0.25) else 1, "pads": pads, "dilations": dilation}

    def conv(self, x: Tensor) -> Tensor | None:
        if not (window := self.window(x)) or not isinstance(channels := x.shape[1], int):
            return None
        taps, options = window
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        groups = self.random.choice((1, 1, channels, self.random.choice(divisors)))
        each = self.random.choice((channels, *self.channels) if groups == 1 else (1, 1, 2, 3))
        scale = (channels // groups * math.prod(taps)) ** -0.5
        bias = self.array(groups * each) if self.chance(0.6) else None
        if self.chance(0.15):
            weights = self.array(channels, each, *taps, scale=scale)
            return self.b.conv_transpose(x, weights, bias, groups=groups, **options)
        weights = self.array(groups * each, channels // groups, *taps, scale=scale)
        return self.b.conv(x, weights, bias, groups=groups, **options)

    def pool(self, x: Tensor) -> Tensor | None:
        if not (window := self.window(x)):
            return None
        kind = self.random.choice(("max", "mean", "padded_mean"))
        return self.b.pool(x, kind, window[0], **window[1])

    def matmul(self, x: Tensor) -> Tensor | None:
        if x.rank < 2:
            return None
        depth = x.shape[-1]
        if isinstance(depth, int) and self.chance(0.7):
            return x @ self.array(depth, self.random.choice(self.channels), scale=depth**-0.5)
        keys = self.b.transpose(self.like(x).apply("tanh"), (*range(x.rank - 2), -1, -2))
        scores = x @ keys * (1 / expr.upper(depth))
        return self.b.softmax(scores) @ self.like(x) if self.chance(0.5) else scores

    def axes(self, x: Tensor) -> list[int]:
        return self.random.sample(range(x.rank), min(x.rank, self.random.choice((1, 1, 2))))

    def reduce(self, x: Tensor) -> Tensor | None:
        kind = self.random.choice(("sum", "mean", "max", "min"))
        y = self.b.reduce(x, kind, self.axes(x), keep=self.chance(0.6)) if x.rank else None
        return y * 0.25 if y is not None and kind == "sum" else y

    def normalise(self, x: Tensor) -> Tensor | None:
        if not x.rank:
            return None
        if self.chance(0.5):
            return self.b.softmax(x, self.axes(x))
        return self.b.norm(x, self.axes(x), epsilon=0.1, centre=self.chance(0.7))

    def concat(self, x: Tensor) -> Tensor | None:
        if not x.rank:
            return None
        axis = self.random.randrange(x.rank)

        def others(y: Tensor) -> object:
            return y.rank, y.shape[:axis], y.shape[axis + 1 :]

        fitting = [y for y in self.values if others(y) == others(x)]
        parts = [x, *self.random.choices(fitting, k=self.random.choice((0, 1, 1, 1, 2)))]
        parts = [self.unary(y) if self.chance(0.4) else y for y in parts]
        return self.b.concat(self.random.sample(parts, len(parts)), axis)

    def grow(self, x: Tensor) -> Tensor | None:
        """A list of parts, each computed from the concat of those before it."""
        if (axis := self.axis(x)) is None:
            return None
        parts = [self.unary(x)]
        for _ in range(3):
            parts.append(self.b.reduce(self.b.concat(parts, axis), "mean", [axis]))
        return self.b.concat(parts, axis)

    def rejoin(self, x: Tensor) -> Tensor | None:
        if (axis := self.axis(x)) is None:
            return None
        cut = self.random.randint(0, x.shape[axis])
        parts = self.b.split(x, [cut, x.shape[axis] - cut], axis)
        self.values += [part for part in parts if 0 not in part.shape]
        parts = [self.unary(y) if self.chance(0.3) else y for y in parts]
        return self.b.concat(self.random.sample(parts, 2), axis)

    def slice(self, x: Tensor) -> Tensor | None:
        if not x.rank:
            return None
        axis = self.random.randrange(x.rank)
        extent = x.shape[axis]
        if not isinstance(extent, int):
            return self.b.slice(x, axis, 1, extent - 1) if expr.lower(extent) > 1 else None
        start, step = self.random.randrange(extent), self.random.choice((1, 1, 1, 2, -1))
        most = len(range(extent)[start::step])
        return self.b.slice(x, axis, start, self.random.randint(most // 2 + 1, most), step)

    def transpose(self, x: Tensor) -> Tensor:
        return self.b.transpose(x, self.random.sample(range(x.rank), x.rank))

    def reshape(self, x: Tensor) -> Tensor:
        shape, axis = list(x.shape), self.axis(x)
        if axis is not None and x.rank < 5 and self.chance(0.5):
            extent = shape[axis]
            inner = self.random.choice([n for n in range(1, extent + 1) if extent % n == 0])
            shape[axis : axis + 1] = extent // inner, inner
        elif x.rank > 1:
            axis = self.random.randrange(x.rank - 1)
            a, b = shape[axis : axis + 2]
            shape[axis : axis + 2] = (b, a) if self.chance(0.3) else (a * b,)
        return self.b.reshape(x, shape)

    def broadcast(self, x: Tensor) -> Tensor:
        shape = [self.random.randint(2, 4) if n == 1 else n for n in x.shape]
        return self.b.broadcast(x, [2, *shape] if x.rank < 4 and self.chance(0.3) else shape)

    def gather(self, x: Tensor) -> Tensor | None:
        if (axis := self.axis(x)) is None:
            return None
        indices = self.numbers.integers(-x.shape[axis], x.shape[axis], self.random.randint(1, 5))
        return self.b.gather(x, self.b.constant(indices), axis)

    def scatter(self, x: Tensor) -> Tensor | None:
        if (axis := self.axis(x)) is None:
            return None
        count = self.random.randint(1, x.shape[axis])
        updates = self.b.slice(self.unary(x), axis, 0, count)
        places = self.numbers.permutation(x.shape[axis])[:count]
        places = places.reshape([count if n == axis else 1 for n in range(x.rank)])
        indices = self.b.broadcast(self.b.constant(places), updates.shape)
        data = x if self.chance(0.6) else self.b.full(x.shape, 0.0)
        return self.b.scatter(data, indices, updates, axis)

    def pad(self, x: Tensor) -> Tensor:
        before, after = ([int(self.chance(0.3)) for _ in x.shape] for _ in range(2))
        mode = self.random.choice(("constant", "constant", "edge", "reflect", "wrap"))
        return self.b.pad(x, before, after, mode, self.random.choice((0.0, 0.5)))

    def resize(self, x: Tensor) -> Tensor | None:
        if x.rank not in (3, 4):
            return None
        shape = (*x.shape[:2], *(n * self.random.randint(1, 2) for n in x.shape[2:]))
        return self.b.resize(x, shape, self.random.choice(("nearest", "linear")))

    def pin(self, x: Tensor) -> Tensor | None:
        return self.b.pin(x, self.layout(x.rank)) if x.rank else None

    def update(self, x: Tensor) -> Tensor | None:
        """Mixes in a new piece of state. What it is assigned is chosen at the end."""
        if not all(isinstance(extent, int) for extent in x.shape):
            return None
        state = self.b.state(f"s{len(self.states)}", self.array(*x.shape))
        self.states.append(state)
        self.values.append(state)
        if (axis := self.axis(x)) is not None and self.chance(0.2):
            kept = self.b.slice(state, axis, 1, x.shape[axis] - 1)
            return self.b.concat([kept, self.b.slice(x, axis, 0, 1)], axis)
        return state * 0.5 + x
