"""bf16 keeps f32 where f16 does, and balances the rounding of weights."""

import clathe
import numpy as np
from clathe.dialects import nn
from clathe.runtime.dtypes import bf16
from device_checks import normal


def test_the_same_values_stay_f32():
    b = clathe.Builder()
    x, visible = b.input("x", (8, 32)), b.input("visible", (8, 32), "bool")
    inner = x @ normal(32, 32)
    outputs = {"sum": b.softmax(b.reduce(inner, "sum", [0]))}
    for fill in (-1e9, -3.4e38):
        masked = inner @ normal(32, 32, scale=2) + visible.select(0.0, fill)
        outputs[str(fill)] = b.softmax(b.transpose(masked, (1, 0))) @ normal(8, 4)

    def types(precision):
        module = clathe.lower(b.finish(outputs), to="graph", precision=precision)
        ops = nn.graphs(module)[0].body.block.ops
        return [nn.info(value).dtype.name for op in ops for value in op.results]

    half = types("f16")
    assert types("bf16") == [name.replace("f16", "bf16") for name in half]
    assert 0 < half.count("f16") < types(None).count("f32")


def test_the_errors_of_a_filter_cancel_and_each_weight_stays_a_neighbour():
    b, weights = clathe.Builder(), normal(32, 16, 3, 3)
    weights[0], weights[1, 0, 0, 0] = 0.5, np.inf
    module = b.finish({"y": b.conv(b.input("x", (1, 16, 5, 5)), weights)})
    lowered = clathe.lower(module, to="graph", precision="bf16")
    lowered.verify()
    (stored,) = (op.array for op in lowered.walk() if isinstance(op, nn.ConstantOp))
    nearest = weights.astype(bf16.numpy)
    assert np.array_equal(stored[0], nearest[0]) and stored[1, 0, 0, 0] == np.inf
    assert np.isin(stored.view(np.uint16) - (weights.view(np.uint32) >> 16), (0, 1)).all()
    ours, plain = (x[2:].astype(np.float32) - weights[2:] for x in (stored, nearest))
    assert np.linalg.norm(ours.sum((1, 2, 3))) < np.linalg.norm(plain.sum((1, 2, 3))) / 10
    assert np.linalg.norm(ours) < 1.3 * np.linalg.norm(plain)
