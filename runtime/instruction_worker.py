"""Runs one spelling of an instruction in a process of its own, and fails unless it is right."""

import os
import sys

import numpy as np
import pyopencl as cl

from .dtypes import Array, bf16
from .programs import from_source
from .workers import worker_arguments

_KERNEL = """
static inline __attribute__((always_inline)) {sums} instruction({sums} c, int{n} a, int{n} b) {{
  NATIVE_{name}_{n}
}}
kernel __attribute__((reqd_work_group_size(1, 1, 1))) __attribute__((vec_type_hint(float{n})))
void probe(global int{n} *p) {{ p[0] = as_int{n}(instruction(as_{sums}(p[0]), p[1], p[2])); }}
"""


def expected(name: str, c: Array, a: Array, b: Array) -> Array:
    if name == "bf16":
        pairs = a.view(bf16.numpy).astype(np.float32) * b.view(bf16.numpy).astype(np.float32)
        return (c.view(np.float32) + pairs.reshape(-1, 2).sum(1)).view(np.int32)
    kinds = (np.int16, np.int16) if name == "pairs" else (np.uint8, np.int8)
    products = a.view(kinds[0]).astype(np.int64) * b.view(kinds[1])
    if name == "bytes":
        halves = products.reshape(-1, 2).sum(1).clip(-(2**15), 2**15 - 1)
        return (c.view(np.int16) + halves).astype(np.int16).view(np.int32)
    return (c + products.reshape(len(c), -1).sum(1)).astype(np.int32)


if __name__ == "__main__":
    device, (name, lanes, folder) = worker_arguments()
    os.chdir(folder)
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (3, int(lanes)), np.int32)
    kind = "float" if name == "bf16" else "int"
    if name == "bf16":
        # Small whole numbers, whose sums do not depend on how they are rounded.
        words[1:] = (words[1:].view(np.int16) % 99 - 40).astype(bf16.numpy).view(np.int32)
        words[0] = (words[0] % 99 + 0.5).astype(np.float32).view(np.int32)
    sums = expected(name, *words)
    memory = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=words)
    source = sys.stdin.read() + _KERNEL.format(name=name, n=lanes, sums=kind + lanes)
    print("building", flush=True)
    cl.Kernel(from_source(context, device, source)[0], "probe")(queue, (1,), (1,), memory)
    cl.enqueue_copy(queue, words, memory)
    sys.exit(not np.array_equal(words[0], sums))
