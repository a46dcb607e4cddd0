"""Models that choose their own bounds, and inputs whose values decide a shape."""

from concurrent.futures import ThreadPoolExecutor

import clathe
import numpy as np
import pyopencl.array as cl_array
import pytest
from clathe.bounds import Axis, Bounds
from clathe.runtime import expr, variants
from onnx_cases import assert_matches, onnx_runtime
from small_models import convnet, difference, noise, parsed


def ints(*values):
    return np.array(values, np.int64)


def check(model, source, **inputs):
    actual = model.run(inputs)
    for name, expected in onnx_runtime(source, inputs).items():
        assert_matches(actual[name], expected, rtol=1e-4, atol=1e-5)


def spans(model):
    """The sizes that the variant of the last run takes for its first input."""
    return list(map(expr.bounds, model.executable.plan.inputs[0].shape))


ENCODER = parsed(
    """g (float[batch, tokens, 8] x, float[batch, tokens] mask) => (float[batch, tokens, 8] y) {
        length = Shape <start = 1, end = 2> (x)
        places = Slice (positions, zero, length, zero)
        placed = Add (x, places)
        keys = Transpose <perm = [0, 2, 1]> (placed)
        scores = MatMul (placed, keys)
        row = Unsqueeze (mask, one)
        hidden = Sub (row, unit)
        bias = Mul (hidden, large)
        masked = Add (scores, bias)
        weights = Softmax (masked)
        y = MatMul (weights, placed)
    }""",
    positions=noise(40, 8),
    zero=ints(0),
    one=ints(1),
    unit=np.float32(1),
    large=np.finfo(np.float32).max,
)


def encode(model, batch, tokens, mask=None):
    mask = np.tri(batch, tokens, dtype=np.float32) if mask is None else mask
    check(model, ENCODER, x=noise(batch, tokens, 8) / 2, mask=mask)


def test_two_shapes_are_exact_and_then_only_what_varies_gets_bounds(device):
    source = convnet("n", "h", "w")
    model = clathe.compile(source, device=device)
    seen = []
    for batch in (2, 5, 3, 16, 1, 2):
        check(model, source, x=noise(batch, 3, 6, 5))
        seen.append(spans(model)[0])
        assert spans(model)[1:] == [(3, 3), (6, 6), (5, 5)]
    assert seen == [(2, 2), (5, 5), (1, 16), (1, 16), (1, 16), (2, 2)]
    assert model.compilations == 3


def test_an_encoder_at_any_size_up_to_its_table_of_positions(device):
    model = clathe.compile(ENCODER, device=device)
    for batch, tokens in [(1, 4), (2, 9), (3, 20), (16, 40), (1, 1)]:
        encode(model, batch, tokens)
    assert spans(model) == [(1, 16), (1, 40), (8, 8)]
    encode(model, 3, 7, np.zeros((3, 7), np.float32))
    with pytest.raises(clathe.Error, match=r"'x' has shape \[2, 41, 8\].*tokens up to 40.*placed"):
        encode(model, 2, 41)
    assert model.compilations == 3
    encode(model, 0, 5)


def test_a_mask_that_broadcasts_over_the_batch(device):
    model = clathe.compile(ENCODER, device=device)
    for batch, tokens in [(2, 4), (3, 5), (4, 6), (1, 7), (9, 3)]:
        encode(model, batch, tokens, np.tri(1, tokens, 1, np.float32))
    assert model.compilations == 3
    encode(model, 4, 6)
    with pytest.raises(clathe.Error, match=r"'mask' has shape \[3, 6\]"):
        encode(model, 4, 6, np.ones((3, 6), np.float32))


def test_a_broadcast_mask_beside_a_range(device):
    shapes = {"x": (range(1, 5), 6, 8), "mask": (1, 6)}
    model = clathe.compile(ENCODER, device=device, shapes=shapes)
    for batch in (1, 4):
        encode(model, batch, 6, np.tri(1, 6, 2, np.float32))


@pytest.mark.parametrize("shapes", [None, {"p": range(20), "n": range(1, 9)}])
def test_an_axis_that_is_the_sum_of_two_others(shapes, device):
    source = parsed(
        """g (float[p] past, float[n] new, float[total] mask) => (float[total] y) {
            all = Concat <axis = 0> (past, new)
            y = Mul (all, mask)
        }"""
    )
    model = clathe.compile(source, device=device, shapes=shapes)
    for past, new in [(3, 2), (5, 1), (6, 4), (16, 8), (1, 1), (7, 7)]:
        check(model, source, past=noise(past), new=noise(new), mask=noise(past + new, seed=1))
    assert model.compilations == (1 if shapes else 3)


def test_unnamed_axes_that_must_agree(device):
    model = clathe.compile(difference("?, 3"), device=device)
    for rows in range(2, 9):
        check(model, difference("?, 3"), a=noise(rows, 3), b=noise(rows, 3, seed=1))
    assert model.compilations == 3


def test_bounds_start_where_the_windows_fit(device):
    graph = "g (float[1, 1, n] x) => (float[1, 1, m] y) { y = Conv (x, w) }"
    source = parsed(graph, w=noise(1, 1, 5))
    model = clathe.compile(source, device=device)
    for length in (7, 8, 9, 5):
        check(model, source, x=noise(1, 1, length))
    assert spans(model)[2] == (4, 16)
    with pytest.raises(clathe.Error, match="window is larger"):
        model(noise(1, 1, 2))


def test_an_axis_that_cannot_vary_stays_exact(device):
    source = parsed(
        "g (float[n, w] x) => (float[n, h, 2] y) { z = Reshape (x, pairs) y = Neg (z) }",
        pairs=ints(0, -1, 2),
    )
    model = clathe.compile(source, device=device)
    for shape in [(1, 2), (2, 4), (3, 6), (9, 6)]:
        check(model, source, x=noise(*shape))
    assert (spans(model), model.compilations) == ([(1, 16), (6, 6)], 3)


def test_bounds_stay_out_of_a_dynamic_quantisers_range(device):
    source = parsed(
        """g (float[n] x) => (uint8[n] y, float scale, uint8 zero) {
            e = Exp (x)
            y, scale, zero = DynamicQuantizeLinear (e)
        }"""
    )
    model = clathe.compile(source, device=device)
    for count, level in [(2, 1), (3, 1), (16, 9), (5, -3)]:
        check(model, source, x=noise(count) + level)
    assert spans(model) == [(1, 16)]


def test_variants_share_one_copy_of_the_weights(device):
    source = parsed(
        "g (float[n, 40] x) => (float[n, 384] y) { y = MatMul (x, w) }", w=noise(40, 384)
    )
    model, buffers = clathe.compile(source, device=device), []
    for rows in (1, 4, 30, 77):
        check(model, source, x=noise(rows, 40))
        buffers.append(model.executable.memory("constant"))
    assert model.compilations == 4
    assert all(buffer is buffers[0] for buffer in buffers)


def compiled_for(requests, bytes_per_element=1):
    """The dimensions that are chosen in turn, for a model that takes any."""
    axes, earlier, chosen = [Axis("b", "x:0", None), Axis("s", "x:1", None)], [], []
    for sizes in requests:
        if not any(all(lo <= n <= hi for n, (lo, hi) in zip(sizes, each)) for each in chosen):
            bounds = Bounds(axes, earlier, lambda d: expr.upper(d[0] * d[1]) * bytes_per_element)
            chosen.append(list(map(expr.bounds, bounds.candidates(sizes)[0])))
            earlier.append(sizes)
    return chosen


def test_six_compilations_cover_a_workload_in_any_order():
    sizes = [(b, s) for b in range(1, 17) for s in range(4, 257)]
    shuffled = [np.random.default_rng(seed).permutation(sizes)[:200] for seed in range(20)]
    for order in [sizes, sizes[::-1], sorted(sizes, key=lambda n: n[::-1]), *shuffled]:
        assert len(compiled_for(tuple(map(int, n)) for n in order)) <= 6


def test_bounds_are_tighter_where_tensors_are_large():
    requests = [(1, 1), (2, 2), (3, 17)]
    assert compiled_for(requests)[-1] == [(1, 16), (1, 64)]
    assert compiled_for(requests, 1 << 20)[-1] == [(1, 4), (1, 32)]


RESHAPE = parsed(
    """g (float[12] x, int64[2] shape, float k) => (float[a, b] y) {
        doubled = Mul (shape, two)
        rows = Reshape (x, doubled)
        y = Mul (rows, k)
    }""",
    two=ints(2, 1),
)


def test_a_value_that_decides_a_shape_specialises_the_model(device):
    model = clathe.compile(RESHAPE, device=device)
    shape = ints(1, 6)
    for k, values in enumerate([(1, 6), (3, 2), (1, 6)]):
        shape[:] = values
        check(model, RESHAPE, x=noise(12), shape=shape, k=np.array(k, np.float32))
    assert model(noise(12), cl_array.to_device(model.queue, ints(3, 2)), 1).shape == (6, 2)
    assert model.compilations == 2
    with pytest.raises(clathe.Error, match="Reshape node 'rows'"):
        model(noise(12), [5, 5], 1)


def test_the_variant_that_was_used_longest_ago_is_dropped(device, monkeypatch):
    monkeypatch.setattr(variants, "KEPT_VARIANTS", 2)
    model, counts = clathe.compile(RESHAPE, device=device), []
    for rows in (1, 2, 1, 3, 1, 2):
        assert model(noise(12), [rows, -1], 1).shape[0] == 2 * rows
        counts.append(model.compilations)
    assert counts == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("shapes", [None, {"n": range(1, 9)}])
def test_a_deciding_value_beside_a_varying_size(shapes, device):
    graph = "g (float[n, 5] x, int64[1] k) => (float[n, k] y, int64[n, k] i) { y, i = TopK (x, k) }"
    model = clathe.compile(source := parsed(graph), device=device, shapes=shapes)
    for rows, k in [(1, 2), (2, 2), (3, 2), (4, 2), (4, 3), (5, 3)]:
        check(model, source, x=noise(rows, 5), k=ints(k))
    assert model.compilations == (2 if shapes else 4)


def test_large_data_never_specialises_a_model(device):
    source = parsed(
        """g (int64[100] x) => (float[n] y) {
            count = ReduceMax (x)
            y = ConstantOfShape (count)
        }"""
    )
    model = clathe.compile(source, device=device)
    for most in (3, 7):
        check(model, source, x=np.arange(100) % most)
    assert model.compilations == 1


def test_variants_have_one_state_between_them(device, tmp_path):
    source = parsed("g (float[n] x) => (float[n] y) { y = RandomUniformLike <seed = 1.0> (x) }")
    fixed = clathe.compile(source, device=device, shapes={"n": 9})
    expected = [fixed(noise(9)) for _ in range(6)]
    model, counts = clathe.compile(source, device=device), (3, 4, 9, 3, 5)
    futures = [model.submit({"x": noise(count)}) for count in counts]
    for future, count, numbers in zip(futures, counts, expected):
        np.testing.assert_array_equal(future.result()["y"], numbers[:count])
    model.save(tmp_path / "random.clathe")
    np.testing.assert_array_equal(clathe.load(tmp_path / "random.clathe")(noise(9)), expected[5])
    model.reset_state()
    np.testing.assert_array_equal(model(noise(4)), expected[0][:4])


def test_threads_share_one_compilation(device):
    model = clathe.compile(difference("n, 3"), device=device)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: model(noise(2, 3) * n, noise(2, 3)), range(8)))
    np.testing.assert_allclose(results, [noise(2, 3) * (n - 1) for n in range(8)], 1e-5)
    assert model.compilations == 1


def without_rank():
    source = parsed("g (float[1] x, float[3] w) => (float[1] y) { y = Mul (x, w) }")
    for value in (source.graph.input[0], source.graph.output[0]):
        value.type.tensor_type.ClearField("shape")
    return source


@pytest.mark.cached
def test_an_input_without_a_rank_takes_that_of_each_array(device, tmp_path):
    model, w = clathe.compile(without_rank(), device=device), noise(3)
    assert repr(model.inputs) == "[x: f32[...], w: f32[3]]"
    for shape in ((2, 3), (), (4, 1, 3), (2, 3)):
        np.testing.assert_array_equal(model(noise(*shape), w), noise(*shape) * w)
    assert (model.compilations, model.outputs[0].shape) == (3, (2, 3))
    model.save(tmp_path / "m.clathe")
    loaded = clathe.load(tmp_path / "m.clathe")
    for shape in ((4, 1, 3), (5, 1, 3), (3,)):
        np.testing.assert_array_equal(loaded(noise(*shape), w), noise(*shape) * w)
    assert loaded.compilations == 2
    with pytest.raises(clathe.Error, match="'y'"):
        loaded(noise(2, 2), w)


def test_a_pin_gives_an_input_its_rank(device):
    model = clathe.compile(without_rank(), device=device, layouts={"x": "nhwc"})
    x, w = noise(1, 2, 5, 3), noise(3)
    np.testing.assert_array_equal(model(x.transpose(0, 2, 3, 1), w), x * w)
