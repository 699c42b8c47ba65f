"""Fits adapters and plans on a user's vectors, and measures them on held-out queries."""

from .interpolation import Interpolation
from .report import Tuning
from .trials import Trial
from .workflow import tune

__all__ = ["Interpolation", "Trial", "Tuning", "tune"]
