"""The generated pages. ``python docs/write_reference.py`` writes them again."""

import re
import sys

import onnx
import pytest
from clathe.lowering.onnx.importer import OPSETS
from clathe.lowering.pipeline import new_context
from small_models import CHECKOUT, output_of, python
from xdsl.irdl import OptionalDef
from xdsl.parser import Parser

DOCS = CHECKOUT / "docs"
TENSOR = "!nn.tensor<f32[1]>"


def test_the_pages_of_dialects_and_passes_are_current(tmp_path):
    code = """
import pathlib, sys, write_reference
for name, text in write_reference.pages().items():
    pathlib.Path(sys.argv[1], name).write_text(text, "utf-8")"""
    python(code, tmp_path, cwd=DOCS)
    for name in ("dialects.md", "passes.md"):
        assert (DOCS / name).read_bytes() == (tmp_path / name).read_bytes(), __doc__


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < OPSETS[-1], reason="needs a newer onnx")
def test_the_page_of_operators_is_current():
    page = output_of(sys.executable, DOCS / "list_operators.py")
    assert (DOCS / "operators.md").read_text() == page, __doc__


def examples():
    """Those that leave out no more than types and whole lines, and name no index in words."""
    text = (DOCS / "dialects.md").read_text("utf-8")
    fenced = re.findall(r"```mlir\n(.*?)\n```", text, re.DOTALL)
    inline = re.findall(r"(?<!`)`((?:%\w+ = )?(?:nn|buf|ocl)\.\w+ [^`\n]+)`", text)
    for example in (*fenced, *inline):
        example = re.sub(r": (!nn.tensor<\.\.\.>|\.\.\.)", f": {TENSOR}", example)
        example = re.sub(r"\n *\.\.\.$", "", example, flags=re.MULTILINE)
        if "..." not in example and not re.search(r"ocl\..* \[[a-z]", example):
            yield example


def test_most_examples_are_checked():
    assert len(list(examples())) >= 35


@pytest.mark.parametrize(
    "example", list(examples()), ids=lambda text: re.search(r"\w+\.\w+", text)[0]
)
def test_an_example_parses(example):
    defined = re.findall(r"%\w+(?=:|(?:, %\w+)* = )", example)
    free = sorted(set(re.findall(r"%\w+", example)) - set(defined))
    arguments = ", ".join(f"{name}: {TENSOR}" for name in free)
    text = f"nn.graph inputs=[] ({arguments}) {{\n{example}\n}}"
    for op in Parser(new_context(), text).parse_op().walk():
        declared = op.get_irdl_definition().properties.items()
        required = {name for name, each in declared if not isinstance(each, OptionalDef)}
        assert required <= op.properties.keys(), op.name
