"""OpenVINO's recurrent cells and sequences."""

import numpy as np
from device_checks import normal
from openvino_checks import Const, case

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
HIDDEN = 3


def layer(name, steps=None, ways=1, more=(), **attributes):
    kind = name.replace("Cell", "-").replace("Sequence", "-").partition("-")[0]
    rows, outer = GATES[kind] * HIDDEN, () if steps is None else (ways,)
    biases = rows + HIDDEN * attributes.get("linear_before_reset", False)
    state = [normal(2, *outer, HIDDEN) / n for n in ((1, -2) if kind == "LSTM" else (1,))]
    data = (
        [normal(2, 4), *state]
        if steps is None
        else [normal(2, steps, 4), *state, np.int32([steps, 2])]
    )
    weights = [
        Const(normal(*outer, *shape) / 2) for shape in ((rows, 4), (rows, HIDDEN), (biases,))
    ]
    attributes = {"hidden_size": HIDDEN, "activations": ACTIVATIONS[kind], "clip": 0.0} | attributes
    return case(name, *data, *weights, *more, slow=steps is not None, **attributes)


def iofc_step(x, hidden, cell, w, r, bias, _):
    """The plugin takes every order of gates for fico."""
    gates = np.split(x @ w.T + hidden @ r.T + bias, 4, 1)
    enter, leave, keep = (1 / (1 + np.exp(-gate)) for gate in gates[:3])
    cell = keep * cell + enter * np.tanh(gates[3])
    return [leave * np.tanh(cell), cell]


CASES = [
    layer("RNNCell-1"),
    layer("RNNCell-1", activations=["relu"], clip=0.7),
    layer("GRUCell-3"),
    layer("GRUCell-3", linear_before_reset=True, clip=0.7),
    layer("LSTMCell-1", more=[Const(np.zeros(9, np.float32))], weights_format="fico"),
    layer(
        "LSTMCell-1",
        more=[Const(np.zeros(9, np.float32))],
        weights_format="iofc",
        expected=iofc_step,
    ),
    layer("LSTMCell-4"),
    layer("LSTMCell-4", activations=["tanh", "relu", "sigmoid"], clip=0.7),
    layer("RNNSequence-5", 3, direction="reverse"),
    layer("GRUSequence-5", 10, direction="forward", linear_before_reset=True),
    layer("LSTMSequence-5", 3, 2, direction="bidirectional"),
    # The package no longer has the first version.
    layer("LSTMSequence-5", 3, direction="forward", edits={'version="opset5"': 'version="opset1"'}),
]
