"""Imports OpenVINO IR. Each family of operators registers its converters when it is imported."""

from . import (
    elementwise,
    quantisation,
)
from .model import OpenVinoModel

FAMILIES = (elementwise, quantisation)

__all__ = ["OpenVinoModel"]
