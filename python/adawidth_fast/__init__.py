"""Rerank vector-search shortlists while reading a fraction of the bytes."""

from .adapter import Adapter
from .api import explain, rerank, score, search
from .contract import Cost, Prepared, Result
from .fusion import fuse
from .plans import Cascade, Exact, Plan, Prefix, Router
from .store import Store

__version__ = "0.1.0"

__all__ = [
    "Adapter",
    "Cascade",
    "Cost",
    "Exact",
    "Plan",
    "Prefix",
    "Prepared",
    "Result",
    "Router",
    "Store",
    "explain",
    "fuse",
    "rerank",
    "score",
    "search",
]
