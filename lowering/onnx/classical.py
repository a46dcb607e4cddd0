"""Features and decision trees: TfIdfVectorizer, and the operators of ai.onnx.ml on numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...errors import Error, UnsupportedError
from ...runtime import dtypes, expr
from ...runtime.dtypes import Array
from ..operators.indexing import scatter_elements
from .node import Node, converts

ML = "ai.onnx.ml"
_AGGREGATES = ("add", 0.0), ("add", 0.0), ("min", np.inf), ("max", -np.inf)
_MEMBER = 6
_OUTCOMES = (0b0011, 0b0001, 0b0110, 0b0100, 0b0010, 0b0101, 0)
"""For each mode of a tree's node, whether it holds for a feature below, at and above the split."""


@converts("ArrayFeatureExtractor", domain=ML)
def extract_features(b: Builder, node: Node) -> Tensor:
    indices = b.reshape(node[1], [expr.product(node[1].shape)])
    return b.gather(b.with_rank(node[0], 2), indices, -1)


@converts("Binarizer", domain=ML)
def binarise(b: Builder, node: Node) -> Tensor:
    x, threshold = node[0], node.get("threshold")
    return b.cast(x > (threshold if x.dtype.is_float else int(np.floor(threshold))), x.dtype)


@converts("Scaler", domain=ML)
def scale(b: Builder, node: Node) -> Tensor:
    x = node[0] if node[0].dtype.is_float else b.cast(node[0], "f32")
    offset, factor = (b.constant(node.get(name), x.dtype) for name in ("offset", "scale"))
    return b.convert((x - offset) * factor, "f32")


@converts("TfIdfVectorizer")
def count_ngrams(b: Builder, node: Node) -> Tensor:
    if node.get("pool_strings"):
        raise UnsupportedError("element type string is not supported")
    if (mode := node.get("mode")) not in ("TF", "IDF", "TFIDF") or node[0].rank not in (1, 2):
        raise Error(f"cannot count the n-grams of {node[0]} in mode {mode!r}")
    x = b.with_rank(b.convert(node[0], dtypes.i64), 2)
    pool, columns = np.array(node.get("pool_int64s", []), np.int64), node.get("ngram_indexes")
    counts, done = b.full((x.shape[0], max(columns) + 1), 0), 0
    for size, part in enumerate(np.split(pool, node.get("ngram_counts"))[1:], 1):
        grams = part.reshape(-1, size)
        places, done = columns[done : done + len(grams)], done + len(grams)
        if len(grams) and node.get("min_gram_length") <= size <= node.get("max_gram_length"):
            found = _occurrences(b, x, grams, node.get("max_skip_count") + 1 if size > 1 else 1)
            indices = b.broadcast(b.constant(places, INDEX), found.shape)
            counts = scatter_elements(b, counts, indices, found, 1, "add")
    if mode != "TF":
        counts = counts.min(1) if mode == "IDF" else counts
        counts = counts * b.constant(node.get("weights") or 1, "f32")
    return b.reshape(counts, (*node[0].shape[:-1], counts.shape[1]))


def _occurrences(b: Builder, x: Tensor, grams: Array, strides: int) -> Tensor:
    """How often each row holds each n-gram, with its items 1 to ``strides`` places apart."""

    def body(s: ScalarBuilder, row: Scalar, gram: Scalar) -> Scalar:
        def hit(step: Scalar) -> Scalar:
            start, stride = step / strides, step % strides + 1
            found = start + stride * (grams.shape[1] - 1) < s.size(x.shape[1])
            for i in range(grams.shape[1]):
                item = s.load(0, [row, start + stride * i])
                found = found & item.eq(s.load(1, [gram, s.size(i)]))
            return found.to(dtypes.f32)

        return s.total(x.shape[1] * strides, dtypes.f32, hit)

    return b.generate((x.shape[0], len(grams)), "f32", body, [x, b.constant(grams)], "ngrams")


@converts("TreeEnsemble", domain=ML)
def tree_ensemble(b: Builder, node: Node) -> Tensor:
    x, wide = node[0], node[0].dtype.compute
    leaves, shape = _leaves(b, node), (x.shape[0], node.get("n_targets"))
    weights = b.gather(b.constant(node.get("leaf_weights"), wide), leaves)
    targets = b.gather(b.constant(node.get("leaf_targetids"), INDEX), leaves)
    aggregate = node.get("aggregate_function")
    reduction, start = _AGGREGATES[int(aggregate)]
    y = scatter_elements(b, b.full(shape, start, wide), targets, weights, 1, reduction)
    y = y.eq(start).select(0, y) / (1 if aggregate else expr.upper(leaves.shape[1]))
    match node.get("post_transform"):
        case 0:
            pass
        case 1:
            y = b.softmax(y)
        case 2:
            y = b.sigmoid(y)
        case 3:
            y = y.eq(0).select(0, b.softmax(y.eq(0).select(-np.inf, y)))
        case _:
            raise UnsupportedError("of the transforms, only softmax and logistic are supported")
    return b.convert(y, x.dtype)


def _leaves(b: Builder, node: Node) -> Tensor:
    """The leaf that each row reaches in each tree. On the way, leaf i is node ``-1 - i``."""
    x, modes, roots = node[0], node.get("nodes_modes"), np.array(node.get("tree_roots"))
    children = np.stack(
        [
            np.where(node.get(f"nodes_{side}leafs"), -1 - ids, ids)
            for side in ("false", "true")
            for ids in [np.array(node.get(f"nodes_{side}nodeids"))]
        ],
        1,
    )
    values: Any = node.get("membership_values", np.empty(0, x.dtype.numpy))
    ends, sets = np.flatnonzero(np.isnan(values)), np.zeros((len(modes), 2), np.int32)
    sets[modes == _MEMBER] = np.stack([np.append(0, ends + 1)[:-1], ends], 1)
    missing = np.array(node.get("nodes_missing_value_tracks_true") or 0) << 3
    integers = roots, children, node.get("nodes_featureids"), np.take(_OUTCOMES, modes) | missing
    operands = [x, *(b.constant(table, INDEX) for table in (*integers, sets))]
    operands += [b.constant(table, x.dtype) for table in (node.get("nodes_splits"), values)]

    def body(s: ScalarBuilder, row: Scalar, tree: Scalar) -> Scalar:
        def descend(_: Scalar, at: Scalar) -> list[Scalar]:
            value, split = s.load(0, [row, s.load(3, [at])], checked=True), s.load(6, [at])
            side = (value >= split).to(INDEX) + (value > split).to(INDEX)
            holds = (s.load(4, [at]) >> value.eq(value).select(side, 3) & 1).ne(0)
            first, end = (s.load(5, [at, s.size(i)]) for i in range(2))

            def is_member(step: Scalar, found: Scalar) -> list[Scalar]:
                return [found | value.eq(s.load(7, [first + step]))]

            (holds,) = s.repeat(len(values), [holds], is_member, end - first)
            return [(at < 0).select(at, s.load(2, [at, holds.to(INDEX)]))]

        return -1 - s.repeat(_depth(roots, children), [s.load(1, [tree])], descend)[0]

    return b.generate((x.shape[0], len(roots)), INDEX, body, operands, "trees")


def _depth(roots: Array, children: Array) -> int:
    level = roots
    for depth in range(len(children) + 1):
        if not (level := np.unique(level[level >= 0])).size:
            return depth
        level = children[level]
    raise Error("its nodes form a cycle")
