"""Picks the bounded, seeded part of the user's data that training sees."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._util.arrays import Array, Floats, Rows
from ..._util.matrices import LazyMatrix
from ..._util.qrels import Grades
from ..closed_form import finite_rows, sample_size, unit, unit_energy

MAX_QUERIES = 2**15
MAX_LABELS = 16  # for each query, highest grades first


class TrainingSample(NamedTuple):
    """Queries in random order, and documents, all of about unit length."""

    docs: Floats
    queries: Floats
    relevant: Rows  # (queries, most labels): rows of `docs`, best first
    grades: Floats  # the same shape, at most 1; 0 is padding


def draw_sample(
    docs: Array | LazyMatrix, queries: Array, qrels: Mapping[int, Grades], metric: str, seed: int
) -> TrainingSample:
    """`qrels` holds positive grades only. The documents that it names are always in the sample."""
    rng = np.random.default_rng(seed)
    limit = sample_size(docs.shape[1])
    order = rng.permutation(len(queries))
    order = order[np.argsort([query not in qrels for query in order.tolist()], kind="stable")]
    asked = rng.permutation(order[: min(MAX_QUERIES, limit)])
    relevant = np.zeros((len(asked), MAX_LABELS), np.int64)
    grades = np.zeros(relevant.shape, np.float32)
    for i, query in enumerate(asked.tolist()):
        best = heapq.nlargest(MAX_LABELS, qrels.get(query, {}).items(), key=lambda pair: pair[1])
        for j, (doc, grade) in enumerate(best):
            relevant[i, j], grades[i, j] = doc, grade / best[0][1]
    if len(docs) > 2 * limit:  # densely labelled queries could otherwise bring in the whole corpus
        kept = np.searchsorted((grades > 0).sum(1).cumsum(), limit, side="right")
        asked, relevant, grades = asked[:kept], relevant[:kept], grades[:kept]
    others = rng.choice(len(docs), min(limit, len(docs)), replace=False)
    rows = np.union1d(others, relevant[grades > 0])
    chosen, asking = finite_rows(docs, rows, "docs"), finite_rows(queries, asked, "queries")
    if metric == "l2":  # where a query's length counts, so both are scaled alike
        both = unit_energy(np.concatenate([chosen, asking])) * (len(rows) + len(asked)) ** 0.5
        chosen, asking = np.split(both, [len(rows)])
    else:
        chosen = unit(chosen) if metric == "cosine" else unit_energy(chosen) * len(rows) ** 0.5
        asking = unit(asking)
    return TrainingSample(
        chosen,
        asking,
        np.searchsorted(rows, relevant),
        grades,
    )
