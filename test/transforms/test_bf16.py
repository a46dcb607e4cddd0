"""bf16 keeps f32 where f16 does."""

import clathe
from clathe.dialects import nn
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
