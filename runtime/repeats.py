"""Enqueues a piece many times over, with little or no work on the host for each turn.

From one turn to the next, only the loop's step and the offsets of some ports change. A chain that
repeats works these out by itself, and takes one launch for all turns. Other launches have just
those arguments set anew.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import expr
from .executable import Binding, Launches
from .expr import Dim
from .plan import Piece


class Track(NamedTuple):
    """Where a port lies in each turn."""

    start: Binding
    stride: int = 0
    mask: int = -1
    """1 for a port that goes back and forth between two places."""

    def at(self, turn: int) -> Binding:
        buffer, offset = self.start
        return buffer, offset + (turn & self.mask) * self.stride


def can_repeat(piece: Piece, step: Dim) -> bool:
    """Whether the step reaches the kernels only as it is, and decides no amount of work."""
    sizes = (n for launch in piece.launches for n in launch.sizes if n != step)
    fixed = (*sizes, *piece.scratch, *(launch.tiles for launch in piece.launches))
    return all(expr.variables(step).isdisjoint(expr.variables(n)) for n in fixed)


class RepeatedLaunches(Launches):
    def repeat(
        self, tracks: Sequence[Track], sizes: Mapping[str, int], step: Dim, turns: range
    ) -> None:
        """``turns`` starts at an even number, which ``sizes`` holds for the step.

        Afterwards the arguments are those of the first turn again, as ``bind`` remembers them.
        """
        self.bind([track.at(turns.start) for track in tracks], sizes)
        if [each.launch.repeats for each in self._busy] == [step]:
            self._repeat_chain(tracks, len(turns))
        else:
            self._repeat_each(tracks, step, turns)

    def _repeat_chain(self, tracks: Sequence[Track], turns: int) -> None:
        launch = self._busy[0].launch
        ports = (tracks[pointer.number] for pointer in launch.pointers if pointer.region == "input")
        values = [turns, *(n for track in ports for n in (track.stride, track.mask))]
        setters = self._busy[0].set_sizes[-len(values) :]
        try:
            for set_size, value in zip(setters, values):
                set_size(value)
            self.replay()
        finally:
            setters[0](1)

    def _repeat_each(self, tracks: Sequence[Track], step: Dim, turns: range) -> None:
        moving = [
            (set_offset, track.start[1] + offset, track.stride, track.mask)
            for _, _, set_offset, port, offset in self._varying
            if (track := tracks[port]).stride
        ]
        counting = self._uses[step].arguments if step in self._uses else []

        def move_to(turn: int) -> None:
            for set_offset, start, stride, mask in moving:
                set_offset(start + (turn & mask) * stride)
            for set_size in counting:
                set_size(turn)

        try:
            for turn in turns:
                move_to(turn)
                for each in self._busy:
                    if each.quiet():
                        # For pyopencl to raise the error.
                        each.enqueue(self._queue)
        finally:
            move_to(turns.start)
