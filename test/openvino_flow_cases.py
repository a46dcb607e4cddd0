"""OpenVINO's control flow, and its operators whose results have a size that depends on data."""

import numpy as np
import openvino as ov
from device_checks import normal
from openvino_checks import case, constant, operator, parameter

X, START = normal(2, 6, 3), normal(2, 2, 3)
CORNERS = abs(normal(2, 12, 2))
BOXES, SCORES = np.concatenate([CORNERS, CORNERS + 1], -1), np.tanh(abs(normal(2, 3, 12)))


def iterated(node, sequence, start, first, last, stride, extra=(), results=()):
    """A running sum over parts of axis 1. It gives the last sum, all sums and the last part."""
    size = abs(stride)
    part, total = parameter("part", (2, size, 3)), parameter("total", (2, size, 3))
    added = operator("Add-1", part, operator("Multiply-1", total, 0.5))
    for counter in extra:
        added = operator("Add-1", added, operator("Convert-1", counter, destination_type="f32"))
    negated = operator("Negative-1", part)
    node.set_function(ov.Model([*results, added, negated], [*extra, part, total]))
    node.set_sliced_input(part, sequence.output(0), first, stride, size, last, 1)
    node.set_merged_input(total, start.output(0), added.output(0))
    node.get_iter_value(added.output(0), -1)
    node.get_concatenated_slices(
        added.output(0), *((0, size, size, -1) if stride > 0 else (-1, -size, size, 0)), 1
    )
    node.get_iter_value(negated.output(0), -1)
    return node


def iterator(*bounds):
    return lambda sequence, start: iterated(ov.op.tensor_iterator(), sequence, start, *bounds)


def sliced_loop(count, sequence, start):
    node = ov.op.loop(count, constant(True))
    node.set_special_body_ports([0, 0])
    return iterated(
        node, sequence, start, 0, -1, 1, [parameter("step", [], np.int64)], [constant(True)]
    )


def doubling(count, condition, start):
    """Until the sum passes 100."""
    value, node = parameter("value", [3]), ov.op.loop(count, condition)
    doubled = operator("Multiply-1", value, 2.0)
    proceed = operator("Less-1", operator("ReduceSum-1", doubled, [0], keep_dims=False), 100.0)
    node.set_function(ov.Model([proceed, doubled], [value]))
    node.set_special_body_ports([-1, 0])
    node.set_merged_input(value, start.output(0), doubled.output(0))
    node.get_iter_value(doubled.output(0), -1)
    return node


def either(condition, x):
    node, sides = ov.op.if_op(condition), [parameter(name, X.shape) for name in ("a", "b")]
    results = [
        operator("Result-1", operator(kind, side)) for kind, side in zip(("Exp-1", "Abs-1"), sides)
    ]
    bodies = [ov.Model([result], [side]) for result, side in zip(results, sides)]
    node.set_then_body(bodies[0])
    node.set_else_body(bodies[1])
    node.set_input(x.output(0), *sides)
    node.set_output(*(body.results[0] for body in bodies))
    return node


def remembered(x):
    """A first run, which reads the initial value. ``test_openvino_model.py`` has later ones."""
    held = operator("ReadValue-3", START, variable_id="held")
    return operator("Assign-3", operator("Add-1", held, x), variable_id="held")


CASES = [
    *(
        case(
            name,
            START * 2,
            make=remembered,
            expected=lambda x: [x + START],
            edits={'"opset3"': f'"opset{name[-1]}"'},
        )
        for name in ("ReadValue-3", "Assign-3", "ReadValue-6", "Assign-6")
    ),
    *(
        case("TensorIterator-1", X, START, make=iterator(*bounds))
        for bounds in ((0, -1, 2), (-1, 0, -2))
    ),
    # The plugin unrolls the steps, and then starts at 0 whatever the layer says.
    case(
        "TensorIterator-1",
        X,
        START,
        make=iterator(4, -1, 2),
        expected=lambda x, start: [x[:, 4:] + start / 2] * 2 + [-x[:, 4:]],
    ),
    case("Loop-5", 6, X, START[:, :1], make=sliced_loop),
    *(
        case("Loop-5", count, go, np.float32([1, 2, 3]), make=doubling)
        for count, go in (
            (-1, True),
            (np.array(2), True),
            (np.array(-1), np.array(True)),
            (9, np.array(False)),
        )
    ),
    *(case("If-8", np.array(flag), X, make=either) for flag in (False, True)),
    case("NonZero-3", X.round(), output_type="i32"),
    case("NonZero-3", np.array(2.0, np.float32)),
    case("Unique-10", X.round().ravel(), sorted=True),
    case("NonMaxSuppression-1", BOXES[:1], SCORES[:1], 3, 0.3, 0.6, slow=True),
    case("NonMaxSuppression-3", BOXES[:1], SCORES[:1], 3, 0.3, 0.6, output_type="i32", slow=True),
    case(
        "NonMaxSuppression-4", BOXES, SCORES, 4, 0.3, 0.6, sort_result_descending=False, slow=True
    ),
    case("NonMaxSuppression-5", BOXES, SCORES, 4, 0.3, 0.2, box_encoding="center"),
    case("NonMaxSuppression-5", BOXES, SCORES, 5, 0.3, 0.4, 0.5),
    case(
        "NonMaxSuppression-9",
        BOXES,
        SCORES,
        5,
        0.3,
        0.4,
        0.5,
        sort_result_descending=False,
        slow=True,
    ),
]
