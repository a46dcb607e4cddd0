"""Imports OpenVINO IR. Each family of operators registers its converters when it is imported."""

from . import (
    activations,
    decoding,
    elementwise,
    embeddings,
    flow,
    fourier,
    indexing,
    linear,
    norms,
    quantisation,
    recurrent,
    reductions,
    sampling,
    selection,
    shapes,
    slicing,
    state,
    windows,
)
from .model import OpenVinoModel

FAMILIES = (
    activations,
    decoding,
    elementwise,
    embeddings,
    flow,
    fourier,
    indexing,
    linear,
    norms,
    quantisation,
    recurrent,
    reductions,
    sampling,
    selection,
    shapes,
    slicing,
    state,
    windows,
)

__all__ = ["OpenVinoModel"]
