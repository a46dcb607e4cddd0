"""OpenVINO's convolutions, pooling, products, norms, reductions and decoders."""

import numpy as np
from device_checks import normal
from openvino_checks import Const, case

X, IMAGE = normal(3, 4, 5), normal(2, 4, 7, 6)
STATISTICS = [Const(x) for x in (normal(4), normal(4) * 2, normal(4) + 1, abs(normal(4)) + 0.1)]
WINDOW = {"strides": [2, 3], "pads_begin": [1, 0], "pads_end": [1, 2]}
CONV = {**WINDOW, "dilations": [1, 2]}
POOL = {**WINDOW, "kernel": [3, 3]}
AUTO_PADS = "explicit", "valid", "same_upper", "same_lower"
FILTERS, GROUPED = Const(normal(4, 4, 2, 2)), Const(normal(2, 2, 2, 3, 2))
QKV = normal(2, 3, 5, 8), normal(2, 3, 6, 8), normal(2, 3, 6, 4)
SCORES, LENGTHS = normal(3, 20, 3), np.int32([20, 7, 1])
BEAMS = np.random.default_rng(0).integers(0, 4, (2, 6, 3, 4)).astype(np.int32)
LABELS = np.int32(normal(3, 20) > 0)
REDUCTIONS = "Sum-1 Mean-1 Prod-1 Max-1 Min-1 L1-4 L2-4"

CASES = [
    *(case("Convolution-1", IMAGE, FILTERS, **CONV, auto_pad=pad) for pad in AUTO_PADS),
    case(
        "Convolution-1",
        X,
        normal(2, 4, 3),
        strides=[1],
        dilations=[1],
        pads_begin=[1],
        pads_end=[0],
    ),
    case("GroupConvolution-1", IMAGE, GROUPED, **CONV),
    *(
        case("ConvolutionBackpropData-1", IMAGE, FILTERS, *shape, **CONV, auto_pad=pad)
        for pad in AUTO_PADS
        for shape in ([], [[13, 15]])
    ),
    case("ConvolutionBackpropData-1", IMAGE, FILTERS, [15, 19], **CONV, auto_pad="same_upper"),
    case("GroupConvolutionBackpropData-1", IMAGE, GROUPED, **CONV, output_padding=[1, 1]),
    case("GroupConvolutionBackpropData-1", IMAGE, GROUPED, [14, 15], **CONV, auto_pad="same_lower"),
    *(
        case("MaxPool-1", IMAGE, **POOL, auto_pad=pad, rounding_type="ceil")
        for pad in AUTO_PADS[1:]
    ),
    case("MaxPool-1", IMAGE[..., :5], **POOL, rounding_type="floor"),
    case("MaxPool-1", IMAGE[..., :5], **POOL, rounding_type="ceil"),
    case("MaxPool-8", IMAGE, **POOL | {"pads_end": [1, 1]}, dilations=[2, 1]),
    case(
        "MaxPool-8",
        IMAGE,
        kernel=[2, 2],
        strides=[2, 2],
        dilations=[1, 1],
        pads_begin=[0, 0],
        pads_end=[0, 0],
        axis=2,
        index_element_type="i32",
    ),
    case("MaxPool-14", IMAGE, **POOL, dilations=[1, 1], rounding_type="ceil_torch"),
    *(
        case(
            name,
            IMAGE[:, :, :6, :5],
            **POOL | pads,
            rounding_type=rounding,
            **{"exclude-pad": exclude},
        )
        for name, rounding in (
            ("AvgPool-1", "floor"),
            ("AvgPool-1", "ceil"),
            ("AvgPool-14", "ceil_torch"),
        )
        for exclude in (False, True)
        for pads in ({"pads_end": [1, 0]}, {"pads_begin": [0, 0], "pads_end": [0, 0]})
    ),
    case("AvgPool-1", IMAGE, **POOL, rounding_type="ceil", **{"exclude-pad": True}),
    case("AvgPool-1", IMAGE, **POOL, auto_pad="same_lower", **{"exclude-pad": False}),
    case("AvgPool-16", IMAGE, **POOL, dilations=[2, 2], **{"exclude-pad": True}),
    *(case("AdaptiveAvgPool-8", IMAGE, size) for size in ([1, 1], [3, 4], [9, 2])),
    case("AdaptiveMaxPool-8", IMAGE, Const(np.int32([3, 4])), index_element_type="i32"),
    case(
        "Col2Im-15",
        normal(2, 8, 6),
        [5, 4],
        [2, 2],
        strides=[2, 2],
        dilations=[1, 1],
        pads_begin=[1, 0],
        pads_end=[0, 0],
    ),
    case("MatMul-1", X, normal(6, 5), transpose_b=True),
    case("MatMul-1", X, normal(4), transpose_a=True, transpose_b=True),
    case("Einsum-7", X, normal(5, 3), equation="a...b,ba->a..."),
    case("ScaledDotProductAttention-13", *QKV, causal=False),
    case("ScaledDotProductAttention-13", *QKV, causal=True),
    case("ScaledDotProductAttention-13", *QKV, normal(2, 1, 5, 6), 0.2, causal=False),
    case("ScaledDotProductAttention-13", *QKV, normal(5, 6) > -1, np.array(0.3, "f"), causal=False),
    case("ScaledDotProductAttention-13", *QKV, np.arange(30).reshape(5, 6) > 7, causal=False),
    case("ScaledDotProductAttention-13", QKV[0], QKV[1][:, :1], QKV[2][:, :1], 0.0, causal=False),
    case("ScaledDotProductAttention-13", *(x[0] for x in QKV), causal=False),
    case("ScaledDotProductAttention-13", *QKV, normal(5, 6), 0.2, normal(1, 3, 1, 1), causal=False),
    case("BatchNormInference-1", *STATISTICS[:2], IMAGE, *STATISTICS[2:], epsilon=0.01),
    case("BatchNormInference-5", IMAGE, *STATISTICS, epsilon=0.01),
    *(
        case("MVN-2", IMAGE, across_channels=across, normalize_variance=scales, eps=0.1)
        for across, scales in ((False, True), (True, True), (True, False))
    ),
    *(
        case("MVN-6", IMAGE, [-1, 1], normalize_variance=True, eps=0.1, eps_mode=mode)
        for mode in ("INSIDE_SQRT", "OUTSIDE_SQRT")
    ),
    *(case("NormalizeL2-1", IMAGE, [1], eps=2.0, eps_mode=mode) for mode in ("add", "max")),
    case(
        "NormalizeL2-1",
        X.round(),
        [],
        eps=1e-6,
        eps_mode="add",
        expected=lambda x, _: [np.float32(x != 0)],
    ),
    case("GRN-1", IMAGE, bias=0.1),
    *(
        case("LRN-1", IMAGE, axes, alpha=0.5, beta=0.6, bias=2.0, size=size)
        for axes, size in (([1], 3), ([2, 3], 3), ([1], 4))
    ),
    # The plugin truncates the bias to a whole number.
    case(
        "LRN-1",
        IMAGE,
        [1],
        alpha=0.5,
        beta=0.75,
        bias=1.5,
        size=1,
        expected=lambda x, _: [x / (1.5 + 0.5 * x * x) ** 0.75],
    ),
    case("GroupNormalization-12", IMAGE, *STATISTICS[:2], num_groups=2, epsilon=0.01),
    *(case(f"Reduce{name}", X, [0, -1], keep_dims="M" in name) for name in REDUCTIONS.split()),
    case("ReduceSum-1", X, [], keep_dims=False, expected=lambda x, _: [x]),
    case("ReduceL1-4", X, [], keep_dims=False, expected=lambda x, _: [abs(x)]),
    case("ReduceMean-1", np.int32(X * 9), [1], keep_dims=False),
    *(case(f"ReduceLogical{kind}-1", X > 0, [0], keep_dims=False) for kind in ("And", "Or")),
    case("CumSum-3", X, 0),
    case("CumSum-3", SCORES, 1, exclusive=True, reverse=True),
    case("TopK-1", X, 3, axis=-1, mode="max", sort="value"),
    case("TopK-3", X, 3, axis=1, mode="min", sort="index", index_element_type="i64"),
    case("TopK-11", X.round(), 4, axis=2, mode="max", sort="value", stable=True),
    *(
        case(
            "CTCGreedyDecoder-1",
            SCORES.swapaxes(0, 1),
            np.float32(np.arange(20)[:, None] < LENGTHS),
            ctc_merge_repeated=merge,
        )
        for merge in (False, True)
    ),
    case("CTCGreedyDecoderSeqLen-6", SCORES, LENGTHS, merge_repeated=True),
    case(
        "CTCGreedyDecoderSeqLen-6",
        SCORES,
        LENGTHS,
        np.int32([0]),
        merge_repeated=False,
        classes_index_type="i64",
    ),
    *(
        case("CTCLoss-4", SCORES, np.int32([20, 7, 1]), LABELS, np.int32([8, 3, 1]), **options)
        for options in (
            {"ctc_merge_repeated": True},
            {"ctc_merge_repeated": False, "preprocess_collapse_repeated": True},
            {"ctc_merge_repeated": True, "unique": True},
        )
    ),
    case(
        "CTCLoss-4",
        SCORES,
        LENGTHS,
        LABELS + 1,
        np.int32([8, 3, 1]),
        np.array(0, np.int32),
        ctc_merge_repeated=False,
    ),
    case("DFT-7", normal(3, 4, 5, 2), [-1, 1]),
    case("DFT-7", normal(3, 4, 5, 2), [0, 2], [4, -1]),
    case("IDFT-7", normal(3, 4, 5, 2), [1, 2], [3, 6]),
    case("RDFT-9", X, [0, 1]),
    case("IRDFT-9", np.fft.rfft2(X)[..., None].view(np.float32), [1, 2], [4, 5]),
    case(
        "GridSample-9",
        IMAGE,
        normal(2, 3, 3, 2),
        mode="bilinear",
        padding_mode="border",
        align_corners=True,
    ),
    case(
        "DeformableConvolution-1",
        IMAGE,
        normal(2, 8, 4, 2),
        FILTERS,
        **CONV,
        group=1,
        deformable_group=1,
    ),
    *(
        case(
            "DeformableConvolution-8",
            IMAGE,
            normal(2, 16, 4, 2),
            normal(4, 2, 2, 2),
            normal(2, 8, 4, 2),
            **CONV,
            group=2,
            deformable_group=2,
            bilinear_interpolation_pad=fades,
        )
        for fades in (False, True)
    ),
    case("GatherTree-1", *BEAMS, np.int32([6, 3, 9]), np.array(2, np.int32)),
]
