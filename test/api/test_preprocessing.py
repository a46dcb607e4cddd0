"""The preprocess option against the same steps in NumPy."""

import pickle

import clathe
import numpy as np
import onnx
import openvino as ov
import pytest
from clathe.tools.cli import app
from clathe.tools.testing import assert_close
from openvino_checks import operator, parameter, save
from small_models import convnet, output_of, parsed
from typer.testing import CliRunner

MEAN, SCALE = (124, 116.5, 104), (58, 57, 57.5)
STEPS = {"resize": "linear", "channels": "bgr2rgb", "mean": MEAN, "scale": SCALE}


def pixels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def weights(old, new, mode, antialias):
    centres, step = (np.arange(new)[:, None] + 0.5) * old / new, max(old / new, 1)
    if mode == "nearest":
        return np.eye(old)[(2 * np.arange(new) + 1) * old // (2 * new)]
    matrix = np.maximum(1 - abs(np.arange(old) + 0.5 - centres) / (step if antialias else 1), 0)
    return matrix / matrix.sum(1, keepdims=True)


def resized(x, size, mode="linear", antialias=False):
    rows, columns = (weights(old, new, mode, antialias) for old, new in zip(x.shape[2:], size))
    return rows @ x @ columns.T


def middle(x, height, width):
    top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]


def planes(image):
    return image.transpose(0, 3, 1, 2).astype(float)


def normalised(x):
    return (x - np.reshape(MEAN, (3, 1, 1))) / np.reshape(SCALE, (3, 1, 1))


def usual(image):
    return normalised(resized(planes(image), (6, 5))[:, ::-1])


def assert_same(actual, expected):
    assert_close(actual, np.float32(expected), absolute=1e-5 * abs(expected).max())


def negation(shape=(2, 3, 6, 5)):
    b = clathe.Builder()
    return b.finish({"y": -b.input("x", shape)})


def shorter_side_8(x):
    size = [8 * n // min(x.shape[2:]) for n in x.shape[2:]]
    return middle(resized(x, size, antialias=True), 6, 5)


@pytest.mark.parametrize(
    ("steps", "shapes", "define"),
    [
        (STEPS, [(2, 17, 9, 3), (2, 1, 1, 3), (2, 4, 31, 3)], usual),
        ({"scale": 255}, [(2, 6, 5, 3)], lambda x: planes(x) / 255),
        (
            {
                "layout": "nchw",
                "crop": (1, 2, 9, 4),
                "resize": "nearest",
                "mean": MEAN,
                "scale": SCALE,
            },
            [(2, 3, 10, 6), (2, 3, 14, 21)],
            lambda x: normalised(resized(x[:, :, 1:10, 2:6], (6, 5), "nearest")),
        ),
        (
            {"crop": "centre", "channels": "bgra2rgb"},
            [(2, 6, 5, 4), (2, 11, 12, 4)],
            lambda x: middle(planes(x), 6, 5)[:, 2::-1],
        ),
        (
            {"resize": "linear", "antialias": True, "shorter_side": 8, "channels": "l2lll"},
            [(2, 40, 27, 1), (2, 5, 13, 1)],
            lambda x: shorter_side_8(planes(x)).repeat(3, 1),
        ),
        (
            {"dtype": "u16", "crop": (3, 0, 6, 5), "mean": 7},
            [(2, 9, 8, 3)],
            lambda x: planes(x)[:, :, 3:, :5] - 7,
        ),
    ],
)
def test_the_steps_are_one_node_for_images_of_any_size(steps, shapes, define, device):
    model = clathe.compile(negation(), preprocess={"x": steps}, device=device)
    for shape in shapes:
        assert_same(-model(pixels(*shape)), define(pixels(*shape)))
    assert (len(model.report()["nodes"]), model.report()["arena_bytes"]) == (1, 0)


@pytest.mark.parametrize(
    ("mode", "antialias"), [("nearest", False), ("linear", False), ("linear", True)]
)
def test_photographs_are_sampled_as_exactly_as_small_images(mode, antialias, device):
    steps, size = {"resize": mode, "antialias": antialias}, (224, 641)
    model = clathe.compile(negation((1, 3, *size)), preprocess=steps, device=device)
    for shape in ((1, 301, 301, 3), (1, 1080, 1919, 3), (1, 97, 4001, 3)):
        image = pixels(*shape)
        assert_same(-model(image), resized(planes(image), size, mode, antialias))


def test_a_model_with_channels_last_and_channels_in_any_order(device):
    steps, image = {**STEPS, "channels": "grb2rgb"}, pixels(1, 9, 9, 3)
    shapes = {"x": image.shape}
    model = clathe.compile(negation((1, 6, 5, 3)), preprocess=steps, shapes=shapes, device=device)
    assert model.inputs[0].shape == image.shape
    assert_same(-model(image), usual(image[..., [2, 0, 1]]).transpose(0, 2, 3, 1))


def test_an_onnx_model_with_free_sizes_is_saved_with_its_steps(device, tmp_path):
    source = convnet("batch", "height", "width")
    plain = clathe.compile(source, device=device)
    model = clathe.compile(source, preprocess={"x": {**STEPS, "size": (6, 5)}}, device=device)
    assert repr(model.inputs) == "[x: u8[batch, x:height, x:width, 3]]"
    model(pixels(1, 12, 7, 3))
    kinds = [node["kind"] for node in model.report()["nodes"]]
    assert kinds[:2] == ["resize", "conv"]
    model.save(tmp_path / "m.clathe")
    loaded = clathe.load(tmp_path / "m.clathe")
    for image in (pixels(1, 12, 7, 3), pixels(1, 8, 20, 3)):
        assert_same(loaded(image)[0], plain(usual(image))[0])


def test_openvino_ir_and_the_key_of_the_cache(device, tmp_path):
    x, image = parameter("x", (2, 3, 6, 5)), pixels(2, 8, 8, 3)
    path = save(ov.Model([operator("Negative-1", x)], [x]), tmp_path)
    for factor in (1, 2):
        steps = {**STEPS, "scale": np.array(SCALE) * factor}
        model = clathe.compile(path, preprocess=steps, shapes={"x": image.shape}, device=device)
        assert_same(-pickle.loads(pickle.dumps(model))(image), usual(image) / factor)


def test_the_commands(device, tmp_path):
    steps = ["x.resize=linear", "x.channels=bgr2rgb", "x.mean=124,116.5,104", "x.scale=58,57,57.5"]
    flags, image = [f"--preprocess={step}" for step in steps], pixels(2, 9, 7, 3)
    clathe.write_module(negation(), tmp_path / "m.mlir")
    onnx.save(
        parsed("g (float[2,3,6,5] x) => (float[2,3,6,5] y) { y = Neg (x) }"), tmp_path / "m.onnx"
    )
    np.save(tmp_path / "x.npy", image)

    def command(*words):
        paths = [str(tmp_path / w) if "." in w and "=" not in w else w for w in words]
        result = CliRunner().invoke(app, [*paths, "--device", device])
        assert result.exit_code == 0, result.output

    command("compile", "m.mlir", *flags, "-o", "m.clathe")
    shape = "--shape=x=2x9x7x3"
    output_of("clathe-opt", tmp_path / "m.onnx", *flags, shape, "-o", tmp_path / "opt.mlir")
    for words in (["m.onnx", *flags], ["m.clathe"], ["opt.mlir"]):
        command("run", words[0], "x.npy", *words[1:], "-o", "y.npz")
        assert_same(-np.load(tmp_path / "y.npz")["y"], usual(image))
    command("check", "m.onnx", "--preprocess=crop=1,1,6,5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": "linear"}, "must be a dict"),
        ({"preprocess": {"z": {}}}, "names 'z'"),
        ({"preprocess": {"x": {"std": 2}}}, "no step 'std'"),
        ({"preprocess": {"scale": 0}}, "scale must be a number other than 0"),
        ({"preprocess": {"mean": [1, 2]}}, "not a number for each of 3 channels"),
        ({"preprocess": {"crop": (0, 0, 4, 4)}}, r"give \[4, 4\] pixels"),
        ({"preprocess": {"crop": (-1, 0, 6, 5)}}, "crop must be"),
        ({"preprocess": {"channels": "rgb2rgba"}}, "channels must be"),
        ({"preprocess": {"channels": "rgba2rgba"}}, "does not give the 3 channels"),
        ({"preprocess": {"antialias": True}}, "need resize"),
        ({"preprocess": {"resize": "area", "shorter_side": 4}}, "does not cover"),
        ({"preprocess": {"crop": (2, 0, 6, 5)}, "shapes": {"x:height": 7}}, r"needs \[8, 5\]"),
        ({"preprocess": {"scale": 2}, "shapes": {"x": (7, 5, 3)}}, "which has 4 axes"),
        ({"preprocess": {"scale": 2}, "layouts": {"x": "nhwc"}}, "not in layouts"),
    ],
)
def test_mistakes_are_named(options, message):
    for source in (negation(), convnet()):
        with pytest.raises(clathe.Error, match=message):
            clathe.lower(source, to="import", **options)
