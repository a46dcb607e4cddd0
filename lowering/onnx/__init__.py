"""Imports ONNX models. Each family of operators registers its converters when it is imported."""

from . import (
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

FAMILIES = (
    *(activations, arithmetic, attention, flow, indexing, linear, norms, optimisers),
    *(
        microsoft,
        quantisation,
        recurrent,
        reductions,
        resizing,
        sampling,
        sequences,
        shapes,
        windows,
    ),
    *(classical, fused_attention, fused_layers, randomness, signals),
)

__all__ = ["OnnxModel", "read_model"]
