"""The 8-bit floats and the types below a byte: every code, every tie, and packed constants."""

import clathe
import numpy as np
import onnx
import pytest
from clathe.lowering.export_plan import export_plan
from clathe.lowering.onnx.reading import ELEMENT_CODES, read_tensor
from clathe.lowering.operators import casts
from clathe.runtime import dtypes
from clathe.runtime.files import ModelFiles
from clathe.tools.arrays import write_outputs
from device_checks import interpreted

SMALL = [dtype for dtype in dtypes.BY_NAME.values() if dtype.is_small]
PACKED = [dtype for dtype in SMALL if dtype.per_byte > 1]
TARGETS = pytest.mark.parametrize("target", [None, "gpu"])


def every_code(dtype):
    return np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)


def hard_values(dtype):
    """Each value of the type, each tie between two, and the floats next to all those."""
    exact = every_code(dtype).astype(np.float32)
    finite = np.unique(exact[np.isfinite(exact)])
    if not dtype.is_float:
        return np.arange(finite[0] - 0.75, finite[-1] + 1, 0.25, np.float32)
    with np.errstate(over="ignore"):
        beyond = finite[-1] + (finite[-1] - finite[-2]) * np.float32([0.5, 1, 9])
        middle = np.concatenate([finite, finite[:-1] / 2 + finite[1:] / 2, beyond, -beyond])
        near = [np.nextafter(middle, np.float32(side)) for side in (-np.inf, np.inf)]
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-44, 3.4e38])
    return np.concatenate([middle, *near, special])


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (got, wanted)))


def check(module, inputs, expected, **options):
    reread = clathe.lower(module, to="import")
    with clathe.compile(module, **options) as model:
        for results in (interpreted(reread, inputs), model.run(inputs)):
            for name in expected:
                assert_same(results[name], expected[name])


@TARGETS
@pytest.mark.parametrize("dtype", SMALL, ids=str)
def test_casts_match_ml_dtypes(dtype, target, device):
    inputs, b = {"wide": hard_values(dtype), "codes": every_code(dtype)}, clathe.Builder()
    wide, codes = (b.input(name, x.shape, x.dtype) for name, x in inputs.items())
    with np.errstate(all="ignore"):
        rounded = inputs["wide"].astype(dtype.numpy)
    results = {
        "stored": (b.cast(wide, dtype), rounded),
        "fused": (b.cast(b.cast(wide, dtype), "f32"), rounded.astype(np.float32)),
        "read": (b.cast(codes, "f32"), inputs["codes"].astype(np.float32)),
        "moved": (b.concat([codes, codes], 0), np.tile(inputs["codes"], 2)),
    }
    module = b.finish({name: pair[0] for name, pair in results.items()})
    expected = {name: pair[1] for name, pair in results.items()}
    check(module, inputs, expected, device=device, target=target)


@pytest.mark.parametrize(("dtype", "step"), [("f8e4m3fn", 2**-3), ("f16", 2**-10), ("bf16", 2**-7)])
def test_f64_is_rounded_once(dtype, step, device):
    x, b = 1 + step * np.array([0.5 + 1e-9, 0.5, 1.5 - 1e-9, 1.5]), clathe.Builder()
    module = b.finish({"y": b.cast(b.input("x", (8,), "f64"), dtype)})
    y = (1 + step * np.array([1, 0, 1, 2])).astype(dtypes.dtype_of(dtype).numpy)
    check(module, {"x": np.append(x, -x)}, {"y": np.append(y, -y)}, device=device)


def test_files_hold_them_as_their_compute_types(tmp_path):
    write_outputs(tmp_path / "y.npz", {str(dtype): every_code(dtype) for dtype in SMALL})
    with np.load(tmp_path / "y.npz") as stored:
        for dtype in SMALL:
            assert_same(stored[str(dtype)], every_code(dtype).astype(dtype.compute.numpy))


@pytest.mark.parametrize("source", ["f32", "f64"])
@pytest.mark.parametrize("rounding", ["up", "down", "nearest"])
def test_powers_of_two_round_as_onnx_does(rounding, source, device):
    x = hard_values(dtypes.f8e8m0)
    x = x[np.isfinite(x) & (x >= 0)].astype(dtypes.dtype_of(source).numpy)
    b = clathe.Builder()
    y = casts.to_power_of_two(b, b.input("x", x.shape, source), rounding, saturate=True)
    expected = onnx.numpy_helper.to_float8e8m0(x, True, rounding)
    check(b.finish({"y": y}), {"x": x}, {"y": expected}, device=device)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [("u16", "f16"), ("bf16", "i16"), ("u8", "f8e4m3fn"), ("f4e2m1", "i4"), ("i2", "u2")],
)
def test_bit_cast_keeps_the_bits(source, wanted, device):
    source, wanted, b = dtypes.dtype_of(source), dtypes.dtype_of(wanted), clathe.Builder()
    x = np.arange(0, 1 << source.bits, 257 if source.size == 2 else 1, f"uint{8 * source.size}")
    x = x.view(source.numpy)
    x = x[~np.isnan(x.astype(np.float32))]
    y = casts.bit_cast(b, b.input("x", x.shape, source), wanted)
    check(b.finish({"y": y}), {"x": x}, {"y": x.view(wanted.numpy)}, device=device)


@TARGETS
@pytest.mark.parametrize("dtype", PACKED, ids=str)
def test_constants_stay_packed_under_every_view(dtype, target, device):
    rng, b = np.random.default_rng(0), clathe.Builder()
    table = rng.choice(every_code(dtype), (96, 80))
    inputs = {"scale": np.float32([2]), "rows": np.int64([95, 0, 7])}
    scale, rows = (b.input(name, x.shape, x.dtype) for name, x in inputs.items())
    constant, wide = b.constant(table), table.astype(np.float32)

    def scaled(view):
        return b.map(lambda q, s: q.to(dtypes.f32) * s, view, scale, dtype="f32")

    module = b.finish(
        {
            "whole": scaled(constant),
            "odd": scaled(b.slice(constant, 1, 3, 37)),
            "turned": scaled(b.transpose(constant, (1, 0))),
            "rows": b.gather(constant, rows),
        }
    )
    expected = {"whole": wide * 2, "odd": wide[:, 3:40] * 2, "turned": wide.T * 2}
    check(module, inputs, expected | {"rows": table[inputs["rows"]]}, device=device, target=target)
    plan = export_plan(clathe.lower(module, to="kernel", target=target), 0)
    assert max(c.pack().nbytes for c in plan.constants) == table.size * dtype.bits // 8


@pytest.mark.parametrize("stage", ["import", "buffer", "kernel"])
def test_printed_modules_keep_small_types(stage, tmp_path, device):
    b, x = clathe.Builder(), np.float32([0.3, -500, 7.7])
    given = b.input("x", x.shape)
    table = b.constant(np.arange(-8, 8).repeat(9), "i4")
    picked = b.gather(table, b.cast(b.cast(abs(given), "u4"), "i32") * 9)
    module = b.finish({"y": casts.saturating_cast(b, given, dtypes.f8e4m3fn), "picked": picked})
    (tmp_path / "m.mlir").write_text(str(clathe.lower(module, to=stage)))
    results = clathe.compile(tmp_path / "m.mlir", device=device).run({"x": x})
    assert results["y"].tolist() == [0.3125, -448, 7.5]
    assert results["picked"].tolist() == [-8, -8, -1]


@pytest.mark.parametrize("dtype", [x for x in SMALL if x in ELEMENT_CODES], ids=str)
def test_onnx_tensors_are_read_from_inside_and_outside_the_file(dtype, tmp_path):
    array = np.resize(every_code(dtype), (3, 7))
    tensor = onnx.numpy_helper.from_array(array, "w")
    assert_same(read_tensor(tensor, None), array)
    short = onnx.TensorProto(dims=[4, 7], data_type=tensor.data_type, raw_data=tensor.raw_data)
    with pytest.raises(clathe.Error, match="bytes are not 28 elements"):
        read_tensor(short, None)
    (tmp_path / "w.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "w.bin")
    tensor.ClearField("raw_data")
    assert_same(read_tensor(tensor, ModelFiles("onnx", b"", tmp_path / "model.onnx")), array)
