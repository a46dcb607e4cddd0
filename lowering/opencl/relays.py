"""Prints a relay: one kernel in which the cores of a CPU work through many launches together.

Each group has its own run of a launch's tiles, so that a core finds the rows that it wrote in its
own cache. When that run is done it helps with the others, and then waits for the last tiles. So it
waits only for tiles that have been begun, and one group alone would finish all the work.

Where threads outnumber cores, the thread that a group waits for may not be running. So it yields
its core if the driver lets it, and leaves once its patience is spent. The last to leave zeroes the
counters.

Bodies are functions that are not inlined, since drivers allocate registers badly in a large one.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...dialects import ocl
from .chains import Link, varying
from .helpers import Helper
from .printer import KernelPrinter, pointer_name, program_text, single_lane

MOST_LINKS = 63
"""Of one launch."""
_WORDS = MOST_LINKS + 1
"""The counters are a row for all groups, and a row for each. Word 0 counts those that have left."""

_HELPERS = f"""\
INLINE int draw_tile(volatile global uint *drawn, uint tiles, uint *turn) {{
  for (uint groups = get_num_groups(0); *turn < groups; ++*turn) {{
    uint owner = (get_group_id(0) + *turn) % groups, number;
    uint first = (ulong)tiles * owner / groups, count = (ulong)tiles * (owner + 1) / groups - first;
    volatile global uint *taken = drawn + owner * {_WORDS};
    if (*taken < count && (number = atomic_inc(taken)) < count) return first + number;
  }}
  return -1;
}}

#ifdef CALLS_LIBC
int sched_yield(void);
#endif
INLINE int await_tiles(volatile global uint *done, uint tiles, float patience) {{
  // Adding floats is slow, which leaves the core to its other thread.
  for (float waited = 0; *done < tiles && waited < patience; waited++) {{
#ifdef CALLS_LIBC
    if (waited > 5000) sched_yield(), waited += 500;
#endif
  }}
  return *done >= tiles;
}}
"""


def counter_bytes(groups: int) -> int:
    return (groups + 1) * _WORDS * 4


def _function(kernel: ocl.KernelOp, printer: KernelPrinter) -> str:
    pointers = [f"{pointer_name(pointer)}p{i}" for i, pointer in enumerate(kernel.pointers)]
    parameters = ["int tile", *pointers, *(f"int size{i}" for i in range(len(kernel.sizes)))]
    head = f"void {kernel.key.data}_tile({', '.join(parameters)}) {{"
    attributes = "static __attribute__((noinline)) VECTOR_BITS(512)"
    return "\n".join([attributes, head, "  int lane = 0;", *printer.own_function(), "}\n"])


def print_relay(key: str, links: Sequence[Link], buffers: int) -> str:
    """Argument 0 is the counters. After the buffers come the range of links to run, the patience in
    turns of the waiting loop, and the dimensions that vary."""
    used, cases = dict[str, Helper](), dict[Hashable, tuple[int, Link]]()
    printers = {link.kernel: KernelPrinter(link.kernel, 0, used) for link in links}
    names = {n: f"dimension{i}" for i, n in enumerate(varying(links))}
    rows: list[str] = []
    for link in links:
        case = cases.setdefault((link.kernel, link.tiles, link.sizes), (len(cases), link))[0]
        row = [case, *(number for pointer in link.pointers for number in pointer)]
        rows.append(f"  {{{', '.join(map(str, row))}}},\n")

    def call(number: int, link: Link) -> str:
        pointers = (
            f"({pointer_name(pointer)})(bases[row[{1 + 2 * i}]] + row[{2 + 2 * i}])"
            for i, pointer in enumerate(link.kernel.pointers)
        )
        arguments = ", ".join(["tile", *pointers, *(str(names.get(n, n)) for n in link.sizes)])
        return f"      case {number}: {link.kernel.key.data}_tile({arguments}); break;\n"

    parameters = [f"global uchar *base{i}, ulong offset{i}" for i in range(buffers)]
    parameters += [f"int {name}" for name in ("first", "last", "patience", *names.values())]
    functions = [_function(kernel, printer) for kernel, printer in printers.items()]
    width = 1 + 2 * max(len(link.pointers) for link in links)
    kernel = f"""\
constant long {key}_table[{len(links)}][{width}] = {{
{"".join(rows)}}};

kernel __attribute__((reqd_work_group_size(1, 1, 1))) {single_lane(list(printers.values()))}
void {key}({", ".join(parameters)}) {{
  global uchar *bases[] = {{{", ".join(f"base{i} + offset{i}" for i in range(buffers))}}};
  uint tile_counts[] = {{{", ".join(str(names.get(x.tiles, x.tiles)) for _, x in cases.values())}}};
  volatile global uint *counters = (global uint *)bases[0];
  for (int link = first; link < last; link++) {{
    constant long *row = {key}_table[link];
    volatile global uint *done = counters + 1 + link - first;
    uint tiles = tile_counts[row[0]], turn = 0, count = 0;
    for (int tile; (tile = draw_tile(done + {_WORDS}, tiles, &turn)) >= 0; count++)
      switch (row[0]) {{
{"".join(call(*case) for case in cases.values())}      }}
    __sync_synchronize();
    if (count) atomic_add(done, count);
    if (link + 1 == last || !await_tiles(done, tiles, patience)) break;
    __sync_synchronize();
  }}
  if (atomic_inc(counters) == get_num_groups(0) - 1)
    #pragma unroll 1
    for (int row = 0; row <= get_num_groups(0); row++)
      #pragma unroll 1
      for (int word = 0; word <= last - first; word++) counters[row * {_WORDS} + word] = 0;
}}
"""
    return program_text(used, [*functions, _HELPERS, kernel])
