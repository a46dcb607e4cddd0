"""Resizing, for the builder, both importers and preprocessing.

Each element of the result has a place in the input. Along each resized axis a filter turns that
place into taps, which are whole positions with weights, and the element is their weighted mean.
Short filters are written out, and long ones are loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.dtypes import DType
from ..runtime.expr import Dim
from .builder import CoreBuilder, Tensor, TypeLike, as_dims
from .scalar import INDEX, Scalar, ScalarBuilder, within

MODES = ("nearest", "linear", "cubic", "area", "arm_area")
_MOST_WRITTEN_OUT = 16
"""Loads for one element."""

Read = Callable[[Scalar], Scalar]
"""The value at a whole position of one axis."""


class Resampling(CoreBuilder):
    def resize(
        self,
        x: Tensor,
        shape: Sequence[Dim],
        mode: str = "nearest",
        *,
        coordinates: str = "half_pixel",
        rounding: str = "round_prefer_floor",
        scales: Sequence[float] | None = None,
        antialias: bool = False,
        cubic: float = -0.75,
        border: str | float = "edge",
        region: Sequence[tuple[float, float]] | None = None,
        beyond: float = 0,
        part: Sequence[tuple[Dim, Dim]] | None = None,
        dtype: TypeLike | None = None,
    ) -> Tensor:
        """Resample to ``shape``, with ONNX's names for the conventions; see docs/images.md.

        ``scales`` are the exact factors, where ``shape`` holds them rounded. Taps outside the input
        read the ``edge`` or a number, or are left out with ``exclude``. ``region`` has the shares
        of each axis at which the first and last elements lie, and what then falls outside the
        input is ``beyond``. ``part`` has the start and count, on each axis, of what to compute.
        The result has ``dtype``, or the input's type, and an integer is rounded and saturated.
        """
        dims, stored = as_dims(shape), dtypes.dtype_of(x.dtype if dtype is None else dtype)
        if mode not in MODES:
            raise UnsupportedError(f"{mode!r} resizing is not supported; use {', '.join(MODES)}")
        if mode != "nearest" and x.dtype is dtypes.boolean:
            raise UnsupportedError(f"{mode} resizing of bool is not supported")
        if isinstance(border, str) and border not in ("edge", "exclude"):
            raise Error(f"a border is 'edge', 'exclude' or a number, not {border!r}")
        if any(len(given) != x.rank for given in (dims, scales, region, part) if given is not None):
            raise Error(f"resizing {list(x.shape)} to {list(dims)} needs a value for each axis")
        if any(expr.upper(new) < 0 or old == 0 != new for old, new in zip(x.shape, dims)):
            raise Error(f"cannot resize {list(x.shape)} to {list(dims)}")
        if not all(0 < scale < math.inf for scale in scales or ()):
            raise Error(f"scales must be positive, not {scales}")
        axes: dict[int, _Axis] = {}
        for dim, (old, new) in enumerate(zip(x.shape, dims)):
            axis = _Axis(old, new, scales[dim] if scales else None, region[dim] if region else None)
            if axis.changes or (mode == "arm_area" and dim >= max(x.rank - 2, 0)):
                axes[dim] = axis
        filtered = _Filter(
            mode, coordinates, rounding, antialias, cubic, border, _sum_type(x.dtype), axes
        )
        starts, counts = zip(*part) if part else ((0,) * x.rank, dims)

        def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
            at = [i if start == 0 else i + s.size(start) for i, start in zip(index, starts)]
            result = filtered.element(s, at)
            if result.dtype.is_float and not stored.is_float:
                result = _saturated(result, stored)
            result = result.to(stored.compute)
            for dim, axis in axes.items() if region else ():
                place = axis.place(at[dim], coordinates)
                outside = (place < 0) | (place > s.size(axis.old - 1, dtypes.f32))
                result = outside.select(beyond, result)
            return result

        return self.generate(counts, stored, body, [x], "resize")


def _sum_type(dtype: DType) -> DType:
    return dtype.compute if dtype.is_float else dtypes.f32 if dtype.bits <= 16 else dtypes.f64


def _saturated(value: Scalar, dtype: DType) -> Scalar:
    least, greatest = dtype.limits
    # The greatest value of a 64-bit type rounds up as a float, to one that it cannot hold.
    greatest = math.nextafter(greatest, 0) if dtype.bits == 64 else greatest
    return value.apply("round").max(least).min(greatest).to(dtype)


@dataclass(frozen=True)
class _Axis:
    old: Dim
    new: Dim
    exact_scale: float | None
    region: tuple[float, float] | None

    @property
    def changes(self) -> bool:
        whole = self.region is None or tuple(self.region) == (0, 1)
        return self.old != self.new or self.exact_scale not in (None, 1) or not whole

    def scale(self, s: ScalarBuilder) -> Scalar:
        if self.exact_scale is None:
            return s.size(self.new, dtypes.f32) / s.size(self.old, dtypes.f32)
        return s.constant(self.exact_scale, dtypes.f32)

    def covering(self, elements: int) -> Dim:
        """How many elements of the input so many of the result cover, rounded up."""
        if self.exact_scale is None:
            return expr.ceil_div(elements * self.old, expr.maximum(self.new, 1))
        return math.ceil(elements / self.exact_scale)

    def place(self, position: Scalar, rule: str) -> Scalar:
        """Where in the input the result's element at ``position`` lies."""
        s, at = position.builder, position.to(dtypes.f32)
        old, new = s.size(self.old, dtypes.f32), s.size(self.new, dtypes.f32)
        if self.region:
            # The ends are exact, so that rounding cannot put them outside the input.
            share = (new > 1).select(at.eq(new - 1).select(1, at / (new - 1)), 0.5)
            return (self.region[0] * (1 - share) + self.region[1] * share) * (old - 1)
        if rule == "align_corners":
            return (new > 1).select(at * (old - 1) / (new - 1), 0)
        scale = self.scale(s)
        match rule:
            case "half_pixel":
                return (at + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (at + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return (new > 1).select((at + 0.5) / scale - 0.5, 0)
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case _:
                raise UnsupportedError(f"resizing with {rule!r} coordinates is not supported")


@dataclass(frozen=True)
class _Taps:
    first: Scalar
    count: Dim
    weight: Callable[[Scalar], Scalar]
    """Of a whole position, up to a common factor."""


@dataclass(frozen=True)
class _Filter:
    mode: str
    coordinates: str
    rounding: str
    antialias: bool
    cubic: float
    border: str | float
    sum_type: DType
    axes: dict[int, _Axis]

    def element(self, s: ScalarBuilder, index: Sequence[Scalar]) -> Scalar:
        if self.mode == "nearest":
            chosen = {dim: self._nearest(axis, index[dim]) for dim, axis in self.axes.items()}
            return s.load(0, [chosen.get(dim, i).to(INDEX) for dim, i in enumerate(index)])
        means = {dim: self._mean(axis, index[dim]) for dim, axis in self.axes.items()}

        def sample(at: list[Scalar]) -> Scalar:
            dim = len(at)
            if dim == len(index):
                return s.load(0, at).to(self.sum_type)
            if dim not in means:
                return sample([*at, index[dim]])

            def read(position: Scalar) -> Scalar:
                value = sample([*at, position.to(INDEX)])
                if isinstance(self.border, str):
                    return value
                return within(position, self.axes[dim].old).select(value, self.border)

            return means[dim](read)

        return sample([])

    def _nearest(self, axis: _Axis, position: Scalar) -> Scalar:
        s = position.builder
        place = axis.place(position, self.coordinates).max(0).min(s.size(axis.old - 1, dtypes.f32))
        if self.rounding == "simple":
            return (axis.scale(s) < 1).select(_whole(place, "ceil"), _whole(place, "floor"))
        return _whole(place, self.rounding)

    def _mean(self, axis: _Axis, position: Scalar) -> Callable[[Read], Scalar]:
        """The weighted mean along one axis. What does not depend on the reads is computed once."""
        s = position.builder
        if self.mode == "linear" and not self.antialias:
            place = axis.place(position, self.coordinates)
            if isinstance(self.border, str):
                place = place.max(0).min(s.size(axis.old - 1, dtypes.f32))
            below = place.apply("floor")
            share = (place - below).to(self.sum_type)
            return lambda read: read(below) * (1 - share) + read(below + 1) * share
        taps = self._taps(axis, position)

        def weighted(step: Scalar | int) -> tuple[Scalar, Scalar]:
            at = taps.first + step
            weight = taps.weight(at)
            weight = within(at, axis.old).select(weight, 0) if self.border == "exclude" else weight
            return at, weight.to(self.sum_type)

        def term(read: Read, at: Scalar, weight: Scalar) -> Scalar:
            # An infinity just outside the filter must not make the result NaN.
            return weight.eq(0).select(0, weight * read(at))

        if isinstance(taps.count, int) and taps.count ** len(self.axes) <= _MOST_WRITTEN_OUT:
            pairs = [weighted(step) for step in range(max(taps.count, 1))]
            weights = reduce(Scalar.__add__, (weight for _, weight in pairs))
            return lambda read: reduce(Scalar.__add__, (term(read, *p) for p in pairs)) / weights

        def loop(read: Read) -> Scalar:
            def add(step: Scalar, total: Scalar, weights: Scalar) -> list[Scalar]:
                at, weight = weighted(step.to(dtypes.f32))
                return [total + term(read, at, weight), weights + weight]

            total, weights = s.repeat(taps.count, [s.constant(0, self.sum_type)] * 2, add)
            return total / weights

        return loop

    def _taps(self, axis: _Axis, position: Scalar) -> _Taps:
        s, scale = position.builder, axis.scale(position.builder)
        if self.mode in ("linear", "cubic"):
            place, radius = axis.place(position, self.coordinates), 1 + (self.mode == "cubic")
            reach = expr.maximum(axis.covering(radius), radius) if self.antialias else radius

            def weight(at: Scalar) -> Scalar:
                distance = abs(at - place) * scale.min(1) if self.antialias else abs(at - place)
                return cubic_weight(distance, self.cubic) if radius == 2 else (1 - distance).max(0)

            return _Taps(place.apply("floor") - s.size(reach - 1, dtypes.f32), 2 * reach, weight)
        start, end = position.to(dtypes.f32) / scale, (position + 1).to(dtypes.f32) / scale
        if self.mode == "area":

            def overlap(at: Scalar) -> Scalar:
                return (end.min(at + 1) - start.max(at)).max(0)

            return _Taps(start.apply("floor"), axis.covering(1) + 1, overlap)
        # Arm Compute Library's box reaches the centres around the element, and weighs all alike.
        enlarges = reduce(Scalar.__and__, (each.scale(s) >= 1 for each in self.axes.values()))
        nearest = self._nearest(axis, position)
        first = enlarges.select(nearest, _whole(start - 0.5, "floor"))
        last = enlarges.select(nearest, _whole(end - 0.5, "ceil"))
        return _Taps(first, axis.covering(1) + 2, lambda at: (at <= last).select(1, 0))


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return (distance <= 1).select(near, (distance < 2).select(far, 0))


def _whole(position: Scalar, rule: str) -> Scalar:
    # A device may divide a few units in the last place off, which must not decide a tie.
    slack = position * 2**-21 + 2**-21
    match rule:
        case "round_prefer_floor":
            return (position - 0.5 - slack).apply("ceil")
        case "round_prefer_ceil":
            return (position + 0.5 + slack).apply("floor")
        case "floor":
            return (position + slack).apply("floor")
        case "ceil":
            return (position - slack).apply("ceil")
        case _:
            raise UnsupportedError(f"rounding by {rule!r} is not supported")
