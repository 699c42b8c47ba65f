"""Merges rankings from scorers whose scales differ, such as BM25's and ours."""

from collections.abc import Sequence
from typing import Literal, get_args
from uuid import UUID

import numpy as np

from ._util.arrays import Array, is_tensor, to_tensor
from ._util.checks import MAX_RESULTS, check_result_size, one_of, whole_number
from ._util.shortlists import Hits, Ranking, flat_ranking
from .contract import Result
from .ids import as_uuid

Method = Literal["minmax", "rrf", "linear"]

_RRF_OFFSET = 60  # Cormack, Clarke and Büttcher's


def fuse(
    *results: Ranking,
    k: int = 10,
    weights: Sequence[float] | None = None,
    method: Method = "minmax",
) -> Result:
    """Return each query's k best documents by a weighted sum over several rankings.

    Args:
        results: `(scores, ids)` pairs for the same queries, padded or ragged, where higher is
            better. They may differ in length and order; an absent document adds 0.
        k: results for each query, padded as `rerank` pads them. Equal sums go in id order.
        weights: one for each result; equal by default.
        method: "minmax" scales each query's scores to [0, 1]; "rrf" takes 1 / (60 + rank);
            "linear" takes the scores as they are.
    """
    k = whole_number("k", k, 1, MAX_RESULTS)
    one_of("method", method, get_args(Method))
    rankings = _checked_rankings(results)
    shares = (
        np.full(len(results), 1 / len(results)) if weights is None else np.array(weights, float)
    )
    if shares.shape != (len(results),) or not (np.isfinite(shares) & (shares >= 0)).all():
        raise ValueError(f"weights={weights!r}; pass {len(results)} numbers of at least 0")
    count = rankings[0].query_count
    check_result_size(count, k)

    # A key numbers each (query, document) pair, in the order of queries and then of ids.
    names, numbers = _numbered(rankings)
    keys, gains = [], []
    for hits, number, share in zip(rankings, numbers, shares, strict=True):
        key, gain, rank = _ranked(hits.queries * len(names) + number, hits.scores, len(names))
        if method == "rrf":
            gain = 1 / (_RRF_OFFSET + 1 + rank)
        elif method == "minmax":
            gain = _scaled(gain, np.arange(len(key)) - rank)
        keys.append(key)
        gains.append(share * gain)
    key, place = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.bincount(place, np.concatenate(gains)).astype(np.float32)
    key, sums, rank = _ranked(key, sums, len(names))

    strings = names.dtype == object
    best_scores = np.full((count, k), -np.inf, np.float32)
    best_ids = np.full((count, k), None if strings else -1, object if strings else np.int64)
    query, name = np.divmod(key[rank < k], len(names))
    best_scores[query, rank[rank < k]] = sums[rank < k]
    best_ids[query, rank[rank < k]] = names[name]
    best = (best_scores[0], best_ids[0]) if rankings[0].one_query else (best_scores, best_ids)
    return Result(*map(to_tensor, best)) if is_tensor(results[0][0]) else Result(*best)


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


def _numbered(rankings: list[Hits]) -> tuple[Array, list[Array]]:
    """All the distinct ids in order, and where each ranking's stand among them."""
    kinds = {hits.ids.dtype for hits in rankings if len(hits.ids)} or {rankings[0].ids.dtype}
    if len(kinds) > 1:
        raise TypeError("some results have integer ids and others strings; use the same ids in all")
    ids = np.concatenate([hits.ids for hits in rankings], dtype=kinds.pop(), casting="unsafe")
    if ids.dtype == object:  # hashing strings is far quicker than sorting them all
        ids = _all_uuids(ids) if UUID in set(map(type, ids)) else ids
        places = {name: place for place, name in enumerate(sorted(set(ids)))}
        names, numbers = np.array(list(places), object), np.fromiter(map(places.get, ids), np.int64)
    else:
        names, numbers = np.unique(ids, return_inverse=True)
    return names, np.split(numbers, np.cumsum([len(hits.ids) for hits in rankings[:-1]], dtype=int))


def _all_uuids(ids: Array) -> Array:
    """Other engines give as text, in any spelling, the UUIDs that a store gives as objects."""
    uuids = np.fromiter(map(as_uuid, ids), object)
    if strangers := [name for name in uuids if not isinstance(name, UUID)]:
        raise TypeError(
            f"the results have UUIDs and also {strangers[0]!r}; use the same ids in all"
        )
    return uuids


def _checked_rankings(results: Sequence[Ranking]) -> list[Hits]:
    if not results or any(len(result) != 2 for result in results):
        raise ValueError("pass each ranking as one (scores, ids) pair: fuse(dense, lexical)")
    rankings: list[Hits] = []
    for at, result in enumerate(results):
        hits = flat_ranking(result, f"results[{at}]", finite=True)
        if rankings and hits.query_count != rankings[0].query_count:
            raise ValueError(
                f"results[{at}] has {hits.query_count} queries; "
                f"pass a row for each of the {rankings[0].query_count} queries"
            )
        rankings.append(hits)
    return rankings
