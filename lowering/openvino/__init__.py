"""Imports OpenVINO IR. Each family of operators registers its converters when it is imported."""

# pyright: reportUnusedImport=false
from . import (  # noqa: F401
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

__all__ = ["OpenVinoModel"]
