"""Imports ONNX models. Each family of operators registers its converters when it is imported."""

# pyright: reportUnusedImport=false
from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    classical,
    flow,
    fused_attention,
    fused_layers,
    indexing,
    linear,
    microsoft,
    norms,
    optimisers,
    quantisation,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
    windows,
)
from .model import OnnxModel, read_model

__all__ = ["OnnxModel", "read_model"]
