"""Rotated halfvec rows and their sketch, in memory and on disk."""

from .store import Store

__all__ = ["Store"]
