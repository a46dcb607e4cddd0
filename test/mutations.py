"""Seeded mutations of small model files. Each must run or raise clathe.Error.

    python test/mutations.py KIND FIRST LAST FOLDER [DEVICE]

prints a line of JSON for each seed, under a cap on time and memory. A crash ends the output.
"""

import faulthandler
import functools
import json
import random
import re
import resource
import sys
import traceback
import zipfile
from pathlib import Path

import clathe
import numpy as np
import onnx
from clathe.runtime import expr
from random_graphs import random_case
from saved_models import SOURCES
from small_models import convnet, noise, parsed

KINDS = ("onnx", "mlir", "clathe", "xml")
SECONDS, BYTES = 60, 12 << 30
NUMBERS = (0, 1, 2, 3, 5, -1, -2, 64, 1000, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
OPERATORS = "Add Concat Conv Expand Gather MatMul MaxPool Pad Range Reshape Slice Split Tile TopK"


def _ints(*values):
    return np.array(values, np.int64)


@functools.cache
def onnx_models():
    return [
        convnet(),
        parsed(
            """g (int64[n, 4] ids) => (float[n, 4, 8] y, int64[n, 4, 2] at) {
                e = Gather (table, ids)
                n = LayerNormalization <axis = -1> (e, scale)
                r = Reshape (n, heads)
                q = Transpose <perm = [0, 2, 1, 3]> (r)
                k = Transpose <perm = [0, 2, 3, 1]> (r)
                s = MatMul (q, k)
                p = Softmax <axis = -1> (s)
                o = MatMul (p, q)
                shape = Shape (e)
                y = Reshape (o, shape)
                top, at = TopK <axis = 2> (y, two)
            }""",
            table=noise(5, 8),
            scale=noise(8),
            heads=_ints(0, 4, 2, 4),
            two=_ints(2),
        ),
        parsed(
            """g (float[1, 2, 6, 6] x) => (float[a, b] y) {
                p = Pad <mode = "reflect"> (x, pads)
                m = MaxPool <kernel_shape = [2, 2], strides = [2, 2], dilations = [1, 1]> (p)
                r = Resize <mode = "linear"> (m, , scales)
                t = ConvTranspose <strides = [2, 2], group = 2> (r, w)
                a = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (t)
                d = SpaceToDepth <blocksize = 2> (a)
                y = Flatten <axis = 2> (d)
            }""",
            pads=_ints(0, 0, 1, 1, 0, 0, 1, 1),
            scales=np.float32([1, 1, 2, 2]),
            w=noise(2, 1, 2, 2),
        ),
        parsed(
            """g (float[3, 4] x) => (float[a] y, int32[b, c] z) {
                steps = Range (zero, four, one)
                f = Cast <to = 1> (steps)
                c = ConstantOfShape (shape)
                e = Expand (f, shape)
                j = Concat <axis = 0> (x, e, c)
                t = Tile (j, shape)
                l, r = Split <axis = 1> (t)
                s = Slice (l, start, shape)
                g = Gemm <transB = 1> (s, s)
                y = ReduceSum <keepdims = 0> (g, last)
                z = Cast <to = 6> (r)
            }""",
            zero=np.int64(0),
            one=np.int64(1),
            four=np.int64(4),
            shape=_ints(2, 4),
            start=_ints(0, 1),
            last=_ints(1),
        ),
    ]


def _number(rng, old):
    return rng.choice((*NUMBERS, old + 1, old - 1, old * 2, old + 1, old - 1))


def mutate_bytes(rng, data):
    start = rng.randrange(len(data))
    end = start + rng.choice((1, 1, 4, 50))
    flipped = bytes([data[start] ^ 1 << rng.randrange(8)])
    middle = rng.choice((flipped, flipped, b"", rng.randbytes(end - start), data[start:end] * 2))
    return data[:start] + middle + (data[end:] if rng.random() < 0.95 else b"")


def mutate_text(rng, text):
    """Changes a number, a word or a line, so that most results still parse."""
    if (how := rng.random()) < 0.1:
        return mutate_bytes(rng, text.encode())
    pattern = r"(?<![\w%])-?\d+" if how < 0.6 else r"%?[\w.]+" if how < 0.9 else r".+\n"
    # Most numbers stand in types, where a change is refused at once. So favour attributes.
    found = list(re.finditer(pattern, text))
    valued = [
        m for m in found if re.search(r"=\W*(-?\d+, )*$", text[max(m.start() - 20, 0) : m.start()])
    ]
    found = rng.choice((found, valued or found))
    old, other = rng.choice(found), rng.choice(found)[0]
    new = str(_number(rng, int(old[0]))) if how < 0.6 else rng.choice((other, other, other, ""))
    return (text[: old.start()] + new + text[old.end() :]).encode()


def mutate_onnx(rng, original):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph, node = model.graph, rng.choice(model.graph.node)
    attribute = rng.choice([a for each in graph.node for a in each.attribute])
    tensor = rng.choice(graph.initializer)

    def change(numbers):
        if numbers and rng.random() < 0.8:
            at = rng.randrange(len(numbers))
            numbers[at] = max(min(_number(rng, int(numbers[at])), 2**63 - 1), -(2**63))
        elif numbers and rng.random() < 0.5:
            numbers.pop()
        else:
            numbers.append(1)
        return numbers

    match rng.randrange(10):
        case 0 | 1:
            return mutate_bytes(rng, model.SerializeToString())
        case 2:
            node.op_type = rng.choice(OPERATORS.split())
        case 3:
            node.input[rng.randrange(len(node.input))] = rng.choice(rng.choice(graph.node).input)
        case 4 | 5 if attribute.ints:
            change(attribute.ints)
        case 4 | 5:
            attribute.i = rng.choice(NUMBERS)
        case 6:
            rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(NUMBERS)
        case 7:
            rng.choice((change, lambda _: setattr(tensor, "data_type", rng.randrange(30))))(
                tensor.dims
            )
        case _:
            values = onnx.numpy_helper.to_array(tensor).flatten()
            values[rng.randrange(values.size)] = rng.choice(NUMBERS)
            tensor.raw_data = values.tobytes()
    return model.SerializeToString()


@functools.cache
def printed(folder, number, stage, target):
    shapes = {"n": range(1, 4)} if number == 1 else None
    source = onnx_models()[number] if number < len(onnx_models()) else random_case(number)[0]
    path = folder / f"{number}-{stage}-{target}.mlir"
    clathe.write_module(clathe.lower(source, to=stage, target=target, shapes=shapes), path)
    return path.read_text()


@functools.cache
def saved(folder, kind, device):
    source, options, inputs = SOURCES[kind](folder)
    with clathe.compile(source, device=device, **options) as model:
        model.prepare(inputs)
        model.save(folder / f"{kind}.clathe")
    return folder / f"{kind}.clathe"


@functools.cache
def converted(folder, number):
    from openvino_checks import ov, save

    onnx.save(onnx_models()[number], folder / "original.onnx")
    (home := folder / f"xml-{number}").mkdir(exist_ok=True)
    return save(ov.Core().read_model(folder / "original.onnx"), home)


def mutate_saved(rng, original, path):
    """The file's bytes, or its manifest or IR under a right checksum, for another device."""
    if rng.random() < 0.6:
        data = original.read_bytes()
        # Half of them in the list of members, which no checksum covers.
        start = rng.choice((0, data.index(b"PK\1\2")))
        path.write_bytes(data[:start] + mutate_bytes(rng, data[start:]))
        return
    with zipfile.ZipFile(original) as before, zipfile.ZipFile(path, "w") as after:
        members = {name: before.read(name) for name in before.namelist()}
        manifest = json.loads(members["clathe.json"]) | {"compiled_for": "another"}
        members["clathe.json"] = mutate_text(rng, json.dumps(manifest, indent=1))
        for name, data in members.items():
            after.writestr(name, data)


def run(model):
    with model:
        sizes = {v.name: min(max(2, v.lo), v.hi) for p in model.inputs for v in _variables(p)}
        shapes = [port.shape_at(sizes) for port in model.inputs]
        model(*(np.broadcast_to(np.zeros((), p.dtype), s) for s, p in zip(shapes, model.inputs)))


def _variables(port):
    return {variable for extent in port.shape for variable in expr.variables(extent)}


def attempt(kind, seed, folder, device):
    """Writes the mutation, and gives the call that uses it."""
    rng, path = random.Random(f"{kind} {seed}"), folder / f"mutated.{kind}"
    if kind == "clathe":
        original = saved(folder, rng.choice(("fixed", "external", "openvino")), device)
        mutate_saved(rng, original, path)
        return lambda: run(clathe.load(path))
    if kind == "onnx":
        path.write_bytes(mutate_onnx(rng, rng.choice(onnx_models())))
    elif kind == "xml":
        original = converted(folder, rng.randrange(len(onnx_models())))
        path.write_bytes(mutate_text(rng, original.read_text()))
        path.with_suffix(".bin").write_bytes(original.with_suffix(".bin").read_bytes())
    else:
        stage = rng.choice(("import", "import", "graph", "layout", "layout", "buffer", "kernel"))
        text = printed(folder, rng.randrange(7), stage, rng.choice(("cpu", "cpu", "gpu")))
        path.write_bytes(mutate_text(rng, text))
        if stage in ("buffer", "kernel"):
            return lambda: clathe.lowering.sources.open_source(path)
    return lambda: run(clathe.compile(path, device=device))


def main(kind, first, last, folder, device="auto"):
    # NVIDIA's driver reserves more addresses than any cap, so this counts memory instead.
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    Path(folder).mkdir(exist_ok=True)
    for seed in range(int(first), int(last)):
        call = attempt(kind, seed, Path(folder), device)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            call()
            outcome = "ran", ""
        except clathe.Error as error:
            outcome = "refused", str(error)[:200]
        except Exception:
            outcome = "failed", traceback.format_exc(-4)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps([seed, *outcome]), flush=True)


if __name__ == "__main__":
    faulthandler.enable()
    main(*sys.argv[1:])
