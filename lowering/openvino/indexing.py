"""Operators that pick or place elements by their positions."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder, from_front, within
from ...dialects.scalar import Scalar, ScalarBuilder
from ...errors import Error
from ...runtime import expr
from ..operators import indexing
from .node import Node, converts

_REDUCTIONS = {name: name for name in ("none", "min", "max", "mean")} | {
    "copy": "none",
    "sum": "add",
    "sub": "add",
    "prod": "mul",
}


@converts("Gather")
def gather(b: Builder, node: Node) -> Tensor:
    """From opset 8 on, an index outside the axis gives zeros."""
    x, indices, (axis,), batch = node[0], node[1], node.axes(2), node.integer("batch_dims", 0)
    batch, extent = batch + indices.rank if batch < 0 else batch, x.shape[axis]
    if not 0 <= batch <= axis or x.shape[:batch] != indices.shape[:batch]:
        raise Error(f"{list(x.shape)} and {list(indices.shape)} do not share {batch} batch axes")
    known, least = b.known(indices) if indices.rank <= 1 else None, expr.lower(extent)
    inside = known is not None and all(
        -least <= expr.lower(n) and expr.upper(n - extent) < 0 for n in known.ravel().tolist()
    )
    if batch == 0 and (inside or node.opset < 8):
        return b.gather(x, indices, axis)

    def body(s: ScalarBuilder, *index: Scalar) -> Scalar:
        end = axis + indices.rank - batch
        chosen = from_front(s.load(1, [*index[:batch], *index[axis:end]]), extent)
        element = s.load(0, [*index[:axis], chosen, *index[end:]], checked=node.opset < 8)
        return element if node.opset < 8 else within(chosen, extent).select(element, 0)

    shape = (*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :])
    return b.generate(shape, x.dtype, body, [x, indices], "gather")


@converts("GatherElements")
def gather_elements(b: Builder, node: Node) -> Tensor:
    return indexing.gather_elements(b, node[0], node[1], node.axis())


@converts("GatherND")
def gather_nd(b: Builder, node: Node) -> Tensor:
    """Before opset 8, the batch axes of the result are merged."""
    batch = node.integer("batch_dims", 0)
    y = indexing.gather_nd(b, node[0], node[1], batch)
    merges = node.opset < 8 and batch > 1
    return b.reshape(y, (expr.product(y.shape[:batch]), *y.shape[batch:])) if merges else y


@converts("ScatterUpdate")
def scatter_update(b: Builder, node: Node) -> Tensor:
    x, indices, (axis,) = node[0], node[1], node.axes(3)
    shape = (*x.shape[:axis], expr.product(indices.shape), *x.shape[axis + 1 :])
    places = b.along(indices, axis, x.rank)
    return b.scatter(x, places, b.reshape(node[2], shape), axis)


@converts("ScatterElementsUpdate")
def scatter_elements(b: Builder, node: Node) -> Tensor:
    x, indices, updates, (axis,) = node[0], node[1], node[2], node.axes(3)
    reduction = _REDUCTIONS[node.choice("reduction", _REDUCTIONS.keys() - {"sub"}, "none")]
    fresh = not node.flag("use_init_val", True)
    return indexing.scatter_elements(b, x, indices, updates, axis, reduction, fresh)


@converts("ScatterNDUpdate")
def scatter_nd(b: Builder, node: Node) -> Tensor:
    reduction, updates = node.choice("reduction", _REDUCTIONS, "none"), node[2]
    updates = -updates if reduction == "sub" else updates
    return indexing.scatter_nd(b, node[0], node[1], updates, _REDUCTIONS[reduction])


@converts("OneHot")
def one_hot(b: Builder, node: Node) -> Tensor:
    (depth,), axis = node.dims(1), positive_axis(node.integer("axis"), node[0].rank + 1)
    values = b.concat([b.reshape(node[position], [1]) for position in (3, 2)], 0)
    wraps = node.text("negative_indices_mode", "").lower() == "normalize"
    return indexing.one_hot(b, node[0], depth, values, axis, wraps)


@converts("Bucketize")
def bucketize(b: Builder, node: Node) -> Tensor:
    kinds = node[0].dtype, node[1].dtype
    floats = [dtype.compute for dtype in kinds if dtype.is_float]
    common = max(floats or kinds, key=lambda dtype: dtype.size)
    x, bounds = b.convert(node[0], common), b.convert(node[1], common)
    places = indexing.search_sorted(b, bounds, x, right=not node.flag("with_right_bound", True))
    return b.convert(places, node.dtype("output_type", "i64"))


@converts("SearchSorted")
def search_sorted(b: Builder, node: Node) -> Tensor:
    places = indexing.search_sorted(b, node[0], node[1], right=node.flag("right_mode", False))
    return b.convert(places, node.dtype("output_type", "i64"))
