"""OpenVINO's elementwise operators and activations."""

import numpy as np
from device_checks import normal
from openvino_checks import case

X, Y = normal(2, 3, 5), normal(3, 1)
POSITIVE, UNIT = abs(X) + 0.5, np.tanh(X) * 0.9
WHOLE = np.array([[-7, -6, -1, 0, 1, 6, 7, 100]], np.int32)
DIVISORS = np.array([[3], [-3], [1]], np.int32)
FLAGS = X > 0, Y > 0
SPECIAL = np.array([-np.inf, -1, 0, np.nan, np.inf], np.float32)
HALVES = np.array([-2.5, -1.5, -0.5, -0.4, 0.4999, 0.5, 1.5, 2.5, 2.51], np.float32)

UNARY = "Abs Atan Ceiling Cos Cosh Erf Exp Floor Negative Sign Sin Sinh Tan Tanh"
ARITHMETIC = "Add Subtract Multiply Maximum Minimum SquaredDifference"
COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"
ACTIVATIONS = (
    "Relu-1 Sigmoid-1 Gelu-2 Gelu-7 HSwish-4 Mish-4 SoftPlus-4 Swish-4 HSigmoid-5 SoftSign-9"
)

CASES = [
    *(case(f"{kind}-1", X) for kind in UNARY.split()),
    *(case(name, UNIT) for name in ("Acos-1", "Asin-1", "Atanh-4")),
    *(case(name, POSITIVE + 0.6) for name in ("Log-1", "Sqrt-1", "Acosh-4", "Asinh-4")),
    *(case(f"{kind}-1", WHOLE) for kind in ("Abs", "Negative", "Sign")),
    case("Sqrt-1", abs(WHOLE), expected=lambda x: [np.rint(np.sqrt(x)).astype(x.dtype)]),
    *(case("Round-5", HALVES, mode=mode) for mode in ("half_to_even", "half_away_from_zero")),
    *(case(f"{kind}-1", X, Y) for kind in (*ARITHMETIC.split(), "Divide", "Mod", "FloorMod")),
    *(case(f"{kind}-1", WHOLE, DIVISORS) for kind in (*COMPARISONS.split(), "Mod", "FloorMod")),
    case("Divide-1", WHOLE, DIVISORS, expected=lambda x, y: [x // y]),
    case("Divide-1", WHOLE, DIVISORS, m_pythondiv=False, expected=lambda x, y: [np.int32(x / y)]),
    case("Add-1", X, X * 2, auto_broadcast="none"),
    case("Power-1", POSITIVE, Y),
    case("Power-1", X, 2.0),
    *(case(f"{kind}-1", *FLAGS) for kind in ("LogicalAnd", "LogicalOr", "LogicalXor")),
    case("Xor-1", *FLAGS, expected=lambda x, y: [x ^ y]),
    case("LogicalNot-1", FLAGS[0]),
    case("Select-1", FLAGS[1], X, 2.0),
    *(case(f"Bitwise{kind}-13", WHOLE, DIVISORS) for kind in ("And", "Or", "Xor")),
    case("BitwiseNot-13", WHOLE),
    *(case(f"Bitwise{way}Shift-15", WHOLE, abs(DIVISORS)) for way in ("Left", "Right")),
    *(case(f"{kind}-10", SPECIAL) for kind in ("IsNaN", "IsInf", "IsFinite")),
    case("IsInf-10", SPECIAL, detect_negative=False),
    *(case("Convert-1", X * 9, destination_type=name) for name in ("i32", "f16", "boolean")),
    case("Convert-1", WHOLE, destination_type="f32"),
    case("ConvertLike-1", X * 9, WHOLE),
    *(case(name, X * 4) for name in ACTIVATIONS.split()),
    case("Gelu-7", X, approximation_mode="TANH"),
    case("Elu-1", X, alpha=0.3),
    case("HardSigmoid-1", X * 4, 0.3, 0.4),
    case("Selu-1", X, [1.67], [1.05]),
    case("Swish-4", X, np.array(1.5, np.float32)),
    case("PRelu-1", normal(2, 3, 3), normal(3)),
    case("PRelu-1", X, normal(5)),
    case("Clamp-1", X, min=-0.5, max=1.0),
    case("Clamp-1", WHOLE, min=-6.5, max=1e30, expected=lambda x: [np.maximum(x, -6)]),
    case("Softmax-1", X, axis=1),
    case("Softmax-8", X, axis=-1),
    case("LogSoftmax-5", X, axis=1),
]
