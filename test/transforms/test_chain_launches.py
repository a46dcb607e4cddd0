"""In a chain, any two launches that conflict are ordered by their waits.

The pass reads writes off the kernels' stores and compares intervals. This check takes them from
the buffer stage's launches, and compares sets of bytes.
"""

import itertools

import clathe
from clathe.dialects import buf, ocl
from clathe.runtime import expr
from random_graphs import random_case


def bytes_of(values):
    """Allocations are told apart by their place in the arena, and other memory by its name."""
    found = set()
    for value in values:
        root = value.owner
        while isinstance(root, buf.ViewOp):
            root = root.base.owner
        size = expr.upper(root.result.type.data.bytes)
        if isinstance(root, buf.AllocOp):
            found.update(range(root.offset.data, root.offset.data + size))
        elif size and not isinstance(root, buf.ConstantOp):
            found.add((root.name, root.key.data))
    return found


def conflicts(module):
    """Each pair of launches in a chain that conflict, and whether the later one waits."""
    touched = {
        op.label.data: (bytes_of(op.operands), bytes_of(op.written))
        for op in module.walk()
        if isinstance(op, buf.LaunchOp)
    }
    for chain in clathe.lower(module, to="kernel").walk():
        if not isinstance(chain, ocl.ChainOp):
            continue
        launches = [op for op in chain.walk() if isinstance(op, ocl.LaunchOp)]
        labels = [op.parent_op().label.data for op in launches]
        before = []
        for op in launches:
            waits = op.waits.data if op.waits else ()
            before.append(set(waits).union(*(before[other] for other in waits)))
        # A node's last launch does its work. Any before it clear halos, and only write.
        works = [op.next_op is None for op in launches]
        for first, second in itertools.combinations(range(len(launches)), 2):
            (all_a, written_a), (all_b, written_b) = touched[labels[first]], touched[labels[second]]
            if works[first] and works[second] and (written_a & all_b or written_b & all_a):
                yield labels[first], labels[second], first in before[second]


def test_conflicting_launches_are_ordered():
    checked = 0
    for seed in range(40):
        module, _ = random_case(seed, wide=seed % 3 == 0)
        disable = [(), ("fusion",), ("fusion", "sharing")][seed % 4 % 3]
        lowered = clathe.lower(module, to="buffer", target="sm_90", disable=disable)
        for first, second, ordered in conflicts(lowered):
            assert ordered, f"seed {seed}: {second} does not wait for {first}"
            checked += 1
    assert checked > 100


def test_a_reader_waits_for_atomic_updates():
    b = clathe.Builder()
    where, updates = b.input("where", (20_000,), "i64"), b.input("updates", (20_000,))
    module = b.finish({"y": b.scatter(b.input("x", (7,)), where, updates, 0)})
    lowered = clathe.lower(module, to="kernel", target="sm_90")
    (chain,) = (op for op in lowered.walk() if isinstance(op, ocl.ChainOp))
    kernels = [ocl.kernels(lowered)[launch.kernel.data] for launch in chain.launches]
    (atomic,) = (
        number
        for number, kernel in enumerate(kernels)
        if any(isinstance(op, ocl.AtomicMaxOp) for op in kernel.walk())
    )
    assert any(launch.waits and atomic in launch.waits.data for launch in chain.launches)


def test_a_kernel_writes_through_the_pointers_of_its_results_alone():
    b = clathe.Builder()
    y = b.input("x", (256, 256), "f16") @ b.input("w", (256, 256), "f16")
    lowered = clathe.lower(b.finish({"y": y}), to="kernel", target="sm_80")
    (kernel,) = ocl.kernels(lowered).values()
    assert any(isinstance(op, ocl.CopyAsyncOp) for op in kernel.walk())
    assert list(map(ocl.is_written, kernel.pointers)) == [False, False, True]
