"""Prints a chain: one kernel that runs the bodies of many launches.

Each group draws a ticket, finds the launch that it stands for in a table, waits for the launches
that this one depends on, runs the body on the ticket's share of the tiles, and counts the ticket as
done. A launch has the same tickets at any size. The last group to leave sets the counters to zero.
The arguments ``first`` and ``last`` pick a range of the launches, so that the same kernel can run
them one at a time. After them come the dimensions that vary.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ...dialects import ocl
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from . import helpers
from .helpers import Helper
from .printer import KernelPrinter, local_declarations, pointer_name, program_text

_COUNTER_WORDS = 32
"""Each counter has a cache line to itself."""


@dataclass(frozen=True)
class Link:
    kernel: ocl.KernelOp
    tickets: int
    tiles: Dim
    sizes: Dims
    pointers: Sequence[tuple[int, int]]
    """For each, the chain's argument that it points into, and the byte offset."""
    waits: Sequence[int]
    warms: tuple[int, int] = (0, 0)
    """The start of weights that later launches read, and the bytes of them a ticket fetches."""

    @property
    def variant(self) -> Hashable:
        """Equal for links that run the same statements."""
        return self.kernel, self.tiles, self.sizes, *(source for source, _ in self.pointers)


def counter_bytes(links: int) -> int:
    return (links + 2) * _COUNTER_WORDS * 4


def varying(links: Sequence[Link]) -> list[Dim]:
    dimensions = (n for link in links for n in (link.tiles, *link.sizes))
    return list(dict.fromkeys(n for n in dimensions if not isinstance(n, int)))


def _share(
    link: Link, printer: KernelPrinter, lanes: int, awaiting: str, names: dict[Dim, str]
) -> list[str]:
    """The statements for one ticket, whose number in the launch is ``tile``."""
    own, tiles = link.kernel.lanes.data, names.get(link.tiles, link.tiles)
    sizes = [f"  int size{i} = {names.get(n, n)};" for i, n in enumerate(link.sizes)]
    if own != lanes:
        # Its lanes never meet, so that they may be dealt out anew.
        step = link.tickets * lanes
        head = f"  for (uint i = tile * {lanes} + lane; i < {tiles} * {own}; i += {step}) {{"
        place = f"  int tile = i / {own}, lane = i % {own};"
        return [*sizes, f"  {awaiting}", head, place, *printer.body(), "  }"]
    if expr.upper(link.tiles) > link.tickets:
        body = printer.body()
        meet = ["  barrier(CLK_LOCAL_MEM_FENCE);"] * bool(link.kernel.local_bytes)
        head = f"  #pragma unroll 1\n  for (; tile < {tiles}; tile += {link.tickets}) {{"
        return [*sizes, f"  {awaiting}", head, *body, *meet, "  }"]
    # Those who wait for this launch count on it to have waited, even where it has no work.
    idle = [f"  if (tile >= {tiles}) {{ {awaiting} break; }}"] * (link.tiles in names)
    return [*sizes, *idle, *printer.body(awaiting)]


def print_chain(
    key: str, links: Sequence[Link], lanes: int, constant: Sequence[bool], sm: int
) -> str:
    """Argument 0 is the counters, and argument 1 the weights to fetch ahead. ``constant`` says
    which arguments never change."""
    native, names = sm >= 80, {n: f"dimension{i}" for i, n in enumerate(varying(links))}
    needed = [f(native) for f in (helpers.signal, helpers.spin, helpers.leave, helpers.fresh_lane)]
    used: dict[str, Helper] = {h.name: h for h in (*needed, helpers.warm(sm == 90))}
    most_waits = max(len(link.waits) for link in links)
    offsets = 5 + 2 * most_waits
    width = offsets + max(len(link.pointers) for link in links)
    variants: dict[Hashable, tuple[int, Link]] = {}
    rows, starts = list[str](), [0]
    for link in links:
        row = [
            starts[-1],
            variants.setdefault(link.variant, (len(variants), link))[0],
            *link.warms,
            len(link.waits),
        ]
        row += [number for other in link.waits for number in (other, links[other].tickets)]
        row += [0] * (offsets - len(row)) + [offset for _, offset in link.pointers]
        rows.append(f"  {{{', '.join(map(str, row))}}},")
        starts.append(starts[-1] + link.tickets)
    awaiting = (
        f"for (uint w = lane; w < row[4]; w += {lanes}) if (row[5 + 2 * w] >= first) "
        f"await_tiles(done + (row[5 + 2 * w] - first) * {_COUNTER_WORDS}, row[6 + 2 * w]); "
        "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    )
    cases, exchanges = list[str](), False
    for number, link in variants.values():
        printer = KernelPrinter(link.kernel, sm, used)
        cases.append(f"case {number}: {{")
        for slot, (pointer, (source, _)) in enumerate(zip(link.kernel.pointers, link.pointers)):
            kind = pointer_name(pointer)
            cases.append(
                f"  {kind}p{slot} = "
                f"({kind})(base{source} + offset{source} + row[{offsets + slot}]);"
            )
        cases += [*_share(link, printer, lanes, awaiting, names), "  break;", "}"]
        exchanges |= printer.exchanges
    parameters = ", ".join(
        f"{'global const uchar *restrict' if fixed else 'global uchar *'} base{i}, ulong offset{i}"
        for i, fixed in enumerate(constant)
    )
    size = max(link.kernel.local_bytes.data if link.kernel.local_bytes else 0 for link in links)
    word = "ulong" if any(o >= 2**32 for link in links for _, o in link.pointers) else "uint"
    newline = "\n"
    kernel = f"""\
constant {word} {key}_table[{len(links)}][{width}] = {{
{newline.join(rows)}
}};
constant uint {key}_starts[] = {{{", ".join(map(str, starts))}}};

kernel __attribute__((reqd_work_group_size({lanes}, 1, 1)))
void {key}({parameters}, int {", int ".join(["first", "last", *names.values()])}) {{
  {(newline + "  ").join(local_declarations(size, lanes, exchanges, sm))}
  local uint drawn;
  global uint *tickets = (global uint *)(base0 + offset0);
  global uint *left = tickets + {_COUNTER_WORDS}, *done = left + {_COUNTER_WORDS};
  int link = first;
  if (get_local_id(0) == 0) drawn = atomic_inc(tickets);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (;;) {{
    int lane = fresh_lane();
    uint ticket = drawn + {key}_starts[first];
    if (ticket >= {key}_starts[last]) break;
    while (ticket >= {key}_starts[link + 1]) link++;
    constant {word} *row = {key}_table[link];
    int tile = ticket - row[0];
    if (lane == {lanes - 1} && row[3]) warm_cache(base1 + offset1 + row[2] + tile * row[3], row[3]);
    switch (row[1]) {{
{newline.join(f"    {line}" for line in cases)}
    }}
    uint next;
    if (lane == 0) next = atomic_inc(tickets);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (lane == {lanes - 32}) count_tile(done + (link - first) * {_COUNTER_WORDS});
    if (lane == 0) drawn = next;
    barrier(CLK_LOCAL_MEM_FENCE);
  }}
  if (get_local_id(0) == {lanes - 32} && leave(left) == get_num_groups(0) - 1) {{
    for (int i = 0; i < last - first; i++) done[i * {_COUNTER_WORDS}] = 0;
    *tickets = *left = 0;
  }}
}}
"""
    return program_text(used, [kernel])
