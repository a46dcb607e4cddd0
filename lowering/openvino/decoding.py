"""Connectionist temporal classification, and beam search."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.control import Iteration
from ...dialects.layers import Builder, within
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...runtime.expr import Dim
from ..operators.activations import log_softmax
from ..operators.indexing import search_sorted
from ..operators.reductions import log_add_exp, position_of_extreme, running_total
from .node import Node, converts


def _compacted(b: Builder, x: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Each row with its kept elements at the front and -1 after them, and how many there are."""
    flags, length = b.cast(kept, INDEX), x.shape[1]
    numbers = b.broadcast(b.arange(length, INDEX), x.shape)
    sources = search_sorted(b, running_total(b, flags, "CumSum", 1, False, False), numbers, True)

    def body(s: ScalarBuilder, row: Scalar, place: Scalar) -> Scalar:
        source = s.load(1, [row, place])
        return within(source, length).select(s.load(0, [row, source]), -1)

    packed = b.generate(x.shape, x.dtype, body, [x, sources], "gather")
    return packed, b.reduce(flags, "sum", [1], keep=False)


def _starts_a_run(b: Builder, x: Tensor) -> Tensor:
    return x.ne(b.pad(x, [0, 1], [0, -1], value=-1))


def _before(b: Builder, lengths: Tensor, count: Dim) -> Tensor:
    return b.arange(count, INDEX) < b.along(b.convert(lengths, INDEX), 0, 2)


def _blank(b: Builder, node: Node, position: int) -> Tensor:
    given = node.optional(position)
    blank = b.dimensions([node[0].shape[2] - 1]) if given is None else given
    return b.convert(b.reshape(blank, ()), INDEX)


def _decoded(
    b: Builder, scores: Tensor, live: Tensor, blank: Tensor, merge: bool
) -> tuple[Tensor, Tensor]:
    """``scores`` are ordered batch, time, classes."""
    best = b.reshape(position_of_extreme(b, scores, "max", 2), scores.shape[:2])
    kept = live & best.ne(blank)
    return _compacted(b, best, kept & _starts_a_run(b, best) if merge else kept)


@converts("CTCGreedyDecoder")
def greedy_decoder(b: Builder, node: Node) -> Tensor:
    scores, ended = b.transpose(node[0], (1, 0, 2)), b.transpose(node[1], (1, 0)).eq(0)
    live = running_total(b, b.cast(ended, INDEX), "CumSum", 1, False, False).eq(0)
    classes, _ = _decoded(
        b, scores, live, _blank(b, node, 2), node.flag("ctc_merge_repeated", True)
    )
    return b.reshape(b.cast(classes, scores.dtype), (*classes.shape, 1, 1))


@converts("CTCGreedyDecoderSeqLen")
def greedy_decoder_by_length(b: Builder, node: Node) -> Sequence[Tensor]:
    live = _before(b, node[1], node[0].shape[1])
    results = _decoded(b, node[0], live, _blank(b, node, 2), node.flag("merge_repeated", True))
    names = "classes_index_type", "sequence_length_type"
    return [b.convert(x, node.dtype(name, "i32")) for x, name in zip(results, names)]


def _targets(b: Builder, node: Node) -> tuple[Tensor, Tensor]:
    """The labels that a path must spell, and how many there are."""
    labels = b.convert(node[2], INDEX)
    batch, length = labels.shape
    kept = b.broadcast(_before(b, node[3], length), labels.shape)
    if node.flag("unique", False):
        same = b.reshape(labels, (batch, length, 1)).eq(b.reshape(labels, (batch, 1, length)))
        first = b.reshape(position_of_extreme(b, b.cast(same, INDEX), "max", 2), labels.shape)
        kept = kept & first.eq(b.arange(length, INDEX))
    elif node.flag("preprocess_collapse_repeated", False):
        kept = kept & _starts_a_run(b, labels)
    return _compacted(b, labels, kept)


@converts("CTCLoss")
def ctc_loss(b: Builder, node: Node) -> Tensor:
    """The forward algorithm. Odd states are the labels, and even ones the blanks around them."""
    scores = log_softmax(b, b.convert(node[0], node[0].dtype.compute), [2])
    (labels, counts), merge = _targets(b, node), node.flag("ctc_merge_repeated", True)
    given = [scores, labels, counts, b.convert(node[1], INDEX), _blank(b, node, 4)]
    shape = scores.shape[0], 2 * labels.shape[1] + 1

    def step(time: Dim, paths: Tensor) -> Iteration:
        def body(s: ScalarBuilder, row: Scalar, state: Scalar) -> Scalar:
            def coming(back: int, allowed: Scalar) -> Scalar:
                return (allowed & (state >= back)).select(s.load(5, [row, state - back]), -np.inf)

            is_label = (state % 2).eq(1) & (state / 2 < s.load(2, [row]))
            label, last = s.load(1, [row, state / 2]), s.load(1, [row, state / 2 - 1])
            always = state >= 0
            stay = coming(0, always if merge else is_label ^ always)
            skip = coming(2, is_label & label.ne(last) if merge else is_label)
            symbol = is_label.select(label, s.load(4, []))
            score = s.load(0, [row, s.size(time), symbol], checked=True)
            total = log_add_exp(log_add_exp(stay, coming(1, always)), skip) + score
            return (s.size(time) < s.load(3, [row])).select(total, s.load(5, [row, state]))

        return Iteration([b.generate(shape, scores.dtype, body, [*given, paths], "ctc")])

    def loss(s: ScalarBuilder, row: Scalar) -> Scalar:
        end = 2 * s.load(1, [row])
        on_label = (end > 0).select(s.load(0, [row, end - 1]), -np.inf)
        return -log_add_exp(s.load(0, [row, end]), on_label)

    start = b.arange(shape[1]).eq(0).select(b.constant(0, scores.dtype), -np.inf)
    (paths,) = b.loop(step, [b.broadcast(start, shape)], count=scores.shape[1])
    return b.generate(shape[:1], node[0].dtype, loss, [paths, counts], "ctc")


@converts("GatherTree")
def gather_tree(b: Builder, node: Node) -> Tensor:
    """Each element follows its beam back from the last step, and notes any earlier end token."""
    steps = node[0].shape[0]

    def body(s: ScalarBuilder, time: Scalar, batch: Scalar, beam: Scalar) -> Scalar:
        length, end = s.load(2, [batch]).to(INDEX), s.load(3, [])

        def back(step: Scalar, parent: Scalar, found: Scalar) -> list[Scalar]:
            level = s.size(steps - 1) - step
            live, at = level < length, [level, batch, parent]
            token = s.load(0, at, checked=True)
            decides = (time < length) & (level.eq(time) | (level < time) & token.eq(end))
            above = (live & (level > 0)).select(s.load(1, at).to(INDEX), parent)
            return [above, decides.select(token, found)]

        return s.repeat(steps, [beam, end], back)[1]

    operands = [*node.operands[:3], b.reshape(node[3], ())]
    return b.generate(node[0].shape, node[0].dtype, body, operands, "gather_tree")
