"""Takes a module through the stages, from whichever one it is at."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from ..dialects import buf, nn, ocl
from ..dialects.attributes import BlobAttr, TargetAttr, TextAttr, TextsAttr
from ..dialects.weights import Blob, unstored
from ..errors import Error
from ..runtime.target import Target
from .stages import PASSES, STAGES

FEATURES = ("fusion", "layouts", "sharing", "vendor")
PRECISIONS = ("f16", "bf16")


def new_context() -> Context:
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, nn.NN, buf.BUF, ocl.OCL):
        context.load_dialect(dialect)
    return context


def stage_of(module: ModuleOp) -> str:
    """The last stage that a module is known to have passed."""
    if graphs := nn.graphs(module):
        fused = [
            op for graph in graphs for op in graph.body.block.ops if isinstance(op, nn.FusedOp)
        ]
        assigned = any(op.implementation for op in fused)
        return "layout" if assigned else "graph" if fused else "import"
    return "buffer" if buf.programs(module) else "kernel"


def passes_between(module: ModuleOp, to: str) -> list[ModulePass]:
    order = list(STAGES)
    if to not in order:
        raise Error(f"unknown stage {to!r}; choose from {', '.join(order)}")
    current = stage_of(module)
    if order.index(to) < order.index(current):
        raise Error(f"the module is already at the {current} stage, which comes after {to}")
    names = [
        name
        for stage in order[order.index(current) + 1 : order.index(to) + 1]
        for name in STAGES[stage]
    ]
    # A module may have been left between the passes of its stage.
    if current == "buffer" and any(program.arena_bytes is None for program in buf.programs(module)):
        names.insert(0, "plan-memory")
    if current == "graph" and to != "graph":
        names[:0] = ["fuse-elementwise", "lower-precision"]
    return [PASSES[name]()() for name in names]


def configure(
    module: ModuleOp, target: Target | None, precision: str | None, disable: Iterable[str]
) -> None:
    """Record the options on the module, where the passes read them and printing keeps them."""
    features = sorted({disable} if isinstance(disable, str) else set(disable))
    if unknown := [feature for feature in features if feature not in FEATURES]:
        raise Error(
            f"cannot disable {', '.join(map(repr, unknown))}; choose from {', '.join(FEATURES)}"
        )
    if precision not in (None, "f32", *PRECISIONS):
        raise Error(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    if precision in PRECISIONS and precision != nn.module_precision(module):
        if stage_of(module) not in ("import", "graph"):
            raise Error(
                f"the precision of a module at the {stage_of(module)} stage is already decided"
            )
        module.attributes["nn.precision"] = TextAttr(precision)
    if features:
        module.attributes["nn.disable"] = TextsAttr(tuple(features))
    if target is not None:
        module.attributes["nn.target"] = TargetAttr(target)


def lower_module(module: ModuleOp, to: str) -> None:
    context = new_context()
    with diagnostics():
        for each in passes_between(module, to):
            each.apply(context, module)
            if each.name == "plan-memory":
                # The one check that stands between a planning fault and silently wrong results.
                for program in buf.programs(module):
                    program.verify_()


def blobs_of(module: ModuleOp) -> list[Blob]:
    values = (value for op in module.walk() for value in op.properties.values())
    return [value.data for value in values if isinstance(value, BlobAttr)]


def verify(module: ModuleOp) -> None:
    with diagnostics():
        module.verify()


@contextmanager
def diagnostics() -> Generator[None]:
    """Turns xDSL's complaints into errors of ours."""
    try:
        with unstored():
            yield
    except DiagnosticException as error:
        notes: list[str] = getattr(error, "__notes__", [])
        lines = "\n".join(notes).splitlines()
        marked = next((i for i, line in enumerate(lines) if line.lstrip().startswith("^^")), 0)
        where = f"\n  in: {lines[marked - 1].strip()[:300]}" if marked else ""
        raise Error(f"invalid module: {error}{where}") from None
