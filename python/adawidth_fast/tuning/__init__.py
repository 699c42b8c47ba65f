"""Fits adapters and plans on a user's vectors, and measures them on held-out queries."""

from .report import Trial, Tuning
from .workflow import tune

__all__ = ["Trial", "Tuning", "tune"]
