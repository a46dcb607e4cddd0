"""The implementations that layout assignment chooses from. Extensions add to the list."""

from __future__ import annotations

from .attention_cpu import VectorAttention
from .attention_mma import MatrixAttention
from .attention_tiles import TiledAttention
from .attention_wgmma import GroupAttention
from .binary_conv import BinaryConv
from .contraction_cpu import VectorContraction
from .contraction_gpu import CONTRACTIONS
from .dot_products import DotProducts
from .generator import Generator
from .merge import Merge
from .pointwise import Pointwise
from .rows import Rows
from .scan import Scan
from .scatter import Scatter
from .sort_cpu import RadixSort
from .sort_gpu import BitonicSort
from .windowed import Windowed
from .winograd import Winograd

IMPLEMENTATIONS: list[Generator] = [
    BinaryConv(),
    *(Pointwise(), Windowed(), Rows(), Scatter()),
    *(Scan(), RadixSort(), BitonicSort(), Merge()),
    *(VectorContraction(), Winograd(), DotProducts(), *CONTRACTIONS),
    *(VectorAttention(), MatrixAttention(), GroupAttention(), TiledAttention()),
]
