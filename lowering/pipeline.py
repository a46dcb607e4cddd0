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
from ..runtime.lifetimes import without_collection
from ..runtime.target import Target
from .extensions import in_use, nn_dialect
from .options import FEATURES, checked_features, checked_precision, resolve_target
from .stages import PASSES, STAGES


def new_context() -> Context:
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, nn_dialect(), buf.BUF, ocl.OCL):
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
    if buf.programs(module):
        return "buffer"
    return "kernel" if ocl.programs(module) else "import"


def passes_between(module: ModuleOp, to: str) -> list[ModulePass]:
    in_use()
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


def is_undecided(module: ModuleOp) -> bool:
    """Whether its target and precision can still change."""
    return stage_of(module) in ("import", "graph")


def require_undecided(module: ModuleOp, what: str) -> None:
    if not is_undecided(module):
        raise Error(f"{what} cannot change any more: the module is at the {stage_of(module)} stage")


def keeps_target(module: ModuleOp) -> bool:
    """Whether it was lowered for a target, which then holds on any device."""
    stage = stage_of(module)
    return "nn.target" in module.attributes if stage == "graph" else stage != "import"


def target_for(module: ModuleOp) -> Target:
    """The target that the module records, or ``cpu``."""
    return nn.module_target(module) if "nn.target" in module.attributes else resolve_target("cpu")


def configure(
    module: ModuleOp, target: Target | None, precision: str | None, disable: Iterable[str]
) -> None:
    """Record the options on the module, where the passes read them and printing keeps them."""
    narrow = checked_precision(precision)
    if narrow and narrow != nn.module_precision(module):
        require_undecided(module, "the precision")
        module.attributes["nn.precision"] = TextAttr(narrow)
    disabled = {feature for feature in FEATURES if nn.is_disabled(module, feature)}
    if features := disabled.union(checked_features(disable)) - {"cache"}:
        module.attributes["nn.disable"] = TextsAttr(tuple(sorted(features)))
    if target is not None:
        portable = "vendor" in features and is_undecided(module)
        module.attributes["nn.target"] = TargetAttr(target.portable if portable else target)


def lower_module(module: ModuleOp, to: str) -> None:
    context, passes = new_context(), passes_between(module, to)
    if passes and is_undecided(module):
        module.attributes["nn.target"] = TargetAttr(target_for(module))
    added = {kind for extension in in_use() for kind in extension.pass_types}
    with diagnostics(), without_collection():
        for each in passes:
            each.apply(context, module)
            if type(each) in added:
                _verify_after(each.name, module)
            if each.name == "plan-memory":
                # The one check that stands between a planning fault and silently wrong results.
                for program in buf.programs(module):
                    program.verify_()


def _verify_after(name: str, module: ModuleOp) -> None:
    try:
        verify(module)
    except Error as error:
        raise Error(f"after the pass {name}: {error}") from None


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
