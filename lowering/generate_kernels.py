"""Turns a buf program into kernels and the ocl program that launches them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import buf, nn, ocl
from ..dialects.layout import index_variables
from ..dialects.plain_op import add_origin, fingerprint, origin
from ..errors import Error, UnsupportedError
from ..runtime import dtypes, expr
from ..runtime.expr import Dim, Dims
from ..runtime.plan import ALIGNMENT
from ..runtime.target import Target
from .kernels.body import Body, Operand
from .kernels.builder import KernelBuilder
from .kernels.generator import Generator, Job
from .kernels.pointers import Pointer
from .kernels.pointwise import clear_halos
from .kernels.registry import IMPLEMENTATIONS


@dataclass(frozen=True)
class GenerateKernels(ModulePass):
    """Write out the kernel bodies and launches. Launches that differ only in where their memory
    starts share a kernel."""

    name = "generate-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in buf.programs(op):
            _Lowering(program, nn.module_target(op), len(ocl.kernels(op))).run()


@dataclass(frozen=True)
class _Kernel:
    key: str
    tiles: Dim
    sizes: Dims
    checks: bool


class _Faults:
    def __init__(self) -> None:
        self.pointers: dict[KernelBuilder, Pointer] = {}

    def faults(self, k: KernelBuilder) -> Pointer:
        if k not in self.pointers:
            self.pointers[k] = k.argument("global", dtypes.i32, 4, unchanging=False)
        return self.pointers[k]


def implementation_of(launch: buf.LaunchOp, group: nn.Group, target: Target) -> Generator:
    able = [generator for generator in IMPLEMENTATIONS if generator.accepts(group, target)]
    wanted = launch.implementation.data if launch.implementation else None
    for generator in able:
        if wanted in (None, generator.name):
            return generator
    choice = f"no implementation named {wanted!r}" if wanted else "no implementation"
    raise UnsupportedError(f"{launch.label.data}: {choice} can run this {group.kind} on the target")


def _operand(memory: SSAValue, target: Target) -> tuple[Operand, int]:
    """What a kernel must know of the memory, and the bytes from its root to the pointer."""
    place, tensor = buf.Place.of(memory), buf.held(memory)
    address = place.address
    start = expr.terms_of(address).get((), 0)
    whole = place.index == index_variables(tensor.shape) and buf.held(place.root.result) == tensor
    constant = isinstance(place.root, buf.ConstantOp)
    per_byte = tensor.dtype.per_byte if constant else 1
    # A halo is cleared from the start of the root.
    start = 0 if whole else start - start % per_byte
    offset = start * tensor.dtype.size // per_byte
    # A CPU loses nothing by it, and can then read the caller's array where it is.
    anywhere = isinstance(place.root, buf.InputOp) and not target.is_gpu
    alignment = tensor.dtype.size if anywhere else math.gcd(offset, ALIGNMENT)
    return Operand(tensor, address - start, alignment, constant, whole), offset


class _Lowering:
    def __init__(self, program: buf.ProgramOp, target: Target, existing: int) -> None:
        self._program, self._target, self._count = program, target, existing
        self._built: dict[Hashable, list[_Kernel]] = {}
        self._roots: dict[SSAValue, SSAValue] = {}
        self._writers: dict[buf.RootOp, list[int]] = {}
        self._faults = ocl.FaultsOp.make((), [buf.MemoryType(nn.TensorInfo(dtypes.i32, (0,)))])
        self._checks = 0
        self._backwards: dict[buf.RootOp, bool] = {}

    def run(self) -> None:
        program = self._program
        if program.arena_bytes is None or program.peak_live_bytes is None:
            raise Error("generate-kernels needs planned memory; run plan-memory first")
        ops = list(program.body.block.ops)
        block = Block([op.clone(self._roots) for op in ops if isinstance(op, buf.RootOp)])
        launches = (op for op in ops if isinstance(op, buf.LaunchOp))
        nodes = [self._node(number, launch) for number, launch in enumerate(launches)]
        if self._checks:
            words = buf.MemoryType(nn.TensorInfo(dtypes.i32, (self._checks,)))
            Rewriter.replace_value_with_new_type(self._faults.result, words)
            block.add_op(self._faults)
        block.add_ops(nodes)
        sizes = {
            "arena_bytes": program.arena_bytes.data,
            "peak_live_bytes": program.peak_live_bytes.data,
        }
        Rewriter.insert_op(
            ocl.ProgramOp.make((), (), [Region(block)], **sizes), InsertPoint.before(program)
        )
        Rewriter.erase_op(program)

    def _node(self, number: int, launch: buf.LaunchOp) -> ocl.NodeOp:
        group = nn.Group(launch.body)
        generator = implementation_of(launch, group, self._target)
        operands, offsets = zip(*(_operand(x, self._target) for x in launch.operands))
        roots = [buf.Place.of(memory).root for memory in launch.operands]
        backwards = self._goes_backwards(launch, roots)
        identity = fingerprint(launch), operands, backwards
        if identity not in self._built:
            self._built[identity] = list(self._build(launch, group, generator, operands, backwards))
        launches: list[ocl.LaunchOp] = []
        for kernel in self._built[identity]:
            memory = [self._roots[root.result] for root in roots] + [
                self._faults.result
            ] * kernel.checks
            places = (*offsets, *[4 * self._checks] * kernel.checks)
            self._checks += kernel.checks
            options = {"kernel": kernel.key, "tiles": kernel.tiles, "sizes": kernel.sizes or None}
            launches.append(ocl.LaunchOp.make(memory, (), (), offsets=places, **options))
        after = {
            writer for root in roots[: len(launch.reads)] for writer in self._writers.get(root, ())
        }
        for root in roots[len(launch.reads) :]:
            self._writers.setdefault(root, []).append(number)
        node = ocl.NodeOp.make(
            regions=[Region(Block(launches))],
            label=launch.label.data,
            kind=group.kind,
            implementation=generator.name,
            shape=group.output.shape,
            layout=str(group.output.physical),
            precision=generator.precision(group, self._target),
            estimate_ns=round(1e3 * generator.busy_time(group, self._target)),
            after=tuple(sorted(after)),
            tuned=launch.tuned.data if launch.tuned else None,
            reason=launch.reason.data if launch.reason else None,
        )
        add_origin(node, origin(launch))
        return node

    def _goes_backwards(self, launch: buf.LaunchOp, roots: list[buf.RootOp]) -> bool:
        """On a GPU, a launch that moves more than the cache holds starts where the last one to
        touch its largest operand ended, since that part is still there."""
        target = self._target
        sizes = [expr.upper(buf.held(memory).bytes) for memory in launch.operands]
        touched = [(size, root) for size, root in zip(sizes, roots) if root in self._backwards]
        backwards = False
        if target.is_gpu and touched and 2 * sum(sizes) > target.units * target.local_bytes:
            backwards = not self._backwards[max(touched, key=itemgetter(0))[1]]
        self._backwards |= {r: backwards for r in roots if not isinstance(r, buf.ConstantOp)}
        return backwards

    def _build(
        self,
        launch: buf.LaunchOp,
        group: nn.Group,
        generator: Generator,
        operands: tuple[Operand, ...],
        backwards: bool,
    ) -> Iterator[_Kernel]:
        builders, faults = list[KernelBuilder](), _Faults()

        def start(lanes: int, tiles: Dim) -> Body:
            builders.append(KernelBuilder(self._target, lanes, tiles, backwards))
            return Body(builders[-1], group, operands, faults)

        given = dict(launch.schedule.data) if launch.schedule else None
        job = Job(group, self._target, given or generator.schedule(group, self._target), start)
        clear_halos(job)
        generator.generate(job)
        for k in builders:
            key = f"{generator.name.replace('-', '_')}_{self._count}"
            self._count += 1
            Rewriter.insert_op(k.finish(key), InsertPoint.before(self._program))
            yield _Kernel(key, k.tiles, tuple(map(expr.of, k.symbols)), k in faults.pointers)
