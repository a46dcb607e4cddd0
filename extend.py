"""The names for adding ops, kernels, passes and ONNX operators. See docs/extending.md."""

from .dialects import nn
from .dialects.attributes import DimAttr, IntAttr, IntsAttr, NumberAttr, NumbersAttr, TextAttr
from .dialects.builder import Tensor
from .dialects.layout import Layout
from .dialects.nn import Group, TensorOp, TensorType, info
from .dialects.plain_op import require
from .lowering.extensions import After, Extension, OnnxOperator, use
from .lowering.kernels.body import Body
from .lowering.kernels.builder import KernelBuilder
from .lowering.kernels.generator import Generator, Job
from .lowering.kernels.pointwise import each_index
from .lowering.kernels.values import Value
from .lowering.onnx.node import Node
from .runtime import dtypes, expr
from .transforms.building import Rebuilder
from .transforms.patterns import ops_of, producer
from .transforms.rewriting import GraphPass, replace

__all__ = [
    "After",
    "Body",
    "DimAttr",
    "Extension",
    "Generator",
    "GraphPass",
    "Group",
    "IntAttr",
    "IntsAttr",
    "Job",
    "KernelBuilder",
    "Layout",
    "Node",
    "NumberAttr",
    "NumbersAttr",
    "OnnxOperator",
    "Rebuilder",
    "Tensor",
    "TensorOp",
    "TensorType",
    "TextAttr",
    "Value",
    "dtypes",
    "each_index",
    "expr",
    "info",
    "nn",
    "ops_of",
    "producer",
    "replace",
    "require",
    "use",
]
