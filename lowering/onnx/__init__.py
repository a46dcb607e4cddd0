"""Imports ONNX models. Each family of operators registers its converters when it is imported."""

from . import activations, arithmetic, linear, norms, reductions, shapes, windows
from .model import OnnxModel, read_model

FAMILIES = (activations, arithmetic, linear, norms, reductions, shapes, windows)

__all__ = ["OnnxModel", "read_model"]
