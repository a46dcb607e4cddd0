"""Python's operators, for the three things that build IR: tensors, scalars and kernel values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self


class Operators(ABC):
    """Maps each operator to a function name of the scalar table.

    ``==`` keeps its usual meaning, so that these objects can be keys: use ``eq`` and ``ne``.
    """

    # Makes ``array + tensor`` reach our reflected method.
    __array_ufunc__ = None

    @abstractmethod
    def call(self, function: str, *arguments: Self | float) -> Self:
        """Apply a function to ``arguments``, in the builder that this object belongs to."""

    def __add__(self, other: Self | float) -> Self:
        return self.call("add", self, other)

    def __radd__(self, other: float) -> Self:
        return self.call("add", other, self)

    def __sub__(self, other: Self | float) -> Self:
        return self.call("sub", self, other)

    def __rsub__(self, other: float) -> Self:
        return self.call("sub", other, self)

    def __mul__(self, other: Self | float) -> Self:
        return self.call("mul", self, other)

    def __rmul__(self, other: float) -> Self:
        return self.call("mul", other, self)

    def __truediv__(self, other: Self | float) -> Self:
        """Integers divide towards zero."""
        return self.call("div", self, other)

    def __rtruediv__(self, other: float) -> Self:
        return self.call("div", other, self)

    def __pow__(self, exponent: Self | float) -> Self:
        """For floats."""
        return self.call("pow", self, exponent)

    def __rpow__(self, base: float) -> Self:
        return self.call("pow", base, self)

    def __neg__(self) -> Self:
        return self.call("neg", self)

    def __abs__(self) -> Self:
        return self.call("abs", self)

    def __and__(self, other: Self | float) -> Self:
        return self.call("and", self, other)

    def __or__(self, other: Self | float) -> Self:
        return self.call("or", self, other)

    def __xor__(self, other: Self | float) -> Self:
        return self.call("xor", self, other)

    def __lshift__(self, count: Self | int) -> Self:
        """For integers, by fewer places than they have bits."""
        return self.call("shl", self, count)

    def __rshift__(self, count: Self | int) -> Self:
        return self.call("shr", self, count)

    def __lt__(self, other: Self | float) -> Self:
        return self.call("lt", self, other)

    def __le__(self, other: Self | float) -> Self:
        return self.call("le", self, other)

    def __gt__(self, other: Self | float) -> Self:
        return self.call("lt", other, self)

    def __ge__(self, other: Self | float) -> Self:
        return self.call("le", other, self)

    def eq(self, other: Self | float) -> Self:
        return self.call("eq", self, other)

    def ne(self, other: Self | float) -> Self:
        return self.call("ne", self, other)

    def max(self, other: Self | float) -> Self:
        return self.call("max", self, other)

    def min(self, other: Self | float) -> Self:
        return self.call("min", self, other)

    def select(self, if_true: Self | float, if_false: Self | float) -> Self:
        return self.call("select", self, if_true, if_false)

    def apply(self, function: str) -> Self:
        """A function of one argument, such as ``exp`` or ``sqrt``."""
        return self.call(function, self)

    def __bool__(self) -> bool:
        raise TypeError("this value is only known when the model runs; use select")
