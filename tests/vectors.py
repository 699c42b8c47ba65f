"""Seeded stand-ins for embeddings, and the float64 answers that tests compare with."""

import numpy as np

from adawidth_fast.bench import synthetic


def embeddings(docs=2000, queries=50, dim=256, seed=0):
    return synthetic(docs, queries, dim, seed=seed)


def unit(vectors):
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms == 0, 1, norms)


def shortlists(queries, docs, depth=200, seed=0):
    """Each query's true top `depth`, shuffled."""
    best = np.argsort(-(queries @ docs.T), axis=1)[:, :depth]
    return np.random.default_rng(seed).permuted(best, axis=1)


def true_scores(queries, docs, candidates, metric="ip"):
    queries, docs = np.asarray(queries, np.float64), np.asarray(docs, np.float64)
    if metric == "cosine":
        queries, docs = unit(queries), unit(docs)
    if metric == "l2":
        return -np.square(queries[:, None] - docs[candidates]).sum(2)
    return np.take_along_axis(queries @ docs.T, candidates, axis=1)


def top_k(scores, candidates, k):
    """(scores, ids) of the best k distinct candidates, with equal scores in row order."""
    best_scores = np.full((len(scores), k), -np.inf, scores.dtype)
    best_ids = np.full((len(scores), k), -1)
    for i, (row, ids) in enumerate(zip(scores, candidates, strict=True)):
        ids, first = np.unique(ids, return_index=True)
        row, ids = row[first][ids >= 0], ids[ids >= 0]
        order = np.argsort(-row, kind="stable")[:k]
        best_scores[i, : len(order)], best_ids[i, : len(order)] = row[order], ids[order]
    return best_scores, best_ids
