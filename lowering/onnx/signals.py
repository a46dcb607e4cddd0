"""Fourier transforms and filter banks. The windows come from their definitions."""

from __future__ import annotations

from ...dialects.builder import Tensor, positive_axis
from ...dialects.layers import Builder
from ..operators import fourier
from .node import Node, converts
from .reading import element_type


@converts("DFT")
def dft(b: Builder, node: Node) -> Tensor:
    axis = node.get("axis", -2) if node.optional(2) is None else node.known(2).item()
    length = None if node.optional(1) is None else node.dims(1)[0]
    inverse, onesided = bool(node.get("inverse")), bool(node.get("onesided"))
    return fourier.dft(b, node[0], positive_axis(axis, node[0].rank), length, inverse, onesided)


@converts("STFT")
def stft(b: Builder, node: Node) -> Tensor:
    # PyTorch's exporters leave out the axis of a real signal's one part.
    signal = b.reshape(node[0], (*node[0].shape, 1)) if node[0].rank == 2 else node[0]
    window = node.optional(2)
    length = signal.shape[1] if window is None else window.shape[0]
    length = length if node.optional(3) is None else node.dims(3)[0]
    return fourier.stft(b, signal, node.known(1).item(), window, length, node.get("onesided"))


@converts("MelWeightMatrix")
def mel_weight_matrix(b: Builder, node: Node) -> Tensor:
    weights = fourier.mel_weights(*(node.known(position).item() for position in range(5)))
    return b.copy(b.constant(weights.astype(element_type(node.get("output_datatype")).numpy)))
