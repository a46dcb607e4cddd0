"""Control flow, and sizes that depend on data.

The host runs these ops, and reads back nothing but sizes and conditions. Each may define symbols,
which hold from there to the end of its block. Regions see the values around them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_result_def,
)

from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Dims, Var
from ..attributes import DimAttr, DimsAttr, IntAttr, TensorType, info
from ..plain_op import PlainOp, own_name, require
from ..scalar import YieldOp
from .base import TensorOp


class FlowOp(PlainOp):
    sizes = opt_prop_def(DimsAttr)
    """The symbols that take their values from data, or from the shapes that tensors turn out to
    have."""

    @property
    def free(self) -> Dims:
        return self.sizes.data if self.sizes else ()

    @property
    def defined(self) -> Dims:
        return self.free

    @property
    def label(self) -> str:
        """What errors call the op."""
        return (own_name(self) or (self.name,))[0]

    def verify_(self) -> None:
        require(all(map(expr.as_variable, self.defined)), "only a symbol can be defined")
        for region in self.regions:
            require(isinstance(region.block.last_op, YieldOp), "a region must end in nn.yield")
            for op in region.block.ops:
                allowed = isinstance(op, TensorOp | FlowOp | CallOp | YieldOp)
                require(allowed, f"{op.name} cannot stand in {self.name}")


def yielded(region: Region) -> tuple[SSAValue, ...]:
    last = region.block.last_op
    return tuple(last.operands) if last else ()


def _require_condition(value: SSAValue) -> None:
    tensor = info(value)
    require(tensor.dtype is dtypes.boolean and not tensor.shape, "a condition must be one bool")


def _require_alike(given: Sequence[SSAValue], taken: Sequence[SSAValue], what: str) -> None:
    """Extents are compared when the model runs."""
    kinds = [[(x.dtype, x.rank) for x in map(info, values)] for values in (given, taken)]
    require(kinds[0] == kinds[1], f"{what} differ in number, element type or rank")


@irdl_op_definition
class MeasureOp(FlowOp):
    """Reads a vector of i64 into symbols. A value outside its symbol's bounds is an error.

    nn.measure %count sizes=[n<0:100>]
    """

    name = "nn.measure"
    input = operand_def(TensorType)

    def verify_(self) -> None:
        FlowOp.verify_(self)
        tensor = info(self.input)
        fits = (tensor.dtype, tensor.shape) == (dtypes.i64, (len(self.free),))
        require(fits, "the operand must hold one i64 for each symbol")


@irdl_op_definition
class FitOp(FlowOp):
    """The operand, under another spelling of its shape. If the two differ, the run fails.

    %y = nn.fit %x : !nn.tensor<f32[n<0:100>, 4]>
    """

    name = "nn.fit"
    input = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        FlowOp.verify_(self)
        _require_alike(self.operands, self.results, "the operand and the result")


@irdl_op_definition
class IfOp(FlowOp):
    """What the first region yields if the condition holds, and what the second does if not.

    %y = nn.if %c sizes=[n<2:5>] () {
      nn.yield %two
    } () {
      nn.yield %five
    } : !nn.tensor<f32[n<2:5>]>
    """

    name = "nn.if"
    condition = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")

    def verify_(self) -> None:
        FlowOp.verify_(self)
        _require_condition(self.condition)
        for region in self.regions:
            require(not region.block.args, "a branch takes no arguments")
            _require_alike(yielded(region), self.results, "a branch's values and the results")


@irdl_op_definition
class LoopOp(FlowOp):
    """Runs its body at most ``count`` times, with the symbol ``step`` counting from 0.

        %sum, %sums = nn.loop %zero count=8 step=i<0:7> (%so_far: !nn.tensor<f32[]>) {
          ...
          nn.yield %next, %next
        } : !nn.tensor<f32[]>, !nn.tensor<f32[8]>

    The body takes the carried values, and yields their next ones and then any rows. The results
    are the last carried values, and the rows of all steps stacked. One more operand is a condition
    for the first step, and one more yielded value is a condition for the next. The symbol
    ``steps`` gets the number of steps that ran.
    """

    name = "nn.loop"
    inputs = var_operand_def(TensorType)
    count = opt_prop_def(DimAttr)
    step = prop_def(DimAttr)
    steps = opt_prop_def(DimAttr)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")

    @property
    def defined(self) -> Dims:
        return (*self.free, self.step.data, *([self.steps.data] if self.steps else []))

    def verify_(self) -> None:
        FlowOp.verify_(self)
        carried, values = self.body.block.args, yielded(self.body)
        ends = len(carried), len(self.results)
        for conditions in (self.operands[ends[0] :], values[ends[1] :]):
            require(len(conditions) <= 1, "a loop has one condition at each end at most")
            for condition in conditions:
                _require_condition(condition)
        require(self.count or len(values) > ends[1], "a loop needs a count or a condition")
        for others in (self.operands, values, self.results):
            _require_alike(others[: ends[0]], carried, "the carried values")
        require(len(values) >= ends[1], "the body must yield a value for each result")
        for row, stack in zip(map(info, values[ends[0] :]), map(info, self.results[ends[0] :])):
            require((row.dtype, row.rank + 1) == (stack.dtype, stack.rank), "a row does not stack")


@irdl_op_definition
class CallOp(PlainOp):
    """Runs one of the module's graphs or programs, which are numbered from 0 in their order.

    %y = nn.call %x piece=1 : !nn.tensor<f32[4]>
    """

    name = "nn.call"
    inputs = var_operand_def(TensorType)
    piece = prop_def(IntAttr)
    requires = opt_prop_def(DimsAttr)
    """If one of these is negative, the piece would leave its memory, and the run fails."""
    outputs = var_result_def(TensorType)


def steady_call(loop: LoopOp) -> CallOp | None:
    """The call that is all of a loop's body, if its steps differ in nothing but their data.

    Such a loop has a count, no condition and fixed shapes. Each carried value is either a result of
    the call that no other takes, or is handed on as it came, and each row is a result.
    """
    carried, values = loop.body.block.args, yielded(loop.body)
    call, *others = loop.body.block.ops
    counted = len(loop.operands) == len(carried) and len(values) == len(loop.results)
    if not isinstance(call, CallOp) or len(others) != 1 or not counted or loop.free:
        return None
    changing = [new for old, new in zip(carried, values) if new is not old]
    shapes = (n for value in (*call.operands, *call.results) for n in info(value).shape)
    steady = (
        all(value.owner is call for value in (*changing, *values[len(carried) :]))
        and len(set(changing)) == len(changing)
        and all(old.type == new.type for old, new in zip(carried, values))
        and symbols_of(shapes).isdisjoint(symbols_of([loop.step.data]))
    )
    return call if steady else None


def steady_steps(host: Operation | None) -> dict[int, Dim]:
    """For the number of each piece that a steady loop calls, that loop's step."""
    loops = (op for op in (host.walk() if host else ()) if isinstance(op, LoopOp))
    return {call.piece.data: loop.step.data for loop in loops if (call := steady_call(loop))}


def read_by(op: Operation) -> Iterator[SSAValue]:
    """The operands of an op, and of all that runs under it."""
    for inner in op.walk() if isinstance(op, FlowOp) else [op]:
        yield from inner.operands


def own_dimensions(op: Operation) -> Iterator[Dim]:
    """The dimensions that an op spells out, leaving aside the ops inside it."""
    arguments = (argument for region in op.regions for argument in region.block.args)
    for value in (*op.results, *arguments):
        if isinstance(value.type, TensorType):
            yield from value.type.data.shape
    for value in op.properties.values():
        if isinstance(value, DimAttr):
            yield value.data
        elif isinstance(value, DimsAttr):
            yield from value.data


def symbols_of(dims: Iterator[Dim] | Sequence[Dim]) -> set[Var]:
    return {var for dim in dims for var in expr.variables(dim)}


def late_symbols(network: Operation | Block | Region) -> set[Var]:
    """The symbols that a run defines."""
    return symbols_of([n for op in network.walk() if isinstance(op, FlowOp) for n in op.defined])


def has_flow(block: Block) -> bool:
    return any(isinstance(op, FlowOp) for op in block.ops)


def live_ops(block: Block, results: Sequence[SSAValue]) -> list[Operation]:
    """In order, the ops that ``results`` need, by value or by symbol, and those of state."""
    needed, symbols, flows = set(results), set[Var](), has_flow(block)
    kept: list[Operation] = []
    for op in reversed(block.ops):
        defines = isinstance(op, FlowOp) and not symbols.isdisjoint(symbols_of(op.defined))
        if isinstance(op, TensorOp | FlowOp) and not defines and needed.isdisjoint(op.results):
            continue
        kept.append(op)
        needed.update(op.operands)
        for inner in op.walk() if flows else ():
            needed.update(inner.operands)
            symbols |= symbols_of(own_dimensions(inner))
    return kept[::-1]


def verify_symbols(block: Block, given: set[Var]) -> None:
    """Each symbol comes from an input, or is defined once, before it is used."""
    names = {var.name for var in given}

    def visit(inner: Block, outer: set[Var]) -> None:
        visible = set(outer)
        for op in inner.ops:
            if isinstance(op, FlowOp):
                for var in symbols_of(op.defined):
                    require(var.name not in names, f"the symbol {var.name!r} is defined twice")
                    names.add(var.name)
                before = symbols_of([op.count.data] if isinstance(op, LoopOp) and op.count else [])
                require(before <= visible, "a loop's count holds a symbol that is not defined")
                visible |= symbols_of(op.defined)
                for region in op.regions:
                    visit(region.block, visible)
            for each in [op] if isinstance(op, FlowOp) else op.walk():
                known = symbols_of(own_dimensions(each)) <= visible
                require(known, f"{op.name} uses a symbol before it is defined")

    visit(block, given)
