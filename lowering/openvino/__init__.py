"""Imports OpenVINO IR. Each family of operators registers its converters when it is imported."""

from . import (
    activations,
    decoding,
    detection,
    elementwise,
    embeddings,
    flow,
    fourier,
    images,
    indexing,
    linear,
    norms,
    priors,
    quantisation,
    recurrent,
    reductions,
    regions,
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
    detection,
    elementwise,
    embeddings,
    flow,
    fourier,
    images,
    indexing,
    linear,
    norms,
    priors,
    quantisation,
    recurrent,
    reductions,
    regions,
    sampling,
    selection,
    shapes,
    slicing,
    state,
    windows,
)

__all__ = ["OpenVinoModel"]
