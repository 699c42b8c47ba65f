"""Rotated halfvec rows and their sketch, in memory and on disk."""

from .merging import WriteConflict
from .store import Store

__all__ = ["Store", "WriteConflict"]
