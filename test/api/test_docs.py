"""The builder example and the docs. test_minilm.py runs the other example."""

import re
import sys

import onnx
import pytest
from clathe.lowering.onnx.importer import OPSETS
from small_models import CHECKOUT, output_of, python


def test_detect_motion(device):
    lines = output_of(sys.executable, CHECKOUT / "examples" / "detect_motion.py", device)
    assert [float(line.split()[-1]) for line in lines.splitlines()] == [64, 0, 16, 128]


@pytest.mark.device
@pytest.mark.parametrize(
    "page",
    [
        "applications",
        "architecture",
        "saving",
        "conformance",
        "control-flow",
        "shapes",
        "images",
        "layouts",
        "numbers",
        "python",
        "quantisation",
        "testing",
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path):
    text = (CHECKOUT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    python("\n".join(blocks), cwd=tmp_path)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < OPSETS[-1], reason="needs a newer onnx")
def test_the_page_of_operators_is_current():
    page = output_of(sys.executable, CHECKOUT / "docs" / "list_operators.py")
    assert (CHECKOUT / "docs" / "operators.md").read_text() == page


def test_links_between_pages_lead_somewhere():
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")):
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
