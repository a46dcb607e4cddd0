"""Imports OpenVINO IR. Each family of operators registers its converters when it is imported."""

from . import (
    elementwise,
)
from .model import OpenVinoModel

FAMILIES = (elementwise,)

__all__ = ["OpenVinoModel"]
