"""Bounds on a model, far above those of real ones. They keep a small file from taking hours of time
or all memory. docs/applications.md states them."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import UnsupportedError


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, needed: int, subject: str = "the model") -> None:
        if needed > self.most:
            raise UnsupportedError(
                f"{subject} needs {needed:,} {self.unit}, and the limit is {self.most:,}"
            )


NODES = Limit(200_000, "nodes")
OPS = Limit(1_000_000, "ops")
"""Of the nn dialect. A node becomes a few, and some become one for each part or step."""
NESTING = Limit(32, "levels of nesting")
RANK = Limit(26, "dimensions")
"""Layouts have a letter for each."""
ELEMENTS = Limit(2**48, "elements")
FOLDED = Limit(2**24, "elements computed at compile time")
"""Of one op, unless the constants behind it are about as large."""
EXPANDED = Limit(2**28, "elements")
"""Of a sparse or splat constant."""
