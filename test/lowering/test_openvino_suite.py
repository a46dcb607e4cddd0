"""Whole networks, converted by openvino with its default settings, against its CPU plugin."""

import re
from collections import Counter
from importlib import import_module

import clathe
import numpy as np
import onnx
import openvino as ov
import pytest
from device_checks import normal
from huggingface_hub import hf_hub_download
from openvino_checks import assert_matches, plugin
from small_models import CHECKOUT, convnet


def check(source, inputs, folder, device):
    """The results are the plugin's, and the nodes are those that the ONNX form gets."""
    ov.save_model(ov.convert_model(source), folder / "model.xml")
    shapes = {name: array.shape for name, array in inputs.items()}
    paths = source, folder / "model.xml"
    theirs, ours = (clathe.compile(path, device=device, shapes=shapes) for path in paths)
    assert_matches(ours.run(inputs), plugin(paths[1])(inputs), 1e-4)
    nodes = [Counter(node["kind"] for node in model.report()["nodes"]) for model in (ours, theirs)]
    assert nodes[0] == nodes[1]
    assert ours.report()["copies"] == theirs.report()["copies"]


def test_a_small_convolutional_network(tmp_path, device):
    onnx.save(network := convnet(2), tmp_path / "model.onnx")
    (x,) = network.graph.input
    inputs = {x.name: normal(*(dim.dim_value for dim in x.type.tensor_type.shape.dim))}
    check(tmp_path / "model.onnx", inputs, tmp_path, device)


@pytest.mark.slow
def test_minilm(tmp_path, device):
    tokens = np.random.default_rng(0).integers(1000, 20000, (2, 24))
    mask = np.int64(np.arange(24) < [[24], [15]])
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": mask * 0}
    check(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs, tmp_path, device)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["resnet50", "mobilenetv2", "densenet121", "vit", "minilm"])
def test_the_pretrained_suite(name, tmp_path, device, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    models = import_module("models")
    check(models.export(name, False, tmp_path), models.inputs(name, 2), tmp_path, device)


@pytest.mark.device
def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    """In this process, where openvino's telemetry is off."""
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/openvino.md").read_text(), re.S)
    exec(code, {})
