"""Imports ONNX models. Each family of operators registers its converters when it is imported."""

from . import (
    activations,
    arithmetic,
    attention,
    flow,
    indexing,
    linear,
    microsoft,
    norms,
    optimisers,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    windows,
)
from .model import OnnxModel, read_model

FAMILIES = (
    *(activations, arithmetic, attention, flow, indexing, linear, norms, optimisers),
    *(microsoft, quantisation, recurrent, reductions, resizing, sampling, shapes, windows),
)

__all__ = ["OnnxModel", "read_model"]
