"""Small modules that reach the fast paths of the generators, and their edges.

A case is a function of a builder that gives the outputs. Symbols are run at each of ``SIZES``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import clathe
import numpy as np
from clathe.dialects import buf, nn
from clathe.dialects.attributes import SettingsAttr, TextAttr
from clathe.dialects.builder import Tensor
from clathe.lowering.kernels import gpu_schedules
from clathe.lowering.kernels.contraction_gpu import workload
from clathe.runtime import expr
from clathe.runtime.target import TARGETS
from device_checks import CONFIGURATIONS, check, implementations, normal, random_inputs
from xdsl.dialects.builtin import ModuleOp

Case = Callable[[clathe.Builder], list[Tensor]]
N, L = expr.symbol("n", 1, 3), expr.symbol("l", 1, 150)
SIZES = ({"n": 3, "l": 150}, {"n": 1, "l": 1}, {"n": 2, "l": 67})


def build(case: Case) -> ModuleOp:
    b = clathe.Builder()
    return b.finish({f"y{number}": y for number, y in enumerate(case(b))})


def check_case(case: Case, **options: Any) -> clathe.Model:
    return _check_at_each_size(build(case), **options)


def _check_at_each_size(module: ModuleOp, **options: Any) -> clathe.Model:
    shapes = (nn.info(x).shape for x in nn.graphs(module)[0].body.block.args)
    varies = any(expr.variables(extent) for shape in shapes for extent in shape)
    runs = [random_inputs(module, **sizes) for sizes in SIZES[: 3 if varies else 1]]
    return check(module, *runs, **options)


def _inner(b: clathe.Builder, name: str, shape: expr.Dims, axis: int = -1) -> Tensor:
    """A value in the arena, which has the model's precision and the layout that its user likes."""
    x = b.input(name, shape)
    return b.norm(x, [axis], epsilon=0.5, centre=False)


def conv(b, shape, outputs, taps, *, prologue=False, transposed=False, direct=False, **options):
    x = b.input("x", shape) if direct else _inner(b, "x", shape, 1)
    channels, groups = shape[1], options.get("groups", 1)
    results = []
    if prologue:
        # A second user keeps the producer from taking the map, which is not zero on the padding.
        results.append(b.reduce(x, "max", [1]))
        x = b.relu(x * b.per_channel(normal(channels), x) + 0.5)
    sides = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    weights = normal(*sides, *taps, scale=(channels // groups * math.prod(taps)) ** -0.5)
    y = (b.conv_transpose if transposed else b.conv)(x, weights, normal(outputs), **options)
    y = b.relu(y + _inner(b, "residual", y.shape, 1))
    return [b.pool(y, "max", 1), *results]


def excited(b):
    x = _inner(b, "x", (3, 200, 5, 7), 1)
    scaled = x * b.sigmoid(b.reduce(x, "mean", [2, 3]) * 9)
    return [b.conv(scaled, normal(24, 200, 1, 1, scale=0.1))]


def matmul(b, lhs, rhs, *, constant=True, transposed=False, prologue=False):
    x, scale = _inner(b, "x", lhs), expr.upper(lhs[-1]) ** -0.5
    results = []
    if constant:
        w = b.constant(normal(*rhs, scale=scale))
    elif transposed:
        w = _inner(b, "w", (*rhs[:-2], rhs[-1], rhs[-2])) * scale
        w = b.transpose(w, (*range(len(rhs) - 2), -1, -2))
    else:
        w = _inner(b, "w", rhs) * scale
    if prologue:
        results += [b.reduce(x, "max", [-1]), b.reduce(w, "max", [-1])]
        x, w = x + 0.5, abs(w) - scale
    y = x @ w
    return [b.norm(b.gelu(y) + _inner(b, "residual", y.shape), epsilon=0.5, centre=False), *results]


def attention(b, heads, queries, keys, depth, width=None, *, bias=None, fill=None, guarded=False):
    query, key = _inner(b, "q", (*heads, queries, depth)), _inner(b, "k", (*heads, keys, depth))
    values = _inner(b, "v", (*heads, keys, width or depth))
    added = None if bias is None else b.input("bias", bias)
    if fill is not None:
        # Whole rows and whole blocks of keys are masked, as well as single scores.
        position = b.arange(keys)
        hidden = (added > 0.5) | (position < 70)
        hidden = hidden & (position < b.dimensions([keys - 1]))
        if guarded or fill != -math.inf:
            hidden = hidden | (b.slice(added, -1, 0, 1) > 0.8)
        added = hidden.select(fill, added)
    return [b.attention(query, key, values, added, scale=depth**-0.5, guarded=guarded)]


def rows(b, shape, axes, layout=None):
    x = b.input("x", shape, layout=layout)
    folds = [b.reduce(x, kind, axes) for kind in ("mean", "max")]
    return [b.softmax(x * 3, axes) * 20, b.norm(x + 10, axes, epsilon=0.1) + x, *folds]


def elementwise(b, shape):
    x, order = b.input("x", shape), range(len(shape))[::-1]
    return [b.gelu(x), x * normal(shape[-1]), b.transpose(b.sigmoid(x), order)]


def pool(b, shape, window, **options):
    x = _inner(b, "x", shape, 1)
    return [b.pool(x, kind, window, **options) for kind in ("max", "mean", "padded_mean")]


CONTRACTIONS: dict[str, Case] = {
    "conv-aligned": partial(conv, shape=(2, 32, 9, 10), outputs=64, taps=(3, 3), pads=1),
    "conv-unaligned": partial(conv, shape=(1, 19, 11, 7), outputs=37, taps=(3, 3), pads=1),
    "conv-tails": partial(conv, shape=(1, 24, 13, 11), outputs=40, taps=(3, 2), pads=(1, 0, 0, 1)),
    "conv-pointwise": partial(conv, shape=(3, 72, 7, 7), outputs=136, taps=(1, 1)),
    "conv-stem": partial(
        conv, shape=(1, 3, 30, 33), outputs=32, taps=(7, 7), strides=2, pads=3, direct=True
    ),
    "conv-strided": partial(conv, shape=(2, 16, 12, 9), outputs=24, taps=(1, 1), strides=2),
    "conv-dilated": partial(
        conv, shape=(1, 16, 12, 14), outputs=16, taps=(3, 3), dilations=(2, 3), pads=2
    ),
    "conv-groups": partial(conv, shape=(1, 48, 8, 8), outputs=72, taps=(3, 3), groups=3, pads=1),
    "conv-odd-groups": partial(conv, shape=(2, 15, 6, 7), outputs=21, taps=(2, 2), groups=3),
    "conv-deep": partial(conv, shape=(1, 136, 4, 5), outputs=32, taps=(3, 3), pads=1),
    "conv-prologue": partial(
        conv, shape=(1, 40, 9, 9), outputs=32, taps=(3, 3), pads=1, prologue=True
    ),
    "conv-transposed": partial(
        conv, shape=(1, 16, 5, 6), outputs=24, taps=(3, 4), strides=2, pads=1, transposed=True
    ),
    "winograd": partial(conv, shape=(2, 32, 12, 16), outputs=64, taps=(3, 3), pads=1),
    "winograd-tails": partial(
        conv, shape=(3, 77, 17, 22), outputs=53, taps=(3, 3), pads=(0, 2, 1, 0), prologue=True
    ),
    "winograd-symbols": partial(conv, shape=(N, 24, L, 7), outputs=32, taps=(3, 3), pads=1),
    "winograd-dilated": partial(
        conv, shape=(2, 32, 23, 30), outputs=64, taps=(3, 3), dilations=(2, 3), pads=(2, 1, 0, 3)
    ),
    "conv-mostly-padding": partial(
        conv, shape=(2, 24, 9, 14), outputs=24, taps=(3, 3), dilations=7, pads=7
    ),
    "conv-idle-taps": partial(
        conv, shape=(N, 16, 2, L), outputs=16, taps=(7, 3), strides=2, pads=(4, 1, 3, 1)
    ),
    "conv-few-outputs": partial(conv, shape=(2, 24, 9, 11), outputs=3, taps=(3, 5), pads=1),
    "conv-few-in-groups": partial(
        conv, shape=(N, 40, L), outputs=4, taps=(3,), pads=1, groups=2, prologue=True
    ),
    "conv-3d": partial(conv, shape=(1, 8, 4, 5, 6), outputs=16, taps=(2, 3, 3), pads=1),
    "conv-symbols": partial(conv, shape=(N, 16, L), outputs=24, taps=(3,), pads=1, strides=2),
    "depthwise": partial(conv, shape=(2, 24, 9, 11), outputs=24, taps=(3, 3), pads=1, groups=24),
    "depthwise-square": partial(
        conv, shape=(2, 40, 13, 27), outputs=40, taps=(7, 7), pads=3, groups=40
    ),
    "conv-excited": excited,
    "depthwise-large": partial(
        conv, shape=(N, 19, L, 6), outputs=19, taps=(7, 5), pads=3, groups=19, prologue=True
    ),
    "matmul-aligned": partial(matmul, lhs=(128, 64), rhs=(64, 128)),
    "matmul-tails": partial(matmul, lhs=(2, 67, 72), rhs=(72, 136)),
    "matmul-unaligned": partial(matmul, lhs=(35, 77), rhs=(77, 51)),
    "matmul-in-pieces": partial(matmul, lhs=(2, 21, 76), rhs=(2, 76, 42), constant=False),
    "conv-in-pieces": partial(
        conv, shape=(2, 12, 7, 5), outputs=20, taps=(3, 3), pads=1, prologue=True
    ),
    "matmul-one-row": partial(matmul, lhs=(1, 200), rhs=(200, 100)),
    "matmul-one-column": partial(matmul, lhs=(70, 40), rhs=(40, 1)),
    "matmul-deep": partial(matmul, lhs=(9, 1096), rhs=(1096, 40)),
    "matmul-sections": partial(matmul, lhs=(27, 2500), rhs=(2500, 40)),
    "conv-sections": partial(
        conv, shape=(1, 250, 9, 8), outputs=24, taps=(3, 3), strides=2, pads=1
    ),
    "matmul-beyond-the-cache": partial(matmul, lhs=(13, 17001), rhs=(17001, 20), constant=False),
    "matmul-batched": partial(matmul, lhs=(2, 3, 33, 24), rhs=(2, 1, 24, 40), constant=False),
    "matmul-batched-weights": partial(matmul, lhs=(1, 20, 32), rhs=(3, 32, 21)),
    "matmul-transposed": partial(
        matmul, lhs=(2, 50, 80), rhs=(2, 80, 50), constant=False, transposed=True, prologue=True
    ),
    "matmul-symbols": partial(matmul, lhs=(N, L, 48), rhs=(48, 56)),
    "matmul-symbolic-depth": partial(matmul, lhs=(N, 20, L), rhs=(N, L, L), constant=False),
}

_LOWEST = float(np.finfo(np.float32).min)
ATTENTIONS: dict[str, Case] = {
    "attention": partial(attention, heads=(1, 2), queries=64, keys=64, depth=32),
    "attention-odd-lengths": partial(
        attention, heads=(2,), queries=67, keys=261, depth=16, width=48, bias=(2, 67, 261)
    ),
    "attention-one-query": partial(attention, heads=(3,), queries=1, keys=5, depth=64, bias=(5,)),
    "attention-decoding": partial(
        attention, heads=(2,), queries=2, keys=251, depth=32, width=16, bias=(2, 251),
        fill=-math.inf, guarded=True,
    ),
    "attention-bias-by-query": partial(
        attention, heads=(), queries=21, keys=9, depth=16, bias=(21, 1)
    ),
    "attention-infinite-mask": partial(
        attention, heads=(2,), queries=19, keys=130, depth=16, bias=(19, 130), fill=-math.inf
    ),
    "attention-finite-mask": partial(
        attention, heads=(2,), queries=19, keys=130, depth=16, bias=(19, 130), fill=_LOWEST
    ),
    "attention-guarded": partial(
        attention, heads=(), queries=33, keys=75, depth=16, bias=(33, 75), fill=-math.inf,
        guarded=True,
    ),
    "attention-symbols": partial(
        attention, heads=(N, 2), queries=L, keys=L, depth=16, bias=(N, 1, 1, L), fill=_LOWEST
    ),
    "attention-uneven-heads": partial(attention, heads=(), queries=9, keys=40, depth=20, width=44),
    "attention-odd-heads": partial(attention, heads=(2,), queries=9, keys=11, depth=7, width=13),
    "attention-wide-heads": partial(attention, heads=(), queries=5, keys=70, depth=160, width=250),
    "attention-huge-heads": partial(
        attention, heads=(), queries=5, keys=6, depth=272, bias=(5, 6), fill=-math.inf, guarded=True
    ),
}  # fmt: skip

SWEEPS: dict[str, Case] = {
    "rows-short": partial(rows, shape=(70, 3), axes=[1]),
    "rows-aligned": partial(rows, shape=(5, 384), axes=[1]),
    "rows-long": partial(rows, shape=(2, 5003), axes=[1]),
    "rows-long-aligned": partial(rows, shape=(1, 4400), axes=[1]),
    "rows-first-axis": partial(rows, shape=(301, 20), axes=[0]),
    "rows-middle-axis": partial(rows, shape=(3, 37, 19), axes=[1]),
    "rows-outer-axes": partial(rows, shape=(6, 5, 12), axes=[0, 2]),
    "rows-all-axes": partial(rows, shape=(7, 9, 5), axes=[0, 1, 2]),
    "rows-pixels": partial(rows, shape=(2, 24, 7, 7), axes=[2, 3], layout="nhwc"),
    "rows-blocked": partial(rows, shape=(2, 19, 3, 5), axes=[1], layout="nChw16c"),
    "rows-symbols": partial(rows, shape=(N, 5, L), axes=[2]),
    "rows-symbols-across": partial(rows, shape=(L, N, 8), axes=[0]),
    "elementwise-long": partial(elementwise, shape=(3, 9001)),
    "elementwise-symbols": partial(elementwise, shape=(N, L, 67)),
    "pool": partial(pool, shape=(2, 20, 13, 14), window=3, strides=2, pads=1, ceil=True),
    "pool-tails": partial(pool, shape=(1, 21, 6, 19), window=3, pads=1),
    "pool-large": partial(pool, shape=(N, 8, L, 9), window=(5, 7), pads=(2, 3)),
}

CASES = CONTRACTIONS | ATTENTIONS | SWEEPS

_HOMES = {"register-tiles": "gpu", "mma": "sm_80-f16", "wgmma": "sm_90-f16"}


def _tiles() -> dict[str, tuple[str, gpu_schedules.Schedule]]:
    """A schedule for each way to share a tile, with the step and the stages taken in rotation."""
    found: dict[str, list[tuple[str, gpu_schedules.Schedule]]] = {}
    for primitive, home in _HOMES.items():
        options = CONFIGURATIONS[home]
        b, target = clathe.Builder(), TARGETS[options["target"]]
        x = b.input("x", (1 << 14, 1 << 14), options.get("precision", "f32"))
        module = clathe.lower(b.finish({"y": x @ x}), to="graph", target=target)
        (group,) = (nn.Group(op.body) for op in module.walk() if isinstance(op, nn.FusedOp))
        work = replace(workload(group, target), taps=3, patch_rows=1 << 14, halo=2, depth=3 << 12)
        for _, s in gpu_schedules.candidates(primitive, target, work):
            name = f"{primitive}-{s.rows}x{s.columns}-{s.down}x{s.across}x{s.slices}"
            found.setdefault(name, []).append((primitive, s))
    return {name: each[number % len(each)] for number, (name, each) in enumerate(found.items())}


TILES = _tiles()


def check_tile(name: str, device: str) -> None:
    """A convolution a little larger than the tile, with more steps than stages."""
    primitive, schedule = TILES[name]
    taps = 3
    channels = schedule.depth * (schedule.stages + 1) // taps // 8 * 8 + 8
    channels += -channels % schedule.depth * schedule.patches
    form = {"shape": (1, channels, schedule.rows + 5), "outputs": schedule.columns + 8}
    prologue = list(TILES).index(name) % 5 == 2
    case = partial(conv, taps=(taps,), pads=1, prologue=prologue, **form)
    check_schedule(case, primitive, schedule, device)


def check_schedule(case: Case, primitive: str, schedule: gpu_schedules.Schedule, device: str):
    """On two small units, so that resident groups take turns and launches go backwards."""
    options = CONFIGURATIONS[_HOMES.get(primitive, "gpu")]
    options = options | {"target": replace(TARGETS[options["target"]], units=2)}
    check_choice(case, primitive, schedule.settings(), device=device, **options)


def check_choice(case: Case, implementation: str, settings: dict[str, int], **options):
    """With each product or attention run in the given way."""
    module = build(case)
    lowered = clathe.lower(
        module, to="buffer", **{k: options[k] for k in options.keys() - {"device"}}
    )
    for op in lowered.walk():
        anchor = nn.Group(op.body).anchor if isinstance(op, buf.LaunchOp) else None
        if isinstance(anchor, nn.ProductOp | nn.AttentionOp):
            op.implementation = TextAttr(implementation)
            op.schedule = SettingsAttr(tuple(settings.items()))
    assert implementation in implementations(
        _check_at_each_size(module, lowered=lowered, **options)
    )
