"""The last layers of detectors: they move boxes, suppress those that overlap, and list the rest.

Their results have a fixed number of rows, of which the unused ones are zeros.
"""

from __future__ import annotations

import math

import numpy as np

from ...dialects.builder import Tensor
from ...dialects.layers import Builder
from ...dialects.scalar import INDEX, Scalar, ScalarBuilder
from ...runtime import dtypes, expr
from ...runtime.expr import Dim
from ..operators.indexing import gather_nd
from .node import Node, converts
from .priors import on_grid, twice

_LARGEST_GROWTH = math.log(1000 / 16)
_CODES = ("caffe.priorboxparameter.corner", "caffe.priorboxparameter.center_size")


def _halves(b: Builder, boxes: Tensor) -> list[Tensor]:
    return b.split(boxes, (2, 2), -1)


def _moved(
    b: Builder, boxes: Tensor, deltas: Tensor, margin: float = 0, growth: float = math.inf
) -> Tensor:
    """Deltas shift the centre by shares of the size, and add to the size's logarithm.

    ``margin`` is 1 where the last corner is a pixel of the box. In the result it lies past it.
    """
    (first, last), (shift, stretch) = _halves(b, boxes), _halves(b, deltas)
    size = last - first + margin
    centre, half = first + (shift + 0.5) * size, stretch.min(growth).apply("exp") * size * 0.5
    return b.concat([centre - half, centre + half], -1)


def _detectron_moved(b: Builder, boxes: Tensor, deltas: Tensor, growth: float) -> Tensor:
    return _moved(b, boxes, deltas, 1, growth) - b.constant([0, 0, 1, 1], boxes.dtype)


def _column(b: Builder, rows: Tensor, number: int) -> Tensor:
    return b.reshape(b.slice(rows, -1, number, 1), rows.shape[:-1])


def _filled(b: Builder, rows: Tensor, count: Dim) -> Tensor:
    """Cut to ``count`` rows, or followed by zeros."""
    zeros = [0] * (rows.rank - 1)
    return b.pad(rows, (0, *zeros), (count - rows.shape[0], *zeros))


def _survivors(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    overlap: float,
    limits: tuple[int, int],
    least_score: float | None = None,
    margin: float = 0,
) -> Tensor:
    """For scores of [image, class, box] and their boxes: rows of such indices, in that order but
    with the best of a class first. ``limits`` are for a class before and after, or negative."""
    images, classes, count = scores.shape
    # A box that is inside out overlaps nothing.
    first, last = _halves(b, boxes)
    boxes = b.broadcast(b.concat([first, last.max(first)], -1), (*scores.shape, 4))
    before, after = limits
    rows = b.non_max_suppression(
        b.reshape(boxes, (images * classes, count, 4)),
        b.reshape(scores, (images * classes, 1, count)),
        INDEX.limits[1] if after < 0 else after,
        overlap,
        least_score,
        candidates=None if before < 0 else before,
        margin=margin,
    )

    def body(s: ScalarBuilder, row: Scalar, column: Scalar) -> Scalar:
        both, box = (s.load(0, [row, s.size(n)]).to(INDEX) for n in (0, 2))
        outer = column.eq(0).select(both / s.size(classes), both % s.size(classes))
        return column.eq(2).select(box, outer)

    return b.generate(rows.shape, INDEX, body, [rows], "suppress")


def _runs(b: Builder, rows: Tensor, images: Dim) -> list[Tensor]:
    """For each image, the place of its first row, and how many it has."""
    owners, image = b.along(_column(b, rows, 0), 1, 2), b.along(b.arange(images, INDEX), 0, 2)
    both = owners < image, owners.eq(image)
    return [b.reduce(b.cast(flags, INDEX), "sum", [1], keep=False) for flags in both]


def _best_of_each_image(b: Builder, rows: Tensor, scores: Tensor, most: int) -> Tensor:
    """Those of the rows, in their order, that are among the ``most`` best of their image.

    A row counts its betters, which is one kernel where a sort would be a dozen.
    """
    images, classes, count = scores.shape
    starts, counts = _runs(b, rows, images)
    width = expr.minimum(classes * expr.minimum(count, most), rows.shape[0])

    def betters(s: ScalarBuilder, image: Scalar, place: Scalar) -> Scalar:
        start, used = s.load(1, [image]), s.load(2, [image])
        own = s.load(0, [start + place])

        def add(other: Scalar, so_far: Scalar) -> list[Scalar]:
            score = s.load(0, [start + other])
            return [so_far + ((score > own) | score.eq(own) & (other < place)).to(INDEX)]

        return s.repeat(width, [s.constant(0, INDEX)], add, used)[0]

    def is_kept(s: ScalarBuilder, row: Scalar) -> Scalar:
        image = s.load(1, [row, s.size(0)])
        return s.load(0, [image, row - s.load(2, [image])]) < most

    operands = [gather_nd(b, scores, rows, 0), starts, counts]
    ranks = b.generate((images, width), INDEX, betters, operands, "rank")
    return b.compress(rows, b.generate(rows.shape[:1], "bool", is_kept, [ranks, rows, starts]))


def _decoded(b: Builder, node: Node, count: Dim) -> Tensor:
    """[image, class, box, 4], with one class if all share their boxes."""
    wide, width = node[0].dtype.compute, 4 if node.flag("normalized", False) else 5
    boxes = b.reshape(b.slice(node[2], 1, 0, 1), (node[2].shape[0], 1, count, width))
    boxes, variances = b.convert(b.slice(boxes, 3, width - 4, 4), wide), 1
    if not node.flag("variance_encoded_in_target", False):
        variances = b.slice(b.slice(node[2], 1, 1, 1), 2, 0, 4 * count)
        variances = b.convert(b.reshape(variances, boxes.shape), wide)
    image = [node.integer("input_width", 1), node.integer("input_height", 1)] * 2
    # A refinement comes first, and its boxes serve as the priors.
    for deltas in (*node.operands[4:], node[0]):
        boxes = boxes if width == 4 else boxes / b.constant(image, wide)
        deltas = b.reshape(deltas, (deltas.shape[0], count, deltas.shape[1] // (4 * count), 4))
        deltas = b.convert(b.transpose(deltas, (0, 2, 1, 3)), wide) * variances
        by_corner = node.choice("code_type", _CODES, _CODES[0]) == _CODES[0]
        boxes = boxes + deltas if by_corner else _moved(b, boxes, deltas)
        boxes = boxes.max(0).min(1) if node.flag("clip_before_nms", False) else boxes
    return boxes


def _one_class_each(b: Builder, scores: Tensor, least: float, most: int) -> Tensor:
    """As in MXNet: a box keeps only its best score, and an image its ``most`` best boxes."""
    best, classes = b.reduce(scores, "max", [1]), b.along(b.arange(scores.shape[1], INDEX), 1, 3)
    first = b.reduce(scores.eq(best).select(classes, INDEX.limits[1]), "min", [1])
    kept = classes.eq(first) & (best >= least)
    if most >= 0:
        kept = kept & (b.argsort(b.argsort(best, descending=True)) < most)
    return kept.select(scores, -math.inf)


@converts("DetectionOutput")
def detection_output(b: Builder, node: Node) -> Tensor:
    images, count = (
        node[0].shape[0],
        node[2].shape[2] // (4 if node.flag("normalized", False) else 5),
    )
    classes, wide = node[1].shape[1] // count, node[0].dtype.compute
    scores = b.transpose(b.reshape(b.convert(node[1], wide), (images, count, classes)), (0, 2, 1))
    boxes, least = _decoded(b, node, count), node.number("confidence_threshold", 0)
    before, after = node.integer("top_k", -1), node.integers("keep_top_k")[0]
    if node.optional(3) is not None:
        objectness = _column(b, b.reshape(node[3], (images, 1, count, 2)), 1)
        scores = (objectness < node.number("objectness_score", 0)).select(0, scores)
    labels, shifted = b.along(b.arange(classes, INDEX), 1, 3), node.flag("decrease_label_id", False)
    background = labels.eq(node.integer("background_label_id", 0)) | (labels < int(shifted))
    scores = background.select(-math.inf, scores)
    if shifted:
        scores, least = _one_class_each(b, scores, least, before), -math.inf
    rows = _survivors(b, boxes, scores, node.number("nms_threshold"), (before, after), least)
    rows = rows if after < 0 else _best_of_each_image(b, rows, scores, after)
    each = after if after > 0 else classes * (before if after == -1 and before > 0 else count)

    def entry(s: ScalarBuilder, place: Scalar, column: Scalar) -> Scalar:
        # Only the result holds labels as floats, so that a lower precision cannot round them.
        image, label, box = at = [s.load(0, [place, s.size(n)]) for n in range(3)]
        corner = s.load(2, [image, label, box, column - 3])
        corner = corner.max(0).min(1) if node.flag("clip_after_nms", False) else corner
        number = column.eq(0).select(image, label - int(shifted)).to(wide)
        value = (column < 2).select(number, column.eq(2).select(s.load(1, at), corner))
        used = s.size(rows.shape[0])
        return (place < used).select(value, (place.eq(used) & column.eq(0)).select(-1, 0).to(wide))

    operands = [rows, scores, b.broadcast(boxes, (*scores.shape, 4))]
    table = b.generate((images * each, 7), node[0].dtype, entry, operands, "detections")
    return b.reshape(table, (1, 1, *table.shape))


def _proposed(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    large: Tensor,
    overlap: float,
    limits: tuple[int, int],
    margin: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """For boxes of [image, row, column, anchor, 4] and scores as a network gives them: the boxes
    and the scores of each image's survivors, and their count. Boxes that are not large score 0."""
    images, count = boxes.shape[0], expr.product(boxes.shape[1:4])
    scores = b.convert(b.transpose(scores, (0, 2, 3, 1)), boxes.dtype)
    scores = (_column(b, large, 0) & _column(b, large, 1)).select(scores, 0)
    boxes, scores = b.reshape(boxes, (images, 1, count, 4)), b.reshape(scores, (images, 1, count))
    rows = _survivors(b, boxes, scores, overlap, limits, margin=margin)
    starts, counts = _runs(b, rows, images)

    def listed(values: Tensor) -> Tensor:
        def body(s: ScalarBuilder, image: Scalar, place: Scalar, *rest: Scalar) -> Scalar:
            start, used = (s.load(n, [image]) for n in (2, 3))
            box = s.load(1, [start + place, s.size(2)])
            return (place < used).select(s.load(0, [image, s.size(0), box, *rest]), 0)

        shape = (images, limits[1], *values.shape[3:])
        return b.generate(shape, values.dtype, body, [values, rows, starts, counts], "gather")

    return listed(boxes), listed(scores), b.along(counts, 0, 2)


def _by_cell(b: Builder, deltas: Tensor) -> Tensor:
    images, channels, *space = deltas.shape
    deltas = b.transpose(b.reshape(deltas, (images, channels // 4, 4, *space)), (0, 3, 4, 1, 2))
    return b.convert(deltas, deltas.dtype.compute)


def _anchors(node: Node, caffe: bool) -> list[list[float]]:
    base, anchors = node.integer("base_size"), list[list[float]]()
    for ratio in node.numbers("ratio"):
        width = math.floor(base / math.sqrt(ratio) + 0.5) if caffe else base / math.sqrt(ratio)
        height = math.floor(width * ratio + 0.5) if caffe else width * ratio
        for scale in node.numbers("scale"):
            half = (np.array([width, height]) * scale - caffe) / 2
            anchors.append((caffe * (base - 1) / 2 + np.concatenate([-half, half])).tolist())
    return anchors


@converts("Proposal")
def proposal(b: Builder, node: Node) -> list[Tensor]:
    """TensorFlow's variant has y before x throughout, and no margin."""
    caffe = node.choice("framework", ("", "tensorflow"), "") == ""
    deltas, margin = _by_cell(b, node[1]), int(caffe)
    images, *grid, anchors, _ = deltas.shape
    wide, most = deltas.dtype, node.integer("post_nms_topn")
    info = b.convert(b.reshape(node[2], [-1]), wide)
    size = twice(b, b.slice(info, 0, 1, 2, -1) if caffe else b.slice(info, 0, 0, 2))
    least = b.gather(info, b.constant([3 if info.shape == (4,) else 2, 2])) * node.integer(
        "min_size"
    )
    shapes, steps = b.constant(_anchors(node, caffe), wide), [node.integer("feat_stride")] * 2
    boxes = on_grid(b, shapes, grid if caffe else grid[::-1], b.constant(steps, wide), 0)
    boxes = boxes if caffe else b.transpose(boxes, (1, 0, 2, 3)).min(size).max(0)
    scales = [node.number(f"box_{part}_scale", 1) for part in ("coordinate", "size")]
    boxes = _moved(b, boxes, deltas / b.constant(np.repeat(scales, 2), wide), margin)
    boxes = boxes.min(size - margin).max(0) if node.flag("clip_before_nms", True) else boxes
    first, last = _halves(b, boxes)
    boxes, scores, counts = _proposed(
        b,
        boxes,
        b.slice(node[0], 1, anchors, anchors),
        last - first + margin >= least,
        node.number("nms_thresh"),
        (node.integer("pre_nms_topn"), most),
        margin,
    )
    boxes = boxes.min(size).max(0) if node.flag("clip_after_nms", False) else boxes
    boxes = boxes / size if node.flag("normalize", False) else boxes
    places, image = b.arange(most, INDEX), b.along(b.arange(images, wide), 0, 2)
    owners = (places < counts).select(image, -b.cast(places.eq(counts), wide) + 0)
    table = b.concat([b.reshape(owners, (images, most, 1)), boxes], 2)
    results = b.reshape(table, (images * most, 5)), b.reshape(scores, [images * most])
    return [b.convert(x, node[0].dtype) for x in results]


@converts("ExperimentalDetectronGenerateProposalsSingleImage")
def single_image_proposals(b: Builder, node: Node) -> list[Tensor]:
    deltas, most = _by_cell(b, b.with_rank(node[2], 4)), node.integer("post_nms_count")
    size = twice(b, b.slice(b.convert(node[0], deltas.dtype), 0, 1, 2, -1))
    anchors = b.reshape(b.convert(node[1], deltas.dtype), deltas.shape)
    boxes = _detectron_moved(b, anchors, deltas, _LARGEST_GROWTH).min(size - 1).max(0)
    first, last = _halves(b, boxes)
    *results, _ = _proposed(
        b,
        boxes,
        b.with_rank(node[3], 4),
        last - first + 1 >= node.number("min_size"),
        node.number("nms_threshold"),
        (node.integer("pre_nms_count"), most),
        0,
    )
    return [b.convert(b.reshape(x, x.shape[1:]), node[0].dtype) for x in results]


@converts("ExperimentalDetectronDetectionOutput")
def detectron_output(b: Builder, node: Node) -> list[Tensor]:
    """The rows are in the order of their classes, or of their scores if some had to be dropped."""
    (count, classes), most = node[2].shape, node.integer("max_detections_per_image")
    wide = node[0].dtype.compute
    regions, deltas, scores = (b.convert(x, wide) for x in node.operands[:3])
    deltas = b.transpose(b.reshape(deltas, (1, count, classes, 4)), (0, 2, 1, 3))
    deltas = deltas / b.constant(node.numbers("deltas_weights"), wide)
    boxes = _detectron_moved(b, regions, deltas, node.number("max_delta_log_wh")).max(0)
    first, last = _halves(b, regions)
    real = b.reduce(last - first, "min", [1], keep=False) > 0
    real = real & (b.along(b.arange(classes, INDEX), 1, 3) > 0)
    scores = real.select(b.transpose(scores, (1, 0)), -math.inf)
    overlap, least = node.number("nms_threshold"), node.number("score_threshold")
    rows = _survivors(b, boxes, scores, overlap, (-1, node.integer("post_nms_count")), least, 1)
    too_many = b.dimensions(rows.shape[:1]) > most
    order = b.argsort(too_many.select(gather_nd(b, scores, rows, 0), 0), descending=True)
    rows = b.gather(rows, order)
    boxes, scores = (b.convert(gather_nd(b, x, rows, 0), node[0].dtype) for x in (boxes, scores))
    labels = b.convert(_column(b, rows, 1), dtypes.i32)
    return [_filled(b, x, most) for x in (boxes, labels, scores)]


@converts("ExperimentalDetectronTopKROIs")
def best_regions(b: Builder, node: Node) -> Tensor:
    order = b.argsort(node[1], descending=True)
    return _filled(b, b.gather(node[0], order), node.integer("max_rois", 0))


@converts("RegionYolo")
def region_yolo(b: Builder, node: Node) -> Tensor:
    x, coordinates, classes = node[0], node.integer("coords"), node.integer("classes")
    exclusive = node.flag("do_softmax", True)
    anchors = node.integer("num") if exclusive else len(node.integers("mask", []))
    cells = b.reshape(x, (x.shape[0], anchors, coordinates + 1 + classes, *x.shape[2:]))
    entry = b.along(b.arange(cells.shape[2], INDEX), 2, 5)
    squashed = ((entry < 2) | (entry >= coordinates)).select(b.sigmoid(cells), cells)
    if not exclusive:
        return b.reshape(squashed, x.shape)
    shares = b.softmax(b.slice(cells, 2, coordinates + 1, classes), [2])
    first, last = node.axis(), node.axis(name="end_axis") + 1
    shape = (*x.shape[:first], expr.product(x.shape[first:last]), *x.shape[last:])
    return b.reshape(b.concat([b.slice(squashed, 2, 0, coordinates + 1), shares], 2), shape)


@converts("ReorgYolo")
def reorg_yolo(b: Builder, node: Node) -> Tensor:
    """Darknet reads the input's memory as a larger image with fewer channels."""
    (images, channels, height, width), step = node[0].shape, node.integers("stride")[0]
    spread = b.reshape(node[0], (images, channels // step**2, height, step, width, step))
    shape = (images, channels * step**2, height // step, width // step)
    return b.reshape(b.transpose(spread, (0, 3, 5, 1, 2, 4)), shape)
