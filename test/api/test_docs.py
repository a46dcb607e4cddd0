"""The examples of the README and the docs. test_minilm.py and test_ray.py run the other scripts."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import CHECKOUT, noise, output_of, parsed, python

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
# These need the network, or are the tests themselves.
NOT_RUN = ("pip install ", "python benchmarks/")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def is_quotation(text):
    files = [path for path in CHECKOUT.glob("examples/extension/*") if path.is_file()]
    return any(text in path.read_text() for path in files)


def code_of(page):
    found = [text for kind, text in blocks(page) if kind == "python" and not is_quotation(text)]
    return "\n".join(found)


def commands_of(page):
    text = "".join(text for kind, text in blocks(page) if kind == "sh").replace("\\\n", "")
    return [line for line in text.splitlines() if not line.startswith(NOT_RUN)]


def prepare(folder):
    """The files that the pages take for granted, with a small model under each name."""
    model = parsed(
        """g (float[batch, 3, 224, 224] x) => (float[batch, 4, 1, 1] y) {
            conv = Conv <strides = [16, 16]> (x, weights)
            y = GlobalAveragePool (conv)
        }""",
        weights=np.abs(noise(4, 3, 1, 1)),
    )
    for name in ("model.onnx", "resnet50.onnx"):
        onnx.save(model, folder / name)
    image = np.abs(noise(1, 3, 224, 224))
    np.save(folder / "image.npy", image)
    np.savez(folder / "inputs.npz", x=image)
    np.save(folder / "photos.npy", np.full((2, 30, 40, 3), 200, np.uint8))
    shutil.copytree(CHECKOUT / "examples", folder / "examples")


@pytest.mark.device
@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page) or commands_of(page)], ids=lambda p: p.stem
)
def test_the_examples_of_a_page_run(page, tmp_path):
    """First its Python as one program, and then its commands in order."""
    prepare(tmp_path)
    given = "import numpy; images = numpy.load('image.npy')\n" if page.stem == "README" else ""
    if code := code_of(page):
        python(given + code, cwd=tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in commands_of(page):
        output_of("bash", "-o", "pipefail", "-c", command, cwd=tmp_path, PATH=path)


def test_the_tutorial_quotes_its_files():
    found = blocks(CHECKOUT / "docs" / "extending.md")
    assert [kind for kind, text in found if not is_quotation(text)] == ["sh", "python", "sh"]


def test_detect_motion(device):
    lines = output_of(sys.executable, CHECKOUT / "examples" / "detect_motion.py", device)
    assert [float(line.split()[-1]) for line in lines.splitlines()] == [64, 0, 16, 128]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors_of(target), (page.name, file, anchor)
