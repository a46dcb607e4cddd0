"""Prints operators.md from the importer's table."""

import textwrap
from collections.abc import Iterable

import onnx
from clathe.lowering.onnx.importer import OPSETS, Library
from clathe.lowering.onnx.node import CONVERTERS, VALUE_CONVERTERS

PAGE = """\
# ONNX operators

clathe imports opsets {first} to {last}, and a model's own functions. A model with other operators
raises one `clathe.UnsupportedError` that lists them all, with their nodes.

`python docs/write_reference.py` writes this page from the importer's table.

## Converted directly

Each row is a file of `lowering/onnx/`.

| File | Operators |
| --- | --- |
{rows}

## Built from their definition in the standard

These work as far as their definition stays within the limits below.

{defined}

## Not supported

{missing}

## Limits

- Every [element type](numbers.md) is supported, except strings and complex numbers.
- An input that decides a shape, such as the target of `Reshape` or the bounds of `Slice`, may
  be computed from data. [Control flow](control-flow.md) has the limits of that, of `If`, `Loop` and
  `Scan`, and of sequences and optionals.
- `DequantizePacked` lacks the formats with codebooks: `iq1_*`, `iq2_*` and `iq3_*`.
- `TreeEnsemble` has no probit transform.
- `com.microsoft.Attention` has no rotary embedding, and neither it nor `MultiHeadAttention` writes
  its cache in place.

## Adding one

Write a function in the file of its family, with the [Builder](python.md#builder) and
`@converts("Name")`. `Builder.map` covers elementwise operators and `Builder.generate` most others,
and neither needs a kernel or a pass. An [extension](extending.md) adds one from outside.
"""


def listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def page() -> str:
    families: dict[str, list[str]] = {}
    converters = {**CONVERTERS, **VALUE_CONVERTERS}
    for (domain, operator), converter in converters.items():
        name = f"{domain}.{operator}".removeprefix(".")
        families.setdefault(converter.__module__.rpartition(".")[2], []).append(name)
    schemas = onnx.defs.get_all_schemas_with_history()
    standard = {s.name for s in schemas if not s.domain and s.since_version <= OPSETS[-1]}
    others = {name for name in standard if ("", name) not in converters}
    nodes = (onnx.helper.make_node(name, [], []) for name in others)
    missing = {node.op_type for node in Library(None, {"": OPSETS[-1]}, {}).unsupported(nodes)}
    return PAGE.format(
        first=OPSETS[0],
        last=OPSETS[-1],
        rows="\n".join(f"| `{file}.py` | {listed(families[file])} |" for file in sorted(families)),
        defined=textwrap.fill(listed(others - missing), 100),
        missing=textwrap.fill(listed(missing), 100),
    )


if __name__ == "__main__":
    print(page(), end="")
