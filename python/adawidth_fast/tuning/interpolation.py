"""How much of the first stage's score to keep: alpha x its score + (1 - alpha) x ours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array
from .._util.qrels import query_ndcg
from ..api import rerank
from ..evaluation import evaluate, to_run
from ..fusion import fuse
from ..store import Store
from .splits import QuerySample

_ODDS = np.geomspace(1 / 32, 32, 21)  # of the first stage against ours, once their spreads match


class Interpolation(NamedTuple):
    """NDCG on the held-out queries. `alpha` is fitted on the others, if they have labels."""

    first_stage_ndcg: float
    alpha: float | None
    ndcg: float | None


class ScoredShortlist(NamedTuple):
    docs: list[str]
    first_stage: Array
    ours: Array
    grades: dict[str, float]


def scored_shortlists(
    store: Store, sample: QuerySample, first_stage: Sequence[dict[str, float]]
) -> list[ScoredShortlist]:
    """Both scores of every candidate, for the sample's queries that have labels."""
    depth = max(sample.candidates.shape[1], 1)
    reranked = to_run(rerank(sample.queries, store, sample.candidates, depth))
    shortlists = []
    for query, grades in (sample.qrels or {}).items():
        given = first_stage[query]
        ours = {doc: score for doc, score in reranked[str(query)].items() if doc in given}
        theirs = np.array([given[doc] for doc in ours])
        named = {str(doc): grade for doc, grade in grades.items()}
        shortlists.append(ScoredShortlist(list(ours), theirs, np.array([*ours.values()]), named))
    return shortlists


def interpolate(
    fitting: list[ScoredShortlist], held_out: list[ScoredShortlist], k: int
) -> Interpolation:
    docs, theirs, ours, grades = zip(*held_out, strict=True)
    qrels = dict(enumerate(grades))
    alone = evaluate(to_run((theirs, docs)), qrels, k).ndcg
    if not any(len(shortlist.docs) > 1 for shortlist in fitting):
        return Interpolation(alone, None, None)
    alpha = _best_alpha(fitting, k)
    mixed = fuse((theirs, docs), (ours, docs), k=k, weights=(alpha, 1 - alpha), method="linear")
    return Interpolation(alone, alpha, evaluate(to_run(mixed), qrels, k).ndcg)


def _best_alpha(shortlists: list[ScoredShortlist], k: int) -> float:
    """Of equally good ones, the lowest."""
    spreads = np.sum([(_spread(s.first_stage), _spread(s.ours)) for s in shortlists], axis=0)
    odds = _ODDS * (spreads[1] / spreads[0] if spreads.all() else 1)
    alphas = np.unique([0, *map(_short_alpha, odds), 1])
    totals = np.zeros(len(alphas))
    for docs, theirs, ours, grades in shortlists:
        mixed = np.outer(alphas, theirs) + np.outer(1 - alphas, ours)
        best = np.argsort(-mixed, axis=1, kind="stable")[:, :k].tolist()
        totals += [query_ndcg([docs[place] for place in top], grades, k) for top in best]
    return float(alphas[totals.argmax()])


def _spread(scores: Array) -> float:
    return float(scores.std()) if len(scores) else 0


def _short_alpha(odds: float) -> float:
    """Rounded to two digits of the smaller weight, since people will type it."""
    alpha = float(odds / (1 + odds))
    return round(alpha, 1 - int(np.floor(np.log10(min(odds, 1) / (1 + odds)))))
