"""The test engine: runs a model on given inputs, and compares its outputs with expected ones.

Floats match when at most ``2**tolerance_bits`` representable values apart, or else within an
absolute or relative tolerance. NaN matches NaN, the two zeros match, and an infinity matches only
itself. Integers and bools must be equal, and so must types and shapes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from ..compiler import compile
from ..errors import Error
from ..runtime import expr
from ..runtime.dtypes import Array, dtype_of
from ..runtime.signature import Port, as_array
from .comparison import finite_magnitudes, gaps_between, worst_element

DEFAULT_TOLERANCE_BITS = 2
_NEVER = np.iinfo(np.uint64).max


class Mismatch(Error, AssertionError):
    """A result is not the expected one."""


def steps_between(actual: Array, expected: Array) -> Array:
    """How many representable values apart two arrays of one float type are, as u64.

    It is the greatest u64 where an infinity or a NaN meets anything else.
    """
    # The bits of a magnitude, read as an integer, count the values from zero up to it.
    a, b = (np.abs(x).view(f"u{x.itemsize}").astype(np.uint64) for x in (actual, expected))
    with np.errstate(invalid="ignore"):
        same_side = np.signbit(actual) == np.signbit(expected)
        finite = np.isfinite(actual) & np.isfinite(expected)
    steps = np.where(
        finite, np.where(same_side, np.maximum(a, b) - np.minimum(a, b), a + b), _NEVER
    )
    return np.where(gaps_between(actual, expected) == 0, np.uint64(0), steps)


def assert_close(
    actual: npt.ArrayLike,
    expected: npt.ArrayLike,
    *,
    tolerance_bits: int | None = None,
    absolute: float | None = None,
    relative: float | None = None,
    name: str = "the result",
) -> None:
    """Raise ``Mismatch`` with the worst element, unless the arrays match.

    ``absolute`` and ``relative`` take the place of ``tolerance_bits``, and allow a difference of
    ``absolute + relative * abs(expected)``.
    """
    _check_tolerance(tolerance_bits, absolute, relative)
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.dtype != wanted.dtype:
        raise Mismatch(f"{name} has type {got.dtype}, and the reference has {wanted.dtype}")
    if got.shape != wanted.shape:
        shapes = list(got.shape), list(wanted.shape)
        raise Mismatch("{} has shape {}, and the reference has {}".format(name, *shapes))
    allowed: Any
    if not dtype_of(wanted.dtype).is_float:
        apart, allowed, unit = got != wanted, 0, None
        badness = apart * (1 + np.abs(got.astype(np.float64) - wanted.astype(np.float64)))
    elif absolute is None and relative is None:
        bits = DEFAULT_TOLERANCE_BITS if tolerance_bits is None else tolerance_bits
        apart, allowed, unit = steps_between(got, wanted), min(2**bits, _NEVER - 1), " steps"
        badness = apart
    else:
        apart, unit = gaps_between(got, wanted), ""
        with np.errstate(over="ignore"):
            allowed = np.nan_to_num((absolute or 0) + (relative or 0) * finite_magnitudes(wanted))
        badness = apart - allowed
    if count := np.count_nonzero(apart > allowed):
        index, worst = worst_element(got, wanted, badness)
        if unit is not None and math.isfinite(got[index]) and math.isfinite(wanted[index]):
            limit = np.broadcast_to(allowed, got.shape)[index]
            worst += f" ({apart[index]}{unit} apart, and {limit} are allowed)"
        raise Mismatch(f"{name} differs in {count} of {got.size} elements; the worst is {worst}")


def _check_tolerance(bits: object, absolute: float | None, relative: float | None) -> None:
    margins = [margin for margin in (absolute, relative) if margin is not None]
    if bits is not None and margins:
        raise Error("give tolerance_bits, or an absolute or relative tolerance, but not both")
    if bits is not None and not (isinstance(bits, int) and bits >= 0):
        raise Error(f"tolerance_bits must be a whole number from 0 up, not {bits!r}")
    if not all(0 <= margin < math.inf for margin in margins):
        raise Error("a tolerance must be finite, and not negative")


class TestCase:
    """A compiled model, with the inputs and expected outputs of its next run.

    ``options`` are those of ``clathe.compile``. An array must have the model's type. A list takes
    that type, and a flat one takes the shape too, if that is fixed.
    """

    __test__ = False  # Keeps pytest from collecting it.

    def __init__(self, source: object, **options: Any) -> None:
        self.model = compile(source, **options)
        self._inputs: list[npt.ArrayLike] = []
        self._expected: list[npt.ArrayLike] = []

    def add_input(self, *values: npt.ArrayLike) -> Self:
        """The next inputs, in the model's order."""
        self._inputs += values
        return self

    def add_expected_output(self, *values: npt.ArrayLike) -> Self:
        """The next outputs, in the model's order."""
        self._expected += values
        return self

    def run(
        self,
        tolerance_bits: int | None = None,
        *,
        absolute: float | None = None,
        relative: float | None = None,
    ) -> dict[str, Array]:
        """Run, compare as ``assert_close`` does, and return the outputs.

        The inputs and expected outputs are used up, and the model's state carries on.
        """
        given, expected, self._inputs, self._expected = self._inputs, self._expected, [], []
        _check_tolerance(tolerance_bits, absolute, relative)
        _require_count("inputs", given, [port.name for port in self.model.inputs])
        inputs = {port.name: _typed(port, x) for port, x in zip(self.model.inputs, given)}
        for port in self.model.inputs:
            if (kind := inputs[port.name].dtype) != port.dtype:
                raise Error(
                    f"input {port.name!r} has type {kind}, and the model takes {port.dtype}"
                )
        results: dict[str, Array] = self.model.run(inputs)
        _require_count("expected outputs", expected, list(results))
        failures: list[str] = []
        for (name, result), wanted in zip(results.items(), expected):
            try:
                assert_close(
                    result,
                    _typed(Port(name, dtype_of(result.dtype), result.shape), wanted),
                    tolerance_bits=tolerance_bits,
                    absolute=absolute,
                    relative=relative,
                    name=f"output {name!r}",
                )
            except Mismatch as mismatch:
                failures.append(str(mismatch))
        if failures:
            raise Mismatch("\n".join(failures))
        return results


def _require_count(what: str, values: Sequence[object], names: list[str]) -> None:
    if len(values) != len(names):
        raise Error(f"got {len(values)} {what}, and the model has {len(names)}: {names}")


def _typed(port: Port, values: Any) -> Array:
    if hasattr(values, "dtype"):
        return np.asarray(values)
    array = as_array(port, values)
    fills = array.ndim <= 1 and array.size == expr.product(port.shape)
    return array.reshape(port.shape_at({})) if fills else array
