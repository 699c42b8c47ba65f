"""Times `search` beside other scans of a whole corpus, each used as well as we know how."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._util.arrays import Array, Floats, Rows
from .._util.checks import require
from ..api import search
from ..contract import Plan
from ..plans import Exact
from ..store import Store
from ..timing import time_calls
from .headline import Line
from .peers import best_columns
from .workload import FP16_SLACK

Searcher = Callable[[Floats], Rows]  # queries -> rows

_DEPTH_FACTORS = (1.2, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_TRAINING_ROWS = 20_000
_TUNING_QUERIES = 300


def filled(docs: Array, rows: int) -> Floats:
    """`docs`, then unit mixtures of three of them up to `rows`, so that all rows are distinct."""
    rng, given = np.random.default_rng(0), np.asarray(docs[:rows], np.float32)
    result = np.empty((rows, given.shape[1]), np.float32)
    result[: len(given)] = given
    for first in range(len(given), rows, 2**14):
        part = result[first : first + 2**14]
        one, another, third = given[rng.integers(len(given), size=(3, len(part)))]
        part[:] = one + 0.6 * (another - third)
        part /= np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-30)
    rng.shuffle(result)
    return result


def judge(queries: Floats, docs: Floats, k: int) -> Callable[[Rows], float]:
    """Gives the share of results that are in the true top k, or within fp16's rounding of it."""
    step = max(1, 2**25 // len(docs))
    parts = (queries[first : first + step] @ docs.T for first in range(0, len(queries), step))
    cutoffs = np.concatenate([np.partition(scores, -k)[:, -k] for scores in parts])
    cutoffs -= FP16_SLACK * np.linalg.norm(queries, axis=1) * np.linalg.norm(docs[0])

    def recall(found: Rows) -> float:
        right = [
            np.count_nonzero(docs[np.unique(rows[rows >= 0])] @ query >= cutoff)
            for rows, query, cutoff in zip(found, queries, cutoffs, strict=True)
        ]
        return float(np.mean(right) / k)

    return recall


def exact_peers(docs: Floats, k: int) -> Iterator[tuple[str, Searcher]]:
    if find_spec("faiss"):
        faiss = require("faiss", "bench")
        yield "Faiss flat", lambda q: faiss.knn(q, docs, k, faiss.METRIC_INNER_PRODUCT)[1]
    if find_spec("torch"):
        torch = require("torch", "train")
        rows = torch.from_numpy(docs)
        yield "torch", lambda q: (torch.from_numpy(q) @ rows.T).topk(k).indices.numpy()
    elif not find_spec("faiss"):
        yield "NumPy", lambda q: best_columns(q @ docs.T, k)


def quantised_peers(
    docs: Floats, k: int, sample: Floats, target: float
) -> Iterator[tuple[str, Searcher]]:
    """Each rescores the shortest list that reaches `target` on the sample; else it is left out."""
    (size, dim), sample = docs.shape, sample[:_TUNING_QUERIES]
    if not find_spec("faiss") or dim % 8 or size < 1000:
        return
    faiss, recall = require("faiss", "bench"), judge(sample, docs, k)
    training = docs[:: max(1, size // _TRAINING_ROWS)].copy()

    def rescored(index: Any, depth: int, queries: Floats) -> Rows:
        lists = np.ascontiguousarray(index.search(queries, depth)[1], np.int64)
        scores, rows = (
            np.empty((len(queries), k), np.float32),
            np.empty((len(queries), k), np.int64),
        )
        given, found = (
            map(faiss.swig_ptr, (queries, docs, lists)),
            map(faiss.swig_ptr, (scores, rows)),
        )
        faiss.knn_inner_products_by_idx(*given, dim, len(queries), size, depth, k, *found, depth)
        return rows

    indexes = {}
    for codes in dim // 4, dim // 8:
        index = faiss.index_factory(dim, f"PQ{codes}x4fs", faiss.METRIC_INNER_PRODUCT)
        index.train(training)
        indexes[f"Faiss PQ{codes}x4fs"] = index
    for bits in (2, 4) if find_spec("turbovec") else ():
        index = require("turbovec", "bench").TurboQuantIndex(dim=dim, bit_width=bits)
        index.calibrate(training[:4096])
        indexes[f"turbovec, {bits} bits"] = index
    for name, index in indexes.items():
        index.add(docs)
        depths = (round(k * factor) for factor in _DEPTH_FACTORS if k * factor <= size)
        enough = (depth for depth in depths if recall(rescored(index, depth, sample)) >= target)
        if depth := next(enough, None):
            yield f"{name}, rescoring {depth}", partial(rescored, index, depth)


def compare_searches(
    docs: Floats,
    store: Store,
    plans: Mapping[str, Plan],
    queries: Floats,
    sample: Floats,
    k: int = 10,
    batch: int = 500,
    recall: float = 0.99,
    rounds: int = 5,
) -> list[Line]:
    """By inner product with `docs`, which `store` holds in the same order, on one thread.

    A lossy plan's speed-up is over the fastest peer, and any other's over the fastest exact one.
    `sample` holds other queries, to tune the peers on.
    """

    def ours(plan: Plan, asked: Floats) -> Rows:
        found = search(asked, store, k, plan, threads=1).ids
        return found if store.id_kind == "rows" else store.rows(found)

    def in_batches(searcher: Searcher) -> Rows:
        starts = range(0, len(queries), batch)
        return np.concatenate([searcher(queries[first : first + batch]) for first in starts])

    exact, quantised = dict(exact_peers(docs, k)), dict(quantised_peers(docs, k, sample, recall))
    searchers = exact | quantised | {name: partial(ours, plan) for name, plan in plans.items()}
    calls = {name: partial(in_batches, searcher) for name, searcher in searchers.items()}
    with require("threadpoolctl", "bench").threadpool_limits(1):
        times = time_calls(calls, rounds)
    recall_of, lines = judge(queries, docs, k), []
    for name, time in times.items():
        lossy = name in quantised or (name in plans and not isinstance(plans[name], Exact))
        fastest = min(times[peer].median for peer in (exact | quantised if lossy else exact))
        lines.append(
            Line(name, time.per(len(queries)), fastest / time.median, recall_of(calls[name]()))
        )
    return lines
