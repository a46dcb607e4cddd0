"""The C functions that vendor ops and 16-bit conversions print as: PTX, or its portable twin.

A twin passes values between lanes through ``exchange``, a local array of six words for each lane.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...dialects.ocl import Vector
from ...runtime import dtypes
from ...runtime.dtypes import DType
from ...runtime.plan import LATE_PTX
from .c_types import suffix, type_name

EXCHANGE_WORDS = 6
_SYNC = "barrier(CLK_LOCAL_MEM_FENCE);"


@dataclass(frozen=True)
class Helper:
    name: str
    result: str
    parameters: str
    body: str
    needs: tuple[Helper, ...] = ()
    takes_lane: bool = False
    """Whether ``lane`` and ``exchange`` come before its own parameters."""

    def definition(self) -> str:
        context = "int lane, local uint *exchange, " if self.takes_lane else ""
        body = "".join(f"  {line.strip()}\n" for line in self.body.strip().splitlines())
        return f"INLINE {self.result} {self.name}({context}{self.parameters}) {{\n{body}}}\n"


def _ptx(text: str, outputs: str = "", inputs: str = "", memory: bool = True) -> str:
    if memory:
        return f'__asm__ volatile("{text}" : {outputs} : {inputs} : "memory");'
    return f'__asm__("{text}" : {outputs} : {inputs});'


def _shared(pointer: str) -> str:
    return f'"r"((uint)(size_t)({pointer}))'


def widen(dtype: DType, width: int, native: bool) -> Helper:
    """16-bit floats to f32."""
    name, result = f"from_{dtype}_{width}", f"float{suffix(width)}"
    parameters = f"{type_name(Vector(dtype, width))} x"
    if dtype is dtypes.f16 and not native:
        body = f"return vload_half{suffix(width)}(0, (private half *)&x);"
    elif width > 2:
        half = widen(dtype, width // 2, native)
        body = f"return ({result})({half.name}(x.lo), {half.name}(x.hi));"
        return Helper(name, result, parameters, body, (half,))
    elif dtype is dtypes.bf16:
        low = "as_float((uint)x << 16)"
        body = (
            f"return {low};"
            if width == 1
            else f"return (float2)({low}, as_float(x & 0xffff0000u));"
        )
    else:
        text = "{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        convert = _ptx(text, '"=f"(a), "=f"(b)', '"r"((uint)x)', memory=False)
        body = f"float a, b;\n{convert}\nreturn {'a' if width == 1 else '(float2)(a, b)'};"
    return Helper(name, result, parameters, body)


def narrow(dtype: DType, width: int, native: bool) -> Helper:
    """f32 to 16-bit floats, rounding to even."""
    name, result = f"to_{dtype}_{width}", type_name(Vector(dtype, width))
    parameters, n = f"float{suffix(width)} x", suffix(width)
    if not native and dtype is dtypes.f16:
        body = f"{result} y;\nvstore_half{n}_rte(x, 0, (private half *)&y);\nreturn y;"
    elif not native:
        body = f"""
            uint{n} bits = as_uint{n}(x), rounded = (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
            return as_{result}(convert_ushort{n}(select(rounded, (uint{n})0x7fc0u, isnan(x))));"""
    elif width > 2:
        half = narrow(dtype, width // 2, native)
        body = f"return ({result})({half.name}(x.lo), {half.name}(x.hi));"
        return Helper(name, result, parameters, body, (half,))
    else:
        inputs = '"f"(x), "f"(x)' if width == 1 else '"f"(x.y), "f"(x.x)'
        convert = _ptx(f"cvt.rn.{dtype}x2.f32 %0, %1, %2;", '"=r"(y)', inputs, memory=False)
        body = f"uint y;\n{convert}\nreturn y;"
    return Helper(name, result, parameters, body)


def dot(instruction: str, width: int) -> Helper:
    """The runtime defines the macro where it has found a way to the instruction."""
    name, words = f"{instruction}_{width}", f"int{suffix(width)}"
    if instruction == "pairs":
        products = ["(a << 16 >> 16) * (b << 16 >> 16)", "(a >> 16) * (b >> 16)"]
    else:
        products = [f"(a >> {n} & 255) * (b << {24 - n} >> 24)" for n in (0, 8, 16, 24)]
    body = f"#ifdef NATIVE_{name}\nNATIVE_{name}\n#else\nreturn c + {' + '.join(products)};\n#endif"
    return Helper(f"dot_{name}", words, f"{words} c, {words} a, {words} b", body)


def shuffle(native: bool) -> Helper:
    if native:
        swap = _ptx("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;", '"=f"(y)', '"f"(x), "r"(other)')
        body = f"float y;\n{swap}\nreturn y;"
    else:
        body = f"""
            exchange[lane] = as_uint(x);
            {_SYNC}
            float y = as_float(exchange[lane ^ other]);
            {_SYNC}
            return y;"""
    return Helper("swap_lanes", "float", "float x, int other", body, takes_lane=not native)


def copy_async(native: bool) -> Helper:
    inputs = f'{_shared("to")}, "l"(from), "r"(wanted ? 16 : 0)'
    body = (
        _ptx("cp.async.cg.shared.global [%0], [%1], 16, %2;", "", inputs)
        if native
        else "*(local uint4 *)to = wanted ? *(global const uint4 *)from : (uint4)0;"
    )
    return Helper("copy_async", "void", "local void *to, global const void *from, int wanted", body)


def copy_commit(native: bool) -> str:
    return _ptx("cp.async.commit_group;") if native else ""


def copy_wait(pending: int, native: bool) -> str:
    return _ptx(f"cp.async.wait_group {pending};") if native else ""


def load_matrix(transposed: bool, native: bool) -> Helper:
    if native:
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16"
        outputs = ", ".join(f'"=r"({word})' for word in "abcd")
        load = _ptx(f"{text} {{%0, %1, %2, %3}}, [%4];", outputs, _shared("tile + row"))
        body = f"uint a, b, c, d;\n{load}\nreturn (uint4)(a, b, c, d);"
    else:
        row, column = ("pair", "lane % 32 / 4")[:: 1 if transposed else -1]
        body = f"""
            exchange[lane] = row;
            {_SYNC}
            ushort y[8];
            for (int i = 0; i < 8; i++) {{
            int pair = lane % 4 * 2 + i % 2;
            y[i] = tile[exchange[lane / 32 * 32 + i / 2 * 8 + {row}] + {column}];
            }}
            {_SYNC}
            return as_uint4(vload8(0, y));"""
    name = "load_matrix" + "_transposed" * transposed
    return Helper(name, "uint4", "local ushort *tile, int row", body, takes_lane=not native)


def mma(dtype: DType, native: bool) -> Helper:
    name, parameters = f"mma_{dtype}", "float *c, uint4 a, uint2 b"
    if native:
        text = f"mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32"
        sums = "{%0, %1, %2, %3}"
        outputs = ", ".join(f'"+f"(c[{i}])' for i in range(4))
        inputs = ", ".join(f'"r"({word})' for word in ("a.x", "a.y", "a.z", "a.w", "b.x", "b.y"))
        body = _ptx(
            f"{text} {sums}, {{%4, %5, %6, %7}}, {{%8, %9}}, {sums};", outputs, inputs, False
        )
        return Helper(name, "void", parameters, body.replace("__asm__", "__asm__ volatile"))
    pair = widen(dtype, 2, native)
    body = f"""
        vstore4(a, 0, exchange + lane * 6);
        vstore2(b, 0, exchange + lane * 6 + 4);
        {_SYNC}
        local uint *warp = exchange + lane / 32 * 32 * 6;
        for (int i = 0; i < 4; i++)
        for (int k = 0; k < 8; k++) {{
        float2 x = {pair.name}(warp[(lane % 32 / 4 * 4 + k % 4) * 6 + k / 4 * 2 + i / 2]);
        float2 y = {pair.name}(warp[((lane % 4 * 2 + i % 2) * 4 + k % 4) * 6 + 4 + k / 4]);
        c[i] += x.x * y.x + x.y * y.y;
        }}
        {_SYNC}"""
    return Helper(name, "void", parameters, body, (pair,), takes_lane=True)


def group_mma(dtype: DType, columns: int, native: bool) -> Helper:
    name, count = f"group_mma_{dtype}_{columns}", columns // 2
    parameters = "float *c, local ushort *a, int first_a, local ushort *b, int first_b"
    if native:
        text = f"{LATE_PTX}wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{dtype}.{dtype}"
        sums = ",".join(f"%{i}" for i in range(count))
        outputs = ", ".join(f'"+f"(c[{i}])' for i in range(count))
        # The 128-byte swizzle, 1,024 bytes between groups of eight rows, and the start.
        inputs = ", ".join(
            f'"l"(0x4000004000000000ul | (0x10000u + ((uint)(size_t){x} >> 4) + first_{x} / 8u))'
            for x in "ab"
        )
        body = _ptx(f"{text} {{{sums}}}, %{count}, %{count + 1}, 1, 1, 1, 0, 0;", outputs, inputs)
        return Helper(name, "void", parameters, body)
    one = widen(dtype, 1, native)

    def element(x: str, row: str) -> str:
        swizzled = f"((first_{x} % 64 + k) ^ (first_{x} / 64 + {row}) % 8 * 8)"
        return f"{one.name}({x}[first_{x} / 64 * 64 + {row} * 64 + {swizzled}])"

    body = f"""
        for (int i = 0; i < {count}; i++) {{
        int row = lane % 128 / 32 * 16 + lane % 32 / 4 + i / 2 % 2 * 8;
        int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        for (int k = 0; k < 16; k++) c[i] += {element("a", "row")} * {element("b", "column")};
        }}"""
    return Helper(name, "void", parameters, body, (one,), takes_lane=True)


def fresh_lane(native: bool) -> Helper:
    """The lane's number, in a form that keeps the compiler from hoisting all that every body of a
    chain derives from it out of the chain's loop, and so from running out of registers."""
    read = _ptx("mov.u32 %0, %%tid.x;", '"=r"(lane)') if native else "lane = get_local_id(0);"
    return Helper("fresh_lane", "int", "void", f"int lane;\n{read}\nreturn lane;")


def signal(native: bool) -> Helper:
    """Count a finished tile, after all that the group wrote."""
    body = (
        _ptx("red.release.gpu.global.add.u32 [%0], 1;", "", '"l"(counter)')
        if native
        else "mem_fence(CLK_GLOBAL_MEM_FENCE);\natomic_inc(counter);"
    )
    return Helper("count_tile", "void", "global uint *counter", body)


def spin(native: bool) -> Helper:
    """Wait for a count, and then see all that was written before it."""
    acquire = _ptx("ld.acquire.gpu.global.u32 %0, [%1];", '"=r"(seen)', '"l"(counter)')
    read = acquire if native else "seen = atomic_or(counter, 0);"
    body = f"uint seen;\ndo {read}\nwhile (seen < count);"
    return Helper("await_tiles", "void", "global uint *counter, uint count", body)


def leave(native: bool) -> Helper:
    """Count a group that is done, once its other counts have arrived. Gives those before it."""
    add = _ptx("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;", '"=r"(before)', '"l"(counter)')
    count = add if native else "mem_fence(CLK_GLOBAL_MEM_FENCE);\nbefore = atomic_inc(counter);"
    return Helper("leave", "uint", "global uint *counter", f"uint before;\n{count}\nreturn before;")


def warm(native: bool) -> Helper:
    """Start to bring memory into the L2 cache."""
    body = _ptx("cp.async.bulk.prefetch.L2.global [%0], %1;", "", '"l"(from), "r"(size)')
    return Helper("warm_cache", "void", "global const uchar *from, uint size", body * native)


def group_sync(step: str, pending: int, sums: str, count: int, native: bool) -> str:
    if not native:
        return ""
    text = {
        "publish": "fence.proxy.async.shared::cta;",
        "begin": f"{LATE_PTX}wgmma.fence.sync.aligned;",
        "commit": f"{LATE_PTX}wgmma.commit_group.sync.aligned;",
        "wait": f"{LATE_PTX}wgmma.wait_group.sync.aligned {pending};",
    }[step]
    # Naming the sums keeps the compiler from moving their reads and writes across.
    touched = count if step == "begin" or (step == "wait" and not pending) else 0
    return _ptx(text, ", ".join(f'"+f"({sums}[{i}])' for i in range(touched)))
