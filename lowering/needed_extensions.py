"""Finds the extensions without which a model cannot be compiled. Passes keep a model's meaning, so
those that only add passes are never among them."""

from __future__ import annotations

from ..dialects.attributes import TextAttr
from ..runtime.files import ModelFiles
from .extensions import in_use
from .sources import read_module


def needed_by(files: ModelFiles) -> list[str]:
    if files.kind == "onnx":
        used = _onnx_operators(files)
        return [e.name for e in in_use() if any((x.domain, x.name) in used for x in e.onnx)]
    if files.kind != "mlir":
        return []
    ops = list(read_module(files).walk())
    # A kernel that has been written out needs its generator no more.
    chosen = (op.properties.get("implementation") for op in ops if op.dialect_name() != "ocl")
    names = {op.name for op in ops} | {x.data for x in chosen if isinstance(x, TextAttr)}
    return [e.name for e in in_use() if any(x.name in names for x in (*e.ops, *e.kernels))]


def _onnx_operators(files: ModelFiles) -> set[tuple[str, str]]:
    from .onnx.importer import domain_of
    from .onnx.reading import parse

    model = parse(files)[0]
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return {(domain_of(node.domain), node.op_type) for node in nodes}
