"""The nn dialect: neural networks on tensors."""

from xdsl.ir import Dialect

from ..attributes import ATTRIBUTES, TensorInfo, TensorType, info
from ..scalar import LoadOp, RepeatOp, SizeOp, YieldOp
from .base import ProductOp, TensorOp, relayout, retype
from .binary import BinaryConvOp
from .elementwise import ConstantOp, GenerateOp, MapOp
from .flow import CallOp, FitOp, FlowOp, IfOp, LoopOp, MeasureOp, has_flow
from .graph import (
    AssignOp,
    FusedOp,
    GraphOp,
    HostOp,
    NetworkOp,
    OutputOp,
    StateOp,
    graphs,
    host_of,
    is_disabled,
    module_precision,
    module_target,
    networks,
)
from .group import Group
from .lines import ScanOp, SortOp
from .movement import (
    BijectiveOp,
    BroadcastOp,
    ConcatOp,
    PinOp,
    ReorderOp,
    ReshapeOp,
    ScatterOp,
    SliceOp,
    TransposeOp,
    ViewOp,
)
from .quantised import AffineOp, DequantiseOp, QuantiseOp
from .reductions import AttentionOp, AxesOp, MatmulOp, NormOp, ReduceOp, RunsOp, SoftmaxOp
from .windows import ConvOp, PoolOp, WindowOp

NN = Dialect(
    "nn",
    [
        *(GraphOp, OutputOp, StateOp, AssignOp, FusedOp, ConstantOp, MapOp, GenerateOp),
        *(HostOp, CallOp, IfOp, LoopOp, MeasureOp, FitOp),
        *(YieldOp, SizeOp, LoadOp, RepeatOp),
        BinaryConvOp,
        *(TransposeOp, ReshapeOp, SliceOp, BroadcastOp, PinOp, ReorderOp, ConcatOp, ScatterOp),
        *(QuantiseOp, DequantiseOp),
        *(ConvOp, PoolOp, MatmulOp, AttentionOp, ReduceOp, SoftmaxOp, NormOp),
        *(SortOp, ScanOp),
    ],
    [*ATTRIBUTES],
)

__all__ = [
    "NN",
    "AffineOp",
    "AssignOp",
    "AttentionOp",
    "AxesOp",
    "BijectiveOp",
    "BinaryConvOp",
    "BroadcastOp",
    "CallOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "DequantiseOp",
    "FitOp",
    "FlowOp",
    "FusedOp",
    "GenerateOp",
    "GraphOp",
    "Group",
    "HostOp",
    "IfOp",
    "LoadOp",
    "LoopOp",
    "MapOp",
    "MatmulOp",
    "MeasureOp",
    "NetworkOp",
    "NormOp",
    "OutputOp",
    "PinOp",
    "PoolOp",
    "ProductOp",
    "QuantiseOp",
    "ReduceOp",
    "ReorderOp",
    "RepeatOp",
    "ReshapeOp",
    "RunsOp",
    "ScanOp",
    "ScatterOp",
    "SizeOp",
    "SliceOp",
    "SoftmaxOp",
    "SortOp",
    "StateOp",
    "TensorInfo",
    "TensorOp",
    "TensorType",
    "TransposeOp",
    "ViewOp",
    "WindowOp",
    "YieldOp",
    "graphs",
    "has_flow",
    "host_of",
    "info",
    "is_disabled",
    "module_precision",
    "module_target",
    "networks",
    "relayout",
    "retype",
]
