"""The C functions that matrix instructions print as: PTX, or its portable twin."""

from __future__ import annotations

from ...dialects.ocl import Vector
from ...runtime import dtypes
from ...runtime.dtypes import DType
from ...runtime.plan import LATE_PTX
from .c_types import scalar_name, type_name
from .helpers import EXCHANGE_WORDS, SYNC, Helper, ptx, shared, widen


def _sum_type(operand: DType) -> DType:
    return dtypes.f32 if operand.is_float else dtypes.i32


def _ptx_types(*types: DType) -> str:
    return ".".join(t.name.replace("i", "s") for t in types)


def _widened(dtype: DType, width: int, bits: str) -> tuple[str, tuple[Helper, ...]]:
    """Stored elements in the type of their sums, and the helpers for that."""
    if dtype.is_float:
        helper = widen(dtype, width, native=False)
        return f"{helper.name}({bits})", (helper,)
    stored, wide = (type_name(Vector(t, width)) for t in (dtype, dtypes.i32))
    return f"convert_{wide}(as_{stored}({bits}))", ()


def registers(sums: str, count: int, dtype: DType) -> str:
    return ", ".join(f'"+{"f" if dtype.is_float else "r"}"({sums}[{i}])' for i in range(count))


def load_matrix(transposed: bool, native: bool) -> Helper:
    if native:
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16"
        outputs = ", ".join(f'"=r"({word})' for word in "abcd")
        load = ptx(f"{text} {{%0, %1, %2, %3}}, [%4];", outputs, shared("tile + row"))
        body = f"uint a, b, c, d;\n{load}\nreturn (uint4)(a, b, c, d);"
    else:
        row, column = ("pair", "lane % 32 / 4")[:: 1 if transposed else -1]
        body = f"""
            exchange[lane] = row / 2;
            {SYNC}
            ushort y[8];
            for (int i = 0; i < 8; i++) {{
            int pair = lane % 4 * 2 + i % 2;
            y[i] = ((local ushort *)tile)[exchange[lane / 32 * 32 + i / 2 * 8 + {row}] + {column}];
            }}
            {SYNC}
            return as_uint4(vload8(0, y));"""
    name = "load_matrix" + "_transposed" * transposed
    return Helper(name, "uint4", "local uchar *tile, int row", body, takes_lane=not native)


def mma(left: DType, right: DType, native: bool) -> Helper:
    total, in_word = _sum_type(left), 4 // left.size
    name, parameters = f"mma_{left}_{right}", f"{scalar_name(total)} *c, uint4 a, uint2 b"
    if native:
        types = _ptx_types(total, left, right, total)
        text, sums = f"mma.sync.aligned.m16n8k{8 * in_word}.row.col.{types}", "{%0, %1, %2, %3}"
        inputs = ", ".join(f'"r"({word})' for word in ("a.x", "a.y", "a.z", "a.w", "b.x", "b.y"))
        text += f" {sums}, {{%4, %5, %6, %7}}, {{%8, %9}}, {sums};"
        body = ptx(text, registers("c", 4, total), inputs, memory=False)
        return Helper(name, "void", parameters, body.replace("__asm__", "__asm__ volatile"))
    x, needs = _widened(left, in_word, "warp[(lane % 32 / 4 * 4 + k % 4) * 6 + k / 4 * 2 + i / 2]")
    y, _ = _widened(right, in_word, "warp[((lane % 4 * 2 + i % 2) * 4 + k % 4) * 6 + 4 + k / 4]")
    body = f"""
        vstore4(a, 0, exchange + lane * 6);
        vstore2(b, 0, exchange + lane * 6 + 4);
        {SYNC}
        local uint *warp = exchange + lane / 32 * 32 * 6;
        for (int i = 0; i < 4; i++)
        for (int k = 0; k < 8; k++) {{
        {type_name(Vector(total, in_word))} products = {x} * {y};
        c[i] += {" + ".join(f"products.s{i}" for i in range(in_word))};
        }}
        {SYNC}"""
    return Helper(name, "void", parameters, body, needs, takes_lane=True)


def _group_instruction(left: DType, right: DType, columns: int) -> str:
    """Up to and including the sums, which are the first operands."""
    shape, types = f"m64n{columns}k{32 // left.size}", _ptx_types(_sum_type(left), left, right)
    sums = ",".join(f"%{i}" for i in range(columns // 2))
    return f"{LATE_PTX}wgmma.mma_async.sync.aligned.{shape}.{types} {{{sums}}}"


def _descriptor(x: str, dtype: DType) -> str:
    """The 128-byte swizzle, 1,024 bytes between groups of eight rows, and the start."""
    start = f"((uint)(size_t){x} >> 4) + first_{x} / {16 // dtype.size}u"
    return f'"l"(0x4000004000000000ul | (0x10000u + ({start})))'


def _swizzled(x: str, dtype: DType, row: str, place: str) -> tuple[str, tuple[Helper, ...]]:
    piece = 16 // dtype.size
    at = f"(first_{x} + {row} * {8 * piece} + {place})"
    return _widened(dtype, 1, f"{x}[{at} ^ {at} / {8 * piece} % 8 * {piece}]")


def group_mma(left: DType, right: DType, columns: int, fresh: bool, native: bool) -> Helper:
    name, count = f"group_mma_{left}_{right}_{columns}{'_fresh' * fresh}", columns // 2
    total = _sum_type(left)
    operands = (f"local {scalar_name(t)} *{x}, int first_{x}" for t, x in zip((left, right), "ab"))
    parameters = f"{scalar_name(total)} *c, {', '.join(operands)}"
    if native:
        text = f"{_group_instruction(left, right, columns)}, %{count}, %{count + 1}, {1 - fresh}"
        text += f"{', 1, 1, 0, 0' * left.is_float};"
        inputs = f"{_descriptor('a', left)}, {_descriptor('b', right)}"
        return Helper(name, "void", parameters, ptx(text, registers("c", count, total), inputs))
    (x, needs), (y, _) = _swizzled("a", left, "row", "k"), _swizzled("b", right, "column", "k")
    body = f"""
        for (int i = 0; i < {count}; i++) {{
        int row = lane % 128 / 32 * 16 + lane % 32 / 4 + i / 2 % 2 * 8;
        int column = i / 4 * 8 + lane % 4 * 2 + i % 2;{" c[i] = 0;" * fresh}
        for (int k = 0; k < {32 // left.size}; k++) c[i] += {x} * {y};
        }}"""
    return Helper(name, "void", parameters, body, needs, takes_lane=True)


def group_mma_held(dtype: DType, columns: int, native: bool) -> Helper:
    name, count = f"group_mma_held_{dtype}_{columns}", columns // 2
    parameters = "float *c, uint4 a, local ushort *b, int first_b"
    if native:
        held = ",".join(f"%{count + i}" for i in range(4))
        text = f"{_group_instruction(dtype, dtype, columns)}, {{{held}}}, %{count + 4}, 1, 1, 1, 1;"
        inputs = ", ".join([*(f'"r"(a.{word})' for word in "xyzw"), _descriptor("b", dtype)])
        body = ptx(text, registers("c", count, dtypes.f32), inputs)
        return Helper(name, "void", parameters, body)
    word = f"exchange[(lane / 4 * 4 + k / 2 % 4) * {EXCHANGE_WORDS} + k / 8 * 2 + i / 2 % 2]"
    x, needs = _widened(dtype, 1, f"(ushort)({word} >> k % 2 * 16)")
    y, _ = _swizzled("b", dtype, "k", "i / 4 * 8 + lane % 4 * 2 + i % 2")
    body = f"""
        vstore4(a, 0, exchange + lane * {EXCHANGE_WORDS});
        {SYNC}
        for (int i = 0; i < {count}; i++)
        for (int k = 0; k < 16; k++) c[i] += {x} * {y};
        {SYNC}"""
    return Helper(name, "void", parameters, body, needs, takes_lane=True)


def group_sync(step: str, pending: int, sums: str, native: bool) -> str:
    if not native:
        return ""
    text = {
        "publish": "fence.proxy.async.shared::cta;",
        "begin": f"{LATE_PTX}wgmma.fence.sync.aligned;",
        "commit": f"{LATE_PTX}wgmma.commit_group.sync.aligned;",
        "wait": f"{LATE_PTX}wgmma.wait_group.sync.aligned {pending};",
    }[step]
    # Naming the sums keeps the compiler from moving their reads and writes across.
    return ptx(text, sums if step == "begin" or (step == "wait" and not pending) else "")
