"""Relevance labels, as {query row: {document id: grade}}, and NDCG against them."""

import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Keys are ids. A mapping with `int | str` keys would accept neither kind alone.
Grades: TypeAlias = Mapping[Any, float]
Qrels: TypeAlias = Mapping[int, Grades]


def positives(
    qrels: Qrels, queries: int, is_document: Callable[[object], bool]
) -> dict[int, Grades]:
    """Check `qrels`, and return its positive grades. Warns of queries that have none."""
    form = "pass {query row: {document id: grade}}"
    if not isinstance(qrels, Mapping):
        raise TypeError(f"qrels is a {type(qrels).__name__}; {form}")
    found: dict[int, Grades] = {}
    for query, grades in qrels.items():
        if not isinstance(query, numbers.Integral) or not 0 <= query < queries:
            raise ValueError(f"qrels names query {query!r} but there are {queries} queries; {form}")
        if not isinstance(grades, Mapping):
            raise TypeError(f"qrels[{query}] is a {type(grades).__name__}; {form}")
        for doc, grade in grades.items():
            if not isinstance(grade, numbers.Real) or not math.isfinite(grade):
                raise ValueError(f"qrels[{query}][{doc!r}] is {grade!r}; grades must be numbers")
            if not is_document(doc):
                raise ValueError(
                    f"qrels[{query}] names document {doc!r}, which is not among the documents; "
                    "use their ids, or drop that label"
                )
        if relevant := {doc: grade for doc, grade in grades.items() if grade > 0}:
            found[int(query)] = relevant
    if not found:
        raise ValueError("qrels has no positive grade; pass some, or qrels=None to use no labels")
    if len(found) < queries:
        message = f"{queries - len(found)} of {queries} queries have no positive grade in qrels"
        warnings.warn(message, stacklevel=4)
    return found


def query_ndcg(ranking: Sequence[int | str | None], grades: Grades, k: int = 10) -> float:
    """NDCG@k of ids, best first, with linear gains as in trec_eval. A repeat counts once."""

    def discounted(gains: Sequence[float]) -> float:
        return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains[:k]) if gain > 0)

    ideal = discounted(sorted(grades.values(), reverse=True))
    gains = [grades.get(doc, 0) for doc in dict.fromkeys(ranking)]
    return discounted(gains) / ideal if ideal else 0.0


def ndcg(ids: NDArray[Any], qrels: Qrels, k: int = 10) -> NDArray[np.float64]:
    """NDCG@k of each row of `rerank`'s ids; 0 for a query without a positive."""
    return np.array([query_ndcg(row, qrels.get(i, {}), k) for i, row in enumerate(ids.tolist())])
