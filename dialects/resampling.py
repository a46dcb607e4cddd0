"""Resizing, for the builder, both importers and preprocessing.

Each element of the result has a place in the input. Along each resized axis a filter turns that
place into taps, which are whole positions with weights, and the element is their weighted mean.
Short filters are written out, and long ones are loops.

A place is a fraction of whole numbers, since scales and regions are read as fractions too. It is
divided exactly, so that only the share of a pixel is rounded, however far along the axis it lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.dtypes import DType
from ..runtime.expr import Dim
from .builder import CoreBuilder, Tensor, TypeLike, as_dims
from .scalar import INDEX, Scalar, ScalarBuilder, within

MODES = ("nearest", "linear", "cubic", "area", "arm_area")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_MOST_WRITTEN_OUT = 16
"""Loads for one element."""
_LARGEST_SPLIT_AT_ONCE = 1 << 21
"""Up to here, a product with a reciprocal in f32 has the right whole part."""
_LARGEST_IN_F32 = 1 << 24
_LARGEST_PLAIN_DENOMINATOR, _LARGEST_DENOMINATOR = 1000, 1 << 28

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
        exact: bool = True,
    ) -> Tensor:
        """Resample to ``shape``, with ONNX's names for the conventions; see docs/images.md.

        ``scales`` are the exact factors, where ``shape`` holds them rounded. Taps outside the input
        read the ``edge`` or a number, or are left out with ``exclude``. ``region`` has the shares
        of each axis at which the first and last elements lie, and what then falls outside the
        input is ``beyond``. ``part`` has the start and count, on each axis, of what to compute.
        The result has ``dtype``, or the input's type, and an integer is rounded and saturated.
        Unless ``exact``, weights come from places in f32, as in ONNX Runtime and OpenVINO.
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
        if not all(math.isfinite(end) for ends in region or () for end in ends):
            raise Error(f"a region must be finite, not {region}")
        axes: dict[int, _Axis] = {}
        for dim, (old, new) in enumerate(zip(x.shape, dims)):
            axis = _Axis(old, new, scales[dim] if scales else None, region[dim] if region else None)
            if axis.changes or (mode == "arm_area" and dim >= max(x.rank - 2, 0)):
                axes[dim] = axis
        filtered = _Filter(
            mode, coordinates, rounding, antialias, cubic, border, exact, _sum_type(x.dtype), axes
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


def _as_fraction(number: float) -> Fraction:
    """The f32 nearest to 0.7 or to a third stands for just that. Others stand for themselves."""
    plain = Fraction(number).limit_denominator(_LARGEST_PLAIN_DENOMINATOR)
    if np.float32(plain) == np.float32(number):
        return plain
    return Fraction(number).limit_denominator(_LARGEST_DENOMINATOR)


@dataclass(frozen=True)
class _Fraction:
    """``(position * step + start) / parts``, for positions up to ``last``."""

    step: Dim
    start: Dim
    parts: Dim
    """Even, so that a half is a whole number of them."""
    last: Dim

    @property
    def _largest(self) -> int:
        """No numerator is farther from zero."""
        return sum(map(expr.magnitude, (self.last * self.step, self.start, self.parts)))

    def _numerator(self, position: Scalar) -> Scalar:
        s, dtype = position.builder, position.dtype
        return position * s.size(self.step, dtype) + s.size(self.start, dtype)

    def split(self, position: Scalar) -> tuple[Scalar, Scalar]:
        """The whole part and the share of one that is left, as f32.

        It multiplies by a reciprocal, since CPUs cannot divide vectors of integers. Where that may
        be off, it gives a guess, and the small remainder of the guess is split in turn.
        """
        s, largest = position.builder, self._largest
        parts = s.size(self.parts, dtypes.f32)
        rest, unit, guess = self._numerator(position.to(dtypes.f32)), 1 / parts, None
        if largest >= _LARGEST_SPLIT_AT_ONCE:
            wide = dtypes.f32 if largest < 2**23 else INDEX if largest < 2**30 else dtypes.i64
            guess = (rest * unit).apply("floor")
            rest = self._numerator(position.to(wide)) - guess.to(wide) * s.size(self.parts, wide)
            rest = rest.to(dtypes.f32)
        whole = ((rest + 0.5) * unit).apply("floor")
        return whole if guess is None else guess + whole, (rest - whole * parts) * unit

    def rounded(self, position: Scalar, rounding: str, count: Dim) -> Scalar:
        """As an index, which may lie outside an axis of ``count`` elements."""
        added = {
            "round_prefer_floor": self.parts // 2 - 1,
            "round_prefer_ceil": self.parts // 2,
            "floor": 0,
            "ceil": self.parts - 1,
        }[rounding]
        moved, s = replace(self, start=self.start + added), position.builder
        remainder = 2 * expr.upper(self.parts) + moved._largest // _LARGEST_SPLIT_AT_ONCE
        if remainder < _LARGEST_SPLIT_AT_ONCE and expr.upper(count) < _LARGEST_IN_F32:
            return moved.split(position)[0].to(INDEX)
        # f32 cannot hold the remainder or the result. Below zero, truncation clamps as well.
        numerator = moved._numerator(position.to(dtypes.i64))
        return (numerator / s.size(self.parts, dtypes.i64)).to(INDEX)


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

    def fraction(self, rule: str) -> _Fraction:
        """As ``place``, exactly."""
        several = expr.minimum(expr.maximum(self.new - 1, 0), 1)
        if self.region:
            return self._within_region(self.region, several)
        ends = int(rule == "align_corners")
        old, new = self.old - ends, expr.maximum(self.new - ends, 1)
        offset: Dim = 0
        if self.exact_scale is not None and not ends:
            scale = min(max(self.exact_scale, 1 / _LARGEST_DENOMINATOR), _LARGEST_DENOMINATOR)
            new, old = _as_fraction(scale).as_integer_ratio()
            offset = self.old * new - self.new * old
        common = math.gcd(old, new) if isinstance(old, int) and isinstance(new, int) else 1
        old, new = old // common, new // common
        starts: dict[str, Dim] = {
            "align_corners": 0,
            "half_pixel": old - new,
            "half_pixel_symmetric": old - new + offset,
            "pytorch_half_pixel": (old - new) * several,
            "asymmetric": 0,
            "tf_half_pixel_for_nn": old,
        }
        if rule not in starts:
            raise UnsupportedError(f"resizing with {rule!r} coordinates is not supported")
        return _Fraction(2 * old, starts[rule], 2 * new, self.new)

    def _within_region(self, region: tuple[float, float], several: Dim) -> _Fraction:
        """A single element lies in the middle."""
        ends, gaps = list(map(_as_fraction, region)), expr.maximum(self.new - 1, 1)
        reach = max(expr.magnitude(self.old * gaps), 1) * math.ceil(max(1, *map(abs, ends)))
        unit = min(math.lcm(*(end.denominator for end in ends)), max(2**58 // reach, 1))
        first, last = (round(end * unit) for end in ends)
        start = (self.old - 1) * (2 * first * gaps + (1 - several) * (last - first))
        return _Fraction(2 * (last - first) * (self.old - 1), start, 2 * unit * gaps, self.new)

    def rounded(self, position: Scalar, rule: str, rounding: str) -> Scalar:
        """The place as an index, which may lie outside the input."""
        if rounding == "simple":
            up, down = (self.rounded(position, rule, way) for way in ("ceil", "floor"))
            return (self.scale(position.builder) < 1).select(up, down)
        if rounding not in _ROUNDINGS:
            raise UnsupportedError(f"rounding by {rounding!r} is not supported")
        return self.fraction(rule).rounded(position, rounding, expr.maximum(self.old, self.new))

    def place(self, position: Scalar, rule: str) -> Scalar:
        """Where in the input the result's element at ``position`` lies, in f32."""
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
    exact: bool
    sum_type: DType
    axes: dict[int, _Axis]

    def element(self, s: ScalarBuilder, index: Sequence[Scalar]) -> Scalar:
        if self.mode == "nearest":
            chosen = {dim: self._nearest(axis, index[dim]) for dim, axis in self.axes.items()}
            return s.load(0, [chosen.get(dim, i) for dim, i in enumerate(index)])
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
        whole = axis.rounded(position, self.coordinates, self.rounding)
        return whole.max(0).min(position.builder.size(axis.old - 1))

    def _split(
        self, axis: _Axis, position: Scalar, rule: str, clamped: bool = False
    ) -> tuple[Scalar, Scalar]:
        """The whole position at or below a place, and the share of the way to the next.

        If ``clamped``, a place outside the input reads the edge alone.
        """
        s = position.builder
        if self.exact:
            below, share = axis.fraction(rule).split(position)
            return below, within(below, axis.old - 1).select(share, 0) if clamped else share
        place = axis.place(position, rule)
        place = place.max(0).min(s.size(axis.old - 1, dtypes.f32)) if clamped else place
        below = place.apply("floor")
        return below, place - below

    def _mean(self, axis: _Axis, position: Scalar) -> Callable[[Read], Scalar]:
        """The weighted mean along one axis. What does not depend on the reads is computed once."""
        s = position.builder
        if self.mode == "linear" and not self.antialias:
            clamped = isinstance(self.border, str)
            below, share = self._split(axis, position, self.coordinates, clamped)
            share = share.to(self.sum_type)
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
            below, share = self._split(axis, position, self.coordinates)
            radius = 1 + (self.mode == "cubic")
            reach = expr.maximum(axis.covering(radius), radius) if self.antialias else radius

            def weight(at: Scalar) -> Scalar:
                distance = abs(at - below - share)
                distance = distance * scale.min(1) if self.antialias else distance
                return cubic_weight(distance, self.cubic) if radius == 2 else (1 - distance).max(0)

            return _Taps(below - s.size(reach - 1, dtypes.f32), 2 * reach, weight)
        boxes = replace(axis, region=None)
        if self.mode == "area":
            below, start = self._split(boxes, position, "asymmetric")
            end = start + 1 / scale

            def overlap(at: Scalar) -> Scalar:
                return (end.min(at - below + 1) - start.max(at - below)).max(0)

            return _Taps(below, axis.covering(1) + 1, overlap)
        # Arm Compute Library's box reaches the centres around the element, and weighs all alike.
        enlarges = reduce(Scalar.__and__, (each.scale(s) >= 1 for each in self.axes.values()))
        nearest = self._nearest(axis, position)
        before = boxes.rounded(position, "asymmetric", "round_prefer_ceil") - 1
        after = boxes.rounded(position + 1, "asymmetric", "round_prefer_floor")
        first, last = (enlarges.select(nearest, end).to(dtypes.f32) for end in (before, after))
        return _Taps(first, axis.covering(1) + 2, lambda at: (at <= last).select(1, 0))


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return (distance <= 1).select(near, (distance < 2).select(far, 0))
