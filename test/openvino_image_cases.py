"""OpenVINO's Interpolate, BinaryConvolution and operators of detectors."""

from dataclasses import replace

import numpy as np
import openvino as ov
from device_checks import normal
from openvino_checks import case, operator


def uniform(*shape, low=0.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def boxes(count, size):
    """Rows of x0, y0, x1, y1, some of which reach past a square of this size."""
    first = uniform(count, 2, low=-0.05, high=0.7)
    return np.hstack([first, first + uniform(2, count, low=0.1, high=0.5).T]) * np.float32(size)


def regions(count, size, end=None):
    images = np.arange(count, dtype=np.float32) % 2
    if end is not None:
        images[end] = -1
    return np.column_stack([images, boxes(count, size)])


IMAGE, PIXELS = normal(1, 3, 7, 10), np.uint8(uniform(1, 3, 7, 10, high=255))
RULES = "half_pixel pytorch_half_pixel asymmetric tf_half_pixel_for_nn align_corners"
ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil simple"


def interpolate(mode, target=(11, 4), x=IMAGE, axes=(2, 3), version=11, **attributes):
    kind = "scales" if isinstance(target[0], float) else "sizes"
    both = [target, [1.0] * len(axes)] if kind == "sizes" else [[1] * len(axes), target]
    attributes = {"pads_begin": [0], "pads_end": [0], **attributes}
    inputs = [x, *(both if version == 4 else [target]), axes]
    name = f"Interpolate-{version}"
    return case(name, *inputs, mode=mode, shape_calculation_mode=kind, **attributes)


def first_interpolate(mode, x=IMAGE, target=(11, 4), axes=(2, 3), corners=False, **rest):
    attributes = {"mode": mode, "axes": axes, "align_corners": corners, "antialias": False}
    return case("Interpolate-1", x, target, pads_begin=[0], pads_end=[0], **attributes, **rest)


def block_means(x, _):
    return [x.reshape(1, 3, 1, 7, 5, 2).mean((3, 5))]


INTERPOLATE = [
    *(interpolate("nearest", nearest_mode=rule) for rule in ROUNDINGS.split()),
    *(
        interpolate(mode, coordinate_transformation_mode=rule)
        for mode in ("nearest", "linear_onnx", "cubic")
        for rule in RULES.split()
    ),
    *(interpolate(mode, (1.7, 1 / 3), version=4) for mode in ("nearest", "linear", "cubic")),
    interpolate("linear_onnx", (1.05, 0.6), version=4, pads_begin=[0, 0, 1], pads_end=[0, 0, 0, 2]),
    # The plugin applies antialias to volumes alone.
    interpolate("linear", (2, 3, 4), normal(1, 2, 5, 7, 9), (2, 3, 4), antialias=True),
    interpolate("linear", (9, 14), antialias=True, version=4),
    interpolate("linear_onnx", (5, 3, 6), normal(1, 2, 3, 4, 5), (2, 3, 4)),
    interpolate("nearest", (5,), PIXELS, (3,)),
    interpolate("bilinear_pillow"),
    interpolate("bilinear_pillow", (1.7, 0.45)),
    interpolate("bicubic_pillow", cube_coeff=-0.5),
    *(first_interpolate(mode) for mode in ("nearest", "linear", "cubic")),
    first_interpolate("linear", corners=True),
    first_interpolate("linear", target=(4,), axes=(3,)),
    first_interpolate("area", target=(1, 5), expected=block_means),
]


def binary_convolution(x, signs, **attributes):
    """The plugin takes its bits from a FakeQuantize."""
    bits = ov.op.Constant(
        ov.Type.u1, ov.Shape(signs.shape), (signs > 0).ravel().astype(int).tolist()
    )
    window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
    window |= {"mode": "xnor-popcount", "auto_pad": "explicit", "pad_value": 0.0, **attributes}
    x = operator("FakeQuantize-1", x, 0.0, 0.0, 0.0, 1.0, levels=2)
    return operator("BinaryConvolution-1", x, bits, **window)


def binary(shape, expected=None, **attributes):
    def make(x):
        return binary_convolution(x, normal(*shape), **attributes)

    return case("BinaryConvolution-1", normal(2, shape[1], 6, 7), make=make, expected=expected)


def signs_of_three(x):
    """A byte holds its first weight in its lowest bit, and ``Constant`` fills it from the top."""
    bits = np.append(normal(4, 3, 1, 1) > 0, [False] * 4).reshape(2, 8)[:, ::-1].ravel()[:12]
    return [np.einsum("nchw,kc->nkhw", np.sign(x), np.float32(bits.reshape(4, 3) * 2 - 1))]


BINARY = [
    *(case("FakeQuantize-1", IMAGE, -0.5, 1.25, -1.0, 2.0, levels=n) for n in (2, 7)),
    # The plugin needs whole bytes of channels.
    binary((4, 3, 1, 1), signs_of_three, auto_pad="valid"),
    *(binary((16, 40, 3, 3), pad_value=value) for value in (-1.0, 0.0, 1.0)),
    binary((5, 24, 2, 3), strides=[2, 1], dilations=[1, 2], auto_pad="same_upper", pad_value=1.0),
]

MAPS = normal(2, 12, 9, 11)
OWNERS = np.array([1, 0, 0, 1, 1, 0], np.int32)
ALIGNED = {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5}
SENSITIVE = {"output_dim": 3, "group_size": 2, "spatial_bins_x": 2, "spatial_bins_y": 2}
DEFORMED = {**SENSITIVE, "spatial_scale": 0.5, "spatial_bins_x": 3, "mode": "bilinear_deformable"}
PYRAMID = [normal(1, 3, 48 >> level, 40 >> level) for level in range(3)]
LEVELS = np.float32([[0.1], [1], [3], [0], [0.6], [2]]) * boxes(6, 450)

REGIONS = [
    *(
        case("ROIPooling-2", MAPS, rows, output_size=size, spatial_scale=scale, method=method)
        for rows, size, scale, method in (
            (regions(7, 20), [3, 2], 0.5, "max"),
            (regions(7, 40, end=4), [2, 2], 0.25, "max"),
            (regions(7, 1, end=5), [3, 4], 1.0, "bilinear"),
            (regions(7, 1), [1, 2], 1.0, "bilinear"),
        )
    ),
    *(
        case("ROIAlign-3", MAPS, boxes(6, 22), OWNERS, mode=mode, sampling_ratio=n, **ALIGNED)
        for mode in ("avg", "max")
        for n in (0, 2)
    ),
    *(
        case("ROIAlign-9", MAPS, boxes(6, 22), OWNERS, **ALIGNED, **options)
        for options in (
            {"mode": "avg", "sampling_ratio": 0, "aligned_mode": "half_pixel"},
            {"mode": "avg", "sampling_ratio": 1, "aligned_mode": "half_pixel_for_nn"},
        )
    ),
    *(
        case("PSROIPooling-1", MAPS, rows, spatial_scale=scale, mode=mode, **SENSITIVE)
        for rows, scale, mode in (
            (regions(7, 20), 0.5, "average"),
            (regions(7, 1), 1.0, "bilinear"),
            (regions(7, 2, end=3), 0.5, "bilinear"),
        )
    ),
    case("DeformablePSROIPooling-1", MAPS, regions(7, 20), **DEFORMED, trans_std=1.0, part_size=1),
    *(
        case("DeformablePSROIPooling-1", MAPS, regions(7, 20), offsets, **DEFORMED, **options)
        for offsets, options in (
            (normal(7, 2, 2, 2), {"trans_std": 0.2, "part_size": 2}),
            (normal(7, 6, 1, 1), {"trans_std": 0.1, "part_size": 1}),
        )
    ),
    *(
        case(
            "ExperimentalDetectronROIFeatureExtractor-6",
            LEVELS,
            *PYRAMID,
            output_size=3,
            sampling_ratio=samples,
            pyramid_scales=[8, 16, 32],
            aligned=aligned,
        )
        for samples, aligned in ((2, False), (0, True))
    ),
]


def prior_box(version=1, **attributes):
    attributes = {"offset": 0.3, "step": 0.0, "aspect_ratio": [2.0, 0.5, 3.0], **attributes}
    return case(f"PriorBox-{version}", [3, 4], [50, 70], **attributes)


def clustered(**attributes):
    shapes = {"width": [9.0, 30.0], "height": [14.0, 21.0], "offset": 0.4}
    return case("PriorBoxClustered-1", [3, 4], [50, 70], **shapes, **attributes)


def prior_grid(**attributes):
    attributes = {"flatten": True, "h": 0, "w": 0, "stride_x": 0.0, "stride_y": 0.0, **attributes}
    inputs = boxes(3, 20), normal(1, 2, 4, 5), normal(1, 3, 30, 45)
    return case("ExperimentalDetectronPriorGridGenerator-6", *inputs, **attributes)


SIZES = {"min_size": [10.0, 21.0], "max_size": [18.0, 30.0]}
PRIORS = [
    prior_box(**SIZES, flip=True, variance=[0.1, 0.1, 0.2, 0.2]),
    prior_box(8, **SIZES, step=15.0, clip=True, min_max_aspect_ratios_order=False),
    prior_box(min_size=[0.2, 0.4], scale_all_sizes=False, step=-1.0, variance=[0.3]),
    prior_box(fixed_size=[15.0, 32.0], density=[2.0, 3.0], step=16.0),
    prior_box(fixed_size=[15.0], density=[2.0], fixed_ratio=[2.0], aspect_ratio=[1.0]),
    clustered(clip=True, variance=[0.1, 0.1, 0.2, 0.2]),
    clustered(clip=False, step_w=16.0, step_h=12.0),
    prior_grid(),
    prior_grid(flatten=False, stride_x=8.0, stride_y=4.0),
]


def detection_output(version=8, refined=False, images=2, count=16, classes=4, **attributes):
    attributes = {
        "keep_top_k": [7],
        "nms_threshold": 0.3,
        "confidence_threshold": 0.4,
        "normalized": True,
        "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
        **({"num_classes": classes} if version == 1 else {}),
        **attributes,
    }
    corners = boxes(count, 1) if attributes["normalized"] else regions(count, 60)
    variances = np.resize(np.float32([0.1, 0.1, 0.2, 0.2]), corners.size)
    priors = np.stack([corners.ravel(), variances])[None]
    priors = priors[:, :1] if attributes.get("variance_encoded_in_target") else priors
    width = count * 4 * (1 if attributes.get("share_location", True) else classes)
    inputs = [normal(images, width, scale=0.3), uniform(images, count * classes), priors]
    if refined:
        inputs += [uniform(images, count * 2), normal(width, images, scale=0.3).T.copy()]
    return case(f"DetectionOutput-{version}", *inputs, **attributes)


def proposal(version, images=1, info=(70, 90, 1), **attributes):
    attributes = {
        "base_size": 8,
        "feat_stride": 16,
        "min_size": 4,
        "nms_thresh": 0.4,
        "pre_nms_topn": 90,
        "post_nms_topn": 10,
        "ratio": [0.5, 1.0, 2.0],
        "scale": [2.0, 5.0],
        **attributes,
    }
    inputs = uniform(images, 12, 4, 5), normal(images, 24, 4, 5, scale=0.2), np.float32(info)
    return case(f"Proposal-{version}", *inputs, **attributes)


def detectron_output(most, each):
    empty = np.float32(np.arange(20) != 3)[:, None]
    inputs = boxes(20, 60) * empty, normal(20, 16), uniform(20, 4), np.float32([[60, 60, 1]])
    return case(
        "ExperimentalDetectronDetectionOutput-6",
        *inputs,
        score_threshold=0.4,
        nms_threshold=0.3,
        max_delta_log_wh=0.2,
        num_classes=4,
        post_nms_count=each,
        max_detections_per_image=most,
        class_agnostic_box_regression=False,
        deltas_weights=[10.0, 10.0, 5.0, 5.0],
    )


def single_image_proposals(most):
    inputs = np.float32([60, 70, 1]), boxes(60, 60), normal(12, 4, 5, scale=0.2), uniform(3, 4, 5)
    limits = {"pre_nms_count": 30, "post_nms_count": most, "min_size": 8.0, "nms_threshold": 0.3}
    return case("ExperimentalDetectronGenerateProposalsSingleImage-6", *inputs, **limits)


YOLO = {"coords": 4, "classes": 3, "num": 2, "axis": 1, "end_axis": 3, "anchors": [1.0, 2.0]}
SUPPRESSION = [
    detection_output(1, top_k=6),
    detection_output(keep_top_k=[-1], top_k=5, background_label_id=-1, clip_after_nms=True),
    detection_output(keep_top_k=[90], share_location=False, clip_before_nms=True),
    detection_output(code_type="caffe.PriorBoxParameter.CORNER", variance_encoded_in_target=True),
    detection_output(normalized=False, input_height=50, input_width=60, images=1),
    detection_output(decrease_label_id=True, top_k=11),
    detection_output(refined=True, objectness_score=0.5, images=1),
    detection_output(confidence_threshold=2.0),
    proposal(1, post_nms_topn=70),
    proposal(4, images=2, info=(70, 90, 1.5, 3), normalize=True, box_size_scale=2.0),
    proposal(4, framework="tensorflow", clip_before_nms=False, clip_after_nms=True),
    *(detectron_output(most, each) for most, each in ((8, 100), (20, 4))),
    *map(single_image_proposals, (6, 40)),
]
OTHERS = [
    *(
        case("ExperimentalDetectronTopKROIs-6", boxes(9, 50), uniform(9), max_rois=most)
        for most in (4, 9)
    ),
    case("RegionYolo-1", normal(2, 16, 3, 4), do_softmax=True, mask=[0], **YOLO),
    case("RegionYolo-1", normal(2, 24, 3, 4), do_softmax=False, mask=[0, 1, 2], **YOLO),
    case("ReorgYolo-2", normal(2, 8, 4, 6), stride=[2, 2]),
]

CASES = [*INTERPOLATE, *BINARY, *REGIONS, *PRIORS, *OTHERS, SUPPRESSION[0]]
CASES += [replace(each, slow=True) for each in SUPPRESSION[1:]]
