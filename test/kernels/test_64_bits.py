"""Integers that no f64 holds, addresses beyond 32 bits, and devices without f64."""

from types import SimpleNamespace

import clathe
import numpy as np
import onnx
import pytest
from clathe.lowering.for_device import plan_for
from clathe.runtime.dtypes import i64
from onnx_cases import interpret
from onnx_variants import single

TOP, BOTTOM, ODD = 2**63 - 1, -(2**63), 2**53 + 1
SIGNED = [TOP, TOP - 1, BOTTOM, BOTTOM + 1, ODD, -ODD, ODD - 1, 2**32 + 3, -7, 5, 1]
UNSIGNED = [2**64 - 1, 2**64 - 2, 2**63, TOP, ODD, ODD - 1, 2**32 + 3, 5, 1]


def towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def each(function, a, b):
    return np.frompyfunc(function, 2, 1)(a, b)


def wrapped(values, dtype):
    return (np.asarray(values, object) % 2**64).astype(np.uint64).view(dtype)


def cases_for(dtype):
    """Each is the arguments of ``single``, its attributes, and the result in Python's integers."""
    numbers = np.array(SIGNED if dtype == np.int64 else UNSIGNED, object)
    a, b = (np.array(x) for x in np.broadcast_arrays(numbers[:, None], numbers))
    x, y, n = a.astype(dtype), b.astype(dtype), len(numbers)
    powers = np.array([0, 1, 2, 3, 39, 63, 64, 65, 1000, 2**40 + 1, 2**62][:n], object)
    low, high = np.array(ODD, dtype), np.array(TOP - 1, dtype)
    shifts = np.arange(n) * 6 + 3
    return {
        "Add": ((x, y), {}, a + b),
        "Mul": ((x, y), {}, a * b),
        "Div": ((x, y), {}, each(towards_zero, a, b)),
        "Mod": ((x, y), {}, a % b),
        "Mod fmod": ((x, y), {"fmod": 1}, a - each(towards_zero, a, b) * b),
        "Pow": ((x, powers.astype(np.int64)), {}, each(lambda i, j: pow(i, j, 2**64), a, powers)),
        "Max": ((x, y), {}, np.maximum(a, b)),
        "Abs": ((x,), {}, abs(a)),
        "Less": ((x, y), {}, (a < b).astype(bool)),
        "Equal": ((x, y), {}, (a == b).astype(bool)),
        "Clip": ((x, low, high), {}, np.clip(a, ODD, TOP - 1)),
        "Clip constant": ((x, [low], [high]), {}, np.clip(a, ODD, TOP - 1)),
        "Clip below": ((x, None, high), {}, np.minimum(a, TOP - 1)),
        "BitShift": ((x, shifts.astype(dtype)), {"direction": "RIGHT"}, a >> shifts.astype(object)),
        "ArgMax": ((y[:, ::-1],), {"axis": 1}, np.full((n, 1), n - 1)),
        "ArgMin": ((y[:, :2],), {"axis": 1}, np.ones((n, 1), np.int64)),
        "ReduceMax": ((x,), {}, a.max(keepdims=True)),
        "ReduceMin": ((x[:2],), {}, a[:2].min(keepdims=True)),
        "ReduceSum": ((x,), {}, a.sum(keepdims=True)),
        "ReduceProd": ((x[:1],), {}, a[:1].prod(keepdims=True)),
        "ReduceMean": ((x[4:5, :3],), {}, a[4:5, :1]),
        "ReduceL1": ((x[4:5, :3],), {}, a[4:5, :1] * 3),
        "CumSum": ((x, [0]), {}, a.cumsum(0)),
        "MatMul": ((x, y), {}, a @ b),
        "TopK": ((y[0], [3]), {"outputs": 2}, np.sort(numbers)[:-4:-1]),
        "Cast u64": ((x,), {"to": onnx.TensorProto.UINT64}, x.astype(np.uint64)),
        "Cast i32": ((x,), {"to": onnx.TensorProto.INT32}, x.astype(np.int32)),
        "Cast f32": ((x,), {"to": onnx.TensorProto.FLOAT}, x.astype(np.float32)),
        "Cast f64": ((x,), {"to": onnx.TensorProto.DOUBLE}, x.astype(np.float64)),
        "Cast back": (
            (x[3:].clip(-ODD * (dtype == np.int64), 2**62).astype(np.float64),),
            {"to": onnx.helper.np_dtype_to_tensor_dtype(x.dtype)},
            x[3:].clip(-ODD * (dtype == np.int64), 2**62).astype(np.float64).astype(dtype),
        ),
    }


@pytest.mark.parametrize("target", [None, pytest.param("gpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("name", cases_for(np.int64))
def test_integers_are_exact(name, dtype, target, device):
    inputs, attributes, expected = cases_for(dtype)[name]
    expected = wrapped(expected, dtype) if expected.dtype == object else expected
    model, feeds = single(name.split()[0], 21, *inputs, **attributes)
    compiled = clathe.compile(model, device=device, target=target)
    for results in (interpret(model, feeds), compiled.run(feeds)):
        assert results["y0"].dtype == expected.dtype
        assert results["y0"].tolist() == expected.tolist()


@pytest.mark.parametrize("stage", ["import", "kernel"])
def test_constants_survive_printing(stage, tmp_path, device):
    b = clathe.Builder()
    x = b.input("x", (2,), "u64")
    module = b.finish({"y": (x + (2**64 - 3)) ^ b.constant([ODD, 2**63 + 1], "u64")})
    (tmp_path / "m.mlir").write_text(str(clathe.lower(module, to=stage)))
    y = clathe.compile(tmp_path / "m.mlir", device=device)(np.uint64([0, 1]))
    assert y.tolist() == [(2**64 - 3) ^ ODD, (2**64 - 2) ^ (2**63 + 1)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", [None, "gpu"])
def test_a_tensor_of_over_2_31_elements(target, device):
    rng, b = np.random.default_rng(0), clathe.Builder()
    inputs = {
        "column": rng.integers(0, 128, (33000, 1), np.uint8),
        "row": rng.integers(0, 128, (1, 65536), np.uint8),
        "picks": np.int64([0, 32767, 32768, 32999]),
    }
    column, row, picks = (b.input(name, x.shape, x.dtype) for name, x in inputs.items())
    large = column + row
    outputs = {
        "picked": b.gather(large, picks),
        "end": b.slice(large, 0, 32998, 2) + 1,
        "greatest": b.reduce(large, "max", [1]),
    }
    with clathe.compile(b.finish(outputs), device=device, target=target) as model:
        assert model.report()["arena_bytes"] > 2**31
        results = model.run(inputs)
    column, row, picks = inputs.values()
    np.testing.assert_array_equal(results["picked"], column[picks] + row)
    np.testing.assert_array_equal(results["end"], column[-2:] + row + 1)
    np.testing.assert_array_equal(results["greatest"], column + row.max())


def test_an_axis_beyond_32_bits_is_refused_where_positions_are_computed():
    b = clathe.Builder()
    with b.named("lookup"):
        y = b.gather(b.input("x", (2**31 + 8,), "u8"), b.input("i", (2,), "i64"))
    with pytest.raises(clathe.UnsupportedError, match=r"lookup: gather takes fewer than 2\^31"):
        clathe.lower(b.finish({"y": y}), to="kernel")


@pytest.mark.parametrize("stored", ["f64", "f32"])
def test_a_device_without_f64_refuses_it(stored):
    b = clathe.Builder()
    x = b.input("x", (4,), stored)
    with b.named("root"):
        y = b.cast(b.cast(x, "f64").apply("sqrt"), stored)
    module = clathe.lower(b.finish({"y": y}), to="kernel")
    with pytest.raises(clathe.UnsupportedError, match="root: it computes in f64, which Tiny lacks"):
        plan_for(module, SimpleNamespace(name="Tiny ", double_fp_config=0), None)


def test_sizes_and_their_dividends_may_pass_32_bits(device):
    b = clathe.Builder()
    n = b.symbol("n", range(1, 4001))
    x, large = b.input("x", (n,), "i32"), n * n * 1_000_003 // 7 + n
    outputs = {
        "part": b.slice(x, 0, 0, n * 10_480_391 // 2**25) + 1,
        "size": b.generate((n,), "i64", lambda s, i: s.size(large, i64) + i.to(i64), []),
    }
    part, size = clathe.compile(b.finish(outputs), device=device)(np.arange(4000))
    assert part.tolist() == list(range(1, 1250))
    assert size[0] == 4000 * 4000 * 1_000_003 // 7 + 4000
