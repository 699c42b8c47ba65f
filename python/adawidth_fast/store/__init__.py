"""The store that users hold, and its drift report."""

from ..storage.merging import WriteConflict
from .drift import Drift
from .store import Store

__all__ = ["Drift", "Store", "WriteConflict"]
