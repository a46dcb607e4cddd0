"""Reading OpenVINO IR: how a file was saved must not matter, and a damaged one is refused."""

import codecs
import re

import clathe
import numpy as np
import openvino as ov
import pytest
from device_checks import normal
from openvino_checks import assert_matches, constant, operator, parameter, plugin, save

INPUTS = {"x": normal(2, 4)}
BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.fixture
def path(tmp_path):
    """Its layers are x, the f16 weights, their Convert, product, relu and the Result."""
    x = parameter("x", (2, 4))
    product = operator("MatMul-1", x, normal(4, 3))
    relu = operator("Relu-1", product)
    product.friendly_name, relu.friendly_name = "product", "relu"
    relu.output(0).set_names({"y"})
    return save(ov.Model([relu], [x]), tmp_path, compress=True)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.S)
    assert count, pattern
    path.write_text(text)


def reversed_layers(text):
    layers = re.findall(r"<layer .*?</layer>", text, re.S)
    return re.sub(r"<layer .*</layer>", "".join(layers[::-1]), text, flags=re.S).encode()


@pytest.mark.parametrize(
    "resaved",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n" + text).encode(),
        lambda text: text.replace("<layers>", "<!-- é --><layers>").encode(),
        reversed_layers,
    ],
    ids=["plain", "bom", "crlf", "bom-crlf", "utf-16", "blank-line", "comment", "reversed"],
)
def test_the_way_of_saving_changes_nothing(path, resaved, device):
    expected = plugin(path)(INPUTS)
    path.write_bytes(resaved(path.read_text()))
    assert_matches(clathe.compile(path, device=device).run(INPUTS), expected)


def test_version_10_names_values_after_layers_and_shapes_constants_by_their_ports(path, device):
    expected = plugin(path)(INPUTS)
    text = re.sub(r' (output_)?names="[^"]*"|element_type="f16" shape="4, 3"', "", path.read_text())
    path.write_text(text.replace('version="11"', 'version="10"'))
    results = clathe.compile(path, device=device).run(INPUTS)
    assert list(results) == ["relu"]
    assert_matches(results, expected)


def test_fused_names_extend_the_original_names(path, device):
    info = '<rt_info><attribute name="fused_names" version="0" value="dense,bias" /></rt_info>'
    edit(path, r'(name="product"[^>]*>)', rf"\1{info}")
    (node,) = clathe.compile(path, device=device).report()["nodes"]
    assert (node["name"], node["original_names"]) == (
        "product",
        ["bias", "dense", "product", "relu"],
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda weights: weights.unlink(), r"model\.bin.*missing"),
        (lambda weights: weights.write_bytes(b""), r"model\.bin.*empty"),
        (
            lambda weights: weights.write_bytes(bytes(23)),
            r"past the end of .*model\.bin.*too short",
        ),
        (lambda weights: weights.write_text("version https://git-lfs.github.com/"), "LFS pointer"),
    ],
)
def test_damaged_weights_are_refused(path, damage, cause):
    damage(path.with_suffix(".bin"))
    with pytest.raises(clathe.Error, match=cause):
        clathe.lower(path, to="import")


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ('offset="0"', 'offset="4096"', r"offset is outside .*model\.bin"),
        ('offset="0"', f'offset="{2**64 - 1}"', "offset is outside"),
        ('offset="0"', 'offset="-8"', "offset and size must be counts"),
        ('size="24"', 'size="8"', "needs 24 bytes"),
        ('shape="4, 3"', 'shape="2000000000, 2000000000"', "its shape needs"),
        ('shape="2,4"', 'shape="2,four"', "is not a shape"),
        ('from-layer="0" from-port="0"', 'from-layer="4" from-port="1"', "cycle: .*'product'"),
        ('from-layer="0"', 'from-layer="77"', "layer 77, which does not exist"),
        ("<edge [^>]*>", "", "no edge leads to port 0 of MatMul"),
        ('layer id="4"', 'layer id="3"', "the same id"),
        ('(type="ReLU") version="opset1"', r'\1 version="opset99"', "'opset99', is unknown"),
        ('type="ReLU"', 'type="Frobnicate"', "Frobnicate: 'relu'"),
        ('version="11"', 'version="7"', "IR version 7"),
        ('transpose_a="false"', 'transpose_a="maybe"', "'product': attribute 'transpose_a'"),
        ('transpose_b="false"', 'transpose_b="true"', "MatMul layer 'product'"),
        ('element_type="f32"', 'element_type="string"', "element type 'string'"),
        ("</layers>.*", "", "not XML, or it is truncated"),
        ('<net name="', f'<!DOCTYPE net [<!ENTITY e0 "ha">{BOMB}]><net name="&e12;', "entities"),
        ('<net name="', '<!DOCTYPE net [<!ENTITY e SYSTEM "model.bin">]><net name="', "entities"),
    ],
)
def test_a_damaged_network_is_refused(path, pattern, replacement, cause):
    edit(path, pattern, replacement)
    with pytest.raises(clathe.Error, match=cause):
        clathe.lower(path, to="import")


def test_outputs_can_stop_before_an_unsupported_layer(path, device):
    edit(path, 'type="ReLU"', 'type="Frobnicate"')
    results = clathe.compile(path, device=device, outputs=["product"]).run(INPUTS)
    assert_matches(results, [INPUTS["x"] @ normal(4, 3).astype(np.float16)])


def test_a_model_without_constants_needs_no_bin(tmp_path, device):
    x = parameter("x", (2, 4))
    path = save(ov.Model([operator("Abs-1", x)], [x]), tmp_path)
    path.with_suffix(".bin").unlink()
    assert_matches(clathe.compile(path, device=device).run(INPUTS), [abs(INPUTS["x"])])


@pytest.mark.parametrize("name", ["u1", "u2", "u4", "i4", "f4e2m1", "f8e4m3", "f8e5m2", "bf16"])
def test_narrow_constants_are_unpacked(name, tmp_path, device):
    stored = ov.Tensor(getattr(ov.Type, name), [5, 3])
    stored.data.view(np.uint8).flat[:] = np.random.default_rng(0).integers(0, 120, stored.byte_size)
    x = parameter("x", (5, 3))
    weights = operator("Convert-1", ov.op.Constant(stored), destination_type="f32")
    y = operator("Add-1", x, operator("Multiply-1", weights, constant(0.5)))
    path, inputs = save(ov.Model([y], [x]), tmp_path), {"x": normal(5, 3)}
    assert_matches(clathe.compile(path, device=device).run(inputs), plugin(path)(inputs))
