"""Merges rankings from scorers whose scales differ, such as BM25's and ours."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ._util.arrays import Array, as_integer_ids, is_tensor, to_rectangle, to_tensor
from ._util.checks import MAX_RESULTS, check_result_size, one_of, whole_number
from .contract import Result
from .evaluation import is_hit

_RRF_OFFSET = 60  # Cormack, Clarke and Büttcher's


def fuse(
    *results: tuple[Any, Any],
    k: int = 10,
    weights: Sequence[float] | None = None,
    method: Literal["minmax", "rrf"] = "minmax",
) -> Result:
    """Return each query's k best documents by a weighted sum over several rankings.

    Args:
        results: `(scores, ids)` pairs for the same queries, as `rerank` and Faiss give them, where
            higher is better. They may differ in length and order; an absent document adds 0.
        k: results for each query, padded as `rerank` pads them. Equal sums go in id order.
        weights: one for each result; equal by default.
        method: "minmax" scales each query's scores to [0, 1]; "rrf" takes 1 / (60 + rank).
    """
    k = whole_number("k", k, 1, MAX_RESULTS)
    one_of("method", method, ("minmax", "rrf"))
    pairs = _checked_pairs(results)
    shares = np.full(len(pairs), 1 / len(pairs)) if weights is None else np.array(weights, float)
    if shares.shape != (len(pairs),) or not (np.isfinite(shares) & (shares >= 0)).all():
        raise ValueError(f"weights={weights!r}; pass {len(pairs)} numbers of at least 0")
    count = len(pairs[0][0])
    check_result_size(count, k)

    # A key numbers each (query, document) pair, in the order of queries and then of ids.
    names = np.unique(np.concatenate([np.unique(ids[real]) for _, ids, real in pairs]))
    keys, gains = [], []
    for (scores, ids, real), share in zip(pairs, shares, strict=True):
        key = real.nonzero()[0] * len(names) + np.searchsorted(names, ids[real])
        key, values, rank = _ranked(key, scores[real], len(names))
        first = np.arange(len(key)) - rank
        gain = 1 / (_RRF_OFFSET + 1 + rank) if method == "rrf" else _scaled(values, first)
        keys.append(key)
        gains.append(share * gain)
    key, place = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.bincount(place, np.concatenate(gains)).astype(np.float32)
    key, sums, rank = _ranked(key, sums, len(names))

    strings = names.dtype.kind == "U"
    best_scores = np.full((count, k), -np.inf, np.float32)
    best_ids = np.full((count, k), None if strings else -1, object if strings else np.int64)
    query, name = np.divmod(key[rank < k], len(names))
    best_scores[query, rank[rank < k]] = sums[rank < k]
    best_ids[query, rank[rank < k]] = names[name]
    like = results[0][0]
    best = (best_scores, best_ids) if np.ndim(like) == 2 else (best_scores[0], best_ids[0])
    return Result(*map(to_tensor, best)) if is_tensor(like) else Result(*best)


def _ranked(keys: Array, scores: Array, stride: int) -> tuple[Array, Array, Array]:
    """Each query's distinct keys, best first, with their scores and ranks."""
    order = np.lexsort((-scores, keys // stride))
    order = order[np.sort(np.unique(keys[order], return_index=True)[1])]
    queries = keys[order] // stride
    return keys[order], scores[order], np.arange(len(order)) - np.searchsorted(queries, queries)


def _scaled(scores: Array, first: Array) -> Array:
    """Ranked scores from 1 down to 0. `first` is where each one's query starts."""
    low = scores[np.searchsorted(first, first, side="right") - 1]
    span = scores[first] - low
    scaled: Array = np.divide(scores - low, span, out=np.ones(len(scores)), where=span > 0)
    return scaled


def _checked_pairs(results: Sequence[tuple[Any, Any]]) -> list[tuple[Array, Array, Array]]:
    """For each result: 2-D scores, ids as int64 or strings, and where the hits are."""
    if not results or any(len(result) != 2 for result in results):
        raise ValueError("pass each ranking as one (scores, ids) pair: fuse(dense, lexical)")
    pairs: list[tuple[Array, Array, Array]] = []
    for at, result in enumerate(results):
        name = f"results[{at}]"
        scores, ids = (_as_table(part, name) for part in result)
        if scores.dtype.kind not in "fiu" or (ids.size and ids.dtype.kind not in "iuUO"):
            raise TypeError(
                f"{name} has {scores.dtype} scores and {ids.dtype} ids; pass (scores, ids) in "
                "that order, with integer or string ids"
            )
        count = len(pairs[0][0]) if pairs else len(scores)
        if scores.shape != ids.shape or scores.shape[:-1] != (count,):
            raise ValueError(
                f"{name} has scores of shape {scores.shape} and ids of shape {ids.shape}; "
                f"pass a score for each id, and a row for each of the {count} queries"
            )
        scores = scores.astype(np.float64)
        real = is_hit(ids) & (scores != -np.inf)
        for place in np.argwhere(real & ~np.isfinite(scores))[:1].tolist():
            raise ValueError(f"{name} scores {scores[tuple(place)]} at {place}; pass finite scores")
        if ids.dtype == np.uint64:
            ids = as_integer_ids(ids, name)
        pairs.append((scores, ids, real))
    kinds = {_holds_strings(ids[real]) for _, ids, real in pairs if real.any()}
    if len(kinds) > 1:
        raise TypeError("some results have integer ids and others strings; use the same ids in all")
    strings = kinds.pop() if kinds else any(ids.dtype.kind in "UO" for _, ids, _ in pairs)
    return [
        (scores, np.where(real, ids, ids.dtype.type(0)).astype(str if strings else np.int64), real)
        for scores, ids, real in pairs
    ]


def _as_table(values: Any, name: str) -> Array:
    table = to_rectangle(values, name, "pad them with -inf and -1")
    if table.dtype.kind == "U" and not isinstance(values, np.ndarray):
        table = np.array(values, object)  # or a padding -1 would become the string "-1"
    return np.atleast_2d(table)


def _holds_strings(ids: Array) -> bool:
    return isinstance(ids[0], str)
