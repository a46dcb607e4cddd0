"""Ops share a result, a plan or a kernel only if nothing that decides their work differs."""

import clathe
import numpy as np
import pytest
from clathe.dialects import nn
from clathe.dialects.attributes import IntAttr
from clathe.dialects.plain_op import add_origin, fingerprint
from device_checks import check, normal
from xdsl.irdl import irdl_op_definition, opt_prop_def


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


@irdl_op_definition
class AddedOp(nn.TensorOp):
    name = "nn.added"
    label = opt_prop_def(IntAttr)
    reason = opt_prop_def(IntAttr)
    origin = opt_prop_def(IntAttr)


@pytest.mark.parametrize("key", ["label", "reason", "origin"])
def test_a_property_of_an_extension_counts_whatever_its_name(key):
    first, other, twin = (AddedOp.make(**{key: value}) for value in (1, 2, 1))
    add_origin(twin, ["node"])
    assert fingerprint(first) == fingerprint(twin) != fingerprint(other)
