"""Writes the generated pages: operators.md, dialects.md and passes.md."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import list_operators
from clathe.dialects import buf, nn, ocl
from clathe.lowering.stages import OWN_PASSES, STAGES
from xdsl.irdl import OptionalDef, VariadicDef

WRITTEN = "`python docs/write_reference.py` writes this page from the definitions."
DIALECTS = f"""\
# Dialects

{WRITTEN}
[Architecture](architecture.md) shows a whole model in each dialect, and
[Extending clathe](extending.md) adds an op. Ops are written in one form:

```text
%result = dialect.op %a, %b property=value from ["source node"] (%argument: type) {{
  region
}} : result types
```

Below, `?` marks what is optional and `*` what may come any number of times. In the examples, `...`
marks what is left out. An `ocl` op's `at` holds its index expressions, which are written in square
brackets after the operands."""
PASSES = f"""\
# Passes

{WRITTEN}
Passes stand in the order in which they run. [`clathe-opt -p`](commands.md#clathe-opt) and
`clathe.run_passes` take their names, with options as in `lower-precision{{precision=f16}}`.
[Extending clathe](extending.md) adds one."""


def own_doc(thing) -> str:
    """Not an inherited one, nor the signature that a dataclass gets."""
    text = vars(thing).get("__doc__") or ""
    return "" if text.startswith(f"{thing.__name__}(") else text


def paragraphs(doc: str) -> list[str]:
    """As Markdown. An indented paragraph is IR, and comes with its fence."""
    parts = [part for part in inspect.cleandoc(doc).split("\n\n") if part]
    return [
        f"```mlir\n{textwrap.dedent(part)}\n```" if is_ir(part) else part.replace("``", "`")
        for part in parts
    ]


def is_ir(paragraph: str) -> bool:
    return paragraph.lstrip().startswith(("%", "nn.", "buf.", "ocl."))


def described(thing) -> list[str]:
    assert own_doc(thing), f"{thing.__name__} has no docstring"
    return paragraphs(own_doc(thing))


@cache
def field_docs(kind) -> dict[str, str]:
    """The strings that follow the assignments of a class's body."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    found = {}
    for pair in pairwise(body):
        match pair:
            case (
                ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = " ".join(text.replace("``", "`").split())
    return found


def notes(kind, names) -> list[str]:
    bases = [base for base in kind.__mro__ if base.__module__.startswith("clathe.")]
    docs = {name: text for base in reversed(bases) for name, text in field_docs(base).items()}
    return [f"  - `{name}`: {docs[name]}" for name in names if name in docs]


def marked(name: str, definition) -> str:
    many = "*" if isinstance(definition, VariadicDef) else ""
    return f"`{name}{'?' if isinstance(definition, OptionalDef) else many}`"


def signature(op) -> str:
    definition = op.get_irdl_definition()
    properties = [
        f"{marked(name, each)} ({next(iter(each.constr.get_bases())).name.partition('.')[2]})"
        for name, each in definition.properties.items()
    ]
    parts = {
        "Operands": [marked(*each) for each in definition.operands],
        "Properties": properties,
        "Regions": [marked(*each) for each in definition.regions],
        "Results": [marked(*each) for each in definition.results],
    }
    noted = {"Operands": dict(definition.operands), "Properties": definition.properties}
    lines = [f"- Class: `{op.__name__}`"]
    for title, names in parts.items():
        if names:
            lines += [f"- {title}: {', '.join(names)}", *notes(op, noted.get(title, ()))]
    return "\n".join(lines)


def dialects() -> Iterator[str]:
    yield DIALECTS
    for module, dialect in ((nn, nn.NN), (buf, buf.BUF), (ocl, ocl.OCL)):
        ops = sorted(dialect.operations, key=lambda op: op.name)
        yield f"## {dialect.name}"
        yield from described(module)
        yield ", ".join(f"[{op.name}](#{op.name.replace('.', '')})" for op in ops)
        rows = [
            f"| `{each.name}` | {' '.join(' '.join(described(each)).split())} |"
            for each in dialect.attributes
        ]
        yield "\n".join(["| Type or kind of property | Form |", "| --- | --- |", *rows])
        for op in ops:
            yield from (f"### {op.name}", *described(op), signature(op))


def passes() -> Iterator[str]:
    yield PASSES
    shown = set()
    for stage, names in STAGES.items():
        if names := [name for name in names if name in OWN_PASSES]:
            yield f"## The {stage} stage"
            yield " → ".join(f"[{name}](#{name})" for name in names)
        for name in (name for name in names if name not in shown):
            shown.add(name)
            kind = OWN_PASSES[name]()
            # The file that defines the pass states its algorithm.
            home = inspect.getmodule(next(base for base in kind.__mro__ if "name" in vars(base)))
            yield from (f"### {name}", *described(home))
            options = [
                f"- Option `{option.name}`: `{option.type}`, by default `{option.default}`"
                for option in dataclasses.fields(kind)
            ]
            options += notes(kind, [option.name for option in dataclasses.fields(kind)])
            path = home.__name__.removeprefix("clathe.").replace(".", "/") + ".py"
            yield "\n".join([*options, f"- Source: [{path}](../{path})"])


def pages() -> dict[str, str]:
    return {
        "dialects.md": "\n\n".join(dialects()) + "\n",
        "passes.md": "\n\n".join(passes()) + "\n",
    }


if __name__ == "__main__":
    for name, text in (pages() | {"operators.md": list_operators.page()}).items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
