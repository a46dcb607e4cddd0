"""Groups that differ only in the precision that they may multiply in share no plan or kernel."""

import clathe
import numpy as np
import pytest
from device_checks import check, normal


@pytest.mark.parametrize("names", [("small", "large"), ("large", "small")])
@pytest.mark.parametrize("kind", ["matmul", "attention"])
def test_only_one_of_two_equal_nodes_fits_f16(kind, names):
    b = clathe.Builder()
    x = b.input("x", (1, 32, 32))
    operands = {"small": b.input("v", x.shape), "large": b.input("w", x.shape) * 1e6}
    outputs = {"scaled": operands["large"]}
    for name in names:
        v = operands[name]
        outputs[name] = x @ v if kind == "matmul" else b.attention(x, x, v, scale=0.1)
    inputs = dict(zip("xvw", np.split(normal(3, 32, 32), 3)))
    check(b.finish(outputs), inputs, target="sm_80", precision="f16", tolerance=2e-2).close()
