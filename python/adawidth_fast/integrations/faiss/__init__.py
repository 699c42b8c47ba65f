"""A Faiss index shortlists and a store reranks, in place of `IndexRefineFlat`."""

from .indexes import store_from_index
from .refined import RefinedIndex

__all__ = ["RefinedIndex", "store_from_index"]
