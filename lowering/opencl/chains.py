"""Prints a chain: one kernel that runs the bodies of many launches.

Each group draws a ticket, finds the launch that it stands for in a table, waits for the launches
that this one depends on, runs the body on the ticket's share of the tiles, and counts the ticket as
done. A launch has the same tickets at any size. The last group to leave sets the counters to zero.
The arguments ``first`` and ``last`` pick a range of the launches, so that the same kernel can run
them one at a time. After them come the dimensions that vary.

The body of a steady loop repeats its table for a number of turns, in which the step counts up and
some pointers move. Tickets and counts then run on across turns, and a wait for a launch that is not
an earlier one means that launch in the turn before. A serial chain is one work-item, which needs
neither tickets nor waits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ...dialects import ocl
from ...runtime import expr
from ...runtime.expr import Dim, Dims
from ...runtime.plan import ALONE
from . import helpers
from .helpers import Helper
from .printer import KernelPrinter, local_declarations, pointer_name, program_text, single_lane

_COUNTER_WORDS = 32
"""Each counter has a cache line to itself."""
_WORDS = {"uint": range(2**32), "int": range(-(2**31), 2**31), "long": range(-(2**63), 2**63)}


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


@dataclass(frozen=True)
class Repeat:
    step: Dim
    moving: tuple[int, ...]
    """The arguments that lie ``(turn & mask) * stride`` bytes further on in a turn."""


def counter_bytes(links: int) -> int:
    return (links + 2) * _COUNTER_WORDS * 4


def varying(links: Sequence[Link]) -> list[Dim]:
    dimensions = (n for link in links for n in (link.tiles, *link.sizes))
    return list(dict.fromkeys(n for n in dimensions if not isinstance(n, int)))


def _sizes(link: Link, names: dict[Dim, str]) -> list[str]:
    return [f"  int size{i} = {names.get(n, n)};" for i, n in enumerate(link.sizes)]


def _share(
    link: Link, printer: KernelPrinter, lanes: int, awaiting: str, names: dict[Dim, str]
) -> list[str]:
    """The statements for one ticket, whose number in the launch is ``tile``."""
    own, tiles = link.kernel.lanes.data, names.get(link.tiles, link.tiles)
    sizes = _sizes(link, names)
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


class _Table:
    """What every chain has: a row for each launch, a case for each body, and the parameters."""

    def __init__(
        self, key: str, links: Sequence[Link], constant: Sequence[bool], repeat: Repeat | None
    ) -> None:
        self._moving = repeat.moving if repeat else ()
        self._offsets = 5 + 2 * max(len(link.waits) for link in links)
        self._variants: dict[Hashable, tuple[int, Link]] = {}
        rows, starts = list[str](), [0]
        for link in links:
            case = self._variants.setdefault(link.variant, (len(self._variants), link))[0]
            row = [starts[-1], case, *link.warms, len(link.waits)]
            row += [number for other in link.waits for number in (other, links[other].tickets)]
            row += [0] * (self._offsets - len(row)) + [offset for _, offset in link.pointers]
            rows.append(f"  {{{', '.join(map(str, row))}}},\n")
            starts.append(starts[-1] + link.tickets)
        # An offset is negative where a size makes up for it, as in the row at ``length - 1``.
        offsets = [offset for link in links for _, offset in link.pointers]
        self.word = next(word for word, held in _WORDS.items() if all(n in held for n in offsets))
        width = self._offsets + max(len(link.pointers) for link in links)
        self.text = (
            f"constant {self.word} {key}_table[{len(links)}][{width}] = {{\n{''.join(rows)}}};\n"
            f"constant uint {key}_starts[] = {{{', '.join(map(str, starts))}}};\n"
        )
        self.names = {n: f"dimension{i}" for i, n in enumerate(varying(links))}
        numbers = ["first", "last", *self.names.values()]
        if repeat:
            numbers += ["turns", *(f"{n}{i}" for i in repeat.moving for n in ("stride", "mask"))]
            if repeat.step in self.names:
                self.names[repeat.step] = f"({self.names[repeat.step]} + turn)"
        kinds = ("global const uchar *restrict" if x else "global uchar *" for x in constant)
        pointers = (f"{kind} base{i}, ulong offset{i}" for i, kind in enumerate(kinds))
        self.parameters = ", ".join([*pointers, *(f"int {name}" for name in numbers)])
        self.local_bytes = max(
            link.kernel.local_bytes.data if link.kernel.local_bytes else 0 for link in links
        )
        self.printers: list[KernelPrinter] = []

    def cases(
        self, sm: int, used: dict[str, Helper], share: Callable[[Link, KernelPrinter], list[str]]
    ) -> str:
        lines: list[str] = []
        for number, link in self._variants.values():
            self.printers.append(printer := KernelPrinter(link.kernel, sm, used))
            lines.append(f"case {number}: {{")
            for slot, (pointer, (i, _)) in enumerate(zip(link.kernel.pointers, link.pointers)):
                kind = pointer_name(pointer)
                moved = f" + (long)(turn & mask{i}) * stride{i}" * (i in self._moving)
                start = f"base{i} + offset{i}{moved} + row[{self._offsets + slot}]"
                lines.append(f"  {kind}p{slot} = ({kind})({start});")
            lines += [*share(link, printer), "  break;", "}"]
        return "\n".join(f"    {line}" for line in lines)


def print_serial_chain(
    key: str, links: Sequence[Link], constant: Sequence[bool], repeat: Repeat | None
) -> str:
    table, used = _Table(key, links, constant, repeat), dict[str, Helper]()

    def all_tiles(link: Link, printer: KernelPrinter) -> list[str]:
        head = f"  for (int tile = 0; tile < {table.names.get(link.tiles, link.tiles)}; tile++) {{"
        return [*_sizes(link, table.names), head, *printer.body(), "  }"]

    cases = table.cases(0, used, all_tiles)
    exchanges = any(printer.exchanges for printer in table.printers)
    kernel = f"""\
{table.text}
kernel __attribute__((reqd_work_group_size(1, 1, 1))) {single_lane(table.printers)}
void {key}({table.parameters}) {{
  {" ".join(["int lane = 0;", *local_declarations(table.local_bytes, 1, exchanges, 0)])}
  for (int turn = 0; turn < {"turns" if repeat else 1}; turn++)
  for (int link = first; link < last; link++) {{
    constant {table.word} *row = {key}_table[link];
    switch (row[1]) {{
{cases}
    }}
  }}
}}
"""
    return program_text(used, [kernel])


def print_chain(
    key: str,
    links: Sequence[Link],
    lanes: int,
    constant: Sequence[bool],
    sm: int,
    repeat: Repeat | None,
) -> str:
    """Argument 0 is the counters, and argument 1 the weights to fetch ahead. ``constant`` says
    which arguments never change."""
    native, table = sm >= 80, _Table(key, links, constant, repeat)
    needed = [f(native) for f in (helpers.signal, helpers.spin, helpers.leave, helpers.fresh_lane)]
    used: dict[str, Helper] = {h.name: h for h in (*needed, helpers.warm(sm == 90))}
    count = "row[6 + 2 * w]" + " * (turn + (row[5 + 2 * w] < link))" * bool(repeat)
    awaiting = (
        f"for (uint w = lane; w < row[4]; w += {lanes}) if (row[5 + 2 * w] >= first) "
        f"await_tiles(done + (row[5 + 2 * w] - first) * {_COUNTER_WORDS}, {count}); "
        "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    )
    cases = table.cases(sm, used, lambda link, p: _share(link, p, lanes, awaiting, table.names))
    exchanges = any(printer.exchanges for printer in table.printers)
    draw = [
        f"uint ticket = drawn + {key}_starts[first];",
        f"if (ticket >= {key}_starts[last]) break;",
    ]
    if repeat:
        draw = [
            f"uint each = {key}_starts[last] - {key}_starts[first];",
            f"uint ticket = drawn % each + {key}_starts[first];",
            "int turn = drawn / each;",
            "if (turn >= turns) break;",
            f"if (ticket < {key}_starts[link]) link = first;",
        ]
    newline = "\n"
    kernel = f"""\
{table.text}{ALONE * (sm == 90)}
kernel __attribute__((reqd_work_group_size({lanes}, 1, 1)))
void {key}({table.parameters}) {{
  {(newline + "  ").join(local_declarations(table.local_bytes, lanes, exchanges, sm))}
  local uint drawn;
  global uint *tickets = (global uint *)(base0 + offset0);
  global uint *left = tickets + {_COUNTER_WORDS}, *done = left + {_COUNTER_WORDS};
  int link = first;
  if (get_local_id(0) == 0) drawn = atomic_inc(tickets);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (;;) {{
    int lane = fresh_lane();
    {(newline + "    ").join(draw)}
    while (ticket >= {key}_starts[link + 1]) link++;
    constant {table.word} *row = {key}_table[link];
    int tile = ticket - row[0];
    if (lane == {lanes - 1} && row[3]) warm_cache(base1 + offset1 + row[2] + tile * row[3], row[3]);
    switch (row[1]) {{
{cases}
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
