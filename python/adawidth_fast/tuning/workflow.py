"""From vectors and sample queries to a store with a recommended plan."""

import importlib.util
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Array, Ids, Rows, Vectors, by_position, is_hit
from .._util.checks import MAX_RESULTS, Metric, check_metric, checked_number, one_of, whole_number
from .._util.matrices import Documents, LazyMatrix, as_lazy_matrix
from .._util.qrels import Qrels, positives
from .._util.shortlists import flat_ranking, padded_sample
from ..adapter import Adapter
from ..adapter.closed_form import sample_rows
from ..api import search
from ..store import Store
from ..sufficiency import prefix_sufficiency
from .interpolation import interpolate, scored_shortlists
from .report import Tuning
from .searching import tune_search
from .splits import MIN_TRAINING, QuerySample, labels_counted, qrels_of, split_queries
from .trials import fit_plans, measure, recommend

AdapterChoice = Literal["best", "closed-form", "trained"]

_MOST_FOR_ALPHA = 3000  # queries


def tune(
    docs: Documents,
    queries: Vectors,
    qrels: Qrels | None = None,
    *,
    ids: Ids | None = None,
    candidates: Ids | None = None,
    candidate_scores: ArrayLike | None = None,
    metric: Metric | None = None,
    k: int = 10,
    recall: float = 0.99,
    depth: int = 500,
    held_out: Sequence[int] | None = None,
    self_ids: Ids | None = None,
    adapter: AdapterChoice = "best",
    steps: int | None = None,
    seed: int = 0,
) -> Tuning:
    """Fit adapters and plans on some queries, measure them on the rest, and recommend one.

    Args:
        docs, ids: as for `Store.build`; `docs` is a matrix, which may be memory-mapped.
        queries: a sample like those to come. Thousands are best.
        qrels: {query row: {document id: grade}}. With it, NDCG is reported and trained for.
        candidates: each query's shortlist from your first stage; by default its true top `depth`.
        candidate_scores: that stage's score of each. With labels, their mix with ours is fitted.
        metric: by default "cosine" if the documents have unit length, and "ip" otherwise.
        k: the k that the plans will run at.
        recall: the share of the exact top k that the recommended plan must keep.
        held_out: the rows of the queries to report on; by default a random quarter.
        self_ids: for each query, a document id to drop from its shortlist, or None.
        adapter: the one to keep. "best" tries both; "closed-form" skips the training.
        steps: of training; by default those of `Adapter.train`.
        seed: fixes the split and the training.
    """
    docs, queries = as_lazy_matrix(docs, "docs"), as_lazy_matrix(queries, "queries")[:]
    k = whole_number("k", k, 1, MAX_RESULTS)
    depth = whole_number("depth", depth, k if candidates is None else 1, MAX_RESULTS)
    recall = checked_number("recall", recall, 0, 1)
    if not len(docs):
        raise ValueError("docs is empty; pass the documents' vectors")
    shortlists = None if candidates is None else padded_sample(candidates)
    own_ids = None if self_ids is None else np.fromiter(by_position(self_ids, "self_ids"), object)
    for name, given in (("candidates", shortlists), ("self_ids", own_ids)):
        if given is not None and len(given) != len(queries):
            raise ValueError(
                f"{name} has {len(given)} entries but there are {len(queries)} queries; "
                "pass one for each query"
            )
    first_stage = _first_stage(candidate_scores, candidates)
    metric = metric or _natural_metric(docs)
    check_metric(metric)
    seed = whole_number("seed", seed, 0, 2**32 - 1)
    one_of("adapter", adapter, get_args(AdapterChoice))
    train = adapter != "closed-form"
    can_train = train and importlib.util.find_spec("torch") is not None
    parts = split_queries(len(queries), recall, held_out, can_train, seed)
    lacking = f"{MIN_TRAINING} queries besides the plans'" if can_train else "torch (extra `tune`)"
    if adapter == "trained" and not len(parts.training):
        raise ValueError(f"a trained adapter takes {lacking}; provide that, or use the closed form")

    store = Store.build(docs, metric=metric, ids=ids)
    store.prepare(queries)  # a fault is named by its place among all the queries, not in a part
    if qrels is not None:
        qrels = positives(qrels, len(queries), store.__contains__)
    if shortlists is not None:
        shortlists = _as_stored(store, shortlists)

    def sample(rows: Rows) -> QuerySample:
        if shortlists is None:
            lists = search(queries[rows], store, min(depth, len(docs))).ids
            # Best first is the easiest order to prune, and no real first stage gives it.
            lists = np.random.default_rng(seed).permuted(lists, axis=1)
        else:
            lists = shortlists[rows]
        if own_ids is not None:
            lists[lists == own_ids[rows, None]] = _padding(lists)
        return QuerySample(queries[rows], lists, qrels_of(qrels, rows))

    fitting, test = sample(parts.plans), sample(parts.held_out)
    notes = [
        f"{len(docs)} documents of {docs.shape[1]} dimensions, scored by {metric}",
        f"{len(parts.training)} queries trained an adapter, {len(parts.plans)} fitted the plans, "
        f"and {len(parts.held_out)} were held out, {len(test.qrels or ())} of them with labels",
        f"shortlists are {'the true best' if candidates is None else 'yours'}, "
        f"{is_hit(test.candidates).sum(axis=1).mean():.0f} candidates on average; "
        f"self-matches {'kept' if self_ids is None else 'dropped'}",
        "costs are for one query on one thread, with its rotation"
        + ("" if ids is None else " and the lookup of its candidates' ids"),
    ]

    stores = {"closed-form": store}
    if len(parts.training):
        labels = _by_row(store, qrels_of(qrels, parts.training))
        with labels_counted():
            trained = Adapter.train(
                docs, queries[parts.training], labels, metric, steps=steps, seed=seed
            )
        if trained.fingerprint == store.adapter.fingerprint:
            notes.append("training did not improve on the closed form, so the adapters are equal")
        stores["trained"] = Store.build(
            docs, metric=metric, adapter=trained, ids=store.ids if ids is not None else None
        )
    elif train:
        notes.append(f"no adapter was trained, for want of {lacking}")

    contenders = {}
    for name, store in stores.items():
        plans, left_out = fit_plans(store, fitting, k, recall)
        contenders[name] = store, plans
        notes += [note for note in left_out if note not in notes]
    trials = measure(contenders, test, k)
    best = recommend([trial for trial in trials if adapter in ("best", trial.adapter)], recall)
    store, plans = contenders[best.adapter]
    store.plans.update(plans, recommended=best.plan)
    try:
        with labels_counted():
            sufficiency = prefix_sufficiency(store, test.queries, test.qrels, k)
    except ValueError as error:  # too few documents, or none that is relevant within reach
        sufficiency = None
        notes.append(f"prefix sufficiency is left out: {error}")
    searches, left_out = tune_search(store, docs, fitting.queries, test.queries, k, recall)
    notes += left_out
    interpolation = None
    if first_stage and test.qrels:
        others = np.concatenate([parts.plans, parts.training])[:_MOST_FOR_ALPHA]
        to_fit, to_judge = (
            scored_shortlists(store, sample(rows), [first_stage[row] for row in rows])
            for rows in (others, parts.held_out)
        )
        interpolation = interpolate(to_fit, to_judge, min(k, 10))
    return Tuning(store, best, trials, k, notes, sufficiency, interpolation, searches)


def _first_stage(scores: ArrayLike | None, candidates: Ids | None) -> list[dict[str, float]]:
    """Each query's {document: score}."""
    if scores is None:
        return []
    if candidates is None:
        raise ValueError("candidate_scores was given without candidates; pass both, or neither")
    name = "(candidate_scores, candidates)"
    return flat_ranking((scores, candidates), name, finite=True).by_query()


def _natural_metric(docs: LazyMatrix) -> Metric:
    """On unit vectors both metrics rank alike at full width, and cosine ranks prefixes better."""
    norms = np.linalg.norm(sample_rows(docs, "docs"), axis=1)
    return "cosine" if np.allclose(norms, 1, atol=2e-3) else "ip"


def _as_stored(store: Store, candidates: Array) -> Array:
    """Shortlists as a checked copy, in the type of the store's ids."""
    rows = store.rows(candidates)
    if rows.ndim != 2:
        raise ValueError("candidates is one list; pass a list of ids for each query")
    padded: Array = store.ids[rows]
    padded[rows < 0] = _padding(padded)
    return padded


def _padding(ids: Array) -> int | None:
    return None if ids.dtype == object else -1


def _by_row(store: Store, qrels: Qrels | None) -> Qrels | None:
    return qrels and {
        query: dict(zip(store.rows(list(grades)).tolist(), grades.values(), strict=True))
        for query, grades in qrels.items()
    }
