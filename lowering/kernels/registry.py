"""The implementations that layout assignment chooses from. Extensions add to the list."""

from __future__ import annotations

from .attention_cpu import VectorAttention
from .attention_gpu import MatrixAttention
from .binary_conv import BinaryConv
from .contraction_cpu import VectorContraction
from .contraction_gpu import CONTRACTIONS
from .generator import Generator
from .pointwise import Pointwise, Windowed
from .rows import Rows
from .scatter import Scatter
from .winograd import Winograd

IMPLEMENTATIONS: list[Generator] = [
    BinaryConv(),
    *(Pointwise(), Windowed(), Rows(), Scatter()),
    *(VectorContraction(), Winograd(), *CONTRACTIONS, VectorAttention(), MatrixAttention()),
]
