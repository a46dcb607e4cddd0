"""OpenVINO's operators that move, pick or place elements."""

import numpy as np
from device_checks import normal
from openvino_checks import Const, case, constant

X, IMAGE = normal(3, 4, 5), normal(2, 8, 4, 6)
FAR = 2**63 - 1
PICKS = np.array([[2, 0], [1, 1], [0, 2]], np.int32)
TUPLES = np.array([[0, 1], [2, 3], [0, 1]])
ELEMENTS = np.random.default_rng(0).integers(0, 4, (2, 6, 5))
TABLE, ROWS, WEIGHTS = normal(7, 2, 3), np.int32(np.arange(40) * 3 % 7), normal(40)
OFFSETS, SEGMENTS = np.int32([0, 2, 2, 37]), np.int32([0] * 3 + [2] * 35 + [3] * 2)
PACKED = ROWS.reshape(8, 5)


def i32(value):
    return Const(np.array(value, np.int32))


def strided(starts, ends, steps, **masks):
    masks = {"begin": [0], "end": [0]} | masks
    attributes = {f"{name}_mask": (mask + [0] * 4)[: len(starts)] for name, mask in masks.items()}
    return case("StridedSlice-1", X, starts, ends, steps, **attributes)


CASES = [
    case("Parameter-1", X, make=lambda x: x),
    case("Result-1", X, make=lambda x: x),
    case("Constant-1", make=lambda: constant(X), expected=lambda: [X]),
    case("Identity-16", X),
    case("ShapeOf-1", X),
    case("ShapeOf-3", X, output_type="i32"),
    case("Range-1", 2, 23, 3),
    case("Range-1", 1.0, -2.0, -0.4),
    case("Range-4", 2.5, 9.5, 2.0, output_type="i32"),
    case("Range-4", 9, 2, -2, output_type="f32"),
    case("Eye-9", 3, 4, np.array(1), [2], output_type="f32"),
    case("Reshape-1", X, [0, -1, 2], special_zero=True),
    case("Reshape-1", X[:0], [5, 0], special_zero=False),
    case("Squeeze-1", X[None, :, :1]),
    case("Squeeze-1", X[None, :, :1], [-2]),
    case("Squeeze-15", X[None], [0, 1], allow_axis_skip=True),
    case("Unsqueeze-1", X, [-1, 1]),
    case("Transpose-1", X, [2, 0, 1]),
    case("Transpose-1", X, [], expected=lambda x, _: [x.T]),
    case("Broadcast-1", X[:, :1], [2, 3, 4, 5], mode="numpy"),
    case("Broadcast-1", X[0], [4, 2, 5, 3], [0, 2], mode="explicit"),
    case("Broadcast-3", X[:, :1], [2, 1], mode="bidirectional"),
    case("Tile-1", X, [2, 1, 1, 3]),
    case("Tile-1", X, [2]),
    case("Concat-1", X, X[:, :2], axis=-2),
    case("Split-1", X, 1, num_splits=2),
    case("VariadicSplit-1", X, -1, [1, -1, 2]),
    *(
        case(name, X, starts, [0, 3, 2], pad_mode=mode)
        for name, starts in (("Pad-1", [1, 0, 4]), ("Pad-12", [-1, 2, 0]))
        for mode in ("constant", "edge", "reflect", "symmetric")
    ),
    case("Pad-1", X, [1, 0, 2], [0, 1, 1], 2.5, pad_mode="constant"),
    *(
        case(f"{kind}-1", x, mode=mode, block_size=2)
        for kind, x in (("DepthToSpace", normal(1, 16, 2, 3, 2)), ("SpaceToDepth", IMAGE))
        for mode in ("blocks_first", "depth_first")
    ),
    case("SpaceToBatch-2", IMAGE, [1, 2, 3, 2], [0, 0, 1, 0], [0, 0, 1, 2]),
    case("BatchToSpace-2", normal(12, 2, 3, 2), [1, 1, 3, 2], [0, 0, 1, 0], [0, 0, 2, 1]),
    case("ShuffleChannels-1", IMAGE, axis=-1, group=3),
    case("Slice-8", X, [1, -1], [FAR, -FAR], [1, -2], [0, -1]),
    case("Slice-8", X, [-9], [-FAR], [-1]),
    case("SliceScatter-15", X, normal(3, 2, 3), [1, 4], [3, -FAR], [1, -2], [1, 2]),
    strided([1, 0, -2], [9, 3, 0], [1, 2, -1]),
    strided([1, 1, 1], [2, 2, 2], [1, -1, 2], begin=[1, 0, 1], end=[0, 1, 1]),
    strided([0, 0, -1], [0, 0, 0], [1, 1, 1], new_axis=[1], ellipsis=[0, 1], shrink_axis=[0, 0, 1]),
    strided(
        [2, 0, 0, 1], [0, 0, 0, 4], [1] * 4, shrink_axis=[1], ellipsis=[0, 1], new_axis=[0, 0, 1]
    ),
    strided([-9], [0], [-1], end=[1]),
    case("Reverse-1", X, [0, 2], mode="index"),
    case("Reverse-1", X, [False, True, True], mode="mask"),
    case("ReverseSequence-1", X, np.int32([4, 1, 3]), batch_axis=0, seq_axis=-1),
    case("Roll-7", X, [1, -7, 1], [0, -1, 0]),
    case("Roll-7", X, np.array(-6), [1, 2], expected=lambda *given: [np.roll(*given)]),
    case("Gather-1", X, PICKS, 1),
    case("Gather-7", X, PICKS, 2, batch_dims=1),
    case("Gather-8", X, PICKS - 1, 1, batch_dims=-1),
    case("Gather-8", X, np.array([-5, -4, 3, 4]), 1),
    case("Gather-8", X, -1, 0),
    case("GatherElements-6", X[:2], ELEMENTS, axis=1),
    case("GatherND-5", X, TUPLES, batch_dims=0),
    *(case(f"GatherND-{n}", X, np.arange(12).reshape(3, 4, 1) % 5, batch_dims=2) for n in (5, 8)),
    case("ScatterUpdate-3", X, np.array([[3], [0]]), normal(3, 2, 1, 5), 1),
    case("ScatterElementsUpdate-3", X, np.int32([[[3, 0], [1, 2]]]), normal(1, 2, 2), 1),
    *(
        case(
            "ScatterElementsUpdate-12",
            X,
            ELEMENTS,
            normal(2, 6, 5),
            1,
            reduction=r,
            use_init_val=own,
        )
        for r, own in (("sum", True), ("prod", False), ("max", False), ("mean", False))
    ),
    case("ScatterNDUpdate-4", X, TUPLES[:2], normal(2, 5)),
    case("ScatterNDUpdate-15", X, TUPLES, normal(3, 5), reduction="sub"),
    case("OneHot-1", PICKS - 1, 3, 5.0, -1.0, axis=1),
    case("OneHot-16", PICKS - 1, 3, 5.0, -1.0, axis=-1, negative_indices_mode="normalize"),
    *(
        case(
            "Bucketize-3",
            np.int32(X * 2),
            np.float32([-2, 0, 0.5, 1]),
            with_right_bound=right,
            output_type="i32",
        )
        for right in (False, True)
    ),
    case("SearchSorted-15", np.sort(X), X[..., :2], right_mode=True),
    case("EmbeddingBagPackedSum-3", TABLE, PACKED, WEIGHTS.reshape(8, 5)),
    case("EmbeddingBagPacked-15", TABLE, PACKED, reduction="mean"),
    case("EmbeddingBagOffsetsSum-3", TABLE, ROWS, OFFSETS),
    case("EmbeddingBagOffsetsSum-3", TABLE, ROWS, OFFSETS, i32(4), WEIGHTS),
    case("EmbeddingBagOffsets-15", TABLE, ROWS, OFFSETS, reduction="mean"),
    case("EmbeddingSegmentsSum-3", TABLE, ROWS, SEGMENTS, i32(5)),
    case("EmbeddingSegmentsSum-3", TABLE, ROWS, SEGMENTS, i32(4), i32(1), WEIGHTS),
    *(
        case(
            "ExtractImagePatches-3", IMAGE, sizes=[2, 3], strides=[1, 2], rates=[2, 1], auto_pad=pad
        )
        for pad in ("valid", "same_upper", "same_lower")
    ),
]
