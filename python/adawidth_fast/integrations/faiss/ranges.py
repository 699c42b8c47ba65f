"""Faiss's range search, with the store's scores."""

from typing import Any

import numpy as np

from ..._util.arrays import Array, Floats
from ..._util.checks import Missing
from ...api import range_search
from ...contract import RangeResult
from .indexes import faiss, is_selected, own_metric
from .pairing import Pairing

_PAIRS_AT_ONCE = 2**24  # a widened radius may take in the whole index, for every query
_LARGEST = float(np.finfo(np.float32).max)


def within_radius(
    pairing: Pairing, queries: Floats, radius: float, factor: float, params: Any, missing: Missing
) -> RangeResult:
    floor = -radius if pairing.by_distance else radius
    # Faiss always multiplies, which narrows the search where an inner product must be positive.
    wide = radius / factor if floor > 0 else radius * factor
    found = _by_index(pairing, queries, wide, floor, params, missing)
    offsets, scores, ids = found or _by_store(pairing, queries, floor, params)
    within = np.flatnonzero(scores > floor)  # Faiss leaves the boundary out
    limits: Array = np.searchsorted(within, offsets).astype(np.uint64)
    return RangeResult(
        limits, -scores[within] if pairing.by_distance else scores[within], ids[within]
    )


def _by_index(
    pairing: Pairing, queries: Floats, radius: float, floor: float, params: Any, missing: Missing
) -> RangeResult | None:
    """What the index finds and the store scores above `floor`; None if it has no such search."""
    if own_metric(pairing.index) != pairing.store.metric or not len(queries):
        return None
    radius = float(np.clip(radius, -_LARGEST, _LARGEST))  # Faiss refuses what float32 cannot hold
    kept, step = [], max(1, _PAIRS_AT_ONCE // max(1, pairing.size))
    for batch in np.split(queries, range(step, len(queries), step)):
        try:
            limits, _, candidates = pairing.index.range_search(batch, radius, params=params)
        except RuntimeError as error:
            if "not implemented" not in str(error):
                raise
            return None
        lists = np.split(candidates, limits[1:-1].astype(np.int64))
        for query, listed in zip(batch, lists, strict=True):
            values, hits = pairing.rerank(query, listed, max(len(listed), 1), None, missing)
            kept.append((values[values > floor], hits[values > floor]))
    scores, ids = zip(*kept, strict=True)
    return RangeResult(np.cumsum([0, *map(len, ids)]), np.concatenate(scores), np.concatenate(ids))


def _by_store(pairing: Pairing, queries: Floats, floor: float, params: Any) -> RangeResult:
    allowed = pairing.store_ids
    if allowed is None and len(pairing.store) > pairing.size:
        raise ValueError(
            f"range_search has to search the store, which has {len(pairing.store)} vectors to the "
            f"index's {pairing.size}; remove the others from it, or call adawidth_fast.range_search"
        )
    if params is not None and params.sel is not None:
        ids = np.arange(pairing.size) if pairing.renumbers else pairing.store.ids
        allowed = pairing.to_store(ids[is_selected(params.sel, ids)])
    threads = faiss.omp_get_max_threads()
    found = range_search(queries, pairing.backend, floor, allow=allowed, threads=threads)
    return found._replace(ids=pairing.to_index(found.ids))
