"""The C functions that vendor ops and 16-bit conversions print as: PTX, or its portable twin.

A twin passes values between lanes through ``exchange``, a local array of six words for each lane.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...dialects.ocl import Vector
from ...runtime import dtypes
from ...runtime.dtypes import DType
from .c_types import suffix, type_name

EXCHANGE_WORDS = 6
SYNC = "barrier(CLK_LOCAL_MEM_FENCE);"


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


def ptx(text: str, outputs: str = "", inputs: str = "", memory: bool = True) -> str:
    if memory:
        return f'__asm__ volatile("{text}" : {outputs} : {inputs} : "memory");'
    return f'__asm__("{text}" : {outputs} : {inputs});'


def shared(pointer: str) -> str:
    return f'"r"((uint)(size_t)({pointer}))'


def widen(dtype: DType, width: int, native: bool) -> Helper:
    """16-bit floats to f32."""
    name, result = f"from_{dtype}_{width}", f"float{suffix(width)}"
    parameters = f"{type_name(Vector(dtype, width))} x"
    if dtype is dtypes.f16 and not native:
        body = f"return vload_half{suffix(width)}(0, (private half *)&x);"
    elif not native:
        n = suffix(width)
        body = f"return as_{result}(convert_uint{n}(as_ushort{n}(x)) << 16);"
    elif width > 2:
        stored = type_name(Vector(dtype, width))
        return _by_halves(name, result, widen(dtype, width // 2, native), x=stored)
    elif dtype is dtypes.bf16:
        low = "as_float((uint)x << 16)"
        body = (
            f"return {low};"
            if width == 1
            else f"return (float2)({low}, as_float(x & 0xffff0000u));"
        )
    else:
        text = "{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        convert = ptx(text, '"=f"(a), "=f"(b)', '"r"((uint)x)', memory=False)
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
            uint{n} bits = select(as_uint{n}(x), (uint{n})0x7fc00000u, isnan(x));
            return as_{result}(convert_ushort{n}((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16));"""
    elif width > 2:
        return _by_halves(name, result, narrow(dtype, width // 2, native), x=f"float{n}")
    else:
        inputs = '"f"(x), "f"(x)' if width == 1 else '"f"(x.y), "f"(x.x)'
        convert = ptx(f"cvt.rn.{dtype}x2.f32 %0, %1, %2;", '"=r"(y)', inputs, memory=False)
        body = f"uint y;\n{convert}\nreturn y;"
    return Helper(name, result, parameters, body)


def dot(instruction: str, width: int) -> Helper:
    """The runtime defines the macro where it has found a way to the instruction."""
    name, words = f"{instruction}_{width}", f"int{suffix(width)}"
    sums = f"float{suffix(width)}" if instruction == "bf16" else words
    quads = [f"(a >> {n} & 255) * (b << {24 - n} >> 24)" for n in (0, 8, 16, 24)]
    limits = f"({words})-32768, ({words})32767"
    low, high = (f"clamp({' + '.join(half)}, {limits})" for half in (quads[:2], quads[2:]))
    twin = {
        "pairs": "c + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)",
        "quads": f"c + {' + '.join(quads)}",
        "bytes": f"((c & 65535) + {low}) & 65535 | ((c >> 16) + {high}) << 16",
        "bf16": f"c + as_{sums}(a & -65536) * as_{sums}(b & -65536)"
        f" + as_{sums}(a << 16) * as_{sums}(b << 16)",
    }[instruction]
    body = f"#ifdef NATIVE_{name}\nNATIVE_{name}\n#else\nreturn {twin};\n#endif"
    return Helper(f"dot_{name}", sums, f"{sums} c, {words} a, {words} b", body)


def _by_halves(name: str, result: str, half: Helper, **parameters: str) -> Helper:
    calls = (
        f"{half.name}({', '.join(f'{x}.{side}' for x in parameters)})" for side in ("lo", "hi")
    )
    declared = ", ".join(f"{kind} {x}" for x, kind in parameters.items())
    return Helper(name, result, declared, f"return ({result})({', '.join(calls)});", (half,))


def power_of_two(width: int) -> Helper:
    """Without the three instructions that NVIDIA's ``native_exp2`` spends on subnormal results."""
    name, kind = f"power_of_two_{width}", f"float{suffix(width)}"
    if width > 1:
        return _by_halves(name, kind, power_of_two(width // 2), x=kind)
    power = ptx("ex2.approx.ftz.f32 %0, %1;", '"=f"(y)', '"f"(x)', memory=False)
    return Helper(name, kind, "float x", f"float y;\n{power}\nreturn y;")


def quotient(width: int) -> Helper:
    """Without the instructions that NVIDIA's ``native_divide`` spends on subnormal divisors."""
    name, kind = f"quotient_{width}", f"float{suffix(width)}"
    if width > 1:
        return _by_halves(name, kind, quotient(width // 2), a=kind, b=kind)
    inverse = ptx("rcp.approx.ftz.f32 %0, %1;", '"=f"(y)', '"f"(b)', memory=False)
    return Helper(name, kind, "float a, float b", f"float y;\n{inverse}\nreturn a * y;")


def extreme(function: str, width: int) -> Helper:
    """``max`` or ``min`` in one instruction that lets NaN through."""
    name, kind = f"{function}_or_nan_{width}", f"float{suffix(width)}"
    if width > 1:
        return _by_halves(name, kind, extreme(function, width // 2), a=kind, b=kind)
    pick = ptx(f"{function}.NaN.f32 %0, %1, %2;", '"=f"(y)', '"f"(a), "f"(b)', memory=False)
    return Helper(name, kind, "float a, float b", f"float y;\n{pick}\nreturn y;")


def _permuted(result: str, first: str, second: str, selector: int) -> str:
    inputs = f'"r"({first}), "r"({second})'
    return ptx(f"prmt.b32 %0, %1, %2, {selector:#x};", f'"=r"({result})', inputs, memory=False)


def low_bytes(width: int) -> Helper:
    """Those of i32, four to a word."""
    name, words = f"low_bytes_{width}", f"uint{suffix(width // 4)}"
    if width > 4:
        return _by_halves(name, words, low_bytes(width // 2), x=f"int{width}")
    steps = ("a", "x.x", "x.y", 0x40), ("b", "x.z", "x.w", 0x40), ("y", "a", "b", 0x5410)
    lines = ["uint a, b, y;", *(_permuted(*step) for step in steps), "return y;"]
    return Helper(name, words, "int4 x", "\n".join(lines))


def byte_values(dtype: DType, width: int) -> Helper:
    """Bytes as f32: each becomes the low bits of 2**23, which is then taken away."""
    name, kind = f"from_{dtype}_{width}", f"float{width}"
    if width > 4:
        return _by_halves(name, kind, byte_values(dtype, width // 2), x=f"uint{width // 4}")
    shift = 128 * (dtype is dtypes.i8)
    lines = [f"uint a, b, c, d, moved = x ^ {shift * 0x01010101:#x}u;"]
    lines += [_permuted(y, "moved", "0x4b000000u", 0x7440 + i) for i, y in enumerate("abcd")]
    lines.append(f"return as_float4((uint4)(a, b, c, d)) - {2**23 + shift}.0f;")
    return Helper(name, kind, "uint x", "\n".join(lines))


def shuffle(native: bool) -> Helper:
    if native:
        swap = ptx("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;", '"=f"(y)', '"f"(x), "r"(other)')
        body = f"float y;\n{swap}\nreturn y;"
    else:
        body = f"""
            exchange[lane] = as_uint(x);
            {SYNC}
            float y = as_float(exchange[lane ^ other]);
            {SYNC}
            return y;"""
    return Helper("swap_lanes", "float", "float x, int other", body, takes_lane=not native)


def copy_async(count: int, native: bool) -> Helper:
    inputs = f'{shared("to")}, "l"(from), "r"(wanted ? {count} : 0)'
    # Only whole copies may pass the first cache by.
    cache, words = "cg" if count == 16 else "ca", f"uint{suffix(count // 4)}"
    body = (
        ptx(f"cp.async.{cache}.shared.global [%0], [%1], {count}, %2;", "", inputs)
        if native
        else f"*(local {words} *)to = wanted ? *(global const {words} *)from : ({words})0;"
    )
    parameters = "local void *to, global const void *from, int wanted"
    return Helper(f"copy_async_{count}", "void", parameters, body)


def copy_commit(native: bool) -> str:
    return ptx("cp.async.commit_group;") if native else ""


def copy_wait(pending: int, native: bool) -> str:
    return ptx(f"cp.async.wait_group {pending};") if native else ""


def fresh_lane(native: bool) -> Helper:
    """The lane's number, in a form that keeps the compiler from hoisting all that every body of a
    chain derives from it out of the chain's loop, and so from running out of registers."""
    read = ptx("mov.u32 %0, %%tid.x;", '"=r"(lane)') if native else "lane = get_local_id(0);"
    return Helper("fresh_lane", "int", "void", f"int lane;\n{read}\nreturn lane;")


def signal(native: bool) -> Helper:
    """Count a finished tile, after all that the group wrote."""
    body = (
        ptx("red.release.gpu.global.add.u32 [%0], 1;", "", '"l"(counter)')
        if native
        else "mem_fence(CLK_GLOBAL_MEM_FENCE);\natomic_inc(counter);"
    )
    return Helper("count_tile", "void", "global uint *counter", body)


def spin(native: bool) -> Helper:
    """Wait for a count, and then see all that was written before it."""
    acquire = ptx("ld.acquire.gpu.global.u32 %0, [%1];", '"=r"(seen)', '"l"(counter)')
    read = acquire if native else "seen = atomic_or(counter, 0);"
    body = f"uint seen;\ndo {read}\nwhile (seen < count);"
    return Helper("await_tiles", "void", "global uint *counter, uint count", body)


def leave(native: bool) -> Helper:
    """Count a group that is done, once its other counts have arrived. Gives those before it."""
    add = ptx("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;", '"=r"(before)', '"l"(counter)')
    count = add if native else "mem_fence(CLK_GLOBAL_MEM_FENCE);\nbefore = atomic_inc(counter);"
    return Helper("leave", "uint", "global uint *counter", f"uint before;\n{count}\nreturn before;")


def warm(native: bool) -> Helper:
    """Start to bring memory into the L2 cache."""
    body = ptx("cp.async.bulk.prefetch.L2.global [%0], %1;", "", '"l"(from), "r"(size)')
    return Helper("warm_cache", "void", "global const uchar *from, uint size", body * native)
