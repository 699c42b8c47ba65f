"""Search embeddings and rerank shortlists while reading a fraction of the bytes."""

from .adapter import Adapter
from .api import explain, range_search, rerank, score, search
from .contract import Cost, Prepared, RangeResult, Result
from .fusion import fuse
from .ids import Subset
from .plans import Cascade, Exact, Plan, Prefix, Router
from .store import Store

__version__ = "0.2.0"

__all__ = [
    "Adapter",
    "Cascade",
    "Cost",
    "Exact",
    "Plan",
    "Prefix",
    "Prepared",
    "RangeResult",
    "Result",
    "Router",
    "Store",
    "Subset",
    "explain",
    "fuse",
    "range_search",
    "rerank",
    "score",
    "search",
]
