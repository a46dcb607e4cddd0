"""Prints ocl kernels as OpenCL C 1.2. No text of a model's reaches the source, names included."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ocl
from ...dialects.functions import COMPARISONS
from ...dialects.ocl import Vector, pointee_of, vector_of
from ...runtime import dtypes, expr
from ...runtime.expr import Dim, Var
from ...runtime.plan import EARLY_EXIT, LATE_PTX
from . import c_types, helpers, matrices
from .c_types import from_lanes, lanes_name, to_lanes, type_name
from .helpers import Helper

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "div": "/",
    "rem": "%",
}
_BUILTINS = {"abs": "fabs", "round": "rint", "exp2": "native_exp2", "fast_div": "FAST_DIVIDE"}
_ACCESSES = ocl.LoadOp, ocl.StoreOp, ocl.PrefetchOp
_BYTES = dtypes.i8, dtypes.u8
_PRELUDE = """\
#define INLINE static inline __attribute__((always_inline))
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifndef FAST_DIVIDE
#define FAST_DIVIDE(a, b) ((a) / (b))
#endif
#define PREFETCH(address, to_write)
#define VECTOR_BITS(bits)
#ifdef __has_builtin
#if __has_builtin(__builtin_prefetch) && defined(IS_CPU)
#undef PREFETCH
#define PREFETCH(address, to_write) __builtin_prefetch((const void *)(size_t)(address), to_write, 2)
#endif
#if __has_attribute(min_vector_width) && defined(__AVX512F__)
#undef VECTOR_BITS
#define VECTOR_BITS(bits) __attribute__((min_vector_width(bits)))
#endif
#endif
"""


def print_kernels(kernels: Sequence[ocl.KernelOp], sm: int, looping: bool = False) -> str:
    """One program. Vendor ops use the instructions of that compute capability, or their twins.

    ``looping`` kernels take the number of tiles last, and share them among however many groups run.
    """
    used: dict[str, Helper] = {}
    return program_text(
        used, [KernelPrinter(kernel, sm, used).standalone(looping) for kernel in kernels]
    )


def program_text(used: Mapping[str, Helper], kernels: Sequence[str]) -> str:
    text = "\n".join([*(helper.definition() for helper in used.values()), *kernels])
    enter = helpers.ptx(EARLY_EXIT) if LATE_PTX in text else ""
    return f"{_PRELUDE}#define ENTER {enter}\n{text}"


def local_declarations(size: int, lanes: int, exchanges: bool, sm: int) -> list[str]:
    memory = f"local uchar memory[{size}] __attribute__((aligned({1024 if sm else 128})));"
    exchange = f"local uint exchange[{lanes * helpers.EXCHANGE_WORDS}];"
    return [memory] * (size > 0) + [exchange] * exchanges + ["ENTER"] * (sm == 90)


def single_lane(printed: Sequence[KernelPrinter]) -> str:
    """Attributes for vector code, which CPU drivers must neither widen nor split."""
    hint = lanes_name(Vector(dtypes.f32, max(4, *(each.widest.width for each in printed))))
    return f"__attribute__((vec_type_hint({hint}))) VECTOR_BITS(512)"


def pointer_name(pointer: SSAValue) -> str:
    space, element = pointee_of(pointer)
    return f"{'global const' if space == 'constant' else space} {type_name(element)} *"


def _unrounded(value: SSAValue) -> SSAValue | None:
    op = value.owner
    return op.operands[0] if isinstance(op, ocl.ApplyOp) and op.f.data == "round" else None


@lru_cache(maxsize=4096)
def _by_last_variable(address: Dim) -> tuple[Dim, Dim]:
    """The clamped terms that the innermost loop leaves alone, and the rest."""
    last = ocl.index_order((address,))[-1:]
    terms = (
        n * expr.product(map(expr.of, atoms))
        for atoms, n in expr.terms_of(address).items()
        if n > 0 and any(isinstance(atom, expr.Binary) and atom.kind == "min" for atom in atoms)
    )
    steady = expr.total(term for term in terms if not set(last) & set(expr.variables(term)))
    return (steady, address - steady) if expr.lower(steady) >= 0 else (0, address)


@lru_cache(maxsize=4096)
def _template(value: Dim, kind: str) -> tuple[str, Sequence[Var]]:
    """C in the integer type ``kind``, with a field for each of the variables."""
    forms = {
        "//": f"({kind})((u{kind}){{}} / {{}})",
        "%": f"({kind})((u{kind}){{}} % {{}})",
        "min": f"min(({kind}){{}}, ({kind}){{}})",
        "max": f"max(({kind}){{}}, ({kind}){{}})",
    }
    variables = ocl.index_order((value,))
    return expr.render(value, lambda var: f"{{{variables.index(var)}}}", forms), variables


def _is_opposite(branch: ocl.IfOp, before: Operation | None) -> bool:
    if not isinstance(before, ocl.IfOp) or before.unless or not branch.unless:
        return False
    return before.operands[0] is branch.operands[0]


def _as(wanted: Vector, given: Vector, text: str) -> str:
    return text if wanted == given else f"as_{type_name(wanted)}({text})"


class KernelPrinter:
    def __init__(self, kernel: ocl.KernelOp, sm: int, used: dict[str, Helper]) -> None:
        self._kernel, self._sm, self._used = kernel, sm, used
        self._index = "long" if kernel.wide else "int"
        self._lines: list[str] = []
        self._depth = 1
        self._awaiting = ""
        self._labels = self.exchanges = False
        self.widest = Vector(dtypes.f32)
        tile, lane, *_ = kernel.body.block.args
        self._names: dict[SSAValue, str] = {tile: "tile", lane: "lane"}
        self._names |= {pointer: f"p{i}" for i, pointer in enumerate(kernel.pointers)}
        self._names |= {size: f"size{i}" for i, size in enumerate(kernel.sizes)}

    def body(self, awaiting: str = "") -> list[str]:
        """Its statements, given ``tile``, ``lane``, the pointers ``p0``, ... and ``memory``."""
        self._awaiting = awaiting
        if not any(isinstance(op, ocl.AwaitOp) for op in self._kernel.body.block.ops):
            self._line(awaiting)
        self._block(self._kernel.body.block)
        return self._lines

    def own_function(self) -> list[str]:
        """As ``body``, where no other body shares the function."""
        self._labels = self._kernel.lanes.data == 1
        return self.body()

    def standalone(self, looping: bool) -> str:
        """The kernel, launched by itself."""
        kernel, index = self._kernel, self._index
        lines = self.own_function()
        parameters: list[str] = []
        setup = [f"{index} tile = get_group_id(0);", f"{index} lane = get_local_id(0);"]
        for i, pointer in enumerate(kernel.pointers):
            constant = pointee_of(pointer)[0] == "constant"
            base = "global const uchar *restrict" if constant else "global uchar *"
            parameters += [f"{base} base{i}", f"ulong offset{i}"]
            kind = pointer_name(pointer)
            setup.append(f"{kind}p{i} = ({kind})(base{i} + offset{i});")
        parameters += [f"int size{i}" for i in range(len(kernel.sizes))]
        if looping:
            parameters.append("int tiles")
            meet = ["    barrier(CLK_LOCAL_MEM_FENCE);"] * (kernel.lanes.data > 1)
            head = "  for (; tile < tiles; tile += get_num_groups(0)) {"
            lines = [head, *(f"  {line}" for line in lines), *meet, "  }"]
        size = kernel.local_bytes.data if kernel.local_bytes else 0
        setup += local_declarations(size, kernel.lanes.data, self.exchanges, self._sm)
        attributes = f"__attribute__((reqd_work_group_size({kernel.lanes.data}, 1, 1)))"
        if kernel.lanes.data == 1:
            attributes += f" {single_lane([self])}"
        head = f"kernel {attributes}\nvoid {kernel.key.data}({', '.join(parameters)}) {{"
        return "\n".join([head, *(f"  {line}" for line in setup), *lines, "}\n"])

    def _block(self, block: Block) -> None:
        for op in block.ops:
            assert isinstance(op, ocl.BodyOp)
            operands, indices = op.split_operands()
            names = [self._names[operand] for operand in operands]
            if self._kernel.lanes.data == 1 and isinstance(op, _ACCESSES):
                # Unless it is so spelled out, PoCL's compiler works each address out anew.
                steady, moving = _by_last_variable(op.expressions[0])
                at = [self._expression(moving, indices, long=True)]
                if steady != 0:
                    names[0] = f"({names[0]} + ({self._expression(steady, indices, long=True)}))"
            else:
                at = [self._expression(value, indices) for value in op.expressions]
            if isinstance(op, ocl.VendorOp):
                self._vendor(op, operands, names, at)
            else:
                self._portable(op, operands, names, at)

    def _portable(
        self, op: ocl.BodyOp, operands: list[SSAValue], names: list[str], at: list[str]
    ) -> None:
        match op:
            case ocl.ConstantOp():
                self._names[op.result] = c_types.literal(op.value.data, vector_of(op.result))
            case ocl.IndexOp():
                self._define(op.result, at[0])
            case ocl.HoldsOp():
                tests = (self._test(value, op.split_operands()[1]) for value in op.expressions)
                self._define(op.result, " & ".join(tests) or "1")
            case ocl.ApplyOp():
                self._define(op.result, self._apply(op, names))
            case ocl.DotOp():
                helper = helpers.dot(op.of.data, vector_of(op.result).width)
                self._define(op.result, self._call(helper, *names))
            case ocl.ExtractOp():
                source = vector_of(operands[0])
                sign = "-" if source.dtype is dtypes.boolean else ""
                self._define(op.result, f"{sign}{to_lanes(source, names[0])}.s{op.lane.data:x}")
            case ocl.LoadOp():
                vector = vector_of(op.result)
                place = self._place(
                    operands[0], names[0], at[0], vector, op.align.data if op.align else 1
                )
                moved = self._moved(vector) if place else vector
                place = place or from_lanes(
                    vector, f"vload{vector.width}(0, {names[0]} + ({at[0]}))"
                )
                zero = c_types.literal(0, moved)
                value = f"{names[1]} ? {place} : {zero}" if names[1:] else place
                self._define(op.result, _as(vector, moved, value))
            case ocl.StoreOp():
                vector = vector_of(operands[1])
                place = self._place(
                    operands[0], names[0], at[0], vector, op.align.data if op.align else 1
                )
                lanes = to_lanes(vector, names[1])
                loose = f"vstore{vector.width}({lanes}, 0, {names[0]} + ({at[0]}));"
                guard = f"if ({names[2]}) " if names[2:] else ""
                value = _as(self._moved(vector), vector, names[1])
                self._line(guard + (f"{place} = {value};" if place else loose))
            case ocl.AtomicMaxOp():
                self._line(f"atomic_max({names[0]} + ({at[0]}), {names[1]});")
            case ocl.PrefetchOp():
                self._line(f"PREFETCH({names[0]} + ({at[0]}), {int(ocl.is_written(operands[0]))});")
            case ocl.PrivateOp():
                element = self._moved(pointee_of(op.result)[1])
                large = element.bytes * op.count.data > 1024 or element.bytes == 1
                array = f"{type_name(element)} {self._name(op.result)}[{max(op.count.data, 1)}]"
                self._line(f"{array}{' __attribute__((aligned(64)))' * large};")
            case ocl.LocalOp():
                kind = pointer_name(op.result)
                self._line(f"{kind}{self._name(op.result)} = ({kind})(memory + {op.offset.data});")
            case ocl.ForOp():
                # Unrolling a twin's barriers would only make the driver slow.
                portable = not self._sm and self._kernel.lanes.data > 1
                twins = portable and any(isinstance(x, ocl.VendorOp) for x in op.walk())
                if op.unroll and not twins:
                    self._line(f"#pragma unroll {op.unroll.data or ''}".strip())
                i = self._name(op.body.block.args[0], "i")
                self._nested(f"for ({self._index} {i} = 0; {i} < {at[0]}; {i}++)", op.body.block)
            case ocl.IfOp() if _is_opposite(op, op.prev_op):
                self._nested("else", op.body.block)
            case ocl.IfOp():
                self._nested(f"if ({'!' if op.unless else ''}{names[0]})", op.body.block)
            case ocl.AwaitOp():
                self._line(self._awaiting)
            case ocl.BarrierOp():
                self._line("barrier(CLK_LOCAL_MEM_FENCE);")
            case _:
                raise NotImplementedError(f"{op.name} has no OpenCL form")

    def _vendor(
        self, op: ocl.VendorOp, operands: list[SSAValue], names: list[str], at: list[str]
    ) -> None:
        native = self._sm >= 80
        match op:
            case ocl.ShuffleOp():
                self._define(op.result, self._call(helpers.shuffle(native), names[0], op.xor.data))
            case ocl.CopyAsyncOp():
                ends = [f"{name} + ({address})" for name, address in zip(names, at)]
                helper = helpers.copy_async(op.bytes.data if op.bytes else 16, native)
                self._line(self._call(helper, *ends, *names[2:] or "1") + ";")
            case ocl.CopyCommitOp():
                self._line(helpers.copy_commit(native))
            case ocl.CopyWaitOp():
                self._line(helpers.copy_wait(op.pending.data, native))
            case ocl.LoadMatrixOp():
                helper = matrices.load_matrix(op.transposed is not None, native)
                row = f"({at[0]}) * {pointee_of(operands[0])[1].bytes}"
                bits = self._call(helper, f"(local uchar *){names[0]}", row)
                self._define(op.result, f"as_{type_name(vector_of(op.result))}({bits})")
            case ocl.MmaOp():
                helper = matrices.mma(*(vector_of(x).dtype for x in operands[1:]), native=native)
                fragments = f"as_uint4({names[1]})", f"as_uint2({names[2]})"
                self._line(self._call(helper, f"{names[0]} + ({at[0]})", *fragments) + ";")
            case ocl.GroupMmaOp():
                left, right = (pointee_of(x)[1].dtype for x in operands[1:])
                columns, fresh = op.columns.data, op.fresh is not None
                helper = matrices.group_mma(left, right, columns, fresh, self._sm == 90)
                sums = f"{names[0]} + ({at[0]})"
                self._line(self._call(helper, sums, names[1], at[1], names[2], at[2]) + ";")
            case ocl.GroupMmaHeldOp():
                dtype = vector_of(operands[1]).dtype
                helper = matrices.group_mma_held(dtype, op.columns.data, self._sm == 90)
                self._line(self._call(helper, f"{names[0]} + ({at[0]})", *names[1:], at[1]) + ";")
            case ocl.GroupSyncOp():
                owner, pending = operands[0].owner, op.pending.data if op.pending else 0
                count = owner.count.data if isinstance(owner, ocl.PrivateOp) else 0
                sums = matrices.registers(names[0], count, pointee_of(operands[0])[1].dtype)
                self._line(matrices.group_sync(op.step.data, pending, sums, self._sm == 90))
            case _:
                raise NotImplementedError(f"{op.name} has no OpenCL form")

    def _apply(self, op: ocl.ApplyOp, x: list[str]) -> str:
        function, result = op.f.data, vector_of(op.result)
        source, kind = vector_of(op.operands[0]), type_name(result)
        sign = "-" if result.dtype is dtypes.boolean else ""
        if function in ("div", "rem") and not result.dtype.is_float:
            # Neither a zero nor the one quotient that overflows may reach the instruction.
            one, signed = c_types.literal(1, result), result.dtype.kind == "signed"
            minus = f"({x[1]} == {c_types.literal(-1, result)})"
            risky = f"({x[1]} == {c_types.literal(0, result)})" + (f" | {minus}" if signed else "")
            value = f"{x[0]} {_INFIX[function]} ({risky} ? {one} : {x[1]})"
            return f"{minus} ? -{x[0]} : {value}" if signed and function == "div" else value
        if function in COMPARISONS:
            test = f"{x[0]} {_INFIX[function]} {x[1]}"
            same = result.width == 1 or c_types.mask_name(source) == kind
            return test if same else f"convert_{kind}({test})"
        if function in _INFIX:
            return f"{x[0]} {_INFIX[function]} {x[1]}"
        match function:
            case "neg" if result.dtype.is_float and self._kernel.lanes.data > 1 and not self._sm:
                # Across a barrier, Intel's CPU driver gives all lanes the same value for -x.
                return f"copysign({x[0]}, 0 - copysign({c_types.literal(1, result)}, {x[0]}))"
            case "neg":
                return f"-{x[0]}"
            case "fma":
                return f"{x[0]} * {x[1]} + {x[2]}"
            case "larger":
                return f"fmax({x[0]}, {x[1]})" if self._sm else f"{x[0]} > {x[1]} ? {x[0]} : {x[1]}"
            case "max" | "min" if self._sm >= 80 and result.dtype is dtypes.f32:
                return self._call(helpers.extreme(function, result.width), *x)
            case "max" | "min" if result.dtype.is_float:
                # NaN passes through, which fmax and fmin would drop.
                second = op.operands[1].owner
                ordinary = (
                    isinstance(second, ocl.ConstantOp) and second.value.data == second.value.data
                )
                test = f"({x[0]} {'<' if function == 'max' else '>'} {x[1]})"
                return f"{test}{'' if ordinary else f' | ({x[1]} != {x[1]})'} ? {x[1]} : {x[0]}"
            case "select" if source.width == 1:
                return f"{x[0]} ? {x[1]} : {x[2]}"
            case "select":
                return f"select({x[2]}, {x[1]}, convert_{c_types.mask_name(result)}({x[0]}))"
            case "pack" if c_types.is_narrow(source.dtype) and source.width > 1:
                return f"({kind})({', '.join(x)})"
            case "splat" | "pack":
                return from_lanes(result, f"{sign}({lanes_name(result)})({', '.join(x)})")
            case "low" | "high":
                half = f"{to_lanes(source, x[0])}.{'lo' if function == 'low' else 'hi'}"
                if c_types.is_narrow(source.dtype) and result.width > 1:
                    return f"{x[0]}.{'lo' if function == 'low' else 'hi'}"
                return f"{sign if result.width == 1 else ''}{half}"
            case "exp2" if self._sm:
                return self._call(helpers.power_of_two(result.width), x[0])
            case "fast_div" if self._sm:
                return self._call(helpers.quotient(result.width), *x)
            case "bitcast":
                return f"as_{kind}({x[0]})"
            case "convert" if c_types.is_narrow(source.dtype):
                return self._call(helpers.widen(source.dtype, source.width, self._sm >= 80), x[0])
            case "convert" if c_types.is_narrow(result.dtype):
                return self._call(helpers.narrow(result.dtype, result.width, self._sm >= 80), x[0])
            case "convert" if {source.dtype, result.dtype} <= {*_BYTES}:
                return f"as_{kind}({x[0]})"
            case "convert" if (
                source.dtype is dtypes.i32 and (words := self._moved(result)) != result
            ):
                return _as(result, words, self._call(helpers.low_bytes(result.width), x[0]))
            case "convert" if (
                result.dtype is dtypes.f32 and (words := self._moved(source)) != source
            ):
                helper = helpers.byte_values(source.dtype, source.width)
                return self._call(helper, _as(words, source, x[0]))
            case "convert" if (
                self._sm and result.dtype is dtypes.i32 and (exact := _unrounded(op.operands[0]))
            ):
                return f"convert_{kind}_rte({self._names[exact]})"
            case "convert":
                return f"convert_{kind}({x[0]})"
            case _:
                return f"{_BUILTINS.get(function, function)}({', '.join(x)})"

    def _moved(self, vector: Vector) -> Vector:
        """NVIDIA's compiler gives each byte of a vector a register, unless they move as words."""
        in_words = self._sm and vector.dtype in _BYTES and vector.width >= 4
        return Vector(dtypes.u32, vector.width // 4) if in_words else vector

    def _place(
        self, pointer: SSAValue, name: str, address: str, vector: Vector, align: int
    ) -> str | None:
        """The accessed memory as an lvalue, if it is aligned for one."""
        space, element = pointee_of(pointer)
        if element == vector:
            if space == "private" or self._moved(vector) == vector:
                return f"{name}[{address}]"
        elif align < vector.width or (space == "private" and element.dtype is vector.dtype):
            return None
        vector = self._moved(vector)
        kind = pointer_name(pointer).replace(f" {type_name(element)} *", f" {type_name(vector)} *")
        return f"*({kind})({name} + ({address}))"

    def _test(self, value: Dim, indices: dict[Var, SSAValue]) -> str:
        """With no subtraction, since Intel's CPU driver miscompiles ``c - tile - lane >= 0``."""
        terms = expr.terms_of(value).items()
        added = expr.total(n * expr.product(map(expr.of, atoms)) for atoms, n in terms if n > 0)
        return f"({self._expression(added, indices)} >= {self._expression(added - value, indices)})"

    def _expression(self, value: Dim, indices: dict[Var, SSAValue], long: bool = False) -> str:
        cast = "(long)" if self._kernel.wide or long else ""
        text, variables = _template(value, self._index)
        return text.format(*[cast + self._names[indices[var]] for var in variables])

    def _call(self, helper: Helper, *arguments: object) -> str:
        self._require(helper)
        self.exchanges |= helper.takes_lane
        context = ("lane", "exchange") if helper.takes_lane else ()
        return f"{helper.name}({', '.join(map(str, (*context, *arguments)))})"

    def _require(self, helper: Helper) -> None:
        for needed in helper.needs:
            self._require(needed)
        self._used.setdefault(helper.name, helper)

    def _name(self, value: SSAValue, prefix: str = "v") -> str:
        self._names[value] = f"{prefix}{len(self._names)}"
        return self._names[value]

    def _define(self, value: SSAValue, text: str) -> None:
        vector = vector_of(value)
        self.widest = max(self.widest, vector, key=lambda known: known.width)
        self._line(f"{type_name(vector)} {self._name(value)} = {text};")

    def _nested(self, head: str, block: Block) -> None:
        # After a label, clang marks no lifetimes, which take a tenth of Intel's build.
        label = f" at{len(self._lines)}:;" * self._labels
        self._line(f"{head} {{{label}")
        self._depth += 1
        self._block(block)
        self._depth -= 1
        self._line("}")

    def _line(self, text: str) -> None:
        if text:
            self._lines.append("  " * self._depth + text)
