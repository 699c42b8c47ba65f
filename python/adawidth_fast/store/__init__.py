"""Rotated halfvec rows and their sketch, in memory and on disk."""

from .drift import Drift
from .merging import WriteConflict
from .store import Store

__all__ = ["Drift", "Store", "WriteConflict"]
