"""Judges rankings: NDCG as trec_eval 10 gives it, and recall against another ranking."""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from ._util.arrays import Array, Ids, by_position
from ._util.checks import MAX_RESULTS, whole_number
from ._util.qrels import query_ndcg
from ._util.shortlists import Ranking, flat_ranking, id_sets
from .ids import as_uuid

# {query: {document: number}}. Keys of any type will do, since they are compared as strings.
ByQuery: TypeAlias = Mapping[Any, Mapping[Any, float]]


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
    run: ByQuery,
    qrels: ByQuery,
    k: int = 10,
    *,
    drop_self_matches: bool = False,
) -> Evaluation:
    """Judge `{query: {document: score}}` against `{query: {document: grade}}`.

    As in trec_eval 10, ids are compared as strings and scores as float64, and equal scores rank by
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
        missing=sum(len(hits.get(query, {})) == 0 for query in judged),
        without_positive=sum(not grades for grades in judged.values()),
        unjudged=len(hits.keys() - judged.keys()),
        self_matches_dropped=drop_self_matches,
    )


def _ranking(query: str, scores: Mapping[Any, float], k: int, drop_self: bool) -> list[str]:
    hits = [(float(score), str(doc)) for doc, score in scores.items()]
    for score, doc in hits:
        if math.isnan(score):
            raise ValueError(f"run[{query!r}][{doc!r}] is nan; give every hit a score")
    kept = [(score, doc) for score, doc in hits if not (drop_self and doc == query)]
    return [doc for _, doc in heapq.nlargest(k, kept)]


def to_run(
    result: Ranking, query_ids: Ids | None = None, doc_ids: Ids | None = None
) -> dict[str, dict[str, float]]:
    """`(scores, ids)` from `rerank` or Faiss as `{query: {document: score}}`, without the padding.

    Queries are named by their rows unless `query_ids` is given. `doc_ids` names row numbers.
    Both count by position, whatever their index.
    """
    hits = flat_ranking(result, "result")
    names = range(hits.query_count) if query_ids is None else by_position(query_ids, "query_ids")
    if len(names) != hits.query_count:
        raise ValueError(
            f"query_ids has {len(names)} ids but the result has {hits.query_count} queries; "
            "pass one id for each"
        )
    if doc_ids is not None:
        hits = hits._replace(ids=_named(hits.ids, doc_ids))
    run: dict[str, dict[str, float]] = {}
    for name, scores in zip(map(str, names), hits.by_query(), strict=True):
        if name in run:
            raise ValueError(f"query_ids repeats {name!r}; give each query its own id")
        run[name] = scores
    return run


def _named(rows: Array, doc_ids: Ids) -> Array:
    names, wanted = by_position(doc_ids, "doc_ids"), rows.tolist()
    if not isinstance(names, Mapping):
        for row in wanted:
            if not isinstance(row, int) or not 0 <= row < len(names):
                raise ValueError(
                    f"the result holds {row!r}, but doc_ids names rows 0 to {len(names) - 1}; "
                    "pass an id for each row, or leave doc_ids out"
                )
    return np.fromiter((names[row] for row in wanted), object)


def recall(found: Ids, expected: Ids) -> Array:
    """For each query, the share of the `expected` ids that are among those `found`."""
    got, due = id_sets(found, "found"), id_sets(expected, "expected")
    if len(got) != len(due):
        raise ValueError(
            f"found has {len(got)} queries but expected has {len(due)}; "
            "pass the ids of the same queries"
        )
    if any(UUID in map(type, ids) for ids in got + due):  # the other side may have them as text
        got, due = ([set(map(as_uuid, ids)) for ids in side] for side in (got, due))
    pairs = zip(got, due, strict=True)
    return np.array([len(ids & wanted) / len(wanted) if wanted else 1.0 for ids, wanted in pairs])
