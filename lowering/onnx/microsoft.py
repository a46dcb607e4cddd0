"""The operators of the domain com.microsoft that ONNX Runtime's quantisers write."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ...dialects.quantisation import dequantise, dynamic_parameters, quantise
from ...errors import Error, UnsupportedError
from ...runtime import dtypes, expr
from ...runtime.dtypes import Array
from ..operators.arithmetic import plus
from .foreign import declared, standard
from .node import Node
from .quantisation import by_block, dequantise_linear, optional_zero, per_row, quantise_linear

declared("QuantizeLinear", range(2, 4), axis=1)(quantise_linear)
declared("DequantizeLinear", range(2, 4), axis=1)(dequantise_linear)


def _real(node: Node, position: int) -> Tensor:
    """The input that is followed by its scale and its zero point."""
    b = node.builder
    scale, zero = node[position + 1], optional_zero(node, position + 2)
    return dequantise(node[position], b.reshape(scale, ()), b.reshape(zero, ()))


def _stored(node: Node, y: Tensor, position: int, like: Tensor) -> Tensor:
    """The result, by the scale and the zero point at a position."""
    b, zero = node.builder, optional_zero(node, position + 1)
    dtype = like.dtype if node.optional(position + 1) is None else zero.dtype
    return quantise(y, b.reshape(node[position], ()), b.reshape(zero, ()), dtype)


@declared("QLinearAdd", range(7, 9))
@declared("QLinearMul", range(7, 9))
def binary(b: Builder, node: Node) -> Tensor:
    function = node.kind.removeprefix("QLinear").lower()
    return _stored(node, b.apply(function, _real(node, 0), _real(node, 3)), 6, node[0])


@declared("QLinearSigmoid", range(4, 6))
@declared("QLinearLeakyRelu", range(4, 6), alpha=0.01)
@declared("QLinearSoftmax", range(5, 6), axis=-1, opset="INT!")
def unary(b: Builder, node: Node) -> Tensor:
    operator, opset = node.kind.removeprefix("QLinear"), node.get("opset", node.opset)
    return _stored(node, standard(node, operator, _real(node, 0), opset=opset), 3, node[0])


@declared("QLinearGlobalAveragePool", range(5, 6), channels_last=0)
@declared(
    "QLinearAveragePool",
    range(4, 6),
    kernel_shape="INTS!",
    pads="INTS",
    strides="INTS",
    auto_pad="STRING",
    ceil_mode=0,
    count_include_pad=0,
    channels_last=0,
)
def pool(b: Builder, node: Node) -> Tensor:
    x, last = _real(node, 0), node.get("channels_last")
    x = b.transpose(x, (0, -1, *range(1, x.rank - 1))) if last else x
    y = standard(node, node.kind.removeprefix("QLinear"), x)
    return _stored(node, b.transpose(y, (0, *range(2, y.rank), 1)) if last else y, 3, node[0])


@declared("QLinearConcat", range(5, 1 << 30), axis="INT!")
def concat(b: Builder, node: Node) -> Tensor:
    parts = [_real(node, position) for position in range(2, len(node.inputs), 3)]
    return _stored(node, b.concat(parts, node.get("axis")), 0, node[2])


@declared("QLinearWhere", range(9, 10))
def where(b: Builder, node: Node) -> Tensor:
    return _stored(node, node[0].select(_real(node, 1), _real(node, 4)), 7, node[1])


@declared("QGemm", range(6, 10), alpha=1.0, transA=0, transB=0)
def gemm(b: Builder, node: Node) -> Tensor:
    left, right = (
        b.transpose(node[position], (1, 0)) if node.get(flag) else node[position]
        for position, flag in ((0, "transA"), (3, "transB"))
    )
    scale = node[4] * node.get("alpha")
    y = dequantise(left, node[1], node[2]) @ dequantise(right, scale, node[5])
    y = y if node.optional(6) is None else y + dequantise(node[6], node[1] * scale)
    return y if node.optional(7) is None else _stored(node, y, 7, node[0])


@declared("DynamicQuantizeMatMul", range(3, 6))
def dynamic_matmul(b: Builder, node: Node) -> Tensor:
    scale, zero = dynamic_parameters(node[0])
    left = dequantise(quantise(node[0], scale, zero), scale, zero)
    return plus(left @ dequantise(node[1], node[2], optional_zero(node, 3)), node.optional(4))


@declared("MatMulIntegerToFloat", range(4, 8))
def matmul_to_float(b: Builder, node: Node) -> Tensor:
    dtype = node[2].dtype
    left = dequantise(node[0], per_row(b, node[2]), per_row(b, optional_zero(node, 4)), dtype)
    right = dequantise(node[1], node[3], optional_zero(node, 5), dtype)
    return plus(left @ right, node.optional(6))


def _unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first ``count`` of the numbers that each row of bytes holds."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported")
    total = packed.size * 8 // bits
    numbers = dtypes.unpack_bits(dtypes.raw_bytes(packed), dtypes.dtype_of(f"u{bits}"), total)
    rows = numbers.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    if rows.shape[-1] < count:
        raise Error(f"rows of {packed.shape[-1]} bytes do not hold {count} numbers of {bits} bits")
    return rows[..., :count]


@declared(
    "MatMulNBits",
    range(3, 7),
    K="INT!",
    N="INT!",
    block_size="INT!",
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_blocks(b: Builder, node: Node) -> Tensor:
    """``accuracy_level`` allows a lower precision, and none is taken."""
    depth, columns, bits, block = map(node.get, ("K", "N", "bits", "block_size"))
    if node.get("weight_prepacked"):
        raise UnsupportedError("weights that are packed for one device are not supported")
    blocks = expr.upper(expr.ceil_div(depth, block))

    def by_depth(values: Tensor) -> Tensor:
        values = b.transpose(b.reshape(values, (columns, blocks)), (1, 0))
        if node.optional(4) is None:
            return by_block(b, values, 0, block, depth)
        return b.gather(values, b.slice(node[4], 0, 0, depth))

    zero: Tensor | int = 1 << bits - 1
    if (given := node.optional(3)) is not None:
        if not given.dtype.is_float:
            given = b.constant(_unpacked(node.known(3).reshape(columns, -1), bits, blocks))
        zero = by_depth(b.convert(given, dtypes.f32 if given.dtype.is_float else dtypes.i32))
    weights = b.constant(_unpacked(node.known(1).reshape(columns, -1), bits, depth).T)
    scale = by_depth(b.convert(node[2], dtypes.f32))
    return plus(node[0] @ dequantise(weights, scale, zero, node[0].dtype), node.optional(5))


@declared(
    "GatherBlockQuantized", range(3, 5), gather_axis=0, quantize_axis=1, block_size=128, bits=4
)
def gather_blocks(b: Builder, node: Node) -> Tensor:
    table, scale, bits = node[0], node[2], node.get("bits")
    axis, packed = positive_axis(node.get("quantize_axis"), table.rank), table.dtype is dtypes.u8
    zero = node.optional(3)
    if packed:
        table = b.constant(_unpacked(node.known(0), bits, expr.upper(table.shape[-1]) * 8 // bits))
        if zero is not None:
            zero = b.constant(_unpacked(node.known(3), bits, expr.upper(scale.shape[-1])))

    def stretched(values: Tensor) -> Tensor:
        extent = table.shape[axis]
        return by_block(b, values, axis, node.get("block_size") or expr.upper(extent), extent)

    shift = packed << bits - 1 if zero is None else stretched(b.convert(zero, dtypes.i32))
    real = dequantise(table, stretched(b.convert(scale, dtypes.f32)), shift, scale.dtype)
    return b.gather(real, node[1], node.get("gather_axis"))
