"""Applies the ``shapes``, ``layouts`` and ``outputs`` options to a module that already exists.

Values are known by the names of inputs and outputs, and by the source node that computes them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import nn
from ..dialects.layout import Layout
from ..dialects.plain_op import origin
from ..errors import Error
from .pipeline import diagnostics, require_undecided


def edit_interface(
    module: ModuleOp,
    shapes: Mapping[str, Any],
    layouts: Mapping[str, str],
    outputs: Sequence[str] | None,
) -> None:
    require_undecided(module, "shapes, layouts and outputs")
    if nn.host_of(module):
        raise Error("shapes, layouts and outputs cannot change once control flow is outlined")
    if len(graphs := nn.graphs(module)) != 1:
        raise Error(f"a module must hold exactly one graph, not {len(graphs)}")
    graph, block = graphs[0], graphs[0].body.block
    inputs: dict[str, SSAValue] = dict(zip(graph.inputs.data, block.args))
    for name, shape in shapes.items():
        fixed = nn.info(inputs[name]).shape if name in inputs else None
        if not isinstance(shape, tuple | list) or fixed != (*shapes[name],):
            raise Error(f"the types of a module fix its shapes, so shapes cannot change {name!r}")
    named: dict[str, SSAValue] = {
        name: op.results[0] for op in block.ops if op.results for name in origin(op)
    }
    named |= inputs | dict(zip(graph.output.names.data, graph.output.values))
    wanted = graph.output.names.data if outputs is None else tuple(outputs)
    if unknown := [repr(name) for name in (*layouts, *wanted) if name not in named]:
        raise Error(f"the module has no value named {', '.join(unknown)}")
    _return(graph.output, {name: named[name] for name in wanted}, layouts)
    with diagnostics():
        for name, text in layouts.items():
            value = inputs.get(name, named[name])
            kind = nn.TensorType(nn.info(value).with_layout(Layout.parse(text)))
            if name in inputs:
                Rewriter.replace_value_with_new_type(value, kind)
            elif isinstance(value, OpResult) and name not in wanted:
                pin = nn.PinOp.make([value], [kind])
                value.replace_uses_with_if(pin.value, lambda use: use.operation is not pin)
                Rewriter.insert_op(pin, InsertPoint.after(value.op))
        module.verify()


def _return(old: nn.OutputOp, values: Mapping[str, SSAValue], layouts: Mapping[str, str]) -> None:
    declared = dict(zip(old.names.data, old.layouts.data)) if old.layouts else {}
    texts = tuple(layouts.get(name, declared.get(name, "")) for name in values)
    pinned = texts if any(texts) else None
    Rewriter.replace_op(old, nn.OutputOp.make(values.values(), names=tuple(values), layouts=pinned))
