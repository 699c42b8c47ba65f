"""From vectors and sample queries to a store with a recommended plan."""

import importlib.util
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._util.arrays import Array, Rows, as_matrix
from .._util.checks import MAX_RESULTS, Metric, check_metric, checked_number, one_of, whole_number
from .._util.qrels import Qrels, positives
from ..adapter import Adapter
from ..adapter.closed_form import sample_rows
from ..api import search
from ..evaluation import is_hit
from ..store import Store
from ..sufficiency import prefix_sufficiency
from .report import Tuning, recommend
from .sample import MIN_TRAINING, Sample, labels_counted, qrels_of, split_queries
from .trials import fit_plans, measure


def tune(
    docs: Any,
    queries: Any,
    qrels: Qrels | None = None,
    *,
    ids: Any = None,
    candidates: Any = None,
    metric: Metric | None = None,
    k: int = 10,
    recall: float = 0.99,
    depth: int = 500,
    held_out: Sequence[int] | None = None,
    self_ids: Sequence[Any] | None = None,
    adapter: Literal["best", "closed-form", "trained"] = "best",
    steps: int | None = None,
    seed: int = 0,
) -> Tuning:
    """Fit adapters and plans on some queries, measure them on the rest, and recommend one.

    Args:
        docs, ids: as for `Store.build`; `docs` is a matrix, which may be memory-mapped.
        queries: a sample like those to come. Thousands are best.
        qrels: {query row: {document id: grade}}. With it, NDCG is reported and trained for.
        candidates: each query's shortlist from your first stage; by default its true top `depth`.
        metric: by default "cosine" if the documents have unit length, and "ip" otherwise.
        k: the k that the plans will run at.
        recall: the share of the exact top k that the recommended plan must keep.
        held_out: the rows of the queries to report on; by default a random quarter.
        self_ids: for each query, a document id to drop from its shortlist, or None.
        adapter: the one to keep. "best" tries both; "closed-form" skips the training.
        steps: of training; by default those of `Adapter.train`.
        seed: fixes the split and the training.
    """
    docs, queries = as_matrix(docs, "docs"), as_matrix(queries, "queries")
    k = whole_number("k", k, 1, MAX_RESULTS)
    depth = whole_number("depth", depth, k if candidates is None else 1, MAX_RESULTS)
    recall = checked_number("recall", recall, 0, 1)
    if not len(docs):
        raise ValueError("docs is empty; pass the documents' vectors")
    for name, given in (("candidates", candidates), ("self_ids", self_ids)):
        if given is not None and len(given) != len(queries):
            raise ValueError(
                f"{name} has {len(given)} entries but there are {len(queries)} queries; "
                "pass one for each query"
            )
    metric = metric or _natural_metric(docs)
    check_metric(metric)
    seed = whole_number("seed", seed, 0, 2**32 - 1)
    one_of("adapter", adapter, ("best", "closed-form", "trained"))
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
    if candidates is not None:
        candidates = _padded(store, candidates)

    def sample(rows: Rows) -> Sample:
        if candidates is None:
            lists = search(queries[rows], store, min(depth, len(docs))).ids
            # Best first is the easiest order to prune, and no real first stage gives it.
            lists = np.random.default_rng(seed).permuted(lists, axis=1)
        else:
            lists = candidates[rows]
        if self_ids is not None:
            own = np.array([self_ids[row] for row in rows], object)
            lists[lists == own[:, None]] = _padding(lists)
        return Sample(queries[rows], lists, qrels_of(qrels, rows))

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
    return Tuning(store, best, trials, k, notes, sufficiency)


def _natural_metric(docs: Array) -> Metric:
    """On unit vectors both metrics rank alike at full width, and cosine ranks prefixes better."""
    norms = np.linalg.norm(sample_rows(docs, "docs"), axis=1)
    return "cosine" if np.allclose(norms, 1, atol=2e-3) else "ip"


def _padded(store: Store, candidates: Any) -> Array:
    """Shortlists of any form as one checked matrix of ids."""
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
