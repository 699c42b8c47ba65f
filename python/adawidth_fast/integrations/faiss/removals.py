"""Counts the vectors that an index has lost, which its size hides once others are added.

Faiss keeps no such count, and reading the codes for every query would cost more than reranking.
So the methods that lose vectors are wrapped, on that one Python object.
"""

import weakref
from collections.abc import Callable
from typing import Any

from .indexes import FaissIndex

_REMOVING = "remove_ids", "reset"
_REWRITING = "update_vectors", "permute_entries"


class Removals:
    def __init__(self, index: FaissIndex) -> None:
        self.count = 0
        self._index = weakref.ref(index)  # or a cycle would keep its memory from being freed
        for name in (*_REMOVING, *_REWRITING):
            if hasattr(index, name):
                setattr(index, name, self._counting(name))

    def _counting(self, name: str) -> Callable[..., object]:
        def method(*arguments: object, **options: object) -> object:
            index: Any = self._index()
            before = index.ntotal
            result = getattr(type(index), name)(index, *arguments, **options)
            self.count += 1 if name in _REWRITING else before - index.ntotal
            return result

        return method


_removals: "weakref.WeakKeyDictionary[FaissIndex, Removals]" = weakref.WeakKeyDictionary()


def removals_of(index: FaissIndex) -> Removals:
    if index not in _removals:
        _removals[index] = Removals(index)
    return _removals[index]
