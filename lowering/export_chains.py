"""Turns chains into launches. Chains that run the same bodies share one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from xdsl.ir import SSAValue

from ..dialects import buf, ocl
from ..runtime import expr
from ..runtime.expr import Dim
from ..runtime.plan import Address, Launch
from .export_constants import Constants, stored_bytes
from .opencl.chains import Link, Repeat, print_chain, print_serial_chain, varying

_WARM_AHEAD = 2
"""A launch of a chain fetches the weights of the one that comes so many later."""
_WARM_BYTES, _WARM_BYTES_EACH = 8 << 20, 128 << 10
"""The most that a launch and a ticket fetch, so that it is still in the cache when it is needed."""
_MOST_LINKS = 300
"""Their table must fit in constant memory."""

COUNTERS = Address("counters", 0, 0)
"""The first argument of a chain or a relay."""


def buffers_of(
    launches: Iterable[ocl.LaunchOp], start_of: Callable[[SSAValue], Address]
) -> list[Address]:
    """The whole buffers that the launches point into, each once."""
    starts = (start_of(memory) for launch in launches for memory in launch.memory)
    return list(dict.fromkeys(replace(start, offset=0) for start in starts))


def link_for(
    op: ocl.LaunchOp,
    body: ocl.KernelOp,
    tickets: int,
    buffers: Sequence[Address],
    start_of: Callable[[SSAValue], Address],
) -> Link:
    """The launch as a row of a kernel that takes ``buffers``."""
    starts = zip(map(start_of, op.memory), op.offsets.data)
    pointers = [(buffers.index(replace(at, offset=0)), at.offset + n) for at, n in starts]
    sizes, waits = op.sizes.data if op.sizes else (), op.waits.data if op.waits else ()
    return Link(body, tickets, expr.maximum(op.tiles.data, 0), sizes, pointers, waits)


@dataclass
class _Kernel:
    key: str
    lanes: int
    constant: tuple[bool, ...]
    repeat: Repeat | None
    serial: bool
    links: list[Link] = field(default_factory=list[Link])


class Chains:
    def __init__(
        self, bodies: Mapping[str, ocl.KernelOp], constants: Constants, sm: int, parallel: bool
    ) -> None:
        """Without ``parallel``, only serial chains are printed."""
        self._bodies, self._constants, self._sm, self._parallel = bodies, constants, sm, parallel
        self._kernels: list[_Kernel] = []
        self._latest: dict[Hashable, _Kernel] = {}

    def is_serial(self, chain: ocl.ChainOp) -> bool:
        return chain.groups.data == 1 and all(x.lanes.data == 1 for x in self._bodies_of(chain))

    def can_print(self, chain: ocl.ChainOp) -> bool:
        """The twin of a shuffle needs a whole group of the size that its kernel was made for."""
        lanes, bodies = chain.lanes(self._bodies), self._bodies_of(chain)
        resized = (op for body in bodies if body.lanes.data != lanes for op in body.walk())
        twins = not self._sm and any(isinstance(op, ocl.VendorOp) for op in resized)
        return self.is_serial(chain) or (self._parallel and not twins)

    def launches(
        self, chain: ocl.ChainOp, start_of: Callable[[SSAValue], Address], step: Dim | None
    ) -> tuple[Launch, list[Launch]]:
        """The launch of the whole chain, and one for each of its launches alone. With
        ``step``, the chain is the whole body of that loop, and can run many turns of it."""
        lanes, spans = chain.lanes(self._bodies), list(self._weights(chain))
        warmed = next((replace(span[0], offset=0) for span in spans if span), COUNTERS)
        arguments = [COUNTERS, warmed]
        arguments += [x for x in buffers_of(chain.launches, start_of) if x not in arguments]
        links: list[Link] = []
        for op, body in zip(chain.launches, self._bodies_of(chain)):
            items = max(expr.upper(op.tiles.data), 0) * body.lanes.data
            tickets = min(math.ceil(items / lanes), chain.groups.data)
            links.append(link_for(op, body, tickets, arguments, start_of))
        own = [span if span and span[0].number == warmed.number else None for span in spans]
        moving = tuple(i for i, argument in enumerate(arguments) if argument.region == "input")
        repeat = None if step is None else Repeat(step, moving)
        links = _closed(links) if repeat else links
        kernel = self._kernel_for(chain, arguments, links, repeat)
        one_turn = [1, *[0, 0] * len(moving)] if repeat else []
        first, sizes = len(kernel.links), [*varying(links), *one_turn]
        kernel.links += [
            replace(link, waits=[first + other for other in link.waits], warms=warms)
            for link, warms in zip(links, _warmed(links, own))
        ]
        # Elsewhere, nothing promises that a waiting group lets the others go on.
        groups, last = chain.groups.data if self._sm else 1, len(kernel.links)
        whole = Launch(kernel.key, lanes, groups, tuple(arguments), (first, last, *sizes), step)
        return whole, [replace(whole, sizes=(i, i + 1, *sizes)) for i in range(first, last)]

    def sources(self) -> list[str]:
        return [
            print_serial_chain(k.key, k.links, k.constant, k.repeat)
            if k.serial
            else print_chain(k.key, k.links, k.lanes, k.constant, self._sm, k.repeat)
            for k in self._kernels
        ]

    def _bodies_of(self, chain: ocl.ChainOp) -> list[ocl.KernelOp]:
        return [self._bodies[launch.kernel.data] for launch in chain.launches]

    def _weights(self, chain: ocl.ChainOp) -> Iterator[tuple[Address, int] | None]:
        """For each launch, where its first weights start and its last ones end."""
        for launch in chain.launches:
            roots = (x.owner for x in launch.memory if isinstance(x.owner, buf.ConstantOp))
            found = [(self._constants.address(root), stored_bytes(root)) for root in roots]
            found = [entry for entry in found if entry[0].number in self._constants.weights]
            ends = (at.offset + size for at, size in found if at.number == found[0][0].number)
            yield (found[0][0], max(ends)) if found else None

    def _kernel_for(
        self,
        chain: ocl.ChainOp,
        arguments: Sequence[Address],
        links: Sequence[Link],
        repeat: Repeat | None,
    ) -> _Kernel:
        constant = tuple(argument.region == "constant" for argument in arguments)
        form = chain.lanes(self._bodies), constant, repeat, self.is_serial(chain)
        identity = *form, frozenset(link.variant for link in links), *varying(links)
        known = self._latest.get(identity)
        if known is None or len(known.links) + len(links) > _MOST_LINKS:
            self._latest[identity] = known = _Kernel(chain.key.data, *form)
            self._kernels.append(known)
        return known


def _closed(links: Sequence[Link]) -> list[Link]:
    """Those that wait for nothing in their own turn wait for the ends of the turn before."""
    awaited = {other for link in links for other in link.waits}
    ends = [number for number in range(len(links)) if number not in awaited]
    return [replace(link, waits=link.waits or ends) for link in links]


def _warmed(
    links: Sequence[Link], spans: Sequence[tuple[Address, int] | None]
) -> Iterator[tuple[int, int]]:
    start = next((span[0].offset for span in spans if span), 0)
    ends = list(accumulate((span[1] if span else start for span in spans), max))
    position = ends[0]
    for number, link in enumerate(links):
        position = max(position, ends[number])
        wanted = min(ends[min(number + _WARM_AHEAD, len(ends) - 1)] - position, _WARM_BYTES)
        each = min(wanted // link.tickets // 128 * 128, _WARM_BYTES_EACH)
        yield position - position % 16, each
        position += each * link.tickets
