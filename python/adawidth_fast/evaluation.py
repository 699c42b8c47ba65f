"""Judges rankings: NDCG as trec_eval gives it, and recall against another ranking."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._util.arrays import Array, to_numpy
from ._util.checks import MAX_RESULTS, whole_number
from ._util.qrels import query_ndcg


@dataclass(frozen=True)
class Evaluation:
    """NDCG@k over every judged query, as `trec_eval -c` averages it."""

    k: int
    ndcg: float
    per_query: dict[str, float] = field(repr=False)
    missing: int  # judged queries that the run lacks; they score 0
    without_positive: int  # judged queries with no relevant document; they score 0
    unjudged: int  # the run's other queries; they are left out
    self_matches_dropped: bool

    def __str__(self) -> str:
        counts = {
            "missing from the run, scored 0": self.missing,
            "with no relevant document, scored 0": self.without_positive,
            "unjudged, left out": self.unjudged,
        }
        notes = [f"{count} {note}" for note, count in counts.items() if count]
        notes.append(f"self-matches {'dropped' if self.self_matches_dropped else 'kept'}")
        return (
            f"NDCG@{self.k} {self.ndcg:.4f} over {len(self.per_query)} judged queries "
            f"({'; '.join(notes)})"
        )


def evaluate(
    run: Mapping[Any, Mapping[Any, float]],
    qrels: Mapping[Any, Mapping[Any, float]],
    k: int = 10,
    *,
    drop_self_matches: bool = False,
) -> Evaluation:
    """Judge `{query: {document: score}}` against `{query: {document: grade}}`.

    As in trec_eval, ids are compared as strings and scores as float32, and equal scores rank by
    descending id. `drop_self_matches` leaves out a hit that has its query's id, as BEIR does.
    """
    k = whole_number("k", k, 1, MAX_RESULTS)
    if not qrels:
        raise ValueError("qrels is empty; pass {query: {document: grade}} for at least one query")
    hits = {str(query): scores for query, scores in run.items()}
    judged = {
        str(query): {str(doc): grade for doc, grade in grades.items() if grade > 0}
        for query, grades in qrels.items()
    }
    per_query = {
        query: query_ndcg(_ranking(query, hits.get(query, {}), k, drop_self_matches), grades, k)
        for query, grades in judged.items()
    }
    return Evaluation(
        k=k,
        ndcg=math.fsum(per_query.values()) / len(per_query),
        per_query=per_query,
        missing=sum(not hits.get(query) for query in judged),
        without_positive=sum(not grades for grades in judged.values()),
        unjudged=len(hits.keys() - judged.keys()),
        self_matches_dropped=drop_self_matches,
    )


def _ranking(query: str, scores: Mapping[Any, float], k: int, drop_self: bool) -> list[str]:
    named = {str(doc): score for doc, score in scores.items()}
    if drop_self:
        named.pop(query, None)
    with np.errstate(over="ignore"):
        values = np.array(list(named.values()), np.float32)
    if np.isnan(values).any():
        doc = list(named)[np.isnan(values).argmax()]
        raise ValueError(f"run[{query!r}][{doc!r}] is nan; give every hit a score")
    return [doc for _, doc in heapq.nlargest(k, zip(values.tolist(), named, strict=True))]


def to_run(
    result: tuple[Any, Any],
    query_ids: Sequence[Any] | None = None,
    doc_ids: Sequence[Any] | None = None,
) -> dict[str, dict[str, float]]:
    """`(scores, ids)` from `rerank` or Faiss as `{query: {document: score}}`, without the padding.

    Queries are named by their rows unless `query_ids` is given. `doc_ids` names row numbers.
    """
    scores, ids = (np.atleast_2d(to_numpy(part, "result")) for part in result)
    names = range(len(ids)) if query_ids is None else query_ids
    if len(names) != len(ids):
        raise ValueError(
            f"query_ids has {len(names)} ids but the result has {len(ids)} queries; "
            "pass one id for each"
        )
    run: dict[str, dict[str, float]] = {}
    for name, docs, values, real in zip(names, ids, scores, is_hit(ids), strict=True):
        if str(name) in run:
            raise ValueError(f"query_ids repeats {name!r}; give each query its own id")
        hits = run[str(name)] = {}
        for doc, value in zip(docs[real].tolist(), values[real].tolist(), strict=True):
            hits.setdefault(str(doc if doc_ids is None else doc_ids[doc]), value)
    return run


def is_hit(ids: Array) -> Array:
    """Where `ids` holds a document, and not the padding -1 or None."""
    objects = ids.astype(object) if ids.dtype.kind in "US" else ids
    hit: Array = objects != -1
    return hit & (objects != None) if objects.dtype == object else hit  # noqa: E711 (elementwise)


def recall(found: Any, expected: Any) -> Array:
    """For each query, the share of the `expected` ids that are among those `found`."""
    found, expected = (np.atleast_2d(to_numpy(ids, "ids")) for ids in (found, expected))
    if len(found) != len(expected):
        raise ValueError(
            f"found has {len(found)} queries but expected has {len(expected)}; "
            "pass the ids of the same queries"
        )
    wanted = [set(ids[real].tolist()) for ids, real in zip(expected, is_hit(expected), strict=True)]
    pairs = zip(wanted, found.tolist(), strict=True)
    return np.array([len(ids.intersection(got)) / len(ids) if ids else 1.0 for ids, got in pairs])
