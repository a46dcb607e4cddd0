"""Turns relays into launches. A relay takes several if it has more buffers than a kernel can."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from ..dialects import ocl
from ..runtime.plan import Address, Launch
from .export_chains import COUNTERS, buffers_of, link_for
from .opencl.chains import Link, varying
from .opencl.relays import MOST_LINKS, print_relay

_MOST_BUFFERS = 40
_MOST_TABLE_WORDS = 6000
"""The table must fit in constant memory."""
_LEAST_PATIENCE_NS, _MOST_PATIENCE_NS = 2_000_000, 16_000_000
"""A turn of the waiting loop takes about a nanosecond, and a float counts to 2^24."""


@dataclass
class _Kernel:
    key: str
    buffers: int
    links: list[Link] = field(default_factory=list[Link])

    def can_take(self, buffers: int, links: Sequence[Link]) -> bool:
        mine, theirs = ({link.kernel for link in each} for each in (self.links, links))
        rows = [*self.links, *links]
        words = len(rows) * (1 + 2 * max(len(link.pointers) for link in rows))
        same_arguments = buffers <= self.buffers and varying(rows) == varying(self.links)
        return (mine <= theirs or theirs <= mine) and same_arguments and words <= _MOST_TABLE_WORDS


@dataclass
class _Leg:
    """The nodes of one launch."""

    nodes: list[ocl.NodeOp] = field(default_factory=list[ocl.NodeOp])
    buffers: list[Address] = field(default_factory=lambda: [COUNTERS])

    @property
    def launches(self) -> list[ocl.LaunchOp]:
        return [launch for node in self.nodes for launch in node.launches]


class Relays:
    def __init__(self, bodies: Mapping[str, ocl.KernelOp], groups: int) -> None:
        self._bodies, self.groups = bodies, groups
        self._kernels: list[_Kernel] = []

    def launches(
        self, relay: ocl.RelayOp, start_of: Callable[[SSAValue], Address]
    ) -> Iterator[tuple[Launch, dict[ocl.LaunchOp, Launch]]]:
        """Each launch, with one for each of its parts alone."""
        legs = _legs(relay, start_of)
        links = [
            link_for(op, self._bodies[op.kernel.data], self.groups, leg.buffers, start_of)
            for leg in legs
            for op in leg.launches
        ]
        buffers = max(len(leg.buffers) for leg in legs)
        kernel = next((k for k in self._kernels if k.can_take(buffers, links)), None)
        if kernel is None:
            self._kernels.append(kernel := _Kernel(relay.key.data, buffers))
        first = len(kernel.links)
        kernel.links += links
        for leg in legs:
            pointers = (*leg.buffers, *[COUNTERS] * (kernel.buffers - len(leg.buffers)))
            longest = max(node.estimate_ns.data for node in leg.nodes)
            patience = min(_LEAST_PATIENCE_NS + longest, _MOST_PATIENCE_NS)
            last, rest = first + len(leg.launches), (patience, *varying(kernel.links))
            whole = Launch(kernel.key, 1, self.groups, pointers, (first, last, *rest))
            alone = (replace(whole, sizes=(i, i + 1, *rest)) for i in range(first, last))
            yield whole, dict(zip(leg.launches, alone))
            first = last

    def sources(self) -> list[str]:
        return [print_relay(kernel.key, kernel.links, kernel.buffers) for kernel in self._kernels]


def _legs(relay: ocl.RelayOp, start_of: Callable[[SSAValue], Address]) -> list[_Leg]:
    legs: list[_Leg] = []
    for node in relay.nodes:
        own = buffers_of(node.launches, start_of)
        fits = legs and len({*legs[-1].buffers, *own}) <= _MOST_BUFFERS
        if not fits or len(legs[-1].launches) + len(node.launches) > MOST_LINKS:
            legs.append(_Leg())
        legs[-1].nodes.append(node)
        legs[-1].buffers = list(dict.fromkeys([*legs[-1].buffers, *own]))
    return legs
